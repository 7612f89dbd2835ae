"""Putting Lightning on the harness's device. By itself it knows neither Intel's GPUs nor Gaudi."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import nn

from orchestrator.harness.pytorch import Device, replicated

MIXED = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}


def _accelerator(where: torch.device) -> Accelerator:
    class Claimed(Accelerator):
        """Lightning puts its questions to the class, not to an instance."""

        name = staticmethod(lambda: where.type)
        is_available = staticmethod(lambda: True)
        auto_device_count = staticmethod(lambda: 1)
        parse_devices = staticmethod(lambda count: count)
        get_parallel_devices = staticmethod(lambda count: [where] * count)  # a rank reads its own entry only

        def setup_device(self, device: torch.device) -> None:
            """The harness has."""

        def teardown(self) -> None:
            """The process ends."""

    return Claimed()


class Replicas(DDPStrategy):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._place = device

    def _setup_model(self, model: nn.Module) -> nn.Module:
        """Lightning's own opens a CUDA stream, whoever made the device."""
        return replicated(model, self._place)


class CapturedReplicas(DDPStrategy):
    def configure_ddp(self) -> None:
        """A replay would run none of DDP's hooks, so the harness averages the gradients after it."""


def placement(device: Device, *, captures: bool) -> dict[str, Any]:
    """Arguments for the Trainer. Left to guess its cluster, Lightning would follow Slurm's variables."""
    several = device.ranks > 1
    plugins = [TorchElasticEnvironment() if several else LightningEnvironment()]
    replicas = CapturedReplicas if captures else partial(Replicas, device)
    if not captures and (
        mixed := MIXED.get(device.precision.dtype)
    ):  # captured passes have their own autocast
        plugins.append(MixedPrecision(mixed, device.where.type))
    return {
        "accelerator": _accelerator(device.where),
        "strategy": replicas() if several else SingleDeviceStrategy(device.where),
        "devices": device.ranks,
        "plugins": plugins,
    }
