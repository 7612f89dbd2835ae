"""Reinforcement learning from human feedback (Ziegler et al., 2019): generate, score, then update by PPO."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from models import Models
from sampling import Sampler
from torch.utils._pytree import tree_map

from orchestrator.harness import Job
from orchestrator.harness.ppo import Judgement, Objective
from orchestrator.harness.pytorch import Device, checked, compile_checked, weights_checked
from orchestrator.harness.pytorch.decoding import accelerate, check_decoding
from orchestrator.harness.pytorch.graphs import can_capture, capture


class Experience(NamedTuple):
    texts: torch.Tensor
    before: Judgement
    advantages: torch.Tensor
    score: torch.Tensor
    """The reward model's mean."""
    divergence: torch.Tensor
    """Of the policy from the reference, in nats per response."""


class Outcome(NamedTuple):
    loss: torch.Tensor
    score: torch.Tensor
    divergence: torch.Tensor


class Agent:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.args = args = device.job.args
        self.tokens_per_update = args["batch_size"] * args["response_tokens"]
        self.objective = Objective.from_args(args)
        self.models = Models(device.job).to(device.where)  # All ranks have the same seed until the last line.
        self.learner = self.models.learner
        self.sampler = Sampler(
            self.learner.policy, device.precision.dtype, args["batch_size"], args["prompt_tokens"]
        )
        compile_checked(device, self.learner)
        self.parameters = list(self.learner.parameters())
        self.gradients = _joined_gradients(self.parameters)
        self.optimizer = torch.optim.AdamW(
            self.parameters, args["learning_rate"], weight_decay=0, fused=device.fuses_updates
        )
        self.judge: Callable[[torch.Tensor], Experience] = self._judge
        self.backward: Callable[[Experience], torch.Tensor] = self._backward
        device.seed(1 + device.rank)

    def update(self) -> Outcome:
        """Respond to a batch of prompts, then learn from the responses for some epochs."""
        experience = self.judge(self.sampler.decoder.write(self._prompts()))
        losses = [self._learn(experience) for _ in range(self.args["epochs"])]
        self.sampler.catch_up()
        return Outcome(torch.stack(losses).mean(), experience.score, experience.divergence)

    def speed_up(self) -> None:
        """Capture all but the optimizer as graphs, and check the decoding before and after."""
        device, decoder = self.device, self.sampler.decoder
        check_decoding(device, decoder, self._prompts(), self._uncached)
        accelerate(device, decoder, self._prompts())
        check_decoding(device, decoder, self._prompts(), self._uncached)
        if can_capture(device) and self.args.get("graph_capture", True):
            backward = capture(device, self._backward, self._judge(decoder.text))
            judge = capture(device, self._judge, decoder.text, warm_ups=0, sharing=backward)
            self.backward = lambda experience: backward.replay(experience).clone()
            self.judge = lambda texts: tree_map(torch.clone, judge.replay(texts))

    def _prompts(self) -> torch.Tensor:
        shape = (self.args["batch_size"], self.args["prompt_tokens"])
        return torch.randint(self.args["model"]["vocab_size"], shape, device=self.device.where)

    def _uncached(self, texts: torch.Tensor) -> torch.Tensor:
        with self.device.autocast():
            return self.learner.policy.model(texts, use_cache=False).logits

    def _judge(self, texts: torch.Tensor) -> Experience:
        with torch.no_grad(), self.device.autocast():
            before = self.learner(texts)
            divergences = before.log_probabilities - self.models.reference(texts)
            scores = self.models.reward(texts)[:, -1]
        advantages = self._advantages(scores, divergences, before.values)
        return Experience(texts, before, advantages, scores.mean(), divergences.sum(1).mean())

    def _advantages(
        self, scores: torch.Tensor, divergences: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        """Each token pays for straying from the reference, and the last one earns the score."""
        rewards = -self.args["divergence_weight"] * divergences
        rewards[:, -1] += scores
        # A response is one whole episode, so nothing ends within it and nothing is worth anything after it.
        ended, last_values = torch.zeros_like(rewards), torch.zeros_like(scores)
        return self.objective.advantages(torch, rewards.T, values.T, ended.T, last_values).T

    def _backward(self, experience: Experience) -> torch.Tensor:
        """Set the gradients to this rank's share of the mean over all ranks, and return its loss."""
        with self.device.autocast():
            now = self.learner(experience.texts)
        loss = self.objective.loss(torch, now, experience.before, experience.advantages)
        gradients = torch.autograd.grad(loss / self.device.ranks, self.parameters)
        torch._foreach_copy_([parameter.grad for parameter in self.parameters], gradients)
        return loss.detach()

    def _learn(self, experience: Experience) -> torch.Tensor:
        loss = self.backward(experience)
        if self.device.ranks > 1:
            dist.all_reduce(self.gradients)
        self.optimizer.step()
        return loss


def _joined_gradients(parameters: list[torch.nn.Parameter]) -> torch.Tensor:
    """Lay the gradients out in one tensor, for one all-reduce. DDP's hooks would not run in a graph's replay."""
    sizes = [parameter.numel() for parameter in parameters]
    joined = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, joined.split(sizes), strict=True):
        parameter.grad = part.view_as(parameter)
    return joined


def main(job: Job) -> None:
    with Device.open(job) as device:
        agent = Agent(device)
        job.record(parameters=sum(weights.numel() for weights in agent.models.parameters()))
        with checked(device, units=agent.tokens_per_update):
            agent.update()
        device.reset_peak_memory()  # before the capture, since a replay allocates nothing
        agent.speed_up()
        with weights_checked(device, agent.parameters), job.meter() as meter:
            while meter.running:
                loss, score, divergence = agent.update()
                metrics = {"score": score, "divergence": divergence}
                meter.step(units=agent.tokens_per_update, loss=loss, metrics=metrics)


if __name__ == "__main__":
    main(Job.load())
