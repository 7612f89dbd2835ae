"""Measures a server at several loads, and searches for the highest that keeps within the latency limits."""

from __future__ import annotations

import asyncio
import json
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator.harness.job import Job
from orchestrator.harness.percentiles import percentile
from orchestrator.harness.recorder import SAMPLES
from orchestrator.harness.sample import Sample
from orchestrator.harness.serving import checks
from orchestrator.harness.serving.completions import Endpoint, RequestError
from orchestrator.harness.serving.load import Load, new_prompt
from orchestrator.harness.serving.reply import Reply
from orchestrator.harness.serving.server import Server
from orchestrator.harness.serving.settings import Settings
from orchestrator.harness.statistics import estimate

STEP_SECONDS = 0.4
PATIENCE = 1.5
"""A point of slow requests may measure for this many times its shortest window, even past the usual limit."""
HOPELESS_QUANTILE = 0.9
"""A point whose latencies break a limit at this quantile would break it at the 99th percentile of any window."""
MIN_REQUESTS = 10
"""However slow the server, a point measures for long enough that this many requests should end, for its medians."""
PROBE_TOKENS = 8


def serve(
    job: Job,
    settings: Settings,
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    check_log: Callable[[str], None] | None = None,
) -> None:
    """Start a server, sweep its load with a case for each number of users, and stop it.

    In `command`, `{port}` stands for the port. The launch's own variables win over `env`. `check_log` gets the
    server's output once it has answered a request, and may record further checks.
    """

    async def session(server: Server) -> None:
        endpoint, chance = await server.ready(), random.Random(job.seed)
        await _probe(endpoint, settings, chance)
        if check_log:
            check_log("".join(server.log))
        await sweep(job, settings, endpoint, chance)
        with suppress(RequestError):  # not every server has the page
            checks.check_counters((await endpoint.get("/metrics")).decode(errors="replace"))

    server = Server(command, env or {})
    if not settings.allow_shared_cores:
        is_apart = server.cpus.isdisjoint(server.client_cpus)
        job.check("separate-cores", is_apart, "" if is_apart else "the launch has one CPU, and needs two")
        if not is_apart:
            return
    with server:
        try:
            asyncio.run(session(server))
        except checks.CheckError as error:
            job.check(error.check, False, error.detail)
            return
        server.require_running()
    for name in checks.CHECKS:
        job.check(name, True)
    job.record(peak_memory_mib=None)  # the meter's is the client's, so the devices' telemetry is to speak


async def sweep(job: Job, settings: Settings, endpoint: Endpoint, chance: random.Random) -> None:
    """Measure each point of the search. The first heats the devices, and the load keeps them hot from then on."""
    met: dict[int, bool] = {}
    for users in points(settings, met):
        await _measure(job, settings, Load(endpoint, settings, users, chance), users, is_first=not met)
        met[users] = _is_within(_latencies(job, users), settings, 0.99)
        job = replace(job, measure=replace(job.measure, max_heat_seconds=0))


def points(settings: Settings, met: Mapping[int, bool]) -> Iterator[int]:
    """Yield the numbers of users to measure. Before the next, the caller notes in `met` if the limits were met.

    The listed ones come first, but for those above a load that broke the limits. Then each further one halves,
    on a logarithmic scale, the gap between the lowest load that broke them and the load below it.
    """

    def ceiling() -> float:
        return min((users for users, is_met in met.items() if not is_met), default=math.inf)

    yield from (users for users in settings.concurrency if users < ceiling() and users not in met)
    for _ in range(settings.max_points - len(met) if ceiling() < math.inf else 0):
        below = max((users for users in met if users < ceiling()), default=None)
        if (middle := round(math.sqrt(below * ceiling())) if below else 1) in met:
            return
        yield middle


async def _measure(job: Job, settings: Settings, load: Load, users: int, is_first: bool) -> None:
    """Measure one point. One that is far beyond the limits can't be scored, so it need not be precise."""
    seen: defaultdict[str, list[float]] = defaultdict(list)
    async with load:
        settled = time.perf_counter()
        shortest = max(job.measure.min_seconds, MIN_REQUESTS * load.reply_seconds / users)
        longest = max(job.measure.max_seconds, PATIENCE * shortest)
        window = replace(job.measure, min_seconds=shortest, max_seconds=longest)
        step_seconds = min(STEP_SECONDS, shortest / (window.min_steps + 5))
        may_give_up = not (
            is_first or window.duration_seconds
        )  # the first heats, and waits for other devices
        with replace(job, measure=window).meter(case=users) as meter:
            while meter.running:
                tokens, observations = await load.step(step_seconds)
                meter.step(tokens, observations=observations)
                for name, values in observations.items() if may_give_up else ():
                    seen[name] += values
                is_long_enough = meter.steps >= MIN_REQUESTS and time.perf_counter() - settled >= shortest
                if may_give_up and is_long_enough and not _is_within(seen, settings, HOPELESS_QUANTILE):
                    break
        job.record(client={users: load.check()})


def _is_within(seen: Mapping[str, list[float]], settings: Settings, quantile: float) -> bool:
    limits = {"ttft": settings.max_ttft_ms, "tpot": settings.max_tpot_ms}
    return all(
        seen.get(name) and percentile(sorted(seen[name]), quantile) <= limit for name, limit in limits.items()
    )


def _latencies(job: Job, users: int) -> dict[str, list[float]]:
    """Return the latencies that the host will judge a point by, which leave out heating and warm-up."""
    every = map(json.loads, (job.results_dir / SAMPLES).read_text().splitlines())
    lines = [line for line in every if line["case"] == str(users)]
    found = estimate(
        [Sample(line["units"], line["seconds"], line["steps"], phase=line["phase"]) for line in lines]
    )
    seen: defaultdict[str, list[float]] = defaultdict(list)
    for line in [line for line in lines if line["phase"] == "measure"][
        found.warmup_samples if found else 0 :
    ]:
        for name, values in line.get("observations", {}).items():
            seen[name] += values
    return seen


async def _probe(endpoint: Endpoint, settings: Settings, chance: random.Random) -> None:
    """Send one prompt twice, which shows a cache that random prompts would never hit, and look at the logits."""
    brief = replace(settings, output_tokens=min(settings.output_tokens, PROBE_TOKENS))
    body = endpoint.request(new_prompt(brief, chance), brief.output_tokens, logprobs=1)
    for _ in range(2):
        reply, logprobs = Reply(time.perf_counter()), []
        try:
            async for event in endpoint.events(body):
                reply.add(event, time.perf_counter())
                logprobs += _logprobs(event)
        except RequestError as error:
            raise checks.CheckError("no-failed-requests", str(error)) from error
        checks.check_reply(reply, brief)
        checks.check_logprobs(logprobs)


def _logprobs(event: Mapping[str, Any]) -> list[Any]:
    """Return the log-probabilities of a chunk's tokens. llama.cpp gives them as the chat API does."""
    given = (event.get("choices") or [{}])[0].get("logprobs") or {}
    return given.get("token_logprobs") or [token.get("logprob") for token in given.get("content") or ()]
