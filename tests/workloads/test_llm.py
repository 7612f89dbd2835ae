import copy
import json
import statistics
from types import SimpleNamespace

import pytest
import torch
from transformers import DynamicCache

from orchestrator.harness import Measure
from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device, Trainer
from orchestrator.harness.pytorch.decoding import accelerate
from orchestrator.harness.pytorch.recomputation import with_checkpointing_decided
from orchestrator.results.metrics import estimate, series_of
from orchestrator.results.samples import read_samples
from tests.standins.graphs import capture_on_cpu


@pytest.fixture
def llm(workload, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    return workload("llm")


def checks(job):
    return {
        c["name"]: c["passed"] for c in json.loads((job.results_dir / "facts.json").read_text())["checks"]
    }


@pytest.mark.parametrize(("size", "parameters"), [("small", 1_235_814_400), ("standard", 6_738_415_616)])
def test_llama_has_the_published_size_and_decodes_after_a_prompt(llm, size, parameters):
    generation, job = llm.module("generation"), llm.job("llama", size)
    with torch.device("meta"), torch.no_grad():
        model = generation.build(job, torch.bfloat16)
        decoder = generation.greedy_decoder(model, 1, 144, 256)
        decoder.start(torch.zeros(1, 144, dtype=torch.long))
        second = decoder.advance()
    assert model.num_parameters() == parameters
    assert second.shape == (1, job.args["architecture"]["vocab_size"])


def test_a_token_of_llama_2_reads_all_weights_but_the_embedding_and_half_a_mib_for_each_token_before_it(llm):
    generation = llm.module("generation")
    with torch.device("meta"):
        model = generation.build(llm.job("llama", "standard"), torch.bfloat16)
    assert generation.bytes_per_token(model, 1, 144, 256) == 2 * 6_607_343_616 + 272 * 2**19


@pytest.fixture(params=["eager", "captured"])
def captures(request, monkeypatch):
    if request.param == "captured":
        capture_on_cpu(monkeypatch)
    return request.param == "captured"


def test_replies_are_those_of_the_librarys_greedy_search(llm, captures):
    architecture = llm.job("llama").args["architecture"] | {"attention_bias": True, "mlp_bias": True}
    generation, job = llm.module("generation"), llm.job("llama", args={"architecture": architecture})
    with Device.open(job) as device:
        model = generation.build(job, torch.float32)
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.3)  # so that each token depends on all before it
        library, decoder = copy.deepcopy(model), generation.greedy_decoder(model, 3, 8, 12)
        accelerate(device, decoder, torch.randint(512, (3, 8)))
        for prompts in torch.randint(3, 512, (2, 3, 8)):
            expected = library.generate(prompts, max_new_tokens=12, do_sample=False, eos_token_id=None)
            assert generation.answer(device, decoder, prompts).tokens.tolist() == expected[:, 8:].tolist()
    assert read_facts(job.results_dir)["tuning"] == {"graph_capture": captures, "decoding_kernels": "eager"}


def test_llama_reports_its_latencies_as_percentiles_of_which_lower_is_better(llm):
    benchmark = llm.definition.benchmarks["llama"]
    job = llm.job("llama", args={"new_tokens": 2}, measure=benchmark.with_observations(Measure(steps=8)))
    llm.module("generation").serve(job)
    samples = read_samples(job.results_dir / "samples.jsonl").all
    for metric in benchmark.planned_metrics["metrics"]:
        found = estimate(metric, series_of(samples, metric.source))
        median = statistics.median(sample.metrics[metric.source] for sample in samples)
        assert (metric.better, found.n) == ("lower", 8)
        assert found.value == (pytest.approx(median) if metric.statistic == "p50" else None)
    assert list(benchmark.metrics) == ["first_token_p50", "first_token_p99", "per_token_p50", "per_token_p99"]


def test_llama_counts_generated_tokens_and_reports_their_latency(llm, captures):
    job = llm.job("llama", args={"batch_size": 2, "prompt_tokens": 5, "new_tokens": 7})
    llm.module("generation").serve(job)
    samples = [json.loads(line) for line in (job.results_dir / "samples.jsonl").read_text().splitlines()]
    assert sum(sample["units"] for sample in samples) == 3 * 2 * 7
    for sample in samples:
        latency = sample["metrics"]
        assert 0 < latency["first_token_seconds"] + 6 * latency["per_token_seconds"] < sample["seconds"]
    assert checks(job) == {"kernels": True, "precision": True, "decoding": True, "finite-logits": True}


def test_logits_that_are_not_numbers_fail_a_check(llm, monkeypatch):
    generation, job = llm.module("generation"), llm.job("llama")
    monkeypatch.setattr(torch.nn.functional, "rms_norm", lambda hidden, *_: hidden * torch.nan)
    generation.serve(job)
    assert not checks(job)["finite-logits"]


@pytest.mark.parametrize(("fault", "passes"), [(lambda hidden: hidden, True), (torch.neg, False)])
def test_compiled_decoding_is_checked(llm, monkeypatch, fault, passes):
    generation, job = llm.module("generation"), llm.job("llama", steps=1, compile=True)
    monkeypatch.setattr(torch, "compile", lambda apply, **_: lambda *args: fault(apply(*args)))
    generation.serve(job)
    assert checks(job)["decoding"] == passes


def test_kernels_that_do_not_compile_are_recorded(llm, monkeypatch):
    def broken(*_):
        raise torch._dynamo.exc.TorchDynamoException("no C compiler")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    generation, job = llm.module("generation"), llm.job("llama", args={"fused_decoding": True})
    with Device.open(job) as device:
        decoder = generation.greedy_decoder(generation.build(job, torch.float32), 3, 8, 12)
        monkeypatch.setattr(Device, "accelerated", True)
        accelerate(device, decoder, torch.randint(512, (3, 8)))

    tuning = read_facts(job.results_dir)["tuning"]
    assert (tuning["decoding_kernels"], tuning["fused_decoding"]) == ("eager", "did not compile")


def test_the_attention_that_is_written_for_the_compiler_passes_the_check(llm, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    job = llm.job("llama", steps=1, args={"precision": "fp32", "batch_size": 2})
    llm.module("generation").serve(job)
    assert checks(job)["decoding"]


def ignore_the_cache_keyword(decoder, model):
    """As transformers 5.17 does with `cache=`, which it knows by another name."""

    def read(tokens):
        return model(input_ids=tokens, unknown_cache=DynamicCache(), use_cache=True).logits[:, -1]

    def advance():
        logits = read(decoder.text.index_select(1, decoder._position))
        decoder.text.index_copy_(1, decoder._position.add_(1), logits.argmax(-1, keepdim=True))
        return logits

    decoder.advance = advance


def keep_the_captured_prompt(decoder, model):
    start, old = decoder.start, decoder.text[:, : decoder.prompt_tokens].clone()
    decoder.start = lambda prompts: start(old)


def replay_one_position(decoder, model):
    advance = decoder.advance
    decoder.advance = lambda: (decoder.rewind(), advance())[1]


def lose_one_layers_values(decoder, model):
    advance = decoder.advance
    decoder.advance = lambda: (decoder._network.blocks[-1].attend.values.zero_(), advance())[1]


@pytest.mark.parametrize(
    "fault", [ignore_the_cache_keyword, keep_the_captured_prompt, replay_one_position, lose_one_layers_values]
)
def test_wrong_decoding_fails_its_check_and_no_other(llm, monkeypatch, captures, fault):
    generation, job = llm.module("generation"), llm.job("llama", steps=1)
    models = []

    def build(*args, original=generation.build):
        models.append(original(*args))
        return models[0]

    def faulty(device, decoder, prompts):
        accelerate(device, decoder, prompts)
        fault(decoder, models[0])

    monkeypatch.setattr(generation, "build", build)
    monkeypatch.setattr(generation, "accelerate", faulty)
    generation.serve(job)
    assert [name for name, passed in checks(job).items() if not passed] == ["decoding"]


def test_lora_changes_its_adapters_and_nothing_else(llm):
    job = llm.job("llm-lora-single")
    with Device.open(job) as device:
        trainer = Trainer(llm.module().task(job), device)
        before = {name: value.clone() for name, value in trainer.model.named_parameters()}
        trainer.step(), trainer.step()
    changed = {name for name, value in trainer.model.named_parameters() if not value.equal(before[name])}
    assert changed == {name for name in before if ".lora_" in name}
    assert {name.split(".")[4] for name in changed} == {"q_proj", "v_proj"}
    assert {value.dtype for value in before.values()} == {torch.bfloat16}


def test_the_streamlined_layers_give_the_librarys_logits_and_gradients(llm):
    library = llm.module("generation").build(llm.job("llama"), torch.float32)
    for weight in library.parameters():
        torch.nn.init.normal_(weight, std=0.3)  # so that positions matter
    tokens, results = torch.randint(512, (2, 12)), []
    for model in (llm.module("layers").streamlined(copy.deepcopy(library)), library):
        output = model(input_ids=tokens, labels=tokens)
        output.loss.backward()
        results.append((output.logits, {name: weight.grad for name, weight in model.named_parameters()}))
    torch.testing.assert_close(*results)


def test_attention_without_a_mask_is_still_causal(llm):
    task = llm.module().task(llm.job("llm-full-mp-gpus", args={"precision": "fp32"}))
    model, tokens = task.model(), task.batch()
    whole, start = model(input_ids=tokens).logits, model(input_ids=tokens[:, :5]).logits
    torch.testing.assert_close(whole[:, :5], start)


@pytest.mark.parametrize(
    ("benchmark", "ranks", "gib", "recomputes"),
    [
        ("llm-lora-single", 1, 39.5, True),
        ("llm-lora-single", 1, 44.4, False),
        ("llm-lora-mp-gpus", 8, 79.6, True),
        ("llm-lora-mp-gpus", 8, 178, False),
        ("llm-full-mp-gpus", 8, 79.6, True),
        ("llm-full-mp-gpus", 8, 140, False),
    ],
)
def test_activations_are_recomputed_only_where_they_do_not_fit(llm, benchmark, ranks, gib, recomputes):
    job, card = llm.job(benchmark, "standard"), SimpleNamespace(mem_get_info=lambda: (0, gib * 2**30))
    device = SimpleNamespace(job=job, accelerated=True, ranks=ranks, module=card, gather=lambda fits: [fits])

    decided = with_checkpointing_decided(device, llm.module("memory").needed_bytes)

    assert decided.args["activation_checkpointing"] is recomputes
    assert read_facts(job.results_dir)["tuning"] == {"activation_checkpointing": recomputes}
