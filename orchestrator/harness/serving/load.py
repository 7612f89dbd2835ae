"""Load a server with a closed loop of users, each of whom sends a request the moment that the last reply ends."""

from __future__ import annotations

import asyncio
import random
import time
from collections import defaultdict
from contextlib import aclosing
from typing import Self

from orchestrator.harness.percentiles import percentile
from orchestrator.harness.serving import checks
from orchestrator.harness.serving.completions import Endpoint, RequestError
from orchestrator.harness.serving.reply import Reply
from orchestrator.harness.serving.settings import Settings

PULSE_SECONDS = 0.02
"""How often the client asks to be woken, to see how late that is."""


class Load:
    """A context manager that keeps a number of requests in flight. Entering it waits until the load has settled.

    The users join one by one while the first user's first reply streams, in step with its tokens. Their requests
    then stay evenly spread. Users who started together would stay together, and load the server in waves.
    """

    reply_seconds: float
    """How long the first reply took."""

    def __init__(self, endpoint: Endpoint, settings: Settings, users: int, chance: random.Random) -> None:
        self._endpoint, self._settings, self._users, self._chance = endpoint, settings, users, chance
        self._tasks: list[asyncio.Task[None]] = []
        self._in_flight: set[Reply] = set()
        self._news = asyncio.Event()
        self._failure: BaseException | None = None
        self._settled = False
        self._newest_done_due = 0.0
        self._tokens = self._replies = self._in_one_piece = 0
        self._observations: defaultdict[str, list[float]] = defaultdict(list)
        self._lags_seconds = [0.0]

    async def __aenter__(self) -> Self:
        started = time.perf_counter()
        self._join(1)
        try:
            while not self._settled:
                await self._next_reply()
            self.reply_seconds = time.perf_counter() - started
            while "tpot" not in self._observations:  # or a short window could end without one
                await self._next_reply()
        except BaseException:
            await self.__aexit__()
            raise
        self._tokens, self._lags_seconds = 0, [0.0]
        self._observations.clear()
        self._started = time.perf_counter(), time.process_time()
        self._tasks.append(asyncio.create_task(self._pulse()))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def step(self, seconds: float) -> tuple[int, dict[str, list[float]]]:
        """Wait this long and then for a reply to end, and return the tokens and latencies since the last step.

        A step then holds a whole number of prompts. A long prompt holds up every stream, so steps of a fixed
        length would differ by how many they happened to catch.
        """
        await asyncio.sleep(seconds)
        await self._next_reply()
        while self._hides_a_late_request():
            checks.check_none_forgotten(self._in_flight, self._newest_done_due, self._settings)
            await self._next_reply()
        found = self._tokens, dict(self._observations)
        self._tokens, self._observations = 0, defaultdict(list)
        return found

    def effort(self) -> dict[str, float]:
        """Return how hard the client has had to work since the load settled."""
        cpu_share = (time.process_time() - self._started[1]) / (time.perf_counter() - self._started[0])
        lags_ms = sorted(1000 * lag for lag in self._lags_seconds)
        return {"cpu_share": cpu_share, "p99_lag_ms": percentile(lags_ms, 0.99), "max_lag_ms": lags_ms[-1]}

    def check(self) -> None:
        """Raise CheckError if this load's figures can't be trusted."""
        effort = self.effort()
        checks.check_client(effort["p99_lag_ms"], effort["cpu_share"], self._settings)
        checks.check_streaming(self._in_one_piece, self._replies)
        checks.check_none_forgotten(self._in_flight, self._newest_done_due, self._settings)

    def _hides_a_late_request(self) -> bool:
        """Return whether a request is past the limit for its first token, and no latency of this step shows that.

        A server that stops taking in prompts decodes faster, and a window that ended there would look its best.
        """
        limit_ms, now = self._settings.max_ttft_ms, time.perf_counter()
        waits_ms = (1000 * (now - reply.due) for reply in self._in_flight if not reply.first)
        return max(self._observations.get("ttft", [0])) <= limit_ms < max(waits_ms, default=0)

    async def _next_reply(self) -> None:
        if not self._failure:
            self._news.clear()
            await self._news.wait()
        if self._failure:
            raise self._failure

    def _join(self, users: int) -> None:
        while len(self._tasks) < users:
            task = asyncio.create_task(self._user(time.perf_counter(), sets_pace=not self._tasks))
            task.add_done_callback(self._ended)
            self._tasks.append(task)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._failure = self._failure or task.exception()
            self._news.set()

    async def _user(self, due: float, sets_pace: bool) -> None:
        settings = self._settings
        while True:
            reply = Reply(due)
            self._in_flight.add(reply)
            body = self._endpoint.request(new_prompt(settings, self._chance), settings.output_tokens)
            self._lags_seconds.append(time.perf_counter() - due)
            try:
                await self._follow(reply, body, sets_pace and not self._settled)
            except RequestError as error:
                raise checks.CheckError("no-failed-requests", str(error)) from error
            due = time.perf_counter()
            self._finish(reply)
            if sets_pace and not self._settled:
                self._join(self._users)
                self._settled = True
            self._news.set()

    async def _follow(self, reply: Reply, body: bytes, sets_pace: bool) -> None:
        async with aclosing(self._endpoint.events(body)) as events:
            async for event in events:
                now, before, had_begun = time.perf_counter(), reply.tokens, reply.first
                reply.add(event, now, self._settled)
                if reply.first and not had_begun:
                    self._observations["ttft"].append(1000 * (now - reply.due))
                self._tokens += reply.tokens - before
                if sets_pace:
                    self._join(
                        min(self._users, 1 + self._users * reply.tokens // self._settings.output_tokens)
                    )

    def _finish(self, reply: Reply) -> None:
        checks.check_reply(reply, self._settings)
        self._in_flight.remove(reply)
        self._replies += 1
        self._in_one_piece += reply.is_in_one_piece
        self._newest_done_due = max(self._newest_done_due, reply.due)
        if tpot := reply.tpot:
            self._observations["tpot"].append(1000 * tpot)
            self._observations["user_speed"].append(1 / tpot)

    async def _pulse(self) -> None:
        while True:
            due = time.perf_counter() + PULSE_SECONDS
            await asyncio.sleep(PULSE_SECONDS)
            # A stall counts for every pulse that it swallowed.
            lag = time.perf_counter() - due
            self._lags_seconds += [lag - PULSE_SECONDS * n for n in range(1 + int(lag / PULSE_SECONDS))]


def new_prompt(settings: Settings, chance: random.Random) -> list[int]:
    """Return random token ids, so that no two prompts have a prefix in common but by chance."""
    return chance.choices(range(settings.vocabulary), k=settings.input_tokens)
