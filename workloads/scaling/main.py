"""Seven small training programs, each on a ladder of sizes, spread over all devices."""

from __future__ import annotations

from collections.abc import Callable

import torch

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Task, train


def task(job: Job) -> Task:
    """Each model's libraries are imported only for it: transformers alone takes seconds."""
    build: Callable[[Job], Task]
    match job.args["model"]:
        case "mlp":
            from classifiers import mlp as build
        case "cnn":
            from classifiers import cnn as build
        case "vit":
            from classifiers import vit as build
        case "diffusion":
            from denoiser import text_diffusion as build
        case "llama":
            from orchestrator.harness.huggingface import llama_task

            return llama_task(job, torch.float32)
        case other:
            raise SystemExit(
                f"There is no model {other!r}. The choices are mlp, cnn, vit, diffusion and llama."
            )
    return build(job)


def run(job: Job) -> None:
    if "loop" in job.args:
        from library_loops import train_with_library

        train_with_library(job, task(job))
    else:
        train(job, task(job))


if __name__ == "__main__":
    run(Job.load())
