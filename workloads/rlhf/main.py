"""Reinforcement learning from human feedback (Ziegler et al., 2019): generate, score, then update by PPO."""

from __future__ import annotations

from typing import NamedTuple

import torch
from models import Models

from orchestrator.harness import Job
from orchestrator.harness.ppo import Judgement, Objective
from orchestrator.harness.pytorch import Device, checked, compile_checked, replicated, weights_checked


class Outcome(NamedTuple):
    loss: torch.Tensor
    score: torch.Tensor
    """The reward model's mean."""
    divergence: torch.Tensor
    """Of the policy from the reference, in nats per response."""


class Agent:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.args = args = device.job.args
        self.tokens_per_update = args["batch_size"] * args["response_tokens"]
        self.objective = Objective.from_args(args)
        self.models = Models(device.job).to(device.where)
        # Generation stays eager: its cache grows with each token.
        compile_checked(device, self.models.learner)
        self.learner = replicated(self.models.learner, device)
        self.optimizer = torch.optim.AdamW(
            self.learner.parameters(), args["learning_rate"], weight_decay=0, fused=device.fuses_updates
        )
        device.seed(1 + device.rank)

    def update(self) -> Outcome:
        """Respond to a batch of prompts, then learn from the responses for some epochs."""
        with torch.no_grad(), self.device.autocast():
            texts = self.models.learner.policy.write(self._prompts())
            before = self.models.learner(texts)
            divergences = before.log_probabilities - self.models.reference(texts)
            scores = self.models.reward(texts)[:, -1]
        advantages = self._advantages(scores, divergences, before.values)
        losses = [self._learn(texts, before, advantages) for _ in range(self.args["epochs"])]
        return Outcome(torch.stack(losses).mean(), scores.mean(), divergences.sum(1).mean())

    def _prompts(self) -> torch.Tensor:
        shape = (self.args["batch_size"], self.args["prompt_tokens"])
        return torch.randint(self.args["model"]["vocab_size"], shape, device=self.device.where)

    def _advantages(
        self, scores: torch.Tensor, divergences: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        """Each token pays for straying from the reference, and the last one earns the score."""
        rewards = -self.args["divergence_weight"] * divergences
        rewards[:, -1] += scores
        # A response is one whole episode, so nothing ends within it and nothing is worth anything after it.
        ended, last_values = torch.zeros_like(rewards), torch.zeros_like(scores)
        return self.objective.advantages(torch, rewards.T, values.T, ended.T, last_values).T

    def _learn(self, texts: torch.Tensor, before: Judgement, advantages: torch.Tensor) -> torch.Tensor:
        with self.device.autocast():
            now = self.learner(texts)
        loss = self.objective.loss(torch, now, before, advantages)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def main(job: Job) -> None:
    with Device.open(job) as device:
        agent = Agent(device)
        job.record(parameters=sum(weights.numel() for weights in agent.models.parameters()))
        with checked(device, units=agent.tokens_per_update):
            agent.update()
        device.reset_peak_memory()
        with weights_checked(device, agent.learner.parameters()), job.meter() as meter:
            while meter.running:
                loss, score, divergence = agent.update()
                metrics = {"score": score, "divergence": divergence}
                meter.step(units=agent.tokens_per_update, loss=loss, metrics=metrics)


if __name__ == "__main__":
    main(Job.load())
