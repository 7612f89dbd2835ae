"""Graph neural networks on molecules."""

from __future__ import annotations

from functools import cache, partial

import regression
import torch
from fragments import Space
from gflownet import GFlowNet, Trajectories

from orchestrator.harness import Job
from orchestrator.harness.averaging import frozen_copy
from orchestrator.harness.pytorch import Task, train


def generation(job: Job) -> Task:
    args = job.args
    learner: GFlowNet

    def model() -> GFlowNet:
        nonlocal learner
        learner = GFlowNet(Space(args["fragments"], args["max_nodes"]), **args["model"])
        return learner

    @cache
    def sampler() -> GFlowNet:
        """The model as it starts. Trajectory balance holds off-policy, and the learner's own trees would grow as
        it trains, so that a faster machine's steps would count more nodes."""
        return frozen_copy(learner)

    def batch() -> Trajectories:
        return sampler().sample(args["batch_size"])

    return Task(
        model=model,
        batch=batch,
        loader=lambda _: iter(batch, None),
        loss=lambda model, trajectories: model(trajectories),
        units=lambda trajectories: trajectories.nodes,
        optimizer=partial(torch.optim.Adam, lr=args["learning_rate"]),
        max_grad_norm=10.0,
    )


def task(job: Job) -> Task:
    match job.args["network"]:
        case "dimenet":
            return regression.task(job, regression.Geometric)
        case "pna":
            return regression.task(job, regression.Topological)
        case "gflownet":
            return generation(job)
        case other:
            raise SystemExit(f"The argument `network` must be dimenet, pna or gflownet, not {other!r}.")


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
