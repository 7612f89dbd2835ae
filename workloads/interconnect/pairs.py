"""The rate from each device to each other, one pair at a time, so that no pair slows another."""

from __future__ import annotations

from itertools import permutations

import torch
import torch.distributed as dist
from payload import VALUE_BYTES, Payload, count_wrong, fill

from orchestrator.harness.pytorch import Device

OPERATION = "send"


def measure(device: Device) -> None:
    length = int(device.job.args["mib"] * 2**20) // VALUE_BYTES
    if length < 1:
        raise SystemExit("mib must be more than 0.")
    message = torch.zeros(length, device=device.where)
    device.job.record(bytes_per_unit=1e9)
    for source, target in permutations(range(device.ranks), 2):
        measure_pair(device, message, source, target)


def measure_pair(device: Device, message: torch.Tensor, source: int, target: int) -> None:
    job, case = device.job, f"{source} to {target}"
    period = Payload(device, case).of([source])

    def transfer() -> None:
        if device.rank == source:
            dist.send(message, target)
        elif device.rank == target:
            dist.recv(message, source)

    if device.rank == source:
        fill(message, period)
    transfer()  # the library connects the two
    if device.rank == target:
        message.zero_()
    device.synchronize()
    with job.meter(case=case) as meter:
        while meter.running:
            transfer()
            meter.step(units=message.nbytes / 1e9 if device.rank == target else 0)
    if job.checks and device.rank == target:
        wrong = count_wrong(message[None], period, [0])
        detail = f"Device {target} received {wrong:,} wrong values from device {source}."
        job.check("transfer", wrong == 0, detail if wrong else "")
