"""Time JAX's asynchronous dispatch for the meter, and check that JAX has the right device."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from orchestrator.harness.clock import MIB, Clock, Reading
from orchestrator.harness.facts import Facts
from orchestrator.harness.spec import JobSpec

CHUNK = 32
"""Scalars are stacked this many at a time, padded, so that one compilation serves groups of any size."""


def require_device(job: JobSpec) -> Any:
    """Return JAX's default device, and exit if JAX runs on a CPU in place of an accelerator, or the reverse.

    Without a working plugin JAX only warns, and takes the CPU.
    """
    device = jax.local_devices()[0]
    if (device.platform == "cpu") != (job.arch == "cpu"):
        raise SystemExit(
            f"JAX {jax.__version__} runs on {device.platform}, and this launch is for {job.arch}. "
            "Run `orch doctor` to check the driver, and look above for JAX's own warning."
        )
    return device


class JaxClock(Clock):
    """A clock with a thread that waits for each mark's arrays and notes the time, since JAX has no events."""

    lag = 1

    def __init__(self, job: JobSpec) -> None:
        require_device(job)
        self._arch = job.arch
        self._waiter = ThreadPoolExecutor(1, thread_name_prefix="meter")

    def mark(self, columns: Sequence[Sequence[Any]], outputs: Any) -> Reading:
        parts = [_gathered(column) for column in columns]
        leaves = [leaf for leaf in jax.tree.leaves(outputs) if isinstance(leaf, jax.Array)]
        # The first column, the units, may be a constant that was ready long ago.
        if leaves or any(isinstance(column[-1], jax.Array) for column in columns[1:]):
            return self._waiter.submit(_wait, _corners(leaves) if leaves else [], parts).result
        # With nothing to tell this work from the next, only draining the queue is right.
        reading = _wait([array for array in jax.live_arrays() if not array.is_deleted()], parts)
        return lambda: reading

    def facts(self) -> Facts:
        facts = super().facts()
        facts["versions"]["jax"] = jax.__version__
        devices = jax.local_devices()
        facts["devices"] = [
            {"arch": self._arch, "name": device.device_kind, "id": None} for device in devices
        ]
        if self._arch != "cpu":
            # The driver sees the whole pool that JAX preallocates. This is what was used of it.
            peaks = [(device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in devices]
            del facts["peak_memory_mib"]
            if max(peaks):
                facts["peak_memory_mib"] = max(peaks) / MIB
        return facts

    def close(self) -> None:
        self._waiter.shutdown(wait=False, cancel_futures=True)


@jax.jit
def _corners(arrays: list[Any]) -> list[Any]:
    """Return one element of each array, which is ready when the array is and outlives its donation."""
    return [array[(slice(1),) * array.ndim] for array in arrays]


@jax.jit
def _stack(arrays: list[Any]) -> Any:
    return jnp.stack([array.mean() if array.ndim else array for array in arrays])


def _gathered(column: Sequence[Any]) -> list[tuple[Any, int]]:
    """Return a column as a few vectors, each with how many of its elements count.

    Fetching the scalars one by one is slow.
    """
    if not isinstance(column[0], jax.Array):
        return [([sum(map(float, column))], 1)]
    chunks = [list(column[start : start + CHUNK]) for start in range(0, len(column), CHUNK)]
    return [(_stack(chunk + chunk[-1:] * (CHUNK - len(chunk))), len(chunk)) for chunk in chunks]


def _wait(arrays: list[Any], parts: list[list[tuple[Any, int]]]) -> tuple[float, list[float]]:
    jax.block_until_ready(arrays)
    totals = [
        sum(float(np.asarray(vector, np.float64)[:count].sum()) for vector, count in part) for part in parts
    ]
    return time.perf_counter(), totals
