import dataclasses

import pytest
import torch
from transformers import PreTrainedTokenizerFast

from orchestrator.builder.weights import store
from orchestrator.errors import NotReadyError
from orchestrator.harness.pytorch import Device, Trainer
from orchestrator.paths import Workspace
from orchestrator.terminal import Progress
from tests.support import missing


@pytest.fixture(autouse=True)
def _results(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))


def trained_model(workload, job):
    with Device.open(job) as device:
        return Trainer(workload.module().task(job), device).model


@pytest.fixture(scope="module")
def smol(workload, tmp_path_factory):
    """The arguments and weights of hf-accelerate's small size, a public model of 135M parameters."""
    entry, base = (
        workload("scaling").definition.benchmarks["hf-accelerate"],
        Workspace(tmp_path_factory.mktemp("base")),
    )
    try:
        store.fetch([entry.pretrained["small"]], base, Progress())
    except NotReadyError as error:
        missing(str(error))
    folder = store.locate(entry.pretrained["small"], base).folder
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    job = {"args": {**entry.sizes["small"], "precision": "fp32"}, "weights_dir": str(folder)}
    return job, tokenizer


@pytest.mark.engine
def test_generation_with_real_weights_knows_a_fact(workload, smol):
    options, tokenizer = smol
    generation, job = workload("llm").module("generation"), workload("llm").job("llama", **options)
    prompt = torch.tensor([tokenizer.encode("The capital of France is")])
    decoder = generation.greedy_decoder(generation.build(job, torch.float32), *prompt.shape, 4)
    assert "Paris" in tokenizer.decode(decoder.write(prompt)[0])


@pytest.mark.engine
def test_lora_on_real_weights_starts_from_a_model_that_knows_english(workload, smol):
    options, tokenizer = smol
    job = workload("llm").job("llm-lora-single", **options)
    text = torch.tensor(
        [tokenizer.encode("Once upon a time, there was a little girl who lived in a small village.")]
    )
    task = dataclasses.replace(workload("llm").module().task(job), loader=None, batch=lambda: text)
    with Device.open(job) as device:
        # Seeded weights give about 10.8, the logarithm of the vocabulary's size.
        assert Trainer(task, device).backward(text) * job.args["accumulation"] < 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "benchmark"),
    [
        ("huggingface", "bert-fp32"),
        ("huggingface", "t5"),
        ("huggingface", "whisper"),
        ("llava", "llava-single"),
        ("llm", "llm-full-mp-gpus"),
    ],
)
def test_saved_weights_replace_the_seeded_ones(workload, tmp_path, name, benchmark):
    saved = trained_model(workload(name), workload(name).job(benchmark, seed=1))
    saved.save_pretrained(tmp_path / "weights")
    loaded = trained_model(
        workload(name), workload(name).job(benchmark, weights_dir=str(tmp_path / "weights"))
    )
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)
    configs = [model.config.get_text_config() for model in (loaded, saved)]
    assert loaded.training and configs[0]._attn_implementation == configs[1]._attn_implementation


@pytest.mark.parametrize("change", [{"num_hidden_layers": 3}, {"intermediate_size": 96}])
def test_the_weights_of_another_model_are_refused(workload, tmp_path, change):
    llm = workload("llm")
    job = llm.job("llm-full-mp-gpus")
    trained_model(llm, job).save_pretrained(tmp_path / "weights")
    args = {"architecture": job.args["architecture"] | change}
    with pytest.raises(SystemExit, match="not those of llm-full-mp-gpus's model"):
        trained_model(llm, llm.job("llm-full-mp-gpus", args=args, weights_dir=str(tmp_path / "weights")))
