"""Measure a server at several loads, and search for the highest that keeps within the latency limits."""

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

from orchestrator.harness.facts import read_facts
from orchestrator.harness.job import Job
from orchestrator.harness.percentiles import percentile
from orchestrator.harness.recorder import SAMPLES
from orchestrator.harness.sample import Sample
from orchestrator.harness.serving import checks
from orchestrator.harness.serving.completions import Endpoint, RequestError
from orchestrator.harness.serving.load import Load
from orchestrator.harness.serving.probe import Probe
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
_SIGNS_OF_A_CRASH = ("no-failed-requests", "exact-lengths")


def serve(
    job: Job,
    settings: Settings,
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    check_log: Callable[[str], None] | None = None,
    copies_agree: bool = False,
) -> None:
    """Start a server, sweep its load with a case for each number of users, and stop it.

    In `command`, `{port}` stands for the port. The launch's own variables win over `env`. `check_log` gets the
    server's output once it has answered a request, and may raise CheckError. `copies_agree` says that sound devices
    compute nearly the same logits, so that the host may compare their first losses.
    """

    async def session(server: Server) -> None:
        endpoint, chance = await server.ready(), random.Random(job.seed)
        probe = Probe(endpoint, settings, chance)
        first_loss = await probe.before()
        job.record(first_loss=first_loss if copies_agree else None)
        if check_log:
            check_log("".join(server.log))
        await sweep(job, settings, endpoint, chance)
        await probe.after()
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
            if error.check in _SIGNS_OF_A_CRASH:
                asyncio.run(server.require_healthy())
            job.check(error.check, False, error.detail)
            return
        server.require_running()
    for name in checks.CHECKS:
        job.check(name, True)
    job.check(
        "client-kept-up",
        True,
        f"At most, {_effort_in_words(*read_facts(job.results_dir)['client'].values())}.",
    )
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
    on a logarithmic scale, the gap between the lowest load that broke them and the load below it. A listed
    load below one that met the limits can't be the best and lets the devices cool, so it waits until the end.
    """

    def ceiling() -> float:
        return min((users for users, is_met in met.items() if not is_met), default=math.inf)

    light = []
    for users in dict.fromkeys(settings.concurrency):
        if any(is_met and users < heavier for heavier, is_met in met.items()):
            light.append(users)
        elif users < ceiling():
            yield users
    for _ in range(settings.max_points - len(met) - len(light) if ceiling() < math.inf else 0):
        below = max((users for users in met if users < ceiling()), default=None)
        if (middle := round(math.sqrt(below * ceiling())) if below else 1) in met:
            break
        yield middle
    yield from light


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
        job.record(client={users: (effort := load.effort())})
        print(f"At a load of {users}, {_effort_in_words(effort)}.", flush=True)
        load.check()


def _effort_in_words(*efforts: Mapping[str, float]) -> str:
    share, lag_ms = (max(effort[name] for effort in efforts) for name in ("cpu_share", "p99_lag_ms"))
    return f"the client used {share:.0%} of its core, and was {lag_ms:.1f} ms late at the 99th percentile"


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
