"""Compute the terms of proximal policy optimization (Schulman et al., 2017), for torch and JAX alike.

`xp` is the arrays' namespace: `torch` or `jax.numpy`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any, NamedTuple

Array = Any


class Judgement(NamedTuple):
    """The actor's log-probabilities of some actions, and the critic's values of their states."""

    log_probabilities: Array
    values: Array


@dataclass(frozen=True, kw_only=True)
class Objective:
    """PPO's hyperparameters, with the advantages and the loss that follow from them."""

    discount: float
    trace_decay: float
    """The lambda of generalized advantage estimation."""
    clip_range: float
    value_weight: float
    entropy_weight: float

    @classmethod
    def from_args(cls, args: Mapping[str, Any]) -> Objective:
        return cls(**{field.name: float(args[field.name]) for field in fields(cls)})

    def advantages(
        self, xp: ModuleType, rewards: Array, values: Array, ended: Array, last_value: Array
    ) -> Array:
        """Return generalized advantage estimates. Time is the first axis.

        `ended` is 1 at the last step of an episode and 0 elsewhere. `last_value` is the value of the
        state that follows the last step.
        """
        next_values = xp.concatenate([values[1:], last_value[None]])
        discounts = self.discount * (1 - ended)
        errors = rewards + discounts * next_values - values
        backwards = [errors[-1]]
        for step in reversed(range(len(rewards) - 1)):
            backwards.append(errors[step] + self.trace_decay * discounts[step] * backwards[-1])
        return xp.stack(backwards[::-1])

    def loss(
        self, xp: ModuleType, now: Judgement, before: Judgement, advantages: Array, entropy: Array = 0
    ) -> Array:
        """Return the clipped policy and value losses, less the bonus for the policy's mean entropy."""
        centred = advantages - advantages.mean()
        whitened = centred / xp.sqrt((centred**2).mean() + 1e-8)
        ratios = xp.exp(now.log_probabilities - before.log_probabilities)
        clipped_ratios = xp.clip(ratios, 1 - self.clip_range, 1 + self.clip_range)
        policy_loss = -xp.minimum(ratios * whitened, clipped_ratios * whitened).mean()

        returns = before.values + advantages
        clipped_values = before.values + xp.clip(
            now.values - before.values, -self.clip_range, self.clip_range
        )
        value_loss = xp.maximum((now.values - returns) ** 2, (clipped_values - returns) ** 2).mean() / 2
        return policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
