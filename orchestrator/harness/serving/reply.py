"""Record the times and counts of one streamed reply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MIN_TIMED_TOKENS = 64
"""A reply that began before the load had settled is timed if this many tokens, or half of them, came after."""


@dataclass(eq=False, slots=True)
class Reply:
    """A reply so far. Times are seconds on one monotonic clock."""

    due: float
    """When its request should have been sent. Any delay of the client's counts against the latency."""
    first: float | None = None
    last: float | None = None
    chunks: int = 0
    streamed: int = 0
    """The tokens in its chunks. A chunk that doesn't give its count stands for one."""
    is_counted: bool = False
    """Whether the server gives its count in every chunk, and not only at the end."""
    usage: Mapping[str, Any] | None = None
    cached: int = 0
    drafted: int = 0
    timed_from: tuple[float, int] | None = None
    """The time of the first chunk after the load had settled, and the tokens streamed by then."""

    @property
    def tokens(self) -> int:
        """Return the server's own count of the tokens, or failing that the chunks'."""
        return max((self.usage or {}).get("completion_tokens") or 0, self.streamed)

    def add(self, event: Mapping[str, Any], now: float, settled: bool = True) -> None:
        """Take in the next event."""
        usage, before = event.get("usage"), self.streamed
        if usage:
            self.usage = usage
            self.cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or self.cached
        if timings := event.get("timings"):  # llama.cpp's
            self.cached, self.drafted = timings.get("cache_n") or self.cached, timings.get("draft_n") or 0
        if choices := event.get("choices"):
            self.streamed += self._tokens_in(choices[0], has_usage=bool(usage))
        if self.streamed > before:
            self.first, self.last, self.chunks = self.first or now, now, self.chunks + 1
            if settled and not self.timed_from:
                self.timed_from = now, self.streamed

    def _tokens_in(self, choice: Mapping[str, Any], has_usage: bool) -> int:
        """Return the tokens in a chunk. An engine with no tokenizer sends counts, and empty text."""
        self.is_counted |= has_usage and not self.chunks
        if self.is_counted:
            return self.tokens - self.streamed
        return len(choice.get("token_ids") or ()) or bool(choice.get("text"))

    @property
    def is_in_one_piece(self) -> bool:
        return self.first == self.last

    @property
    def tpot(self) -> float | None:
        """Return a whole reply's time per output token, or None if too little of it came under the full load.

        A server gains nothing by holding tokens back. Those in the first chunk don't count, and a reply in one
        piece is given all the time since it was due.
        """
        if not (self.timed_from and self.last):
            return None
        start, before = self.timed_from
        if self.is_in_one_piece:
            return (self.last - self.due) / (self.tokens - 1)
        if start == self.first:
            return (self.last - start) / (self.tokens - before)
        later = self.tokens * (1 - before / self.streamed)
        return (self.last - start) / later if later >= min(MIN_TIMED_TOKENS, self.tokens / 2) else None
