"""Define `Decoder`, which keeps all that changes between tokens on the device, so that a graph can replay it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from orchestrator.harness.pytorch.decoding.attention import Places

Apply = Callable[[nn.Module, torch.Tensor, Places], torch.Tensor]
"""Runs one block on hidden states."""


@dataclass(frozen=True, kw_only=True)
class Network:
    """A language model, taken apart for decoding."""

    embed: Callable[[torch.Tensor], torch.Tensor]
    blocks: Sequence[nn.Module]
    """Each maps hidden states and their `Places` to hidden states, through a `CachedAttention` of its own."""
    head: Callable[[torch.Tensor], torch.Tensor]
    """Maps the last block's hidden states to logits."""
    cos: torch.Tensor
    sin: torch.Tensor
    """The rotary tables, with a row for each place in the cache."""

    @staticmethod
    def cache_length(tokens: int) -> int:
        """Round up, since attention kernels copy a mask whose length is not a multiple of 16."""
        return 16 * math.ceil(tokens / 16)


def apply_block(block: nn.Module, hidden: torch.Tensor, places: Places) -> torch.Tensor:
    return block(hidden, places)


class Decoder:
    """Writes a fixed number of tokens after prompts of a fixed shape. No token ends a reply, so nothing waits.

    `choose` picks a column of tokens from the logits. `start` and `advance` each add one token to `text`, and
    return the logits that it was chosen from, which the next call may overwrite.
    """

    def __init__(
        self,
        network: Network,
        choose: Callable[[torch.Tensor], torch.Tensor],
        *,
        batch_size: int,
        prompt_tokens: int,
        new_tokens: int,
    ) -> None:
        self.prompt_tokens, self.new_tokens = prompt_tokens, new_tokens
        self._network, self._choose = network, choose
        self._places = torch.arange(len(network.cos), device=network.cos.device)
        self.text = self._places.new_zeros(batch_size, prompt_tokens + new_tokens)
        self._position = self._places.new_zeros(1)
        """That of the newest token, which is not in the cache yet."""
        self.start: Callable[[torch.Tensor], torch.Tensor] = self.read_prompts
        self.advance: Callable[[], torch.Tensor] = self.read_token

    def write(self, prompts: torch.Tensor) -> torch.Tensor:
        """Return each prompt, followed by its reply."""
        self.start(prompts)
        for _ in range(self.new_tokens - 1):
            self.advance()
        return self.text.clone()

    def rewind(self) -> None:
        """Go back to the reply's first token. The mask hides what the cache holds after it."""
        self._position.fill_(self.prompt_tokens)

    @torch.no_grad()
    def read_prompts(self, prompts: torch.Tensor) -> torch.Tensor:
        self.text[:, : self.prompt_tokens] = prompts
        self.rewind()
        return self._add_token(prompts, self._places[: self.prompt_tokens], None, apply_block)

    @torch.no_grad()
    def read_token(self, apply: Apply = apply_block) -> torch.Tensor:
        position = self._position.clone()
        self._position.add_(1)
        mask = torch.where(self._places <= position, 0.0, -math.inf)[None, None, None]
        return self._add_token(self.text.index_select(1, position), position, mask, apply)

    def _add_token(
        self, tokens: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor | None, apply: Apply
    ) -> torch.Tensor:
        network = self._network
        places = Places(positions, network.cos[positions], network.sin[positions], mask)
        hidden = network.embed(tokens)
        for block in network.blocks:
            hidden = apply(block, hidden, places)
        logits = network.head(hidden[:, -1])
        self.text.index_copy_(1, self._position, self._choose(logits))
        return logits
