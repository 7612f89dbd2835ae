"""Choose the settings that decide a launch's speed: vendor libraries' switches, and those timed on the card."""

from __future__ import annotations

import math
import os
import shutil
import sys
import sysconfig
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from orchestrator.harness.pytorch.device import Device

Candidate = Callable[[], Callable[[], object]]
"""Sets one choice up, and returns the work to time under it."""

_WARM_UP_CALLS, _ROUNDS, _CALLS_IN_ROUND = 2, 3, 2
_LEAST_GAIN = 0.02
"""A candidate must beat an earlier one by this share, so that noise does not make launches choose differently."""


def fastest(device: Device, setting: str, candidates: Mapping[str, Candidate]) -> str:
    """Time each candidate, record the fastest under `tuning`, and return its name. All ranks get the same.

    The slowest rank's time counts. A candidate that runs out of memory loses, so none may wait for other ranks.
    """
    seconds = {name: max(device.gather(_seconds(device, each))) for name, each in candidates.items()}
    _free_cached_memory(device)  # A candidate's graph has a pool of its own, which nothing else can use.
    chosen = next(name for name in seconds if seconds[name] * (1 - _LEAST_GAIN) <= min(seconds.values()))
    device.job.record(tuning={setting: chosen}, candidate_seconds={setting: seconds})
    return chosen


def _free_cached_memory(device: Device) -> None:
    if device.accelerated and hasattr(device.module, "empty_cache"):
        device.module.empty_cache()


def _seconds(device: Device, candidate: Candidate) -> float:
    _free_cached_memory(device)
    try:
        work, rounds = candidate(), []
        for calls in (_WARM_UP_CALLS, *[_CALLS_IN_ROUND] * _ROUNDS):
            start = time.perf_counter()
            for _ in range(calls):
                work()
            device.synchronize()
            rounds.append((time.perf_counter() - start) / calls)
    except torch.OutOfMemoryError:
        return math.inf
    return min(rounds[1:])


def tune(arch: str) -> dict[str, bool]:
    """Set the vendor libraries' switches before the first kernel, and return those that depend on the machine."""
    # Each library times its convolution kernels on the card. To MIOpen, torch's flag means more: compiling
    # variants of each kernel, for up to hours a shape. HYBRID times all its solvers where AMD ships no timing;
    # the default skips those that must be compiled for the shape.
    torch.backends.cudnn.benchmark = arch == "cuda"
    if arch == "rocm":
        os.environ.setdefault("MIOPEN_FIND_MODE", "HYBRID")
    # Even uncompiled, torch 2.13 gives outer products, as in rotary embeddings, to Triton, with no fallback.
    native = getattr(torch.backends, "python_native", None)
    if arch in ("cuda", "rocm", "xpu") and native and not _triton_can_build():
        native.triton.enabled = False
        print("Triton lacks a C compiler or Python.h here, so torch's own kernels serve.", file=sys.stderr)
        return {"eager_triton": False}
    return {}


def _triton_can_build() -> bool:
    """Return whether Triton has a C compiler and Python.h. Images do; a venv or the host may not."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler) and Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").is_file()
