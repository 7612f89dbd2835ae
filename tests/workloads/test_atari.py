from types import SimpleNamespace

import numpy as np
import pytest
import torch

from orchestrator.harness.pytorch import Device
from tests.workloads.stepping import opened


class Signal:
    """One-step games, each won by choosing action 1 if the screen is lit, and 0 if it is dark."""

    num_envs = 16
    single_action_space = SimpleNamespace(n=2)

    def reset(self, seed):
        self.random = np.random.default_rng(seed)
        return self.show(), {}

    def show(self):
        self.lit = self.random.integers(2, size=self.num_envs)
        return np.broadcast_to(255 * self.lit[:, None, None, None], (self.num_envs, 4, 84, 84)).astype(
            np.uint8
        )

    def step(self, actions):
        rewards, over = actions == self.lit, np.ones(self.num_envs, bool)
        return self.show(), rewards, over, ~over, {}


def test_the_standard_network_has_the_usual_parameters(workload):
    atari = workload("atari")
    job = atari.job("torchatari", "standard", args={"environments": 1})

    agent = atari.module("agent").Agent(Device.meta(job), atari.module().emulators(job))

    assert sum(weights.numel() for weights in agent.network.parameters()) == 1_686_693


@pytest.mark.slow
def test_the_agent_learns_to_read_the_screen(workload):
    atari = workload("atari")
    with opened(
        atari.job("torchatari", args={"learning_rate": 1e-3, "rollout_steps": 4, "channels": 8})
    ) as device:
        agent = atari.module("agent").Agent(device, Signal())
        rewards = torch.stack([agent.update()[1] for _ in range(35)])

    assert rewards[0] < 0.7 < 0.8 < rewards[-3:].mean()


def test_the_counted_steps_are_the_frames_that_the_emulators_ran(workload, monkeypatch):
    atari = workload("atari")
    job = atari.job("torchatari", args={"rollout_steps": 5})
    games, frames = atari.module().emulators(job), []

    def step(actions, original=games.step):
        *outcome, info = original(actions)
        frames.append(info["frame_number"].sum())
        return *outcome, info

    monkeypatch.setattr(games, "step", step)
    with opened(job) as device:
        agent = atari.module("agent").Agent(device, games)
        agent.update()
        before = frames[-1]
        agent.update()

    assert frames[-1] - before == 4 * agent.steps_per_update
