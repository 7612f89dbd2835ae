"""Moving bytes: within a device's memory, between it and the host, and among devices."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.distributed as dist

from orchestrator.harness.pytorch import Device

GIGA = 1e9
MIB = 2**20


def memory(device: Device) -> None:
    """STREAM's add, which reads two arrays and writes a third. A copy might go to a slower engine."""
    left, right = (torch.rand(length(device), device=device.where) for _ in range(2))
    total = torch.zeros_like(left)
    device.job.record(bound="memory")
    timed(device, lambda: torch.add(left, right, out=total), 3 * total.nbytes)
    verify(device, total, left.cpu() + right.cpu())


def host_to_device(device: Device) -> None:
    source = torch.rand(length(device), pin_memory=device.accelerated)
    copy(device, source, torch.zeros_like(source, device=device.where))


def device_to_host(device: Device) -> None:
    source = torch.rand(length(device), device=device.where)
    copy(device, source, torch.zeros(len(source), pin_memory=device.accelerated))


def copy(device: Device, source: torch.Tensor, target: torch.Tensor) -> None:
    timed(device, lambda: target.copy_(source, non_blocking=True), source.nbytes)
    verify(device, target, source)


def all_reduce(device: Device) -> None:
    """Bus bandwidth: a ring of n ranks sends 2 (n - 1) / n times the message over each link."""
    if device.ranks < 2:
        raise SystemExit("An all-reduce needs two devices or more.")
    # Sums of small whole numbers are exact in any order. The pattern is the same on all ranks.
    pattern = torch.randint(1, 256, (length(device),)).float()
    own = pattern.to(device.where) * (device.rank + 1)
    # Summed in place again and again, any values but zeros would overflow. Links are as fast for zeros.
    message = torch.zeros_like(own)
    bus_bytes = message.nbytes * 2 * (device.ranks - 1) / device.ranks
    timed(device, lambda: dist.all_reduce(message), bus_bytes / device.ranks)
    dist.all_reduce(message.add_(own))
    verify(device, message, pattern * sum(range(1, device.ranks + 1)))


def length(device: Device) -> int:
    return int(device.job.args["mib"] * MIB) // torch.float32.itemsize


def timed(device: Device, transfer: Callable[[], object], own_bytes: float) -> None:
    """The meter sums `own_bytes` over the ranks."""
    job = device.job
    job.record(bytes_per_unit=GIGA)
    repeats = job.args["transfers_per_step"]
    with job.meter() as meter:
        while meter.running:
            for _ in range(repeats):
                transfer()
            meter.step(units=repeats * own_bytes / GIGA)


def verify(device: Device, actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Every value, and exactly."""
    device.synchronize()
    if not device.job.checks:
        return
    expected = expected.cpu()
    wrong = int(torch.count_nonzero(actual.cpu() != expected))
    device.job.check("transfer", wrong == 0, f"{wrong:,} of {len(actual):,} values are wrong.")
    if not expected.any():
        device.job.check("transfer", False, "The random values that the device made were all zeros.")
