"""Checks JAX programs on two devices, healthy and with planted faults, and prints each verdict."""

import json
import os
import tempfile
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax._src.interpreters import mlir

from orchestrator.harness import Job
from orchestrator.harness.facts import read_facts
from orchestrator.harness.jax_kernels import check_kernels


def products(dtype="float32"):
    """Within a loop and a branch, batched, and with their gradients."""

    def loss(weights, rows):
        def layer(rows, _):
            return lax.cond(True, lambda: jnp.einsum("bik,kjb->bij", rows, weights), lambda: rows), None

        return lax.scan(layer, rows, length=2)[0].sum()

    return jax.grad(loss), jnp.zeros((24, 24, 3), dtype), jnp.zeros((3, 5, 24), dtype)


def convolutions():
    """Strided, dilated and grouped, so that the gradients need every option."""

    def loss(pictures, weights):
        options = {
            "rhs_dilation": (1, 2),
            "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
            "feature_group_count": 2,
        }
        return jnp.square(
            lax.conv_general_dilated(pictures, weights, (2, 1), ((1, 2), (0, 1)), **options)
        ).sum()

    return jax.grad(loss, (0, 1)), jnp.zeros((3, 9, 8, 4)), jnp.zeros((3, 2, 2, 6))


def verdict(function, *args):
    with tempfile.TemporaryDirectory() as os.environ["ORCH_RESULTS"]:
        job = Job(benchmark="test", args={}, seed=0)
        check_kernels(job, jax.jit(function).trace(*args).jaxpr)
        return read_facts(job.results_dir)["checks"][0]


def plant(primitive, fault):
    """Make the compiler follow each of this primitive's calls with `fault`."""
    healthy = HEALTHY.setdefault(primitive, mlir._platform_specific_lowerings["cpu"][primitive].rule)

    def faulty(context, *operands, **options):
        after = mlir.lower_fun(fault, multiple_results=False)
        return after(context.replace(avals_in=context.avals_out), *healthy(context, *operands, **options))

    mlir.register_lowering(primitive, faulty, platform="cpu")


def wrong_at_the_edge(result):
    return result.at[(-1,) * result.ndim].add(1)


HEALTHY = {}

if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    verdicts = {
        "products": verdict(*products()),
        "bf16": verdict(*products("bfloat16")),
        "convolutions": verdict(*convolutions()),
    }
    plant(lax.dot_general_p, partial(lax.reduce_precision, exponent_bits=8, mantissa_bits=10))
    verdicts["products in tf32"] = verdict(*products())
    plant(lax.conv_general_dilated_p, wrong_at_the_edge)
    verdicts["convolutions wrong at the edge"] = verdict(*convolutions())
    print(json.dumps(verdicts))
