"""What holds for every training benchmark of the vision, language and scaling workloads."""

import dataclasses

import pytest
import torch
from torch.utils._pytree import tree_leaves

from orchestrator.harness.pytorch import Device, Trainer, rehearse

LORA_8B = 32 * 8 * ((4096 + 4096) + (4096 + 1024))
LORA_70B = 80 * 16 * ((8192 + 8192) + 2 * (8192 + 1024))

PUBLISHED = {
    ("vision", "resnet50"): 25_557_032,
    ("vision", "resnet152-ddp-gpus"): 60_192_808,
    ("vision", "convnext_large-tf32-fp16"): 197_767_336,
    ("vision", "regnet_y_128gf"): 644_812_894,
    ("vision", "focalnet"): 88_749_768,
    ("lightning", "lightning"): 60_192_808,
    ("huggingface", "bert-tf32-fp16"): 109_514_298 + 6 * 769,  # with 6 more words
    ("huggingface", "t5"): 60_506_624,
    ("huggingface", "reformer"): 5_975_872,
    ("huggingface", "whisper"): 8_307_458,
    ("llm", "llm-lora-single"): 8_030_261_248 + LORA_8B,
    ("llm", "llm-lora-mp-gpus"): 70_553_706_496 + LORA_70B,
    ("llm", "llm-full-mp-gpus"): 70_553_706_496,
    ("llava", "llava-single"): 7_063_427_072,
    ("scaling", "hf-accelerate"): 1_235_814_400,
}
SCALING = [("scaling", n) for n in ("mlp-ddp", "cnn-fsdp", "vit-fsdp", "text-diffusion", "llama-fsdp-tp")]
MODELS = [*PUBLISHED, *SCALING]
SAME_MODEL = {
    ("vision", "resnet50"): ["resnet50-noio"],
    ("vision", "convnext_large-tf32-fp16"): [f"convnext_large-{name}" for name in ("fp32", "tf32", "fp16")],
    ("lightning", "lightning"): ["lightning-gpus"],
    ("huggingface", "bert-tf32-fp16"): ["bert-fp32", "bert-tf32", "bert-fp16"],
    ("llm", "llm-lora-single"): ["llm-lora-ddp-gpus", "llm-lora-ddp-nodes"],
    ("llm", "llm-full-mp-gpus"): ["llm-full-mp-nodes"],
    ("scaling", "hf-accelerate"): ["hf-trainer"],
}
# A few steps at the benchmarks' own rates would hardly move the loss.
EAGER_TO_LEARN = {"learning_rate": 0.003, "sgd": {"lr": 0.001}, "accumulation": 1}


@pytest.fixture(autouse=True)
def _results(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))


def test_every_training_benchmark_is_covered_here(workload):
    covered = {*MODELS, *((name, twin) for (name, _), twins in SAME_MODEL.items() for twin in twins)}
    defined = {(name, benchmark) for name, _ in MODELS for benchmark in workload(name).definition.benchmarks}
    assert defined - covered == {("llm", "llama")}


@pytest.mark.parametrize(("name", "benchmark"), SAME_MODEL)
def test_variants_differ_only_in_how_they_run(workload, name, benchmark):
    benchmarks = workload(name).definition.benchmarks

    def model(of):
        how = {"precision": None, "loop": None, "batch_size": None}
        return {size: benchmarks[of].args_at(size) | how for size in benchmarks[of].sizes}

    assert all(model(twin) == model(benchmark) for twin in SAME_MODEL[name, benchmark])


@pytest.mark.parametrize(
    ("name", "benchmark"), [pytest.param(*model, marks=pytest.mark.catalog(model[0])) for model in MODELS]
)
def test_a_standard_step_runs_on_a_model_of_the_published_size(workload, name, benchmark):
    job = workload(name).job(benchmark, "standard", args={"accumulation": 1})
    model = rehearse(job, workload(name).module().task(job)).model
    count = sum(parameter.numel() for parameter in model.parameters())
    assert count == PUBLISHED.get((name, benchmark), count) > 1_000_000


@pytest.mark.parametrize(("name", "benchmark"), MODELS)
def test_declared_memory_holds_at_least_the_weights_and_fits_the_intended_cards(workload, name, benchmark):
    entry = workload(name).definition.benchmarks[benchmark]
    assert set(entry.memory_gib) == set(entry.sizes) - {"debug"}

    def need_gib(size, devices):
        size = entry.size_aliases.get(size, size)
        return entry.memory_gib[size] + entry.sharded_memory_gib.get(size, 0) / devices

    assert need_gib("small", entry.min_devices) <= 14
    assert need_gib("standard", 1 if entry.layout == "per-device" else 8) <= 76
    assert need_gib("standard", 1) * 2**30 > 2 * PUBLISHED.get((name, benchmark), 0)


@pytest.mark.parametrize(("name", "benchmark"), MODELS)
@pytest.mark.slow
def test_it_learns_a_fixed_batch(workload, name, benchmark):
    slow_in_half_precision = {"precision": "fp32"} if name == "vision" else {}
    job = workload(name).job(benchmark, args=EAGER_TO_LEARN | slow_in_half_precision)
    task = workload(name).module().task(job)
    with Device.open(job) as device:
        batch = task.batch()
        trainer = Trainer(dataclasses.replace(task, loader=None, batch=lambda: batch), device)
        losses = [trainer.step().loss.item()]
        while losses[-1] > 0.9 * losses[0] and len(losses) < 60:
            losses.append(trainer.step().loss.item())
        # Dropout alone can lower one loss, so the fall has to last.
        later = [trainer.step().loss.item() for _ in range(4)]
    assert sum(later) / len(later) < 0.95 * losses[0]


@pytest.mark.parametrize(("name", "benchmark"), MODELS)
def test_units_are_those_of_the_batch_that_the_model_gets(workload, name, benchmark):
    job = workload(name).job(benchmark)
    task = workload(name).module().task(job)
    unit = workload(name).definition.benchmarks[benchmark].unit
    with Device.open(job) as device:
        batches = [task.batch(), *([next(iter(task.loader(device)))] if task.loader else [])]
    for batch in batches:
        first = tree_leaves(batch)[0]
        assert task.units == (first.numel() if unit == "tokens/s" else len(first))
    assert len({tuple((leaf.shape, leaf.dtype) for leaf in tree_leaves(batch)) for batch in batches}) == 1


def test_reformer_copies_with_one_seed_agree_despite_its_dropout(workload):
    job = workload("huggingface").job("reformer")

    def losses():
        with Device.open(job) as device:
            trainer = Trainer(workload("huggingface").module().task(job), device)
            return [trainer.step().loss.item() for _ in range(2)]

    assert losses() == losses()


def test_bert_is_asked_for_exactly_the_tokens_that_it_cannot_see(workload):
    main = workload("huggingface").module()
    batch = main.task(workload("huggingface").job("bert-fp32", "standard")).batch()
    asked = batch["labels"] != main.IGNORED
    assert asked.sum(1).tolist() == [77] * 32
    assert (batch["input_ids"][asked] == main.MASK_TOKEN).all()


def test_llava_has_the_loss_that_the_library_gives_for_image_tokens(workload):
    main = workload("llava").module()
    task = main.task(workload("llava").job("llava-single", args={"precision": "fp32"}))
    model, (pixels, text) = task.model(), task.batch()
    model.config.image_token_id, text = 0, text.clamp(min=1)
    tokens = torch.cat([torch.zeros(len(text), (56 // 14) ** 2, dtype=torch.long), text], dim=1)
    labels = tokens.masked_fill(tokens == 0, main.IGNORED)
    expected = model(input_ids=tokens, pixel_values=main.normalize(pixels), labels=labels).loss
    torch.testing.assert_close(task.loss(model, (pixels, text)), expected)
    assert model.config.text_config._attn_implementation == main.UNMASKED
