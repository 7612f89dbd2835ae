"""PPO with a Gaussian policy on a brax robot. Physics and learning are compiled into one program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from brax import envs
from brax.training.acme import running_statistics
from flax import linen
from flax.training.train_state import TrainState
from jax.scipy.stats import norm
from networks import Perceptron

from orchestrator.harness.ppo import Judgement, Objective


class ActorCritic(linen.Module):
    hidden: tuple[int, ...]
    actions: int

    @linen.compact
    def __call__(self, observations: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The actions' means and standard deviations, and the values."""
        means = Perceptron(self.hidden, self.actions, jnp.tanh)(observations)
        log_deviations = self.param("log_deviations", linen.initializers.zeros, (self.actions,))
        return means, jnp.exp(log_deviations), Perceptron(self.hidden, 1, jnp.tanh)(observations)[..., 0]


class Decision(NamedTuple):
    observation: jax.Array
    """As the network saw it: normalized."""
    action: jax.Array
    judgement: Judgement


class State(NamedTuple):
    learner: TrainState
    robots: envs.State
    statistics: running_statistics.RunningStatisticsState
    """Of all observations so far."""


class Agent:
    def __init__(self, args: Mapping[str, Any]) -> None:
        self.args = args
        self.steps_per_update = args["environments"] * args["rollout_steps"]
        if self.steps_per_update % args["minibatches"]:
            raise SystemExit(f"`minibatches` must divide the {self.steps_per_update} steps of a rollout.")
        robot = envs.get_environment(args["environment"], backend=args["physics"])
        self.robots = envs.training.wrap(robot, episode_length=args["episode_steps"])
        self.network = ActorCritic(tuple(args["hidden"]), robot.action_size)
        self.objective = Objective.from_args(args)

    def start(self, key: jax.Array) -> State:
        robot_key, weight_key = jax.random.split(key)
        robots = self.robots.reset(jax.random.split(robot_key, self.args["environments"]))
        learner = TrainState.create(
            apply_fn=self.network.apply,
            params=self.network.init(weight_key, robots.obs),
            tx=optax.chain(optax.clip_by_global_norm(0.5), optax.adam(self.args["learning_rate"], eps=1e-5)),
        )
        return State(learner, robots, running_statistics.init_state(robots.obs[0]))

    def update(self, state: State, key: jax.Array) -> tuple[State, tuple[jax.Array, jax.Array]]:
        """Collect a rollout, then learn from it for some epochs. Also gives the loss and the mean reward."""
        act_key, order_key = jax.random.split(key)
        act_keys = jax.random.split(act_key, self.args["rollout_steps"])
        state, (decisions, rewards, ended) = jax.lax.scan(self._act, state, act_keys)
        *_, last_values = self.network.apply(state.learner.params, _observations(state))
        scaled = rewards * self.args["reward_scale"]
        advantages = self.objective.advantages(jnp, scaled, decisions.judgement.values, ended, last_values)

        epoch_keys = jax.random.split(order_key, self.args["epochs"])
        orders = jax.vmap(lambda key: jax.random.permutation(key, self.steps_per_update))(epoch_keys)
        chosen = orders.reshape(self.args["epochs"] * self.args["minibatches"], -1)
        minibatches = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[chosen], (decisions, advantages))
        learner, losses = jax.lax.scan(self._learn, state.learner, minibatches)
        return state._replace(learner=learner), (losses.mean(), rewards.mean())

    def _act(self, state: State, key: jax.Array) -> tuple[State, tuple[Decision, jax.Array, jax.Array]]:
        observations = _observations(state)
        means, deviations, values = self.network.apply(state.learner.params, observations)
        actions = means + deviations * jax.random.normal(key, means.shape)
        judgement = Judgement(norm.logpdf(actions, means, deviations).sum(-1), values)
        robots = self.robots.step(state.robots, actions.clip(-1, 1))
        state = State(state.learner, robots, running_statistics.update(state.statistics, robots.obs))
        return state, (Decision(observations, actions, judgement), robots.reward, robots.done)

    def _learn(
        self, learner: TrainState, minibatch: tuple[Decision, jax.Array]
    ) -> tuple[TrainState, jax.Array]:
        loss, gradients = jax.value_and_grad(self._loss)(learner.params, *minibatch)
        return learner.apply_gradients(grads=gradients), loss

    def _loss(self, weights: Any, decisions: Decision, advantages: jax.Array) -> jax.Array:
        means, deviations, values = self.network.apply(weights, decisions.observation)
        now = Judgement(norm.logpdf(decisions.action, means, deviations).sum(-1), values)
        entropy = jnp.log(2 * jnp.pi * jnp.e * deviations**2).sum() / 2
        return self.objective.loss(jnp, now, decisions.judgement, advantages, entropy)


def _observations(state: State) -> jax.Array:
    return running_statistics.normalize(state.robots.obs, state.statistics, max_abs_value=10)
