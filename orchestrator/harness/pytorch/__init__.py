"""Train and time PyTorch models. A training workload describes a `Task` and hands it to `train`:

    def task(job: Job) -> Task:
        size = job.args["batch_size"]
        return Task(
            model=torchvision.models.resnet50,
            batch=lambda: (torch.randn(size, 3, 224, 224), torch.randint(1000, (size,))),
            loss=lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]),
            units=size,
        )

A workload with a loop of its own opens a `Device`, and takes one untimed step under `checked`.
"""

from orchestrator.harness.pytorch.batches import data_loader, to_device
from orchestrator.harness.pytorch.checks import checked, weights_checked
from orchestrator.harness.pytorch.compiled import compile_checked
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.loop import rehearse, train
from orchestrator.harness.pytorch.parallel import replicated
from orchestrator.harness.pytorch.task import Task
from orchestrator.harness.pytorch.trainer import Trainer
from orchestrator.harness.pytorch.weights import build_on

__all__ = [
    "Device",
    "Task",
    "Trainer",
    "build_on",
    "checked",
    "compile_checked",
    "data_loader",
    "rehearse",
    "replicated",
    "to_device",
    "train",
    "weights_checked",
]
