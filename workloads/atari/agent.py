"""PPO on Atari games: the emulators run on the host's cores, and the network on the device."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn
from torch.distributions import Categorical

from orchestrator.harness.ppo import Judgement, Objective
from orchestrator.harness.pytorch import Device, compile_checked


class ActorCritic(nn.Module):
    """The convolutional network of Mnih et al. (2015), for stacks of four 84 x 84 screens."""

    def __init__(self, actions: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            *(_orthogonal(nn.Conv2d(4, channels, 8, stride=4)), nn.ReLU()),
            *(_orthogonal(nn.Conv2d(channels, 2 * channels, 4, stride=2)), nn.ReLU()),
            *(_orthogonal(nn.Conv2d(2 * channels, 2 * channels, 3)), nn.ReLU()),
            nn.Flatten(),
            *(_orthogonal(nn.Linear(2 * channels * 7 * 7, hidden)), nn.ReLU()),
        )
        self.actor = _orthogonal(nn.Linear(hidden, actions), gain=0.01)
        self.critic = _orthogonal(nn.Linear(hidden, 1), gain=1)

    def forward(self, screens: torch.Tensor) -> tuple[Categorical, torch.Tensor]:
        features = self.trunk(screens / 255)
        # Validating the logits would make the host wait for the device.
        policy = Categorical(logits=self.actor(features).float(), validate_args=False)
        return policy, self.critic(features)[:, 0].float()


def _orthogonal(layer: nn.Module, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Rollout(NamedTuple):
    """Each field is by step and game."""

    screens: torch.Tensor
    actions: torch.Tensor
    log_probabilities: torch.Tensor
    values: torch.Tensor
    rewards: torch.Tensor
    ended: torch.Tensor


class Agent:
    def __init__(self, device: Device, games: Any) -> None:
        """`games` is a gymnasium vector environment that resets within the step that ends an episode."""
        self.device = device
        self.games = games
        self.args = args = device.job.args
        self.steps_per_update = games.num_envs * args["rollout_steps"]
        self.objective = Objective.from_args(args)
        self.network = ActorCritic(int(games.single_action_space.n), args["channels"], args["hidden"])
        self.network.to(device.where)
        compile_checked(device, self.network.trunk)
        self.optimizer = torch.optim.Adam(
            self.network.parameters(), args["learning_rate"], eps=1e-5, fused=device.fuses_updates
        )
        # The emulator takes a seed for each game, counting up from this one, in 31 bits.
        screens, _ = games.reset(seed=device.job.seed % 2**30)
        self.screens = torch.tensor(screens, device=device.where)

    def update(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Play a rollout, then learn from it for some epochs. Gives the loss and the mean reward of a step."""
        with torch.no_grad(), self.device.autocast():
            steps = [self._play() for _ in range(self.args["rollout_steps"])]
            rollout = Rollout(*map(torch.stack, zip(*steps, strict=True)))
            _, last_values = self.network(self.screens)
        advantages = self.objective.advantages(
            torch, rollout.rewards, rollout.values, rollout.ended, last_values
        )
        losses = []
        for _ in range(self.args["epochs"]):
            order = torch.randperm(self.steps_per_update, device=self.device.where)
            for chosen in order.chunk(self.args["minibatches"]):
                minibatch = Rollout(*(field.flatten(0, 1)[chosen] for field in rollout))
                losses.append(self._learn(minibatch, advantages.flatten()[chosen]))
        return torch.stack(losses).mean(), rollout.rewards.mean()

    def _play(self) -> Rollout:
        before, where = self.screens, self.device.where
        policy, values = self.network(before)
        actions = policy.sample()
        screens, rewards, terminated, truncated, _ = self.games.step(actions.cpu().numpy())
        self.screens = torch.tensor(screens, device=where)
        outcome = (
            torch.tensor(x, dtype=torch.float32, device=where) for x in (rewards, terminated | truncated)
        )
        return Rollout(before, actions, policy.log_prob(actions), values, *outcome)

    def _learn(self, minibatch: Rollout, advantages: torch.Tensor) -> torch.Tensor:
        with self.device.autocast():
            policy, values = self.network(minibatch.screens)
        now = Judgement(policy.log_prob(minibatch.actions), values)
        before = Judgement(minibatch.log_probabilities, minibatch.values)
        loss = self.objective.loss(torch, now, before, advantages, policy.entropy().mean())
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
        self.optimizer.step()
        return loss.detach()
