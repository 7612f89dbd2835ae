"""The loop of an agent whose whole update is one compiled program."""

from __future__ import annotations

import time
from typing import Any, Protocol

import jax
import numpy as np

from orchestrator.harness import Job
from orchestrator.harness.jax_kernels import check_kernels


class Agent(Protocol):
    steps_per_update: int
    """Over all its environments."""

    def start(self, key: jax.Array) -> Any:
        """Its first state, whose `learner` holds the weights."""

    def update(self, state: Any, key: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        """Act and learn. Gives the next state, the loss and the mean reward of a step."""


def run(job: Job, agent: Agent) -> None:
    updates = job.args["updates_per_call"]

    def advance(state: Any, key: jax.Array) -> tuple[Any, jax.Array, jax.Array, jax.Array]:
        keys = jax.random.split(key, 1 + updates)
        state, (losses, rewards) = jax.lax.scan(agent.update, state, keys[1:])
        return state, keys[0], losses.mean(), rewards.mean()

    # brax takes the size of a batch from the shape of its keys, so they must be of the older, untyped kind.
    start_key, key = jax.random.split(jax.random.PRNGKey(job.seed))
    state = jax.jit(agent.start)(start_key)
    before = _weights(state)
    started_seconds = time.perf_counter()
    # Compiled ahead of time, it can never compile again while it is being timed.
    traced = jax.jit(advance, donate_argnums=0).trace(state, key)
    program = traced.lower().compile()
    job.record(
        compile_seconds=time.perf_counter() - started_seconds,
        parameters=len(before),
    )
    check_kernels(job, traced.jaxpr)
    with job.meter() as meter:
        while meter.running:
            state, key, loss, reward = program(state, key)
            meter.step(units=updates * agent.steps_per_update, loss=loss, metrics={"reward": reward})
    if job.checks:
        share = (_weights(state) != before).mean()
        job.check("weights-change", share > 0, f"{share:.0%} of the weights changed.")


def _weights(state: Any) -> np.ndarray:
    return np.concatenate(jax.device_get(jax.tree.leaves(state.learner.params)), axis=None)
