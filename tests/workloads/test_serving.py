"""The served models and the servers' commands. tests/builder/test_vllm.py gives those to the real vLLM."""

import gguf
import pytest

from orchestrator.harness.serving import Settings

PUBLISHED_PARAMETERS = {
    "llama-3.2-1b": 1_235_814_400,
    "llama-3.1-8b": 8_030_261_248,
    "llama-3.1-70b": 70_553_706_496,
    "qwen3-30b-a3b": 30_532_122_624,
    "qwen3-235b-a22b": 235_093_634_560,
}


@pytest.fixture
def serving(workload):
    return workload("serving")


@pytest.fixture
def models(serving):
    return serving.module("models").MODELS


def test_each_model_has_its_published_size(models):
    assert {name: models[name].parameters() for name in PUBLISHED_PARAMETERS} == PUBLISHED_PARAMETERS


@pytest.mark.parametrize(("name", "precision"), [("tiny", "bf16"), ("tiny-moe", "fp8")])
def test_the_file_for_llama_cpp_has_every_weight_and_follows_the_seed(
    serving, models, tmp_path, name, precision
):
    files = [tmp_path / file for file in ("first", "again", "other")]
    for file, seed in zip(files, (0, 0, 1), strict=True):
        serving.module("llama_server").write_model(models[name], precision, file, seed)

    assert sum(tensor.n_elements for tensor in gguf.GGUFReader(files[0]).tensors) == models[name].parameters()
    assert files[0].read_bytes() == files[1].read_bytes() != files[2].read_bytes()


@pytest.mark.parametrize("size", ["small", "standard"])
def test_the_declared_memory_holds_the_weights_and_a_request_with_room_to_work(serving, models, size):
    for name, benchmark in serving.definition.benchmarks.items():
        args = benchmark.args_at(size)
        model, each = models[args["model"]], {"bf16": 2, "fp8": 1}[args["precision"]]
        tokens = args["input_tokens"] + args["output_tokens"]
        cache = 2 * model.layers * model.kv_heads * model.head_width * tokens
        embeddings = model.vocabulary * model.width * (1 if model.tied else 2)  # these stay in bf16
        gib = (each * (model.parameters() - embeddings + cache) + 2 * embeddings) / 2**30

        declared = benchmark.memory_gib[size] + benchmark.sharded_memory_gib.get(size, 0)

        assert gib + 2 <= declared <= 1.1 * gib + 7, name


@pytest.mark.parametrize(("devices", "tensor", "pipeline"), [(1, 1, 1), (8, 8, 1), (6, 2, 3)])
def test_vllm_uses_every_device(serving, models, tmp_path, devices, tensor, pipeline):
    settings = Settings.of(serving.job("serve-70b-bf16-short", "standard").args | {"vocabulary": 1000})

    words = serving.module("vllm_server").command(
        models["llama-3.1-70b"], "bf16", settings, tmp_path, devices, 0
    )

    assert {f"--tensor-parallel-size={tensor}", f"--pipeline-parallel-size={pipeline}"} <= set(words)
