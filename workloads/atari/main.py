"""PPO on the Arcade Learning Environment."""

from __future__ import annotations

from agent import Agent
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device, checked, weights_checked


def emulators(job: Job) -> AtariVectorEnv:
    return AtariVectorEnv(
        job.args["game"],
        job.args["environments"],
        # Left to itself it takes every core, including those of the launches on the other devices.
        num_threads=min(job.threads, job.args["environments"]),
        episodic_life=True,
        # In the default mode, the step after an episode's end only resets, and would be counted as play.
        autoreset_mode=AutoresetMode.SAME_STEP,
    )


def main(job: Job) -> None:
    with Device.open(job) as device:
        agent = Agent(device, emulators(job))
        job.record(parameters=sum(weights.numel() for weights in agent.network.parameters()))
        with checked(device, units=agent.steps_per_update):
            agent.update()
        device.reset_peak_memory()
        with weights_checked(device, agent.network.parameters()), job.meter() as meter:
            while meter.running:
                loss, reward = agent.update()
                meter.step(units=agent.steps_per_update, loss=loss, metrics={"reward": reward})


if __name__ == "__main__":
    main(Job.load())
