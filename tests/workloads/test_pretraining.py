from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device
from tests.harness.pytorch.tasks import FaultyKernel
from tests.workloads.stepping import new_trainer


@pytest.fixture
def pretraining(workload, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    return workload("pretraining")


@pytest.mark.parametrize(
    ("benchmark", "size", "parameters"),
    [
        ("pretrain-single", "small", 1_235_814_400),
        ("pretrain-gpus", "standard", 8_030_261_248),
        ("pretrain-moe-gpus", "standard", 30_532_122_624),
    ],
)
def test_each_model_has_its_published_size(pretraining, benchmark, size, parameters):
    task = pretraining.module().task(pretraining.job(benchmark, size))
    with torch.device("meta"):
        assert sum(each.numel() for each in task.model().parameters()) == parameters


def as_transformers_names_them(model):
    weights = {
        "model.embed_tokens.weight": model.embedding.weight,
        "model.norm.weight": model.head.norm.weight,
    }
    weights["lm_head.weight"] = model.embedding.weight if model.head.weight is None else model.head.weight
    for index, block in enumerate(model.blocks):
        attention, dense = block.attention, block.feed_forward
        rows = attention.qkv.weight.unflatten(0, (sum(attention.heads), -1)).split(attention.heads)
        own = {f"self_attn.{name}_proj": each.flatten(0, 1) for name, each in zip("qkv", rows, strict=True)}
        own |= dict(zip(("mlp.gate_proj", "mlp.up_proj"), dense.gate_up.weight.chunk(2), strict=True))
        own |= {"self_attn.o_proj": attention.out.weight, "mlp.down_proj": dense.down.weight}
        own |= {"input_layernorm": block.attention_norm.weight}
        own |= {"post_attention_layernorm": block.feed_forward_norm.weight}
        if hasattr(attention.key_norm, "weight"):
            own |= {
                "self_attn.q_norm": attention.query_norm.weight,
                "self_attn.k_norm": attention.key_norm.weight,
            }
        weights |= {f"model.layers.{index}.{name}.weight": each for name, each in own.items()}
    return weights


@pytest.mark.parametrize(("family", "tied"), [("llama", False), ("llama", True), ("qwen3", False)])
def test_the_loss_is_that_of_transformers_model_with_the_same_weights(pretraining, family, tied):
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = pretraining.job("pretrain-single").args["architecture"] | {"tie_word_embeddings": tied}
    job = pretraining.job("pretrain-single", args={"architecture": shape | {"qk_norm": family == "qwen3"}})
    task = pretraining.module().task(job)
    torch.manual_seed(0)
    ours, tokens = task.model(), task.batch()
    for parameter in ours.parameters():  # large enough that attention and the positions matter
        torch.nn.init.normal_(parameter, mean=float(parameter.ndim == 1), std=0.2)
    theirs = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shape))
    theirs.load_state_dict(as_transformers_names_them(ours))

    assert ours(tokens).item() == pytest.approx(theirs(tokens, labels=tokens).loss.item(), rel=1e-5)


def test_every_expert_gets_as_many_tokens_and_no_token_an_expert_twice(pretraining):
    even_routes = pretraining.module("experts").even_routes
    routes = even_routes(tokens=4096, experts=128, chosen=8)

    assert routes.flatten().bincount().tolist() == [256] * 128
    assert routes.sort().values.diff().min() > 0
    with pytest.raises(SystemExit, match="can't be shared evenly"):
        even_routes(tokens=100, experts=128, chosen=8)


@pytest.mark.parametrize("products", ["grouped", "batched"])
def test_the_mixture_and_its_gradients_are_those_of_one_token_at_a_time(pretraining, products):
    torch.manual_seed(0)
    mixture = pretraining.module("experts").Mixture(16, 8, 4, 2, tokens=16, products=products)
    inputs = [torch.randn(2, 8, 16, requires_grad=True), *mixture.parameters()]
    for parameter in mixture.parameters():
        torch.nn.init.normal_(parameter, std=0.3)

    def one_token(x, experts):
        shares = (mixture.router @ x).softmax(0)[experts]
        gate, up = (mixture.gate_up[experts] @ x).chunk(2, dim=1)
        return (shares / shares.sum()) @ torch.einsum("ewi,ei->ew", mixture.down[experts], F.silu(gate) * up)

    found = mixture(inputs[0], *mixture.own_experts())
    expected = torch.stack([*map(one_token, inputs[0].flatten(0, 1), mixture.routes)]).view_as(found)

    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)))


@pytest.mark.parametrize("benchmark", ["pretrain-gpus", "pretrain-fp8-gpus", "pretrain-moe-gpus"])
def test_it_passes_its_checks_and_counts_flops_as_torchtitan_does(pretraining, benchmark, tmp_path):
    job = pretraining.job(benchmark)
    with Device.open(job) as device:
        pretraining.module().pretrain(device)

    facts, shape = read_facts(tmp_path), job.args["architecture"]
    width, layers = shape["hidden_size"], shape["num_hidden_layers"]
    idle_experts = shape.get("num_experts", 0) - shape.get("num_experts_per_tok", 0)
    norms = (2 * layers + 1) * width + 2 * layers * shape["head_dim"] * shape.get("qk_norm", False)
    unused = (
        norms + shape["vocab_size"] * width + layers * idle_experts * 3 * width * shape["intermediate_size"]
    )
    scores = 12 * layers * shape["num_attention_heads"] * shape["head_dim"] * job.args["sequence_length"]
    assert facts["flops_per_unit"] == 6 * (facts["parameters"] - unused) + scores
    assert [check["name"] for check in facts["checks"] if not check["passed"]] == []
    assert facts["tuning"]["attention"] == "flash"


def test_the_loss_falls_on_tokens_that_never_repeat(pretraining):
    trainer = new_trainer(pretraining, learning_rate=0.01, accumulation=1)
    losses = [float(trainer.step().loss) for _ in range(15)]
    assert losses[-1] < losses[0] - 0.5
    assert len({tuple(trainer.next_batch()[0][0].tolist()) for _ in range(10)}) == 10


def test_attention_alone_counts_flops_as_flashattention_does(pretraining):
    attention = pretraining.module("attention")
    published = 3.5 * 4 * 32768**2 * 32 * 128 / 2
    assert attention.flops(attention.Heads(32, 8, 128), 1, 32768) == pytest.approx(published, rel=1e-4)


def test_attention_alone_fails_with_a_wrong_kernel(pretraining, tmp_path):
    fault = FaultyKernel(
        "_scaled_dot_product_flash_attention_for_cpu_backward", results=lambda x: 1.3 * x, result=1
    )
    with Device.open(pretraining.job("long-attention")) as device, fault:
        pretraining.module("attention").measure(device)
    assert [check["name"] for check in read_facts(tmp_path)["checks"] if not check["passed"]] == ["kernels"]


@pytest.mark.slow
def test_experts_on_two_ranks_have_the_loss_and_gradients_of_one_process(pretraining):
    shape = pretraining.job("pretrain-moe-gpus").args["architecture"] | {"tie_word_embeddings": True}
    job = pretraining.job("pretrain-moe-gpus", args={"precision": "fp32", "architecture": shape})
    command = ["python", Path(__file__).with_name("pretraining_ranks.py")]

    facts = pretraining.launch(job, 2, command).facts

    assert facts["experts_here"] == 8
    assert facts["split"] == pytest.approx(facts["whole"], rel=1e-4)
