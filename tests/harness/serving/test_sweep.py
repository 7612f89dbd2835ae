"""The client against a server of known timing, over real sockets and in simulated time."""

import asyncio
import json
import os
import random
from statistics import median

import pytest

from benchmarks.serving import KNOWN_TOLERANCE, VLLM_TOLERANCE, compare
from orchestrator.harness import Job, Measure
from orchestrator.harness.facts import read_facts
from orchestrator.harness.serving import Settings, serve
from orchestrator.harness.serving import load as load_module
from orchestrator.harness.serving.checks import CheckError, check_client
from orchestrator.harness.serving.completions import Endpoint
from orchestrator.harness.serving.load import Load
from orchestrator.harness.serving.probe import Probe
from orchestrator.harness.serving.sweep import points, sweep
from tests.harness.serving import simulated_time
from tests.standins.completions_server import CompletionsServer

ARGS = {
    "input_tokens": 8,
    "output_tokens": 9,
    "vocabulary": 1000,
    "concurrency": [4],
    "max_ttft_ms": 2000,
    "max_tpot_ms": 100,
}


def against(server, client, **args):
    """Return what `client(endpoint, settings)` does."""

    async def both():
        async with await server.listen() as listening:
            return await client(Endpoint(listening.sockets[0].getsockname()[1]), Settings.of(ARGS | args))

    return simulated_time.run(both())


@pytest.fixture
def swept(tmp_path, monkeypatch):
    """Return a function that sweeps a server, and gives the samples of each number of users."""
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))

    def run(server, measure=None, **args):
        job = Job(
            benchmark="served", args={}, seed=0, measure=measure or Measure(min_seconds=2, max_seconds=2)
        )
        against(server, lambda endpoint, settings: sweep(job, settings, endpoint, random.Random(0)), **args)
        by_users = {}
        for sample in map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines()):
            by_users.setdefault(int(sample["case"]), []).append(sample)
        return by_users

    return run


def rate(samples):
    return sum(sample["units"] for sample in samples) / sum(sample["seconds"] for sample in samples)


def observed(samples, name):
    return [value for sample in samples for value in sample.get("observations", {}).get(name, ())]


@pytest.mark.parametrize(
    ("users", "output_tokens", "style"),
    [
        pytest.param(512, 9, {"tpot_ms": 100}, marks=pytest.mark.slow, id="512 streams"),
        pytest.param(8, 64, {"tpot_ms": 10, "tokens_per_chunk": 4}, id="several tokens in a chunk"),
        pytest.param(8, 16, {"tpot_ms": 40, "counts_in_chunks": False}, id="text and no counts"),
    ],
)
def test_rate_and_latencies_are_within_2_percent_of_the_truth(swept, users, output_tokens, style):
    server = CompletionsServer(ttft_ms=200, **style)

    samples = swept(server, concurrency=[users], output_tokens=output_tokens, max_tpot_ms=200)[users]

    assert server.most_in_flight == users
    assert rate(samples) == pytest.approx(server.tokens_per_second(users, output_tokens), rel=0.02)
    for name, truth in {"ttft": 200, "tpot": server.tpot_ms, "user_speed": 1000 / server.tpot_ms}.items():
        values = observed(samples, name)
        assert len(values) >= users and median(values) == pytest.approx(truth, rel=0.02)
    assert set(server.prompts.values()) == {1}


def test_a_sweep_closes_in_on_the_load_at_which_a_limit_breaks(swept):
    server = CompletionsServer(tpot_ms=55, tpot_ms_per_user=10)  # 95 ms with 4 users, and 105 with 5

    by_users = swept(server, concurrency=[2, 16, 64, 1])

    assert list(by_users) == [2, 16, 6, 3, 4, 5, 1]
    assert [median(observed(by_users[users], "tpot")) for users in (4, 5)] == pytest.approx([95, 105], 0.02)


@pytest.mark.parametrize(
    ("tolerance", "near", "far"), [(KNOWN_TOLERANCE, 101.9, 97.9), (VLLM_TOLERANCE, 95.1, 105.1)]
)
def test_the_benchmark_of_the_client_fails_beyond_its_tolerance(tolerance, near, far):
    compare("The truth", (100, 100, 100), (near, near, near), tolerance)
    with pytest.raises(SystemExit, match=r"more than \d%: Median TTFT \(ms\)\.$"):
        compare("The truth", (100, 100, 100), (near, far, near), tolerance)


class Stalling(CompletionsServer):
    """A server that is slow to take in the prompts that come between two times."""

    def between(self, start, end, ttft_ms):
        self.changes = (start, ttft_ms), (end, self.ttft_ms)
        return self

    async def listen(self):
        for seconds, ttft_ms in self.changes:
            asyncio.get_running_loop().call_later(seconds, setattr, self, "ttft_ms", ttft_ms)
        return await super().listen()


def test_a_window_does_not_end_while_late_requests_wait_unseen(swept):
    server = Stalling(tpot_ms=90).between(9.5, 999, ttft_ms=20_000)  # the window is from 9 s to 13 s

    by_users = swept(
        server, Measure(min_seconds=4, max_seconds=4), concurrency=[32], output_tokens=64, max_points=1
    )

    assert max(observed(by_users[32], "ttft")) == pytest.approx(20_000)


def test_a_stall_while_the_devices_heat_does_not_end_the_search(swept):
    server = Stalling().between(2, 2.5, ttft_ms=2500)

    by_users = swept(server, Measure(min_seconds=2, max_seconds=2, max_heat_seconds=8), concurrency=[2, 4])

    assert {users: samples[0]["phase"] for users, samples in by_users.items()} == {2: "heat", 4: "measure"}


def test_a_load_far_beyond_the_limits_gets_only_the_shortest_window(swept):
    never_precise = Measure(min_seconds=3, min_steps=1000, max_seconds=9)
    server = CompletionsServer(tpot_ms=55, tpot_ms_per_user=10)

    by_users = swept(server, never_precise, concurrency=[4, 8], max_points=2)

    seconds = [sum(sample["seconds"] for sample in by_users[users]) for users in (4, 8)]
    assert seconds == pytest.approx([9, 3], abs=1)


def test_replies_that_outlast_the_window_still_get_a_time_per_token(swept):
    server = CompletionsServer(tpot_ms=90, tokens_per_chunk=8)
    brief = Measure(min_seconds=1, min_steps=3, max_seconds=1)

    samples = swept(server, brief, concurrency=[48], output_tokens=128)[48]

    assert median(observed(samples, "tpot")) == pytest.approx(90, rel=0.02)


@pytest.mark.parametrize(
    ("most_users", "expected"),
    [
        (5000, [256, 1024, 32, 4]),
        (400, [256, 1024, 512, 362, 431, 32, 4]),
        (100, [256, 32, 91, 153, 118, 104, 4]),
        (2, [256, 32, 4, 1, 2, 3]),
        (0, [256, 32, 4, 1]),
    ],
)
def test_the_search_ends_whatever_the_server_can_take(most_users, expected):
    met = {}
    for users in points(Settings.of(ARGS | {"concurrency": [256, 1024, 32, 4]}), met):
        met[users] = users <= most_users
    assert list(met) == expected


async def a_few_seconds(endpoint, settings):
    async with Load(endpoint, settings, settings.concurrency[0], random.Random(0)) as load:
        _, observations = await load.step(4)
        load.check()
    return observations


def test_latency_counts_from_when_a_request_was_due_and_a_late_client_is_caught(monkeypatch):
    def slow_prompt(*_):
        asyncio.get_running_loop().block(0.3)
        return [1] * 8

    monkeypatch.setattr(load_module, "new_prompt", slow_prompt)

    seen = against(CompletionsServer(ttft_ms=200), a_few_seconds, concurrency=[1], max_client_lag_ms=400)
    assert median(seen["ttft"]) == pytest.approx(500, rel=0.02)

    with pytest.raises(CheckError, match="client-kept-up: the client was 300 ms late"):
        against(CompletionsServer(), a_few_seconds, concurrency=[1])


def test_a_client_that_fills_its_core_is_caught_even_if_it_is_never_late():
    check_client(1, 0.7, Settings.of(ARGS))
    with pytest.raises(CheckError, match="used 95% of its core"):
        check_client(1, 0.95, Settings.of(ARGS))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("early-stop", "exact-lengths: .* had 8 in and 8 out"),
        ("truncation", "exact-lengths: .* had 7 in and 9 out"),
        ("llama-cache", "no-cache-hits: 5 tokens"),
        ("llama-drafts", "no-speculation: the server drafted 3 tokens"),
        ("refusal", "no-failed-requests: .*HTTP 503: the queue is full"),
        ("hanging-up", "no-failed-requests: the connection broke"),
        ("error-event", "no-failed-requests: .*the engine died"),
        ("forgetting", "no-failed-requests: a request got no token"),
    ],
)
def test_one_bad_reply_among_good_ones_is_caught(fault, complaint):
    with pytest.raises(CheckError, match=complaint):
        against(CompletionsServer(fault=fault), a_few_seconds)


def test_one_merged_reply_passes_and_counts_with_all_of_its_time():
    seen = against(CompletionsServer(fault="one-merged-reply"), a_few_seconds)

    assert (median(seen["tpot"]), max(seen["tpot"])) == pytest.approx((20, (200 + 8 * 20) / 8))


def test_a_server_that_streams_nothing_is_caught():
    with pytest.raises(CheckError, match=r"streamed-replies: (\d+) of \1 replies"):
        against(CompletionsServer(first_chunk_tokens=9), a_few_seconds)


def test_tokens_held_back_for_the_first_chunk_do_not_shorten_the_time_per_token():
    seen = against(CompletionsServer(first_chunk_tokens=7), a_few_seconds)

    assert median(seen["tpot"]) == pytest.approx(20)


def probed(server, seed=0):
    async def around_a_load(endpoint, settings):
        probe = Probe(endpoint, settings, random.Random(seed))
        first_loss = await probe.before()
        server.under_load += 1
        await probe.after()
        return first_loss

    return against(server, around_a_load)


@pytest.mark.parametrize(
    ("server", "check"),
    [
        ({"fault": "nan"}, "finite-logits"),
        ({"fault": "uniform-logits"}, "varied-logits"),
        ({"fault": "zero-logprobs"}, "varied-logits"),
        ({"fault": "drift"}, "steady-logits"),
        ({"fault": "drift", "logprob_noise": 0.04}, "steady-logits"),
    ],
)
def test_wrong_logits_are_caught(server, check):
    with pytest.raises(CheckError, match=check):
        probed(CompletionsServer(**server))


@pytest.mark.parametrize("noise", [0, 0.04, 0.35])
def test_a_sound_server_passes_the_probe_however_coarsely_it_rounds(noise):
    server = CompletionsServer(logprob_noise=noise)

    assert [probed(server, seed) for seed in range(3)] == pytest.approx([7] * 3, rel=0.05)


def test_a_launch_with_one_cpu_is_invalid_before_any_server_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})

    serve(Job(benchmark="served", args={}, seed=0), Settings.of(ARGS), ["no-such-server"])

    assert [(c["name"], c["passed"]) for c in read_facts(tmp_path)["checks"]] == [("separate-cores", False)]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"concurrency": [4, 0]}, "concurrency has 0"),
        ({"concurrency": []}, "concurrency has"),
        ({"output_tokens": 1}, "2 or more"),
        ({"max_ttft_ms": "2 s"}, "milliseconds above 0"),
    ],
)
def test_a_wrong_argument_is_named(change, complaint):
    with pytest.raises(SystemExit, match=complaint):
        Settings.of(ARGS | change)
