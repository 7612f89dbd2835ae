"""Look at a server's logits with the same few prompts, before the sweep and again once the devices are hot."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from orchestrator.harness.serving import checks
from orchestrator.harness.serving.completions import Endpoint, RequestError
from orchestrator.harness.serving.load import new_prompt
from orchestrator.harness.serving.reply import Reply
from orchestrator.harness.serving.settings import Settings

PROMPTS = 16
PROMPT_TOKENS = 64
"""The length of all but the first, which has a request's whole length."""
REPLY_TOKENS = 4


class Probe:
    """Only each reply's first token is compared. Rounding may pick another of two close tokens, and change the rest."""

    def __init__(self, endpoint: Endpoint, settings: Settings, chance: random.Random) -> None:
        self._endpoint = endpoint
        self._settings = replace(settings, output_tokens=min(settings.output_tokens, REPLY_TOKENS))
        short = replace(settings, input_tokens=min(settings.input_tokens, PROMPT_TOKENS))
        self._prompts = [new_prompt(each, chance) for each in (settings, *[short] * (PROMPTS - 1))]

    async def before(self) -> float:
        """Send each prompt twice, which shows a cache that random prompts would never hit. Return the first loss.

        The second time they come together. The server then rounds in another order, so the gap between the two
        shows how far rounding, or routing at random, moves this model's logits.
        """
        self._alone = await self._ask_all(at_once=1)
        self._noise = _gap(self._alone, await self._ask_all(at_once=max(self._settings.concurrency)))
        return -fmean(logprobs[0] for logprobs in self._alone if logprobs)

    async def after(self) -> None:
        """Raise CheckError unless the server still answers as it did."""
        checks.check_drift(_gap(self._alone, await self._ask_all(at_once=1)), self._noise)

    async def _ask_all(self, at_once: int) -> list[list[float]]:
        found: list[list[float]] = []
        for start in range(0, PROMPTS, at_once):
            found += await asyncio.gather(*map(self._ask, self._prompts[start : start + at_once]))
        checks.check_logprobs([value for logprobs in found for value in logprobs])
        return found

    async def _ask(self, prompt: list[int]) -> list[Any]:
        body = self._endpoint.request(prompt, self._settings.output_tokens, logprobs=1)
        reply, logprobs = Reply(time.perf_counter()), []
        try:
            async for event in self._endpoint.events(body):
                reply.add(event, time.perf_counter())
                logprobs += _logprobs(event)
        except RequestError as error:
            raise checks.CheckError("no-failed-requests", str(error)) from error
        checks.check_reply(reply, replace(self._settings, input_tokens=len(prompt)))
        return logprobs


def _gap(first: list[list[float]], second: list[list[float]]) -> float:
    """Return the mean gap between first tokens. llama.cpp gives nothing for tokens that end inside a character."""
    return fmean([abs(a[0] - b[0]) for a, b in zip(first, second, strict=True) if a and b] or [0])


def _logprobs(event: Mapping[str, Any]) -> list[Any]:
    """Return the log-probabilities of a chunk's tokens. llama.cpp gives them as the chat API does."""
    given = (event.get("choices") or [{}])[0].get("logprobs") or {}
    return given.get("token_logprobs") or [token.get("logprob") for token in given.get("content") or ()]
