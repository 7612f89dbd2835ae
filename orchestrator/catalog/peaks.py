"""Read devices' datasheet peaks (FLOPS and memory bandwidth) from orch's peaks.yaml and the user's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestrator.hardware.machine import Device
from orchestrator.paths import Workspace
from orchestrator.schema.fields import AnyCase, OneOrMore, UserModel
from orchestrator.schema.yaml_file import read_model

FILE = "peaks.yaml"

Positive = Annotated[float, Field(gt=0)]
Precision = Annotated[Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp4"], AnyCase]


class Datasheet(UserModel):
    """The peak FLOPS (dense) and memory bandwidth of a whole card."""

    also: OneOrMore[str] = ()
    """Other exact names that drivers give it, and PCI ids such as `1002:74a1`."""
    devices: Annotated[int, Field(ge=1)] = 1
    """How many devices the card always appears as. Each gets that share of the figures."""
    tflops: dict[Precision, Positive] = Field(default_factory=dict)
    memory_gb_per_second: Positive | None = None
    source: str

    def per_device(self) -> dict[str, Any]:
        """Return one device's share of the card's figures."""
        bandwidth = self.memory_gb_per_second
        return {
            "tflops": {precision: peak / self.devices for precision, peak in self.tflops.items()},
            "memory_gb_per_second": bandwidth and bandwidth / self.devices,
            "source": self.source,
        }


class PeaksFile(UserModel):
    peaks: dict[str, Datasheet] = Field(default_factory=dict)
    """By the card's exact name."""


def load_peaks(devices: Iterable[Device], base: Workspace) -> dict[str, dict[str, Any]]:
    """Return each device's peak figures by its name. A device with no datasheet is left out."""
    accelerated = [device for device in devices if device.arch != "cpu"]
    own = read_model(base.root / FILE, PeaksFile).peaks if (base.root / FILE).exists() else {}
    shipped = read_model(Path(__file__).with_name(FILE), PeaksFile).peaks if accelerated else {}
    sheets = {device.name: _find(device, own) or _find(device, shipped) for device in accelerated}
    return {name: sheet.per_device() for name, sheet in sheets.items() if sheet}


def _find(device: Device, sheets: Mapping[str, Datasheet]) -> Datasheet | None:
    """Return a device's datasheet, by its exact name or else its PCI id.

    A part of the name won't do: H200 is also in GH200. A slice has its card's PCI id, but not its peak.
    """
    by_name = (sheet for name, sheet in sheets.items() if device.name in (name, *sheet.also))
    by_id = (
        sheet for sheet in sheets.values() if device.pci_id in sheet.also and sheet.devices == device.parts
    )
    return next(by_name, None) or next(by_id, None)
