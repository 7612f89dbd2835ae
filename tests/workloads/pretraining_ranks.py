"""Records the loss and each parameter's gradient, with the experts split among the ranks and with them whole."""

import dataclasses
import sys

import torch

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device, Trainer

sys.path.insert(0, ".")
from main import task


def figures(trainer, losses):
    gradients = [
        each.grad.full_tensor() if trainer.device.ranks > 1 else each.grad for each in trainer.parameters
    ]
    # Weighted by position, so that experts or rows in the wrong order show.
    weighted = (each.flatten().abs() @ torch.linspace(0, 1, each.numel()) for each in gradients)
    return [
        sum(losses) / len(losses),
        *(float(each) / (1 if trainer.device.ranks > 1 else 2) for each in weighted),
    ]


job = Job.load()
with Device.open(job) as device:
    described = task(job, "grouped")
    batches = [described.batch() for _ in range(device.ranks)]
    split = Trainer(described, device)
    whole = Trainer(described, dataclasses.replace(device, rank=0, ranks=1))
    job.record(
        experts_here=len(split.model.blocks[0].feed_forward.down.to_local()),
        split=figures(split, device.gather(float(split.backward(batches[device.rank])))),
        whole=figures(whole, [float(whole.backward(batch)) for batch in batches]),
    )
