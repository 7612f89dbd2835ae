"""The served models and the servers' commands. tests/builder/test_vllm.py gives those to the real vLLM."""

import math
import sys

import gguf
import pytest
import torch

from orchestrator.harness.facts import read_facts
from orchestrator.harness.serving import Settings
from tests.standins import completions_server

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


def test_the_checkpoint_for_vllm_has_every_weight(serving, models):
    for name, model in models.items():
        shapes = dict(serving.module("checkpoint")._shapes(model.config()))
        assert sum(map(math.prod, shapes.values())) == model.parameters(), name


def test_the_checkpoint_follows_the_seed_and_its_keys_outlast_fp8(serving, models):
    first, again, other = (
        dict(serving.module("checkpoint").tensors(models["tiny"].config(), seed, torch.device("cpu")))
        for seed in (0, 0, 1)
    )
    names = ("embed_tokens", "layers.0.input_layernorm", "layers.0.self_attn.k_proj")
    tokens, norm, projection = (first[f"model.{name}.weight"].float() for name in names)

    keys = torch.rms_norm(tokens, norm.shape, norm, 1e-5) @ projection.T

    assert keys.std() == pytest.approx(0.02 * models["tiny"].width ** 0.5, rel=0.05)
    assert (keys.to(torch.float8_e4m3fn).float() != 0).float().mean() > 0.99
    assert all(first[name].equal(again[name]) for name in first)
    assert not first["lm_head.weight"].equal(other["lm_head.weight"])


@pytest.mark.parametrize(
    ("precision", "arch", "major", "has_kernels", "backend"),
    [
        ("bf16", "cuda", 12, False, "FLASH_ATTN"),
        ("fp8", "cuda", 9, False, "FLASH_ATTN"),
        ("fp8", "cuda", 10, False, "FLASH_ATTN"),
        ("fp8", "cuda", 8, False, "TRITON_ATTN"),
        ("fp8", "cuda", 12, False, "TRITON_ATTN"),
        ("fp8", "cuda", 10, True, None),
        ("fp8", "rocm", 9, False, None),
    ],
)
def test_vllm_is_kept_from_flashinfer_only_where_that_has_no_kernels(
    serving, monkeypatch, tmp_path, precision, arch, major, has_kernels, backend
):
    vllm_server = serving.module("vllm_server")
    monkeypatch.setattr(vllm_server, "major_capability", lambda: major)
    if has_kernels:
        (tmp_path / "flashinfer_cubin.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    assert vllm_server.attention_backend(precision, arch) == backend


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "printed", "failed", "has_first_loss"),
    [
        ("serve-8b-bf16-short", ["SEEDED"], [], True),
        ("serve-8b-fp8-short", [], ["seeded-weights"], False),
        ("serve-moe-bf16-short", ["SEEDED"], ["even-routing"], False),
        ("serve-moe-bf16-short", ["SEEDED", "EVEN_ROUTING"], [], False),
    ],
)
def test_a_launch_counts_only_if_vllm_logs_orchs_weights_and_routing(
    serving, monkeypatch, tmp_path, benchmark, printed, failed, has_first_loss
):
    main = serving.module("main")
    lines = " ".join(getattr(main.vllm_server, name) for name in printed)
    server = [sys.executable, completions_server.__file__, "{port}", '{"ttft_ms": 10, "tpot_ms": 2}']
    command = ["sh", "-c", 'echo "$0"; exec "$@"', lines, *server]
    monkeypatch.setattr(main.vllm_server, "command", lambda *_: command)
    monkeypatch.setattr(main, "version", lambda _: "1")
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    job = serving.job(benchmark, args={"concurrency": [2]})
    settings = Settings.of(job.args | {"vocabulary": 1000})

    main.on_accelerators(job, main.MODELS[job.args["model"]], settings, tmp_path)

    facts = read_facts(tmp_path)
    assert [check["name"] for check in facts["checks"] if not check["passed"]] == failed
    assert (facts["first_loss"] is not None) == has_first_loss
    assert facts["tuning"] == {"attention_backend": "auto"}
