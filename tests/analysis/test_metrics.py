"""Test direction, metrics and cases in comparisons, contracts and audits."""

import json

import pytest

from orchestrator import load_run
from orchestrator.analysis.check.forecast import forecast
from orchestrator.analysis.verify import screen
from orchestrator.schema.contract import Contract
from orchestrator.schema.metric import Cases, Metric
from tests.analysis.runs import check, edit, finished, invoke, refresh, seal
from tests.results.runs import WAIT, Bench
from tests.results.tampers import latencies, sweep

P90 = WAIT.model_copy(update={"statistic": "p90"})
MINE = Bench("mine", metrics=(P90,), primary="wait")
SWEPT = Bench("mine", metrics=(P90,), primary="wait", cases=Cases(name="clients"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Write runs of two machines, of 20 and 80 ms. The slow one has four times the rate, and twice the devices."""
    folder = tmp_path_factory.mktemp("runs")
    finished(folder / "quick", [MINE], devices=2, tamper=latencies(20))
    finished(folder / "slow", [MINE], devices=4, tamper=latencies(80), speed={"node1": 4})
    finished(folder / "swept", [SWEPT], tamper=sweep())
    return folder


def clauses(run, baseline=None, **terms):
    contract = Contract.model_validate({"benchmarks": {"mine": terms}})
    found = check(load_run(run), contract, baseline and load_run(baseline)).clauses
    return {each.clause: each for each in found if each.subject == "mine"}


def compared(*words):
    return json.loads(invoke("compare", *words, "--json"))


@pytest.mark.parametrize("basis", ["node", "device"])
def test_the_lower_latency_wins_and_is_shown_in_its_own_unit(runs, basis):
    found = compared(runs / "slow", runs / "quick", "--basis", basis)
    slow, quick = found["benchmarks"][0]["runs"]
    assert found["winner"] == "quick" and found["benchmarks"][0]["better"] == "lower"
    assert [slow["values"][basis], quick["values"][basis]] == pytest.approx([82, 20.5], rel=0.01)
    assert (quick["ratio"]["value"], quick["ratio"]["verdict"]) == (pytest.approx(4, rel=0.01), "faster")
    ratios = {each["metric"]["name"]: each["ratios"]["quick"]["value"] for each in found["metrics"]}
    assert ratios == pytest.approx({"wait": 4, "rate": 0.25}, rel=0.01)


def test_a_higher_price_counts_against_a_latency_too(runs):
    found = compared(runs / "slow", runs / "quick", "--price=slow=100", "--price=quick=800")
    assert found["winner"] == "slow"
    assert found["runs"][1]["ratios"]["price"]["value"] == pytest.approx(0.5, rel=0.01)


def test_a_share_of_the_baseline_is_a_share_of_its_speed(runs):
    slower = clauses(runs / "slow", runs / "quick", min_baseline_pct=95)
    assert {each.outcome for each in slower.values()} == {"fail"}
    assert slower["min_baseline_pct"].value == pytest.approx(25, rel=0.01)
    assert clauses(runs / "quick", runs / "slow", min_baseline_pct=95)["min_baseline_pct"].outcome == "pass"


@pytest.mark.parametrize(
    "metrics, outcomes",
    [
        ({"wait": {"max": 25}}, {"metrics.wait.max": "pass"}),
        ({"wait": {"max": 15}}, {"metrics.wait.max": "fail"}),
        ({"wait": {"min": 25, "max": 30}}, {"metrics.wait.min": "fail", "metrics.wait.max": "pass"}),
        ({"rate": {"min": 900}}, {"metrics.rate.min": "pass"}),
        ({"wait": {"max": 25, "statistic": "p90", "of": "wait"}}, {"metrics.wait.max": "pass"}),
        ({"wait": {"max": 25, "statistic": "p99"}}, {"metrics.wait.max": "fail"}),
        ({"wait": {"max": 25, "of": "first_token"}}, {"metrics.wait.max": "fail"}),
        ({"wiat": {"max": 25}}, {"metrics.wiat.max": "fail"}),
        ({"wait": {"max": 25, "case": 8}}, {"metrics.wait@8.max": "fail"}),
    ],
)
def test_a_contract_limits_a_metric(runs, metrics, outcomes):
    assert {key: each.outcome for key, each in clauses(runs / "quick", metrics=metrics).items()} == outcomes


@pytest.mark.parametrize("definition", [{}, {"statistic": "p90", "of": "wait"}])
def test_a_pinned_fingerprint_is_not_taken_to_pin_a_further_metric(tmp_path, definition):
    run = load_run(finished(tmp_path / "run", [Bench("mine", metrics=(P90,))], tamper=latencies(20)))
    terms = {
        "fingerprint": run.plan.benchmarks[0].fingerprint,
        "metrics": {"wait": {"max": 25, **definition}},
    }
    notices = check(run, Contract.model_validate({"benchmarks": {"mine": terms}}), None).notices
    assert any("wait of mine" in notice for notice in notices) == (not definition)


def test_a_floor_on_a_latency_never_passes_and_says_what_to_write(runs):
    found = clauses(runs / "slow", min_rate=20, min_score=20)
    assert [each.outcome for each in found.values()] == ["inconclusive"] * 2
    assert "`metrics: {wait: {max: ...}}`" in found["min_rate"].reason
    contract = Contract.model_validate(
        {"benchmarks": {"mine": {"min_rate": 20, "metrics": {"w": {"max": 1}}}}}
    )
    run = load_run(runs / "slow")
    foreseen = forecast(contract, run.plan, {node.name: node.machine for node in run.env.nodes})
    assert [each.clause for each in foreseen] == ["metrics.w.max", "min_rate"]


def test_one_slow_device_fails_a_limit_that_the_fleet_meets(tmp_path):
    run = finished(tmp_path / "run", [MINE], devices=12, tamper=latencies(20, slower={5: 2}))
    found = clauses(run, metrics={"wait": {"max": 25}}, max_device_spread_pct=10)
    limit, spread = found["metrics.wait.max"], found["max_device_spread_pct"]
    assert limit.value < 25 and limit.outcome == spread.outcome == "fail"
    assert [part.name for part in limit.parts] == [part.name for part in spread.parts] == ["GPU 5"]
    assert limit.parts[0].value == pytest.approx(41, rel=0.01)


def test_a_comparison_names_the_slow_device_that_a_percentile_hides(runs, tmp_path):
    run = finished(tmp_path / "lame", [MINE], devices=3, tamper=latencies(20, slower={1: 2}))
    (notice,) = (each for each in compared(runs / "quick", run)["notices"] if "percentile" in each)
    assert notice.startswith("lame: In mine, GPU 1 is")


def test_a_device_with_too_few_observations_does_not_pass_on_those_of_the_others(tmp_path):
    def tamper(draft):
        latencies(900 if draft.slot else 20, each=1 if draft.slot else 20)(draft)

    run = finished(tmp_path / "run", [Bench("mine", metrics=(P90,))], devices=2, tamper=tamper)
    found = clauses(run, metrics={"wait": {"max": 25}})["metrics.wait.max"]
    assert found.value < 25 and found.outcome == "inconclusive" and "GPU 1" in found.reason


@pytest.mark.parametrize("errors, outcome", [(0, "pass"), (2, "fail")])
def test_a_limit_can_be_zero(tmp_path, errors, outcome):
    def tamper(draft):
        for sample in draft.samples:
            sample["metrics"] = {"errors": errors * draft.slot}

    bench = Bench("mine", metrics=(Metric(name="errors", better="lower"),))
    run = finished(tmp_path / "run", [bench], devices=2, tamper=tamper)
    assert clauses(run, metrics={"errors": {"max": 0}})["metrics.errors.max"].outcome == outcome


def test_a_limit_holds_in_every_case_unless_it_names_one(runs):
    found = clauses(runs / "swept", metrics={"wait": [{"max": 20}], "rate": {"min": 600, "case": 64}})
    assert {key: each.outcome for key, each in found.items()} == {
        "metrics.wait@64.max": "fail",
        "metrics.wait@1.max": "pass",
        "metrics.wait@8.max": "pass",
        "metrics.rate@64.min": "pass",
    }


def test_a_comparison_overlays_the_curves_and_lists_each_case(runs, tmp_path):
    other = finished(tmp_path / "other", [SWEPT], tamper=sweep())
    said = invoke("compare", runs / "swept", other)
    invoke("compare", runs / "swept", other, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "mine: wait p90 (ms)" in said and "clients swept other 1 1.9" in said
    assert page.count('class="plot curve"') == 2 and page.count('class="dot"') == 2 * 2 * 3


def test_a_run_that_left_out_the_slow_case_is_not_compared(runs, tmp_path):
    fewer = finished(tmp_path / "fewer", [SWEPT], tamper=sweep((1, 8)))
    assert "unlike: it has no case 64" in invoke("compare", runs / "swept", fewer)
    assert clauses(fewer, runs / "swept", min_baseline_pct=95)["min_baseline_pct"].outcome == "fail"


def test_a_plan_edited_to_turn_the_direction_round_is_not_compared(runs, tmp_path):
    forged = finished(tmp_path / "forged", [MINE], devices=2, tamper=latencies(80))
    edit(forged / "plan.json", lambda plan: plan["benchmarks"][0]["metrics"][0].update(better="higher"))
    assert "unlike: it has wait.better higher" in invoke("compare", runs / "quick", refresh(forged))
    assert clauses(forged, runs / "quick", min_baseline_pct=95)["min_baseline_pct"].outcome == "fail"


@pytest.mark.parametrize(
    "change",
    [
        lambda measurement: measurement["primary"].update(value=1),
        lambda measurement: measurement.pop("primary"),
        lambda measurement: measurement["estimates"]["wait"]["cases"]["64"].update(value=1),
        lambda measurement: measurement["estimates"]["rate"]["cases"].pop("1"),
        lambda measurement: measurement["estimates"]["wait"]["cases"].update(more={"value": 1}),
    ],
)
def test_an_edited_estimate_fails_the_audit(tmp_path, change):
    run = finished(tmp_path / "run", [SWEPT], repeats=1, tamper=sweep())
    edit(path := next(run.glob("*/*/result.json")), lambda result: change(result["measurement"]))
    assert f"{path.relative_to(run)}: measurement." in invoke("verify", seal(run), code=1)
    assert len(screen.doubtful_launches(load_run(run), None)) == 1


def test_an_old_run_with_a_time_as_its_rate_opens_but_is_neither_ranked_nor_accepted(tmp_path):
    quick, slow = (
        finished(tmp_path / f"{ms}", [Bench("mine", rate=ms, unit="ms")], method=1, scoring=1)
        for ms in (20, 80)
    )
    assert load_run(slow).summary.benchmark("mine").perf == pytest.approx(80)
    assert "its rate is a time" in invoke("compare", quick, slow)
    assert clauses(slow, quick, min_baseline_pct=95)["benchmarks"].outcome == "fail"


def test_a_run_of_method_1_is_a_baseline_for_one_of_today(tmp_path):
    old = finished(tmp_path / "old", [Bench("mine")], method=1, scoring=1)
    new = finished(tmp_path / "new", [Bench("mine", rate=1200)])
    assert compared(old, new)["winner"] == "new"
    assert clauses(new, old, min_baseline_pct=110)["min_baseline_pct"].outcome == "pass"
