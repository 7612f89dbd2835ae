"""The network that the agents are made of."""

from __future__ import annotations

from collections.abc import Callable

import jax
from flax import linen


class Perceptron(linen.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: Callable[[jax.Array], jax.Array]

    @linen.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        for width in self.hidden:
            features = self.activation(linen.Dense(width)(features))
        return linen.Dense(self.outputs)(features)
