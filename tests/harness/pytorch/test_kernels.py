import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from orchestrator.harness.pytorch.kernels import attention
from orchestrator.harness.pytorch.kernels.comparison import Call
from orchestrator.harness.pytorch.kernels.watch import KERNELS, KernelWatch
from tests.harness.pytorch.tasks import FaultyKernel, as_tf32

FLASH = "_scaled_dot_product_flash_attention_for_cpu"


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def attend(length=40, keys=40, key_heads=4, **options):
    query, key, value = leaf(2, 4, length, 16), leaf(2, key_heads, keys, 16), leaf(2, key_heads, keys, 16)
    return F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **options)


CASES = {
    "linear": lambda: nn.Linear(70, 33)(leaf(3, 5, 70)),
    "batched": lambda: torch.baddbmm(leaf(9), leaf(3, 5, 70), leaf(3, 70, 9), alpha=0.5, beta=2),
    "convolution": lambda: nn.Conv2d(6, 8, (3, 2), (2, 1), (2, 1), (2, 1), groups=2)(leaf(3, 6, 11, 9)),
    "transposed": lambda: nn.ConvTranspose2d(6, 8, 3, 2, 1, output_padding=1, groups=2)(leaf(3, 6, 11, 9)),
    "depthwise": lambda: nn.Conv1d(6, 6, 3, padding=1, groups=6)(leaf(3, 6, 11)),
    "patches": lambda: nn.Conv3d(3, 6, (2, 4, 4), stride=(2, 4, 4))(leaf(2, 3, 4, 8, 9)),
    "causal": lambda: attend(530, 530, key_heads=2, is_causal=True),
    "masked": lambda: attend(keys=50, attn_mask=torch.rand(2, 1, 40, 50) > 0.3, scale=1.0),
}


def watched(forward, dtype=torch.float32, **options):
    torch.manual_seed(0)
    with KernelWatch(**options) as watch:
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            output = forward()
        output.backward(torch.randn_like(output))
    return watch


def wrong(watch):
    return [finding.call.partition("(")[0] for finding in watch.findings if finding.share > 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_healthy_kernels_are_well_within_tolerance_forward_and_backward(case, dtype):
    watch = watched(CASES[case], dtype)
    assert len(watch.findings) >= 2
    assert 0 < max(finding.share for finding in watch.findings) < 0.4
    assert set(watch.flops) == {dtype}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("case", "operator", "result", "part"),
    [
        ("linear", "addmm", None, "result"),
        ("linear", "mm", None, "result"),
        ("batched", "bmm", None, "result"),
        ("convolution", "convolution", None, "output"),
        ("convolution", "convolution_backward", 0, "input gradient"),
        ("convolution", "convolution_backward", 1, "weight gradient"),
        ("transposed", "convolution_backward", 1, "weight gradient"),
        ("causal", FLASH, 0, "output"),
        ("causal", f"{FLASH}_backward", 0, "query gradient"),
        ("causal", f"{FLASH}_backward", 1, "key gradient"),
        ("causal", f"{FLASH}_backward", 2, "value gradient"),
    ],
)
def test_a_kernel_that_is_a_tenth_off_is_named(case, operator, result, part, dtype):
    with FaultyKernel(operator, results=lambda tensor: tensor * 1.1, result=result):
        assert set(wrong(watched(CASES[case], dtype))) == {f"the {part} of {operator}"}


def test_a_long_causal_sequences_key_gradient_is_checked_at_its_end(monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 40 * 530)
    assert max(finding.share for finding in watched(CASES["causal"]).findings) < 0.4
    with FaultyKernel(f"{FLASH}_backward", results=lambda tensor: tensor * 1.1, result=1):
        assert wrong(watched(CASES["causal"])) == [f"the key gradient of {FLASH}_backward"]


def test_a_product_that_is_wrong_only_in_its_last_column_is_caught():
    def ragged(result):
        return F.pad(result[:, :-1], (0, 1))

    with FaultyKernel("mm", results=ragged):
        assert wrong(watched(lambda: leaf(300, 64) @ leaf(64, 500)))


@pytest.mark.parametrize(
    ("forward", "operator"),
    [
        (CASES["linear"], "addmm"),
        (lambda: leaf(16, 8192) @ leaf(8192, 16), "mm"),
        (CASES["convolution"], "convolution"),
        (attend, FLASH),
    ],
)
def test_tf32_passes_only_where_it_is_permitted(forward, operator):
    with FaultyKernel(operator, inputs=as_tf32):
        assert wrong(watched(forward))
        assert not wrong(watched(forward, tf32=True))


def test_fp8_does_not_pass_as_bf16():
    with FaultyKernel("mm", inputs=lambda tensor: tensor.to(torch.float8_e4m3fn).to(tensor.dtype)):
        assert wrong(watched(lambda: leaf(64, 64) @ leaf(64, 64), torch.bfloat16))


def test_nan_from_finite_inputs_is_wrong():
    with FaultyKernel("addmm", results=lambda tensor: tensor * math.nan):
        assert wrong(watched(CASES["linear"])) == ["the result of addmm"]


@pytest.mark.parametrize("scale", [0, 1e-4, 300, math.inf])
def test_fp16_values_that_vanish_or_overflow_are_not_faults(scale):
    assert not wrong(watched(lambda: (scale * leaf(32, 64)) @ (scale * leaf(64, 32)), torch.float16))


@pytest.mark.parametrize("scale", [1e-6, 1e-4, 1e-2])
def test_attention_gradients_that_underflow_in_fp16_are_not_faults(scale):
    with KernelWatch() as watch, torch.autocast("cpu", torch.float16):
        output = attend(600, 600)
        output.backward(torch.full_like(output, scale))
    assert len(watch.findings) == 2
    assert not wrong(watch)


def test_attention_with_a_row_that_may_see_nothing_is_not_judged():
    mask = torch.zeros(40, 40).index_fill(0, torch.tensor([39]), torch.finfo(torch.float32).min)
    assert watched(lambda: attend(attn_mask=mask)).findings == []


def test_each_distinct_call_is_compared_once_and_one_of_zeros_does_not_count():
    with KernelWatch() as watch:
        for left in (torch.zeros(8, 8), torch.randn(8, 8), torch.randn(8, 8), torch.randn(9, 8)):
            left @ torch.randn(8, 8)
    assert [finding.call for finding in watch.findings] == [
        "the result of mm([8, 8], [8, 8])",
        "the result of mm([9, 8], [8, 8])",
    ]
    assert watch.flops.total() == 2 * (3 * 8 + 9) * 8 * 8


def test_inference_mode_is_watched_too():
    with torch.inference_mode(), KernelWatch() as watch:
        for case in ("linear", "convolution", "masked"):
            CASES[case]()
        torch.randn(4, 8) @ torch.randn(8)
    assert len(watch.findings) == 4
    assert not wrong(watch)


def test_operators_that_it_cannot_check_still_run():
    square = torch.randn(4, 4)
    with KernelWatch() as watch:
        [chosen] = torch.ops.higher_order.cond(
            torch.tensor(True), lambda x: (x + 1,), lambda x: (x - 1,), (square,)
        )
        product = torch.eye(4).to_sparse() @ square
    assert torch.equal(chosen, product + 1)
    assert watch.findings == []


def test_watching_draws_none_of_torchs_random_numbers():
    left = torch.randn(64, 64)
    state = torch.get_rng_state()
    with KernelWatch():
        left @ left
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("case", ["linear", "batched", "patches"])
def test_flops_are_those_that_torch_counts(case):
    with FlopCounterMode(display=False) as counter:
        CASES[case]().sum().backward()
    assert watched(CASES[case]).flops.total() == counter.get_total_flops()


def test_flops_of_grouped_convolutions_and_fused_attention_are_three_times_their_forward_pass():
    assert watched(CASES["depthwise"]).flops.total() == 3 * 2 * (3 * 6 * 11) * 3
    assert watched(attend).flops.total() == 3 * 2 * 2 * (2 * 4 * 40 * 40 * 16)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_activations_are_not_the_models_flops(reentrant):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    plain = watched(lambda: model(leaf(4, 8)))
    assert watched(lambda: checkpoint(model, leaf(4, 8), use_reentrant=reentrant)).flops == plain.flops


@pytest.mark.slow
def test_a_reformers_reversible_layers_count_as_one_forward_pass_and_its_backward_pass():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "feed_forward_size": 16, "num_attention_heads": 2, "attention_head_size": 8}
    config = transformers.ReformerConfig(
        attn_layers=["local"] * 2, local_attn_chunk_length=8, axial_pos_embds=False, **sizes
    )
    model, tokens = transformers.ReformerModel(config).train(), torch.randint(9, (2, 16))
    with KernelWatch(compare=False) as forward:
        model(tokens)
    assert watched(lambda: model(tokens)[0], compare=False).flops.total() == 3 * forward.flops.total()


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, left, right):
        context.save_for_backward(left, right)
        return left @ right

    @staticmethod
    def backward(context, grad):
        left, right = context.saved_tensors
        return grad @ right.T, left.T @ grad


@pytest.mark.parametrize("multiply", [torch.mm, Product.apply])
def test_a_backward_pass_that_will_be_differentiated_is_the_models_flops(multiply):
    operands = leaf(8, 8), leaf(8, 8)
    with KernelWatch() as watch:
        torch.autograd.grad(multiply(*operands).sum(), operands, create_graph=True)
    assert watch.flops.total() == 3 * 2 * 8**3


def test_fp32_does_not_pass_as_fp64():
    def forward():
        left = leaf(1, 2, 64, 64).double()
        return F.scaled_dot_product_attention(left, left, left) @ left

    assert not wrong(watched(forward))
    with FaultyKernel("bmm", inputs=lambda tensor: tensor.float().double()):
        assert set(wrong(watched(forward))) == {"the result of bmm"}


def test_a_vendors_own_linear_backward_is_checked():
    x, grad, weight = torch.randn(2, 5, 8), torch.randn(2, 5, 3), torch.randn(3, 8)
    arguments = {"self": x, "grad_output": grad, "weight": weight, "output_mask": [True, True, False]}
    call = Call("linear_backward", arguments, (grad @ weight, -grad.flatten(0, 1).T @ x.flatten(0, 1), None))
    errors = [each.error(torch.float32) for each in KERNELS[call.name].compare(call, random.Random(0))]
    assert [error < 1e-6 for error in errors] == [True, False]


class OtherVendor(torch.utils._python_dispatch.TorchDispatchMode):
    """Serves an accelerator's attention operators, by their real schemas, with the CPU's kernel."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if name not in attention.KERNELS:
            return func(*args, **(kwargs or {}))
        given = {each.name: each.default_value for each in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        assert given["dropout_p"] == 0
        tensors = [given[each] for each in ("query", "key", "value")]
        options = {"attn_mask": given.get("attn_bias"), "scale": given["scale"]}
        if name.endswith("_backward"):
            backward = getattr(torch.ops.aten, f"{FLASH}_backward")
            results = backward(
                args[0], *tensors, given["out"], given["logsumexp"], 0, given["is_causal"], **options
            )
        else:
            results = getattr(torch.ops.aten, FLASH)(*tensors, 0, given["is_causal"], **options)
        rest = func._schema.returns[len(results) :]
        return (*results, *(torch.empty(0) if str(each.type) == "Tensor" else 0 for each in rest))


@pytest.mark.parametrize(
    "name", ["flash_attention", "efficient_attention", "cudnn_attention", "fused_attention_overrideable"]
)
def test_each_accelerators_attention_is_understood_and_checked_without_dropout(name):
    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{name}").default
    options = {
        "attn_bias": torch.randn(2, 4, 40, 40),
        "compute_log_sumexp": True,
        "dropout_p": 0.1,
        "is_causal": name == "flash_attention",
        "scale": 0.3,
    }
    options = {each.name: options[each.name] for each in operator._schema.arguments if each.name in options}
    with OtherVendor():
        watch = watched(lambda: operator(*(leaf(2, 4, 40, 16) for _ in range(3)), **options)[0])
    assert [finding.share < 0.1 for finding in watch.findings] == [True, True]
