"""Test that every node and device must meet a contract, and that a clause that can't apply blocks nothing."""

from dataclasses import replace

import pytest

from benchmarks import acceptance
from orchestrator.analysis import text
from orchestrator.analysis.check.fleet import judge_against_floor
from orchestrator.analysis.check.forecast import forecast
from orchestrator.analysis.check.requirements import requirements
from orchestrator.harness.spec import Measure
from orchestrator.results.reader import read_run
from orchestrator.schema.contract import Contract
from orchestrator.schema.plan import PlannedScore
from orchestrator.schema.yaml_file import read_model
from tests.analysis.runs import change_devices, check, finished
from tests.results.runs import Bench
from tests.support import ROOT

DELIVERY = read_model(ROOT / "configs/contracts/delivery.yaml", Contract)
WHOLE_NODE, JOB = Bench("node-job", layout="all-devices"), Bench("job", 200, layout="multi-node")


@pytest.fixture
def run(tmp_path_factory):
    def make(benches=None, nodes=1, devices_are=None, **options):
        names = tuple(f"n{number}" for number in range(nodes))
        folder = finished(
            tmp_path_factory.mktemp("run") / "run", benches, nodes=names, noise=0.005, **options
        )
        return read_run(change_devices(folder, **devices_are) if devices_are else folder)

    return make


def named(verdict, outcome="fail"):
    return [part.name for clause in verdict.clauses for part in clause.parts if part.outcome == outcome]


def outcomes(clauses):
    return {clause.clause: clause.outcome for clause in clauses if clause.outcome != "pass"}


def without(*readings):
    return lambda draft: [line.pop(reading) for line in draft.telemetry for reading in readings]


@pytest.mark.slow
def test_2_of_32_nodes_at_half_speed_fail_the_delivery_and_are_named_worst_first(run):
    verdict = check(run([WHOLE_NODE], 32, speed={"n7": 0.51, "n20": 0.49}), DELIVERY, run([WHOLE_NODE]))
    assert (verdict.outcome, named(verdict)) == ("fail", ["n20", "n7"] * 2)
    assert verdict.clauses[0].value == pytest.approx(96.9, abs=0.3)
    assert "Not met by n20" in text.of_acceptance(verdict)


@pytest.mark.parametrize("terms", [DELIVERY, Contract(min_baseline_pct=95)])
def test_one_slow_device_cannot_hide_in_its_nodes_sum(run, terms):
    verdict = check(run(devices=8, speed={3: 0.8}), terms, run(devices=8))
    assert (verdict.outcome, set(named(verdict))) == ("fail", {"GPU 3"})


def test_fixed_floors_hold_for_each_device_and_node(run):
    score = PlannedScore(name="one", per="device", weights={"resnet50": 1})
    fleet = run(nodes=4, devices=2, speed={("n2", 1): 0.7}, scores=(score,))

    def failing(**terms):
        return named(check(fleet, Contract(**terms)))

    assert failing(benchmarks={"resnet50": {"min_rate": 900}}) == ["n2 GPU 1"]
    assert failing(benchmarks={"resnet50": {"min_score": 1800}}) == ["n2"]
    assert failing(min_score=1800, score_set=fleet.summary.score_set) == ["n2"]
    assert failing(min_score=900, score="one", score_set=fleet.summary.scores[0].score_set) == ["n2 GPU 1"]
    (misspelt,) = (each for each in check(fleet, Contract(score="on")).clauses if each.clause == "score")
    assert (misspelt.outcome, "Did you mean one?" in misspelt.reason) == ("fail", True)


def test_every_node_on_which_a_benchmark_crashed_is_named(run):
    fleet = run([WHOLE_NODE], 4, devices=2, tamper=lambda draft: draft.node in ("n1", "n3") and draft.fail())
    assert named(check(fleet, Contract(repeats=3))) == ["n1", "n3"]


@pytest.mark.parametrize(
    ("trials", "outcome"),
    [
        ((100, 101, 99), "pass"),
        ((94, 95, 94.5), "inconclusive"),
        ((70, 100, 130), "inconclusive"),
        ((88, 89, 90), "fail"),
        ((30, 50, 70), "fail"),
    ],
)
def test_a_part_passes_only_if_it_is_fast_enough_and_steady(trials, outcome):
    others = {f"n{n}": [100 + (n + trial) % 3 - 1 for trial in range(3)] for n in range(30)}
    found = {part.name: part.outcome for part in judge_against_floor({**others, "odd": trials}, 95).parts}
    assert (found.pop("odd"), set(found.values())) == (outcome, {"pass"})


def test_the_same_hardware_on_8_nodes_passes_against_its_bid_on_2(run):
    bid = run([JOB], 2, scoring=1)
    assert requirements(DELIVERY, bid).nodes_per_job == 2
    assert check(run([JOB], 8, nodes_per_job=2), DELIVERY, bid).outcome == "pass"
    assert named(check(run([JOB], 8, nodes_per_job=2, speed={"n5": 0.5}), DELIVERY, bid)) == ["n4 + n5"] * 2


def test_a_job_of_another_size_than_the_bids_decides_nothing(run):
    verdict = check(run([Bench("job", 700, layout="multi-node")], 8), DELIVERY, run([JOB], 2))
    assert verdict.outcome == "inconclusive"
    assert "groups of 2" in verdict.clauses[0].reason


@pytest.mark.parametrize(
    ("options", "exempt"),
    [
        ({"devices": 1}, {"max_device_spread_pct"}),
        ({"devices_are": {"arch": "xpu"}, "tamper": without("ecc_uncorrected")}, {"no_ecc_errors"}),
        ({"model": "NVIDIA GeForce RTX 4090", "tamper": without("ecc_uncorrected")}, {"no_ecc_errors"}),
        (
            {
                "devices_are": {"arch": "rocm", "generation": "gfx1100"},
                "tamper": without("ecc_uncorrected", "throttle"),
            },
            {"no_ecc_errors", "no_slowdown"},
        ),
        ({"devices_are": {"lacks": ["ecc"]}, "tamper": without("ecc_uncorrected")}, {"no_ecc_errors"}),
        (
            {"devices_are": {"arch": "cpu"}, "power_watts": None},
            {"no_ecc_errors", "no_slowdown", "no_hardware_errors"},
        ),
    ],
)
def test_a_run_passes_against_itself_where_a_clause_cannot_apply_and_that_is_foreseen(run, options, exempt):
    own = run(**{"devices": 2} | options)
    verdict, expected = check(own, DELIVERY, own), dict.fromkeys(exempt, "not applicable")
    assert (verdict.outcome, outcomes(verdict.clauses)) == ("pass", expected)
    assert (
        outcomes(forecast(DELIVERY, own.plan, {node.name: node.machine for node in own.env.nodes}, own))
        == expected
    )


def test_a_card_that_has_ecc_and_gives_no_count_stays_inconclusive(run):
    own = run(devices=2, model="NVIDIA H100 80GB HBM3", tamper=without("ecc_uncorrected"))
    verdict = check(own, DELIVERY, own)
    assert (verdict.outcome, named(verdict, "inconclusive")) == ("inconclusive", ["GPU 0", "GPU 1"])


def test_the_forecast_names_what_a_plan_cannot_pass(run):
    own = run([Bench("x"), Bench("big", skipped="It needs 80 GB.")], repeats=1)
    terms = Contract(benchmarks={"x": {"min_rate": 1}, "big": {}}, seed=5, min_duration_seconds=900)
    clauses = forecast(terms, own.plan, {"n0": own.env.nodes[0].machine})
    failing = dict.fromkeys(["seed", "benchmarks", "min_duration_seconds"], "fail")
    assert outcomes(clauses) == failing | {"repeats": "inconclusive"}
    assert "Will fail: seed: It needs 5, and has 0." in text.of_forecast(clauses)


def test_a_contract_says_what_to_run(run):
    bid = run([Bench("x"), Bench("big", skipped="It needs 80 GB.")], seed=9, size="small")
    needed = requirements(DELIVERY, bid)
    assert (needed.benchmarks, needed.seed, needed.size, needed.repeats) == (("x",), 9, "small", 3)
    burn_in = requirements(read_model(ROOT / "configs/contracts/burn-in.yaml", Contract))
    assert burn_in.duration_seconds("bf16", Measure()) == 1200
    assert burn_in.duration_seconds("bf16", Measure(duration_seconds=3600)) is None


@pytest.mark.slow
def test_the_delivery_contract_passes_sound_fleets_and_names_a_node_that_is_10_percent_slow():
    assert acceptance.share_passed(fleets=60) >= 0.95
    assert acceptance.share_named(fleets=40) >= 0.95


@pytest.mark.slow
def test_chance_alone_does_not_fail_a_fleet_of_1000_devices():
    assert acceptance.share_passed(fleets=8, nodes=125) == 1


@pytest.mark.parametrize("bench", [Bench("resnet50"), WHOLE_NODE, JOB])
@pytest.mark.slow
def test_a_dead_node_does_not_hide_a_slow_one(run, bench):
    def die(draft):
        if draft.node == "n1" and draft.repeat > 1:
            draft.fail()

    sized = {"nodes_per_job": 2} if bench is JOB else {}
    delivered = run([bench], 8, speed={"n6": 0.7, "n7": 0.7}, tamper=die, **sized)
    verdict = check(delivered, Contract(min_baseline_pct=95), run([bench], 2))

    failed = {c.clause: {p.name.split()[0] for p in c.parts} for c in verdict.clauses if c.outcome == "fail"}
    assert failed["benchmarks"] == {"n1"}
    assert "n6" in failed["min_baseline_pct"] <= {"n6", "n7"}
    assert any("on the nodes that did not fail" in notice for notice in verdict.notices)


def test_a_smaller_job_passed_off_as_whole_gets_no_score(run):
    whole = run([JOB], 3)
    smaller = [result.model_copy(update={"smaller_job": ("n0", "n1")}) for result in whole.results]
    assert whole.summary.score and replace(whole, results=tuple(smaller)).summary.score is None
