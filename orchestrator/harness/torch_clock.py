"""Define the meter's clocks for torch, which time work with device events and never stall the device."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import torch

from orchestrator.harness.clock import MIB, Clock, Reading
from orchestrator.harness.facts import DeviceSeen, Facts


def torch_clock(arch: str) -> Clock:
    if arch == "cpu":
        return CpuClock()
    if arch == "hpu":
        import habana_frameworks.torch.core  # noqa: F401 (importing it registers torch.hpu)
    backend = getattr(torch, "cuda" if arch == "rocm" else arch)
    if not backend.is_available():
        raise SystemExit(f"torch {torch.__version__} sees no {arch} device. Run `orch doctor` to learn why.")
    return EventClock(backend, arch)


class CpuClock(Clock):
    """A clock for torch on a CPU, where work is done when its call returns."""

    def mark(self, columns: Sequence[Sequence[Any]], outputs: Any) -> Reading:
        reading = time.perf_counter(), [float(_total(column)) for column in columns]
        return lambda: reading

    def facts(self) -> Facts:
        facts = super().facts()
        facts["versions"]["torch"] = str(torch.__version__)
        facts["devices"] = self._devices()
        return facts

    def _devices(self) -> list[DeviceSeen]:
        return [{"arch": "cpu", "name": "cpu", "id": None}]


class EventClock(CpuClock):
    """A clock whose marks are events on the current stream of the current accelerator."""

    lag = 1

    def __init__(self, backend: Any, arch: str) -> None:
        self._backend = backend
        self._arch = arch
        self._previous: Any = None
        self._seconds = 0.0

    def mark(self, columns: Sequence[Sequence[Any]], outputs: Any) -> Reading:
        # A non-blocking copy lands in pinned memory, and is complete once the event behind it is.
        totals = [_total(column) for column in columns]
        copies = [total.to("cpu", non_blocking=True) if torch.is_tensor(total) else total for total in totals]
        event = self._backend.Event(enable_timing=True)
        event.record()

        def read() -> tuple[float, list[float]]:
            if not event.query():
                event.synchronize()
            # Elapsed time is a float32, too coarse to be counted from the first event of a long run.
            if self._previous is not None:
                self._seconds += self._previous.elapsed_time(event) / 1000
            self._previous = event
            return self._seconds, [float(copy) for copy in copies]

        return read

    def facts(self) -> Facts:
        facts = super().facts()
        if peaks := self._peak_bytes():
            facts["peak_memory_mib"] = max(peaks.values()) / MIB
        for runtime in ("cuda", "hip", "xpu"):
            if version := getattr(torch.version, runtime, None):
                facts["versions"][runtime] = str(version)
        return facts

    def _devices(self) -> list[DeviceSeen]:
        # A program that allocated nothing on an accelerator ran on the CPU, whatever it could see.
        return [self._describe(index) for index in self._peak_bytes()] or super()._devices()

    def _peak_bytes(self) -> dict[int, int]:
        # A Gaudi process owns one card, and its allocator answers for that one alone.
        indices = (
            [self._backend.current_device()] if self._arch == "hpu" else range(self._backend.device_count())
        )
        return {index: peak for index in indices if (peak := self._backend.max_memory_allocated(index))}

    def _describe(self, index: int) -> DeviceSeen:
        seen: DeviceSeen = {"arch": self._arch, "name": self._backend.get_device_name(index), "id": None}
        card = self._backend.get_device_properties(index)
        if hasattr(card, "uuid"):
            seen["id"] = str(card.uuid)
        if hasattr(card, "pci_bus_id"):
            seen["pci_address"] = f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
        return seen


def _total(column: Sequence[Any]) -> Any:
    """Return the sum of numbers and tensors, left on the tensors' device."""
    tensors = [value for value in column if isinstance(value, torch.Tensor)]
    numbers = sum(float(value) for value in column if not isinstance(value, torch.Tensor))
    if not tensors:
        return numbers
    stacked = torch.stack(tensors).reshape(len(tensors), -1)
    if stacked.is_floating_point():
        return stacked.float().mean(1).sum() + numbers
    return stacked.sum() + numbers if numbers else stacked.sum()
