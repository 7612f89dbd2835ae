"""Collectives over a range of message sizes, with the sizes and the bus bandwidth that nccl-tests defines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from payload import VALUE_BYTES, Payload, count_wrong, fill

from orchestrator.harness.pytorch import Device
from orchestrator.harness.pytorch.graphs import capture

ALIGNMENT = 16 // VALUE_BYTES
"""nccl-tests rounds each rank's share down to a multiple of 16 bytes, which NCCL's fast copies need."""
STEP_BYTES = 512 * 2**20
"""A message this large keeps any link busy for longer than Python takes to send the next."""


@dataclass(frozen=True)
class Collective:
    """A collective, whose message is the larger of its two buffers."""

    call: Callable[[torch.Tensor, torch.Tensor], object]
    """It takes the buffer to receive in, and the one to send."""
    sends_share: bool = False
    """Whether a rank sends only its share of the message."""
    receives_share: bool = False
    reduces: bool = False
    in_place: bool = False
    passes: int = 1
    """Bus bandwidth counts this many times (n - 1) / n of the message, which is what a ring's links carry."""


# torch 2.13 has renamed two of them, and vendors' images may have an older release.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
COLLECTIVES = {
    "all-reduce": Collective(lambda both, _: dist.all_reduce(both), reduces=True, in_place=True, passes=2),
    "all-gather": Collective(_all_gather, sends_share=True),
    "reduce-scatter": Collective(_reduce_scatter, receives_share=True, reduces=True),
    "all-to-all": Collective(dist.all_to_all_single),
}


class Messages:
    """The messages of one size that are sent in a row. Each has its own buffers, so that no cache helps."""

    def __init__(self, device: Device, collective: Collective, size: int) -> None:
        self._device, self._collective, self._payload = device, collective, Payload(device, size)
        self.count = max(1, min(device.job.args["most_in_a_row"], STEP_BYTES // size))
        self._share = share_length(size, device.ranks)
        length = size // VALUE_BYTES if collective.in_place else self._share * device.ranks
        self.bus_bytes = length * VALUE_BYTES * collective.passes * (device.ranks - 1) / device.ranks
        """What one message counts for."""
        self._sent = self._rows(self._share if collective.sends_share else length)
        self._received = self._sent
        if not collective.in_place:
            self._received = self._rows(self._share if collective.receives_share else length)
        self._buffers = list(zip(self._received, self._sent, strict=True))
        self.reset()

    def reset(self) -> None:
        self._received.zero_()
        fill(self._sent.view(-1), self._payload.of([self._device.rank]))

    def send(self) -> None:
        for received, sent in self._buffers:
            self._collective.call(received, sent)

    def wrong_values(self) -> int:
        """Return how many values are wrong on this rank, after a `reset` and one `send`."""
        collective, ranks = self._collective, range(self._device.ranks)
        own = 0 if collective.in_place or collective.sends_share else self._device.rank * self._share
        starts = range(own, self._sent.numel(), self._sent.shape[1])
        if collective.reduces:
            return count_wrong(self._received, self._payload.of(ranks), starts)
        shares = self._received.split(self._share, dim=1)
        return sum(count_wrong(shares[rank], self._payload.of([rank]), starts) for rank in ranks)

    def _rows(self, length: int) -> torch.Tensor:
        return torch.empty(self.count, length, device=self._device.where)


def share_length(size: int, ranks: int) -> int:
    """Return the values in one rank's share. Where nccl-tests would round that to none, it is at least one."""
    length = size // VALUE_BYTES // ranks
    return length // ALIGNMENT * ALIGNMENT or max(1, length)


def message_sizes(smallest: int, largest: int, factor: int) -> Iterator[int]:
    if not VALUE_BYTES <= smallest <= largest or factor < 2:
        raise SystemExit(f"min_bytes must be from {VALUE_BYTES} to max_bytes, and factor 2 or more.")
    size = int(smallest)
    while size <= largest:
        yield size
        size *= int(factor)


def measure(device: Device) -> None:
    args = device.job.args
    device.job.record(bytes_per_unit=1e9, small_messages_replayed=replays(device))
    for size in message_sizes(args["min_bytes"], args["max_bytes"], args["factor"]):
        measure_size(device, COLLECTIVES[args["operation"]], size)
        if device.where.type in ("cuda", "xpu"):
            device.module.empty_cache()  # no larger message could use these buffers


def replays(device: Device) -> bool:
    """Return whether calls can be replayed from a graph. Python takes longer to start one than a small one lasts."""
    return device.where.type == "cuda"  # NCCL and RCCL


def measure_size(device: Device, collective: Collective, size: int) -> None:
    job, messages = device.job, Messages(device, collective, size)
    messages.send()  # the library connects the ranks for this size's algorithm
    graph = capture(device, messages.send, warm_ups=0) if replays(device) and size < STEP_BYTES else None
    send = graph.replay if graph else messages.send
    own_units = messages.count * messages.bus_bytes / device.ranks / 1e9  # the meter sums over the ranks
    with job.meter(case=size) as meter:
        while meter.running:
            send()
            meter.step(units=own_units, steps=messages.count)
    if job.checks:
        messages.reset()  # summed in place again and again, the values have overflowed
        send()
        wrong = messages.wrong_values()
        detail = f"Rank {device.rank} received {wrong:,} wrong values in messages of {size:,} bytes."
        job.check("transfer", wrong == 0, detail if wrong else "")
    device.synchronize()
    if graph:
        graph.reset()  # NCCL can't shut down while a graph holds its calls
