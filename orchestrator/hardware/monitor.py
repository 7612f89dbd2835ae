"""Read telemetry from the host. A driver that fails or hangs costs readings, but never the run."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.hardware import cpu, ports
from orchestrator.hardware.discovery import VENDORS
from orchestrator.hardware.machine import Device
from orchestrator.hardware.vendor import Probe

HOST = "host"
TIMEOUT_SECONDS = 10.0
BRIEF_TIMEOUT_SECONDS = 0.2


class Monitor:
    """A reader of the sensors of some devices, and of their host."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = tuple(devices)
        self._load = cpu.Load()
        self._probe: Probe | None = None
        self._reader: threading.Thread | None = None
        self._lines: deque[dict[str, Any]] = deque()

    def read(self, *, brief: bool = False) -> list[dict[str, Any]]:
        """Return a reading of each device and of the host. A late reading is returned by the next call.

        While launches run, be `brief`: it leaves out the costly sensors, which matter only before and after.
        """
        # What a launch left unread must not pass for the state before the next.
        if self._reader and not brief:
            self._reader.join(TIMEOUT_SECONDS)
            self._lines.clear()
        if self._devices and not (self._reader and self._reader.is_alive()):
            # A call into a driver can't be cancelled, so it gets a thread that orch need not wait for.
            self._reader = threading.Thread(target=self._read_devices, args=(not brief,), daemon=True)
            self._reader.start()
            self._reader.join(BRIEF_TIMEOUT_SECONDS if brief else TIMEOUT_SECONDS)
        self._load.advance()
        host = {"utilization_pct": self._load.percent(), "memory_used_mib": cpu.memory_used_mib()}
        return [*(self._lines.popleft() for _ in range(len(self._lines))), _line(HOST, time.time(), host)]

    def _read_devices(self, thorough: bool) -> None:
        started = time.time()
        readings: Mapping[str, Mapping[str, object]]
        try:
            self._probe = self._probe or VENDORS[self._devices[0].arch].probe(self._devices)
            readings = self._probe(thorough)
        except Exception as error:  # noqa: BLE001 - whatever a vendor's library does, the run goes on
            readings = {device.id: {"error": f"{type(error).__name__}: {error}"} for device in self._devices}
        self._lines.extend([_line(device, started, sensors) for device, sensors in readings.items()])
        if thorough and (errors := ports.errors()):
            self._lines.append(_line(HOST, started, {"port_errors": errors}))


def _line(device: str, unix_seconds: float, sensors: Mapping[str, object]) -> dict[str, Any]:
    known = {name: value for name, value in sensors.items() if value is not None}
    return {"device": device, "unix_seconds": unix_seconds, **known}
