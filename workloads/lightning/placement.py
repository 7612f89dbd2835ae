"""Putting Lightning on the device that the harness has claimed. By itself it knows neither Intel's nor Gaudi."""

from __future__ import annotations

from typing import Any

import torch
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import nn

from orchestrator.harness.pytorch import Device, replicated

MIXED = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}


class Claimed(Accelerator):
    def __init__(self, device: Device) -> None:
        self._where = device.where

    def get_parallel_devices(self, devices: int) -> list[torch.device]:
        """Each rank looks at its own entry only."""
        return [self._where] * devices

    def parse_devices(self, devices: int) -> int:
        return devices

    def auto_device_count(self) -> int:
        return 1

    def is_available(self) -> bool:
        return True

    def name(self) -> str:
        return "claimed"

    def setup_device(self, device: torch.device) -> None:
        pass

    def teardown(self) -> None:
        pass


class Replicas(DDPStrategy):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._place = device

    def _setup_model(self, model: nn.Module) -> nn.Module:
        """Lightning's own opens a CUDA stream, whoever made the device."""
        return replicated(model, self._place)


def placement(device: Device) -> dict[str, Any]:
    """Arguments for the Trainer. Left to guess its cluster, Lightning would follow Slurm's variables."""
    several = device.ranks > 1
    plugins = [TorchElasticEnvironment() if several else LightningEnvironment()]
    if mixed := MIXED.get(device.precision.dtype):
        plugins.append(MixedPrecision(mixed, device.where.type))
    return {
        "accelerator": Claimed(device),
        "strategy": Replicas(device) if several else SingleDeviceStrategy(device.where),
        "devices": device.ranks,
        "plugins": plugins,
    }
