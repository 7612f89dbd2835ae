"""Define `Device`, which sets up torch for this process's accelerator and its rank in the launch."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from orchestrator.harness.job import Job
from orchestrator.harness.pytorch.precision import PRECISIONS, Precision, set_precision
from orchestrator.harness.pytorch.tuning import tune

T = TypeVar("T")

_TORCH_TYPES = {"rocm": "cuda"}
_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl", "hpu": "hccl"}


@dataclass(frozen=True, kw_only=True)
class Device:
    """This process's torch device (`where`), with its precision and rank. Get one from `Device.open(job)`."""

    job: Job
    where: torch.device
    precision: Precision
    rank: int = 0
    ranks: int = 1

    @classmethod
    @contextlib.contextmanager
    def open(cls, job: Job, precision: str | None = None) -> Iterator[Device]:
        """Select the job's device, join the process group, seed the random numbers and set the precision.

        The precision defaults to the job's argument `precision`, or else fp32.
        """
        where = _claim(job.arch, job.local_rank)
        device = cls(
            job=job,
            where=where,
            precision=set_precision(precision or job.args.get("precision", "fp32"), where),
            rank=job.rank,
            ranks=job.world_size,
        )
        torch.set_num_threads(job.threads)
        if switches := tune(job.arch):
            job.record(tuning=switches)
        joins = device.ranks > 1 and not dist.is_initialized()
        if joins:
            dist.init_process_group(_BACKENDS[where.type], device_id=where if where.type == "cuda" else None)
        device.seed()
        job.record(precision=device.precision.name)
        yield device
        # Not in a `finally`: after a failure the other ranks would never answer, and this would hang.
        if joins and dist.is_initialized():
            dist.destroy_process_group()

    @classmethod
    def meta(cls, job: Job) -> Device:
        """Return torch's meta device, which has shapes and no values, so that a model of any size fits."""
        return cls(
            job=job, where=torch.device("meta"), precision=PRECISIONS[job.args.get("precision", "fp32")]
        )

    @property
    def accelerated(self) -> bool:
        return self.where.type not in ("cpu", "meta")

    @property
    def module(self) -> Any:
        """Return `torch.cuda`, or its equivalent for this device."""
        return torch.get_device_module(self.where)

    @property
    def fuses_updates(self) -> bool:
        """Return whether torch's optimizers take `fused=True` on this device."""
        return self.where.type in ("cpu", "cuda", "xpu")

    @property
    def compile_backend(self) -> str:
        return "hpu_backend" if self.where.type == "hpu" else "inductor"

    def autocast(self, enabled: bool = True) -> contextlib.AbstractContextManager[Any]:
        """Return the autocast context for this device's precision."""
        if not enabled or self.precision.dtype == torch.float32 or self.where.type == "meta":
            return contextlib.nullcontext()
        return torch.autocast(self.where.type, self.precision.dtype)

    def synchronize(self) -> None:
        if self.accelerated:
            self.module.synchronize()

    def reset_peak_memory(self) -> None:
        if self.accelerated:
            self.module.reset_peak_memory_stats()

    def seed(self, stream: int = 0) -> None:
        """Seed Python, torch and NumPy from the job's seed.

        Every rank builds its model on stream 0. Give each rank its own stream for data.
        """
        seed = random.Random(f"{self.job.seed}/{stream}").getrandbits(32)
        random.seed(seed)
        torch.manual_seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in rank order. All ranks must call it."""
        values = [value] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(values, value)
        return values


def _claim(arch: str, index: int) -> torch.device:
    if arch == "cpu":
        return torch.device("cpu")
    if arch == "hpu":
        import_module("habana_frameworks.torch.core")
        import_module("habana_frameworks.torch.distributed.hccl")
    kind = _TORCH_TYPES.get(arch, arch)
    module = torch.get_device_module(kind)
    right_vendor = kind != "cuda" or (arch == "rocm") == bool(torch.version.hip)
    seen = module.device_count() if right_vendor and module.is_available() else 0
    if index >= seen:
        raise SystemExit(
            f"torch {torch.__version__} sees {seen} {arch} devices, and this rank needs number {index}. "
            "`orch doctor` checks the driver and the engine."
        )
    if arch == "hpu":
        # A process holds one Gaudi, which is index 0 to torch. The bridge picks it by LOCAL_RANK.
        return torch.device(kind, 0)
    module.set_device(index)
    return torch.device(kind, index)
