"""Trains catalog benchmarks on one fixed batch, in their own loops, and leaves a results folder for each.

Every rank gets the same batch, so the losses must not depend on how many ranks there are.
Usage: several_ranks.py JOBS.json OUTPUT_FOLDER
"""

import dataclasses
import importlib
import itertools
import json
import os
import sys
from pathlib import Path

import pytest
import torch

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device, train
from orchestrator.paths import shipped
from tests.standins.graphs import capture_on_cpu


def train_on_a_fixed_batch(workload, job):
    sys.modules.pop("main", None)
    sys.path.insert(0, str(shipped("workloads") / workload))
    main = importlib.import_module("main")
    task = main.task(job)
    torch.manual_seed(0)
    batch = task.batch()

    def loss(model, batch):
        torch.manual_seed(0)  # the same dropout and noise on every rank
        return task.loss(model, batch)

    fixed = dataclasses.replace(task, batch=lambda: batch, loader=None, loss=loss)
    if workload == "lightning":
        with Device.open(job) as device, pytest.MonkeyPatch.context() as patch:
            if job.args.get("graphs_on_cpu"):
                capture_on_cpu(patch)
            main.fit(fixed, device, itertools.repeat(batch))
    elif "loop" in job.args:
        from accelerate.state import AcceleratorState
        from library_loops import train_with_library

        AcceleratorState._reset_state(reset_partial_state=True)
        train_with_library(job, dataclasses.replace(fixed, loader=lambda _: itertools.repeat(batch)))
    else:
        train(job, fixed)


if __name__ == "__main__":
    jobs, output = map(Path, sys.argv[1:])
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    for workload, path in json.loads(jobs.read_text()):
        folder = output / Path(path).stem
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update(ORCH_JOB=path, ORCH_RESULTS=str(folder))
        train_on_a_fixed_batch(workload, Job.load())
