"""Reinforcement learning with the simulator and the learner both on the device."""

from __future__ import annotations

import os

import compiled
import jax

from orchestrator.harness import Job
from orchestrator.harness.jax_device import require_device


def main(job: Job) -> None:
    # Or JAX takes three quarters of the card, and the telemetry shows that as the memory in use.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if job.arch == "cpu" and len(job.device_ids) > 1:
        jax.config.update("jax_num_cpu_devices", len(job.device_ids))
    jax.config.update("jax_disable_most_optimizations", not job.args["optimize"])
    require_device(job)
    job.record(
        first_loss=None
    )  # the first sample's spans many updates, over which healthy copies drift apart
    # Each simulator takes seconds to import, so only the one that is used is.
    match job.args["algorithm"]:
        case "brax":
            import brax_trainer

            brax_trainer.run(job)
        case "dqn":
            import dqn

            compiled.run(job, dqn.Agent(job.args))
        case "ppo":
            import ppo

            compiled.run(job, ppo.Agent(job.args))
        case other:
            raise SystemExit(f"The argument `algorithm` must be brax, dqn or ppo, not {other!r}.")


if __name__ == "__main__":
    main(Job.load())
