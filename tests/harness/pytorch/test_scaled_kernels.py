"""Scaled and grouped products. The tests lay out their operands themselves, apart from the code under test."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device, checked
from orchestrator.harness.pytorch.kernels import scaled, scales
from orchestrator.harness.pytorch.kernels.watch import KernelWatch
from tests.harness.pytorch import tasks
from tests.harness.pytorch.tasks import FaultyKernel

FP8, FP4, E8M0, BF16 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, torch.bfloat16
TILED, PLAIN = F.SwizzleType.SWIZZLE_32_4_4, F.SwizzleType.NO_SWIZZLE
ONE = torch.ones(())
# The values' type, the scales' type, a block's rows and terms, and torch's name for that.
FORMATS = {
    "tensor": (FP8, torch.float32, 10**6, 10**6, F.ScalingType.TensorWise),
    "row": (FP8, torch.float32, 1, 10**6, F.ScalingType.RowWise),
    "1x128": (FP8, torch.float32, 1, 128, F.ScalingType.BlockWise1x128),
    "128x128": (FP8, torch.float32, 128, 128, F.ScalingType.BlockWise128x128),
    "mxfp8": (FP8, E8M0, 1, 32, F.ScalingType.BlockWise1x32),
    "mxfp4": (FP4, E8M0, 1, 32, F.ScalingType.BlockWise1x32),
    "nvfp4": (FP4, FP8, 1, 16, F.ScalingType.BlockWise1x16),
}
PAIRS = [
    *((name, name) for name in FORMATS if name != "128x128"),
    ("1x128", "128x128"),
    ("128x128", "1x128"),
]


def as_e2m1(codes):
    sign, exponent, mantissa = codes >> 3, codes >> 1 & 3, codes & 1
    return (1 - 2 * sign) * torch.where(
        exponent > 0, 2.0 ** (exponent - 1) * (1 + mantissa / 2), mantissa / 2
    )


def tiled(grid):
    """As cuBLAS stores scales: tiles of 128 by 4, in each of which rows that are 32 apart lie together."""
    padded = F.pad(grid.view(torch.uint8), (0, -grid.shape[1] % 4, 0, -len(grid) % 128))
    tiles = padded.unflatten(1, (-1, 4)).unflatten(0, (len(padded) // 128, 4, 32))
    return tiles.permute(0, 3, 2, 1, 4).flatten().view(grid.dtype)


class Operand:
    """Random values and scales, and the matrix that they stand for."""

    def __init__(self, name, rows, terms):
        dtype, scale_type, height, width, self.recipe = FORMATS[name]
        codes = torch.randint(16, (rows, terms))
        values = as_e2m1(codes)
        grid = 2.0 ** torch.randint(-2, 3, (math.ceil(rows / height), math.ceil(terms / width) or 1))
        self.exact = values * grid[torch.arange(rows) // height][:, torch.arange(terms) // width]
        self.grid, self.microscaled = grid.to(scale_type), scale_type != torch.float32
        packed = (codes[:, ::2] + 16 * codes[:, 1::2]).byte() if dtype == FP4 else values.to(dtype)
        self.bytes, self.dtype = packed.view(torch.uint8), dtype

    @property
    def values(self):
        return self.bytes.view(self.dtype)

    def stored(self, swizzle):
        return tiled(self.grid) if self.microscaled and swizzle == TILED else self.grid


class Accelerator(TorchDispatchMode):
    """A device with the scaled kernels that the CPU lacks. It answers with what the test worked out."""

    def __init__(self, answer):
        super().__init__()
        self.answer = answer.to(BF16)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return (
            self.answer if func.overloadpacket.__name__ in scaled.KERNELS else func(*args, **(kwargs or {}))
        )


def share(multiply):
    """The error of the one call that `multiply` makes, over its tolerance, and its FLOPs."""
    with KernelWatch() as watch:
        multiply()
    [finding] = watch.findings
    return finding.share, watch.flops.total()


def judge(multiply, right_answer, wrong_answer, flops):
    with Accelerator(right_answer):
        assert share(multiply) == (pytest.approx(0.1, abs=0.1), flops)
    with Accelerator(wrong_answer):
        assert share(multiply)[0] > 1


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("swizzle", [TILED, PLAIN], ids=["nvidia", "amd"])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_each_kind_of_scale_is_read_and_a_kernel_that_misplaces_one_is_caught(
    names, version, swizzle, monkeypatch
):
    monkeypatch.setattr(scales, "swizzles", lambda _: swizzle == TILED)
    terms = 384 if "1x128" in names else 160  # either way, the scales are padded
    a, b = Operand(names[0], 200, terms), Operand(names[1], 272, terms)

    def for_version_2(operand):
        if operand.recipe == F.ScalingType.BlockWise128x128:
            return F.pad(operand.grid, (0, 1)).T
        return operand.grid.T if operand is b and names[1] == "row" else operand.stored(swizzle)

    def multiply():
        if version == 1:
            of_b = b.stored(swizzle) if b.microscaled else b.grid.T
            return torch._scaled_mm(a.values, b.values.T, a.stored(swizzle), of_b, out_dtype=BF16)
        given = for_version_2(a), a.recipe, for_version_2(b), b.recipe
        return F.scaled_mm(a.values, b.values.T, *given, swizzle, swizzle)

    doubled = torch.cat((2 * b.exact[:, :16], b.exact[:, 16:]), dim=1)
    judge(multiply, a.exact @ b.exact.T, a.exact @ doubled.T, 2 * 200 * 272 * terms)


def test_nvfp4s_second_scale_counts():
    a, b = Operand("nvfp4", 32, 64), Operand("nvfp4", 32, 64)
    recipe = [a.recipe, F.ScalingType.TensorWise]
    given = [a.stored(TILED), 3 * ONE], recipe, [b.stored(TILED), ONE / 2], recipe, *[[TILED, PLAIN]] * 2
    product = a.exact @ b.exact.T
    judge(lambda: F.scaled_mm(a.values, b.values.T, *given), 1.5 * product, product, 2 * 32 * 32 * 64)


@pytest.mark.parametrize("name", ["tensor", "row"])
@pytest.mark.parametrize("operator", ["_scaled_mm", "_scaled_mm_v2"])
def test_the_cpus_own_scaled_kernels_pass_with_a_bias_and_not_when_a_twentieth_off(operator, name):
    a, b, bias = Operand(name, 48, 64), Operand(name, 32, 64), 50 * torch.randn(32, dtype=BF16)

    def multiply():
        if operator == "_scaled_mm":
            return torch._scaled_mm(a.values, b.values.T, a.grid, b.grid.T, bias, out_dtype=BF16)
        return F.scaled_mm(a.values, b.values.T, a.grid, a.recipe, b.grid.T, b.recipe, bias=bias)

    assert share(multiply)[0] < 0.2
    with FaultyKernel(operator, results=lambda result: 1.05 * result):
        assert share(multiply)[0] > 1


def test_a_result_in_fp8_may_be_rounded_to_fp8():
    a, b = (torch.randn(32, 64).to(FP8) for _ in range(2))
    assert share(lambda: torch._scaled_mm(a, b.T, ONE, ONE, out_dtype=FP8))[0] < 0.5


def as_hopper_adds(left, right):
    """32 products at a time are aligned with the sum, and each is cut to 13 bits below the largest."""
    total = torch.zeros(len(left), len(right), 1, dtype=torch.float64)
    for a, b in zip(left.double().split(32, dim=1), right.double().split(32, dim=1), strict=True):
        terms = torch.cat((total, a[:, None] * b), dim=-1)
        unit = 2.0 ** (terms.abs().amax(-1, keepdim=True).frexp().exponent - 14)
        total = ((terms / unit).trunc() * unit).sum(-1, keepdim=True)
    return total[..., 0]


@pytest.mark.parametrize("terms", [512, 8192, 28672])
def test_fast_accumulation_passes_with_room_to_spare_and_skipped_terms_do_not(terms):
    a, b = (torch.randn(16, terms).to(FP8) for _ in range(2))

    def multiply():
        return torch._scaled_mm(a, b.T, ONE, ONE, out_dtype=BF16, use_fast_accum=True)

    with Accelerator(as_hopper_adds(a, b)):
        assert share(multiply)[0] < 0.3
    with Accelerator(a[:, terms // 32 :].float() @ b[:, terms // 32 :].float().T):
        assert share(multiply)[0] > 1


def test_scales_in_an_unknown_layout_are_counted_and_not_judged():
    a = Operand("mxfp8", 32, 64)
    given = [a.grid], [a.recipe.value], [2]
    with Accelerator(torch.zeros(32, 32)), KernelWatch() as watch:
        torch._scaled_mm_v2(a.values, a.values.T, *given, *given, None, BF16)
    assert (watch.findings, watch.flops.total()) == ([], 2 * 32 * 32 * 64)


ENDS = [32, 32, 192, 256]
"""Four groups, of which the second is empty."""
SIZES = [end - start for start, end in itertools.pairwise([0, *ENDS])]
OFFSETS = torch.tensor(ENDS, dtype=torch.int32)
GROUPED = {
    "rows": ((288, 16), (4, 16, 24)),
    "columns": ((4, 24, 16), (16, 288)),
    "terms": ((24, 288), (288, 16)),
}


@pytest.mark.parametrize("divided", GROUPED)
def test_grouped_products_count_only_their_groups_and_a_slipped_boundary_is_caught(divided):
    a, b = (torch.randn(shape, dtype=BF16) for shape in GROUPED[divided])

    def multiply():
        return torch._grouped_mm(a, b, OFFSETS)

    assert share(multiply) == (pytest.approx(0.1, abs=0.1), 2 * 256 * 16 * 24)
    with FaultyKernel(
        "_grouped_mm", inputs=lambda each: torch.where(each == 32, 24, each) if each is OFFSETS else each
    ):
        assert share(multiply)[0] > 1


def test_the_backward_pass_of_experts_is_checked_and_has_twice_the_flops():
    tokens, experts = (torch.randn(shape, dtype=BF16, requires_grad=True) for shape in GROUPED["rows"])
    with KernelWatch() as watch:
        output = torch._grouped_mm(tokens, experts, OFFSETS)
        output.backward(torch.randn_like(output))
    assert [finding.share < 0.2 for finding in watch.findings] == [True] * 3
    assert watch.flops == {BF16: 3 * 2 * 256 * 16 * 24}


def test_groups_without_offsets_or_without_values_are_counted():
    batch = torch.randn(3, 16, 16, dtype=BF16)
    assert share(lambda: torch._grouped_mm(batch, batch))[1] == 3 * 2 * 16**3
    with KernelWatch() as watch:
        a, b = (torch.empty(shape, dtype=BF16, device="meta") for shape in GROUPED["rows"])
        torch._grouped_mm(a, b, OFFSETS.to("meta"))
    assert watch.flops.total() == 2 * 288 * 16 * 24


@pytest.mark.parametrize("divided", ["rows", "terms"])
@pytest.mark.parametrize(
    ("name", "version"), [("row", 1), ("row", 2), ("mxfp8", 1), ("mxfp8", 2), ("mxfp4", 2), ("nvfp4", 2)]
)
def test_each_group_has_scales_of_its_own(name, version, divided, monkeypatch):
    monkeypatch.setattr(scales, "swizzles", lambda _: True)
    by_rows = divided == "rows"
    lefts = [Operand(name, *((size, 64) if by_rows else (48, size))) for size in SIZES]
    rights = [Operand(name, 32, 64 if by_rows else size) for size in SIZES]
    a = torch.cat([each.bytes for each in lefts], dim=0 if by_rows else 1).view(lefts[0].dtype)
    of_b = [each.bytes for each in rights]
    b = (torch.stack(of_b) if by_rows else torch.cat(of_b, dim=1)).view(a.dtype).mT
    factors = torch.tensor([1.0, 2, 3, 4]) if name == "nvfp4" else torch.ones(4)

    def joined(operands):
        kept = [each.stored(TILED).flatten() for each in operands if each.exact.numel() or name == "row"]
        return torch.cat([each.view(torch.uint8) for each in kept]).view(kept[0].dtype)

    def multiply():
        if version == 1:
            return torch._scaled_grouped_mm(a, b, joined(lefts), joined(rights), OFFSETS)
        levels = 2 if name == "nvfp4" else 1
        recipe = [lefts[0].recipe, F.ScalingType.TensorWise][:levels]
        given = [joined(lefts), factors][:levels], recipe, [joined(rights), factors][:levels], recipe
        return F.scaled_grouped_mm(a, b, *given, TILED, TILED, offs=OFFSETS)

    groups = [
        f**2 * left.exact @ right.exact.T for f, left, right in zip(factors, lefts, rights, strict=True)
    ]
    join, flops = (torch.cat, 2 * 256 * 32 * 64) if by_rows else (torch.stack, 2 * 48 * 32 * 256)
    judge(multiply, join(groups), join([2 * groups[0], *groups[1:]]), flops)


def test_each_precisions_share_is_recorded_and_e5m2_gradients_are_fp8(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    square = torch.randn(16, 16)
    with Device.open(tasks.job()) as device, checked(device, units=2, dtype=FP8):
        for dtype in (FP8, torch.float8_e5m2, torch.float8_e5m2):
            torch._scaled_mm(square.to(dtype), square.to(FP8).T, ONE, ONE, out_dtype=BF16)
        square @ square
    facts = read_facts(tmp_path)
    assert (facts["flops_per_unit"], facts["flop_shares"]) == (4 * 16**3, {"fp8": 0.75, "fp32": 0.25})
    assert [check["passed"] for check in facts["checks"]] == [True, True]
