"""Stepping a workload's training inside the test's own process."""

import contextlib
import dataclasses
import os
import tempfile
from unittest import mock

import torch

from orchestrator.harness.pytorch import Device, Trainer


@contextlib.contextmanager
def opened(job):
    """The job's device. What it records is thrown away."""
    with (
        tempfile.TemporaryDirectory() as results,
        mock.patch.dict(os.environ, ORCH_RESULTS=results),
        Device.open(job) as device,
    ):
        yield device


def new_trainer(workload, size="debug", *, benchmark=None, fixed_batch=False, weights_dir=None, **args):
    """Of the workload's first benchmark unless another is named, and in fp32 unless `args` say otherwise."""
    benchmark = benchmark or next(iter(workload.definition.benchmarks))
    job = workload.job(benchmark, size, args={"precision": "fp32", **args}, weights_dir=weights_dir)
    task = workload.module().task(job)
    with opened(job) as device:
        if fixed_batch:
            batch = task.batch()
            task = dataclasses.replace(task, loader=None, batch=lambda: batch)
        return Trainer(task, device)


def weights(module):
    """A copy of all its parameters, in one row."""
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
