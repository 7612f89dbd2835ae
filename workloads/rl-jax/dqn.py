"""Deep Q-learning on a gymnax game. The games, the replay buffer and the learner all stay on the device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState
from networks import Perceptron


class Transition(NamedTuple):
    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    next_observation: jax.Array


class State(NamedTuple):
    learner: TrainState
    target: Any
    """The weights that the learner had some updates ago."""
    games: Any
    observations: jax.Array
    replay: Transition
    """A ring, whose axes are the step and the environment."""
    steps: jax.Array
    """Taken by each environment."""


class Agent:
    def __init__(self, args: Mapping[str, Any]) -> None:
        self.args = args
        self.game, self.rules = gymnax.make(args["environment"])
        self.network = Perceptron(tuple(args["hidden"]), self.game.num_actions, jax.nn.relu)
        self.steps_per_update = args["environments"] * args["rollout_steps"]
        self.exploration = optax.linear_schedule(1.0, 0.05, args["exploration_steps"])

    def start(self, key: jax.Array) -> State:
        count = self.args["environments"]
        game_key, weight_key = jax.random.split(key)
        screens, games = jax.vmap(self.game.reset, (0, None))(jax.random.split(game_key, count), self.rules)
        observations = screens.reshape(count, -1)
        weights = self.network.init(weight_key, observations)
        optimizer = optax.adam(self.args["learning_rate"])
        learner = TrainState.create(apply_fn=self.network.apply, params=weights, tx=optimizer)
        row = Transition(
            observations, jnp.zeros(count, int), jnp.zeros(count), jnp.zeros(count, bool), observations
        )
        replay = jax.tree.map(lambda x: jnp.zeros((self.args["replay_steps"], *x.shape), x.dtype), row)
        return State(learner, weights, games, observations, replay, jnp.int32(0))

    def update(self, state: State, key: jax.Array) -> tuple[State, tuple[jax.Array, jax.Array]]:
        """Play a few steps, then learn from one replayed batch. Also gives the loss and the mean reward."""
        play_key, replay_key = jax.random.split(key)
        state, rewards = jax.lax.scan(
            self._play, state, jax.random.split(play_key, self.args["rollout_steps"])
        )
        batch = self._recall(state, replay_key)
        loss, gradients = jax.value_and_grad(self._loss)(state.learner.params, state.target, batch)
        learner = state.learner.apply_gradients(grads=gradients)
        target = optax.periodic_update(
            learner.params, state.target, learner.step, self.args["target_updates"]
        )
        return state._replace(learner=learner, target=target), (loss, rewards.mean())

    def _play(self, state: State, key: jax.Array) -> tuple[State, jax.Array]:
        count = self.args["environments"]
        explore_key, action_key, game_key = jax.random.split(key, 3)
        actions = jnp.where(
            jax.random.bernoulli(explore_key, self.exploration(state.steps), (count,)),
            jax.random.randint(action_key, (count,), 0, self.game.num_actions),
            self.network.apply(state.learner.params, state.observations).argmax(-1),
        )
        screens, games, rewards, terminated, _, info = jax.vmap(self.game.step, (0, 0, 0, None))(
            jax.random.split(game_key, count), state.games, actions, self.rules
        )
        # A game that has ended is already showing the first screen of the next one.
        outcomes = info["final_observation"].reshape(count, -1)
        row = Transition(state.observations, actions, rewards, terminated, outcomes)
        slot = state.steps % self.args["replay_steps"]
        replay = jax.tree.map(lambda ring, new: ring.at[slot].set(new), state.replay, row)
        observations = screens.reshape(count, -1)
        return state._replace(
            games=games, observations=observations, replay=replay, steps=state.steps + 1
        ), rewards

    def _recall(self, state: State, key: jax.Array) -> Transition:
        filled = jnp.minimum(state.steps, self.args["replay_steps"]) * self.args["environments"]
        chosen = jax.random.randint(key, (self.args["replay_batch"],), 0, filled)
        return jax.tree.map(lambda ring: ring.reshape(-1, *ring.shape[2:])[chosen], state.replay)

    def _loss(self, weights: Any, target: Any, batch: Transition) -> jax.Array:
        future = jnp.where(batch.terminated, 0, self.network.apply(target, batch.next_observation).max(-1))
        values = self.network.apply(weights, batch.observation)
        chosen = jnp.take_along_axis(values, batch.action[:, None], -1)[:, 0]
        return optax.squared_error(chosen, batch.reward + self.args["discount"] * future).mean()
