"""Test sweeps within latency limits: their score, the cost of tokens, contracts and audits."""

import json
import re

import pytest

from orchestrator import load_run, report
from orchestrator.analysis.history.figures import estimates
from orchestrator.catalog.catalog import load_workload
from orchestrator.paths import shipped
from orchestrator.schema.contract import Contract
from tests.analysis.runs import check, edit, finished, inflate, invoke, refresh, seal
from tests.results.runs import Bench

NAME = "serve-8b-bf16-short"
DEFINED = load_workload(shipped("workloads") / "serving").benchmarks[NAME]
SERVED = Bench(
    NAME,
    unit="tokens/s",
    metrics=DEFINED.planned_metrics["metrics"],
    cases=DEFINED.cases.planned(DEFINED.args_at("standard")),
)
POINTS = {256: (4000, 900, 60), 1024: (6000, 1500, 170), 4: (500, 40, 8), 512: (5000, 1200, 95)}
"""By users: tokens/s, and the milliseconds to the first token and for each other. The limits are 2,000 and 100."""


def serving(points=POINTS, slow_requests=0, **by_slot):
    """Return a `tamper` that writes a sweep. At each point, `slow_requests` of 500 wait 5 s for a first token."""

    def tamper(draft):
        start, draft.samples = draft.samples[0]["end_unix_seconds"], []
        for users, (rate, ttft, tpot) in by_slot.get(f"slot{draft.slot}", points).items():
            for step in range(10):
                slow = slow_requests if (users, step) == (512, 7) else 0
                draft.samples.append(
                    {
                        "case": users,
                        "units": rate / 4,
                        "seconds": 0.25,
                        "end_unix_seconds": start + (len(draft.samples) + 1) / 4,
                        "observations": {
                            "ttft": [5000] * slow + [ttft] * (50 - slow),
                            "tpot": [tpot] * 50,
                            "user_speed": [1000 / tpot] * 50,
                        },
                    }
                )

    return tamper


def run_of(folder, tamper=None, **options):
    return finished(folder, [SERVED], tamper=tamper or serving(), steps=12, **{"repeats": 1} | options)


def summary_of(folder, tamper=None, **options):
    return load_run(run_of(folder, tamper, **options)).summary.benchmark(NAME)


@pytest.fixture(scope="module")
def bids(tmp_path_factory):
    """Write runs of two machines of two devices. `hasty` peaks higher, but only by breaking a limit."""
    folder = tmp_path_factory.mktemp("bids")
    hasty = {256: (3000, 900, 85), 1024: (9000, 2500, 90), 4: (500, 40, 8), 362: (8000, 1000, 101)}
    return run_of(folder / "steady", devices=2, repeats=3), run_of(
        folder / "hasty", serving(hasty), devices=2, repeats=3
    )


def test_the_score_is_the_highest_rate_within_the_limits_and_the_metrics_are_that_points(bids):
    found = load_run(bids[0]).summary.benchmark(NAME)

    assert (found.perf, found.score) == pytest.approx((5000, 10_000))
    assert {
        name: found.estimates[name].value for name in ("ttft_p99", "tpot_p50", "per_device", "energy")
    } == (pytest.approx({"ttft_p99": 1200, "tpot_p50": 95, "per_device": 5000, "energy": 600 / 5000}))
    cases = found.estimates["energy"].cases
    assert [(users, case.standing) for users, case in cases.items()] == [
        ("4", "within"),
        ("256", "within"),
        ("512", "best"),
        ("1024", "beyond"),
    ]
    assert cases["4"].value == pytest.approx(600 / 500)


@pytest.mark.parametrize(("slow_requests", "score"), [(4, 5000), (7, 4000)])
def test_one_request_in_a_hundred_may_be_late(tmp_path, slow_requests, score):
    assert summary_of(tmp_path / "run", serving(slow_requests=slow_requests)).score == pytest.approx(score)


def test_a_server_across_devices_shares_its_rate_among_them_and_adds_their_energy(tmp_path):
    across = Bench(**vars(SERVED) | {"layout": "all-devices"})
    folder = finished(tmp_path / "run", [across], tamper=serving(), steps=12, repeats=1, devices=4)

    found = load_run(folder).summary.benchmark(NAME)

    assert found.score == pytest.approx(5000)
    assert found.estimates["per_device"].value == pytest.approx(1250)
    assert found.estimates["energy"].value == pytest.approx(4 * 600 / 5000)


def test_without_power_readings_energy_is_withheld_and_the_score_stays(tmp_path):
    found = summary_of(tmp_path / "run", power_watts=None)
    assert found.score == pytest.approx(5000) and found.estimates["energy"].value is None


def test_each_device_counts_with_its_own_best_point(tmp_path):
    weak = {256: (3000, 900, 120), 4: (400, 40, 10), 32: (2000, 300, 16)}
    assert summary_of(tmp_path / "run", serving(slot1=weak), devices=2).score == pytest.approx(7000)


def test_a_server_that_meets_the_limits_at_no_load_has_no_score(tmp_path):
    found = summary_of(tmp_path / "run", serving({4: (30, 900, 130), 1: (9, 500, 110)}))
    assert (found.status, found.score) == ("failed", None)
    assert "tpot_p99 is 110 against a limit of 100 ms" in found.reason


@pytest.mark.slow
def test_compare_ranks_within_the_limits_and_gives_the_cost_of_a_million_tokens(bids):
    priced = ("compare", *bids, "--price", "steady=36", "--price", "hasty=43.2")

    found = json.loads(invoke(*priced, "--price-hours", 1, "--json"))

    assert found["winner"] == "steady"
    assert found["token_costs"][0]["runs"] == pytest.approx({"steady": 1.0, "hasty": 2.0})
    assert "Cost of a million output tokens, if a price buys 26,280 hours" in invoke(*priced)
    assert json.loads(invoke("compare", *bids, "--json"))["token_costs"] == []


def test_a_benchmark_without_a_weight_has_a_cost_too_and_a_forged_run_has_none(tmp_path):
    unweighted = Bench(**vars(SERVED) | {"weight": 0})
    runs = [finished(tmp_path / name, [unweighted], tamper=serving(), steps=12, repeats=1) for name in "ab"]
    seal(inflate(runs[1]))

    shown = invoke("compare", *runs, "--price", 18, "--price", 18, "--price-hours", 1)

    assert re.search(f"1 hour of full use -+ bench a {NAME} 1 ", shown)


def test_latencies_at_different_loads_get_no_verdict_and_no_history(bids):
    compared = json.loads(invoke("compare", *bids, "--json"))["metrics"]
    run = load_run(bids[0])
    followed = {
        (m.name, case) for m, case, _ in estimates(run.plan.benchmarks[0], run.results[0].measurement)
    }

    assert {each["metric"]["name"] for each in compared if each["ratios"]} == {"rate", "per_device", "energy"}
    assert {case for name, case in followed if name == "tpot_p50"} == {"4", "256", "512"}
    assert ("rate", "") in followed


def test_both_pages_draw_throughput_against_each_users_speed(bids, tmp_path):
    invoke("compare", *bids, "--output", tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(), report.render(load_run(bids[0]), "html")):
        assert "per_device against user_speed" in page
        assert "concurrency 512: 5000" in page and 'class="dot best"' in page


def test_a_run_with_looser_limits_does_not_compare(bids, tmp_path):
    loose = run_of(tmp_path / "loose", devices=2, repeats=3)
    edit(loose / "plan.json", lambda plan: plan["benchmarks"][0]["cases"]["limits"].update(tpot_p99=200))
    assert load_run(refresh(loose)).summary.benchmark(NAME).score == pytest.approx(12_000)

    assert "cases.limits" in invoke("compare", bids[0], loose)


def test_a_contract_holds_the_scored_point_and_not_the_overloaded_ones(bids):
    def verdict(limit):
        contract = Contract.model_validate({"benchmarks": {NAME: {"metrics": {"tpot_p99": limit}}}})
        return next(c.outcome for c in check(load_run(bids[0]), contract).clauses if "tpot_p99" in c.clause)

    assert [verdict({"max": 99}), verdict({"max": 90}), verdict({"max": 9, "case": 4})] == [
        "pass",
        "fail",
        "pass",
    ]


@pytest.mark.parametrize(
    "forge",
    [
        lambda found: found.update(rate=6000),
        lambda found: found["estimates"]["energy"].update(value=0.01),
        lambda found: found["estimates"]["rate"]["cases"]["1024"].update(standing="best"),
    ],
    ids=["score", "energy", "standing"],
)
def test_verify_recomputes_the_sweep(tmp_path, forge):
    folder = run_of(tmp_path / "run")
    invoke("verify", folder)

    edit(next(folder.glob("*/*/result.json")), lambda result: forge(result["measurement"]))

    assert "result.json" in invoke("verify", seal(folder), code=1)
