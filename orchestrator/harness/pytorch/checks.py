"""The checks that run inside a launch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from orchestrator.harness.pytorch.device import Device


@contextlib.contextmanager
def checked(device: Device, units: float | None = None) -> Iterator[None]:
    yield
