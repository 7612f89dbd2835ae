"""brax's own PPO trainer on all devices, timed from its progress callback."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import jax
from brax import envs
from brax.training.agents.ppo import train as ppo

from orchestrator.harness import Job
from orchestrator.harness.jax_kernels import check_kernels
from orchestrator.harness.meter import Meter

COMPILING_EPOCHS = 2
"""brax compiles again for its second epoch, whose inputs are laid out differently."""
EPOCHS = 10**9
"""brax can't train for ever, so it is given more than any launch will reach."""


class Enough(Exception):
    """The only way out of brax's loop."""


class Progress:
    """brax calls this after each epoch, once the devices have finished it."""

    def __init__(self, job: Job, exits: contextlib.ExitStack) -> None:
        self._job = job
        self._exits = exits
        self._meter: Meter | None = None
        self._epochs = self._steps = 0
        self._started_seconds = time.perf_counter()

    def __call__(self, steps: int, metrics: Mapping[str, Any]) -> None:
        self._epochs += 1
        if self._meter:
            self._meter.step(units=steps - self._steps, loss=metrics["training/total_loss"])
        elif self._epochs == COMPILING_EPOCHS:
            self._job.record(compile_seconds=time.perf_counter() - self._started_seconds)
            self._meter = self._exits.enter_context(self._job.meter())
        self._steps = steps
        if self._meter and not self._meter.running:
            raise Enough


def _checking_pmap(job: Job, pmap: Callable[..., Any]) -> Callable[..., Any]:
    """brax keeps its program to itself, so the kernels are checked as it hands that program to `pmap`."""

    def checking(function: Any, *args: Any, **options: Any) -> Any:
        program, checked = pmap(function, *args, **options), False

        def call(*inputs: Any) -> Any:
            nonlocal checked
            if not checked:
                checked = True
                check_kernels(job, jax.make_jaxpr(program)(*inputs))
            return program(*inputs)

        return call if job.checks and getattr(function, "__name__", "") == "training_epoch" else program

    return checking


def run(job: Job) -> None:
    args = job.args
    trajectories = args["environments"] * args["rollouts"]
    if trajectories % args["minibatches"]:
        raise SystemExit(f"`minibatches` must divide the {trajectories} trajectories of a device's batch.")
    devices = jax.local_device_count()
    steps_per_epoch = devices * trajectories * args["rollout_steps"] * args["updates_per_call"]
    with contextlib.ExitStack() as exits, contextlib.suppress(Enough):
        exits.enter_context(mock.patch.object(jax, "pmap", _checking_pmap(job, jax.pmap)))
        ppo.train(
            envs.get_environment(args["environment"], backend=args["physics"]),
            num_timesteps=EPOCHS * steps_per_epoch,
            num_evals=EPOCHS + 1,
            run_evals=False,
            num_envs=devices * args["environments"],
            batch_size=devices * trajectories // args["minibatches"],
            num_minibatches=args["minibatches"],
            num_updates_per_batch=args["epochs"],
            unroll_length=args["rollout_steps"],
            episode_length=args["episode_steps"],
            learning_rate=args["learning_rate"],
            discounting=args["discount"],
            entropy_cost=args["entropy_weight"],
            reward_scaling=args["reward_scale"],
            normalize_observations=True,
            seed=job.seed,
            progress_fn=Progress(job, exits),
        )
