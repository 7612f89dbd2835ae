"""Check a JAX program's products and convolutions against float64. docs/checks.md gives the rules."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from orchestrator.harness.kernel_findings import KernelAccuracy, judge_kernels, tolerance
from orchestrator.harness.spec import JobSpec

_PRECISIONS = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_SAMPLED_OUTPUTS = 256

Index = tuple[int, ...]


def check_kernels(job: JobSpec, program: ClosedJaxpr) -> None:
    """Run each distinct product and convolution of a program on every device, and compare it with float64.

    `program` is `jax.jit(step).trace(*args).jaxpr`. A compiled program doesn't show its operands, so each call
    gets random ones, with its own shapes, types and options.
    """
    if not job.checks:
        return
    calls = {_describe(call) + repr(call.params): call for call in _calls(program.jaxpr)}
    rng = np.random.default_rng(job.seed % 2**32)
    if findings := [_compare(call, rng) for call in calls.values()]:
        job.check("kernels", *judge_kernels(findings))


def _calls(jaxpr: Jaxpr) -> Iterator[Any]:
    """Yield the floating-point products and convolutions, also those within loops, branches and inner programs."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in _TERMS and all(
            each.aval.size and each.aval.dtype.name in _PRECISIONS for each in equation.invars
        ):
            yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner, ClosedJaxpr | Jaxpr):
                yield from _calls(inner.jaxpr if isinstance(inner, ClosedJaxpr) else inner)


def _describe(call: Any) -> str:
    operands = ", ".join(f"{each.aval.dtype}{list(each.aval.shape)}" for each in call.invars)
    return f"{call.primitive.name}({operands})"


def _compare(call: Any, rng: np.random.Generator) -> KernelAccuracy:
    left, right = (
        rng.standard_normal(each.aval.shape, np.float32).astype(each.aval.dtype) for each in call.invars
    )
    shape = call.outvars[0].aval.shape
    # The last output is always there, since a tiled kernel is likeliest to be wrong at the ragged edge.
    places = [*rng.choice(math.prod(shape), min(_SAMPLED_OUTPUTS, math.prod(shape)), replace=False)[1:], -1]
    sums = [
        _sum(
            *_TERMS[call.primitive.name](
                left, right, np.unravel_index(place % math.prod(shape), shape), call.params
            )
        )
        for place in places
    ]
    exact, power, terms = np.array(sums).T
    size = math.sqrt(np.maximum(power, exact**2).sum()) or 1.0  # Padding alone has no terms.
    errors = [
        np.linalg.norm(result.reshape(-1)[places].astype(np.float64) - exact) / size
        for result in _on_each_device(call, left, right)
    ]
    precision = _precision(call)
    error = float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max())
    return KernelAccuracy(_describe(call), precision, error, tolerance(precision, int(terms.max())))


def _sum(left: np.ndarray, right: np.ndarray) -> tuple[float, float, int]:
    """Return a sum of products in float64, the sum of their squares, and how many there are."""
    terms = left.astype(np.float64) * right.astype(np.float64)
    return terms.sum(), np.square(terms).sum(), terms.size


def _on_each_device(call: Any, *operands: np.ndarray) -> Iterator[np.ndarray]:
    """Run the call on every device, each with its own copy of the operands, and yield each one's result."""
    everywhere = jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), "devices"), jax.P())
    options = {name: None if name == "out_sharding" else value for name, value in call.params.items()}
    result = jax.jit(partial(call.primitive.bind, **options))(*jax.device_put(operands, everywhere))
    return (np.asarray(shard.data) for shard in result.addressable_shards)


def _precision(call: Any) -> str:
    """Return the coarsest arithmetic that the call permits. Below the highest precision, accelerators use TF32."""
    dtypes = [each.aval.dtype for each in (*call.invars, *call.outvars)]
    name = _PRECISIONS[max(dtypes, key=lambda dtype: float(jnp.finfo(dtype).eps)).name]
    asked = call.params["precision"]
    if name != "fp32" or asked == (jax.lax.Precision.HIGHEST,) * 2:
        return name
    if not (asked is None or isinstance(asked, tuple)):
        return "bf16"  # An algorithm of the program's own choice may round that far.
    return "fp32" if jax.default_backend() == "cpu" else "tf32"


def _product_terms(
    left: np.ndarray, right: np.ndarray, index: Index, options: Mapping[str, Any]
) -> tuple[np.ndarray, ...]:
    """Return the factors of one output of `dot_general`, whose axes are the batch's, then each side's own."""
    summed, batch = options["dimension_numbers"]
    shared, rest = index[: len(batch[0])], index[len(batch[0]) :]
    factors = []
    for operand, summed_axes, batch_axes in zip((left, right), summed, batch, strict=True):
        own = [axis for axis in range(operand.ndim) if axis not in (*batch_axes, *summed_axes)]
        factors.append(operand.transpose([*batch_axes, *own, *summed_axes])[(*shared, *rest[: len(own)])])
        rest = rest[len(own) :]
    return tuple(factors)


def _convolution_terms(
    inputs: np.ndarray, weights: np.ndarray, index: Index, options: Mapping[str, Any]
) -> tuple[np.ndarray, ...]:
    """Return the factors of one output of `conv_general_dilated`, which also computes both of its gradients."""
    input_axes, weight_axes, output_axes = options["dimension_numbers"]
    inputs, weights = inputs.transpose(input_axes), weights.transpose(weight_axes)
    sample, feature, *position = (index[axis] for axis in output_axes)
    features, channels = weights.shape[:2]
    first_channel = feature * options["feature_group_count"] // features * channels
    batch_groups = options["batch_group_count"]
    sample += feature * batch_groups // features * (len(inputs) // batch_groups)
    taps, places = _taps(position, inputs.shape[2:], weights.shape[2:], options)
    window = inputs[sample, first_channel : first_channel + channels]
    return window[(slice(None), *np.ix_(*places))], weights[feature][(slice(None), *np.ix_(*taps))]


def _taps(
    position: Sequence[int], sizes: Sequence[int], window: Sequence[int], options: Mapping[str, Any]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return, for each axis, the taps that meet an input rather than padding, and the places of those inputs."""
    taps, places = [], []
    for axis, at in enumerate(position):
        start = at * options["window_strides"][axis] - options["padding"][axis][0]
        spread = start + np.arange(window[axis]) * options["rhs_dilation"][axis]
        place, between = np.divmod(spread, options["lhs_dilation"][axis])
        meets = (between == 0) & (place >= 0) & (place < sizes[axis])
        taps.append(meets.nonzero()[0])
        places.append(place[meets])
    return taps, places


_TERMS = {"dot_general": _product_terms, "conv_general_dilated": _convolution_terms}
