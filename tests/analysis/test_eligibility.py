"""Test that `orch compare` names no winner that `orch check` or an audit would reject."""

import json
import random
from dataclasses import replace

import pytest

from orchestrator.analysis.compare import sections
from orchestrator.analysis.compare.loading import load_bid
from orchestrator.analysis.compare.rank import compare
from orchestrator.analysis.significance import TrialFigures, holm_corrected, ratio
from orchestrator.errors import InputError
from orchestrator.schema.contract import Contract
from orchestrator.schema.plan import PlannedScore
from tests.analysis.runs import edit, finished, invoke, seal, turn_checks_off
from tests.results.runs import Bench

TERMS = Contract(benchmarks=["x"], seed=7, devices={"count": 2}, no_ecc_errors=True)
SCORES = (
    PlannedScore(name="one", per="device", weights={"x": 1}),
    PlannedScore(name="all", weights={"x": 1, "y": 1}),
)


@pytest.fixture
def bid(tmp_path):
    def make(name, benches, change=lambda folder: folder, **options):
        benches = [Bench("x", benches)] if isinstance(benches, int) else benches
        options = {"trial_noise": 0.002, "seed": 7, "devices": 2} | options
        return load_bid(name, change(finished(tmp_path / name, benches, **options)))

    return make


def ranks(comparison):
    return {run.name: run.rank for run in comparison.runs}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seed": 8}, "seed: 8, where it needs 7."),
        ({"devices": 1}, "devices.count: 1, where it needs 2 on each node."),
        ({"change": turn_checks_off}, "checks: Results made with --no-checks satisfy no contract."),
    ],
)
@pytest.mark.parametrize("force", [False, True])
def test_a_bid_that_fails_the_contract_is_unranked_with_the_reason(bid, options, reason, force):
    comparison = compare([bid("off", 9000, **options), bid("a", 100), bid("b", 120)], TERMS, force=force)
    assert (ranks(comparison), comparison.winner) == ({"off": None, "a": 2, "b": 1}, "b")
    assert comparison.runs[0].unranked == f"it fails the contract. {reason}"


def test_a_workload_with_no_checks_of_its_own_can_meet_a_contract(bid):
    unchecked = bid("plain", [Bench("x", 200, facts={"checks": []})])
    assert compare([bid("a", 100), unchecked], TERMS).winner == "plain"


def test_an_inconclusive_bid_can_lead_but_not_win(bid):
    comparison = compare([bid("a", 100), bid("blind", 200, power_watts=None)], TERMS)
    assert (comparison.leader, comparison.winner) == ("blind", None)
    assert sections.headline(comparison).endswith(
        "but the contract is inconclusive for it, on no_ecc_errors."
    )


@pytest.mark.parametrize(("weight", "winner"), [(1, None), (0, "new")])
def test_a_driver_that_crashes_a_weighted_benchmark_does_not_win(bid, weight, winner):
    old = bid("old", [Bench("x", 100), Bench("y", 100, weight=weight)])
    new = bid(
        "new",
        [Bench("x", 120), Bench("y", 100, weight=weight)],
        tamper=lambda d: d.benchmark == "y" and d.fail(),
    )
    assert compare([old, new]).winner == compare([new, old]).winner == winner
    assert winner or "but it failed y, which another run passed" in sections.headline(compare([old, new]))


def test_a_run_cannot_win_by_leaving_out_or_changing_the_benchmark_that_it_loses(bid):
    def marked(folder):
        edit(folder / "plan.json", lambda plan: plan["benchmarks"][1].update(changed_args=["batch_size"]))
        return seal(folder)

    whole = bid("whole", [Bench("x", 100), Bench("y", 100)])
    changed = bid("changed", [Bench("x", 120), Bench("y", 10, args={"batch_size": 1})], marked)
    for sly in (bid("partial", 120), changed):
        for comparison in (compare([whole, sly]), compare([sly, whole])):
            assert (comparison.leader, comparison.winner) == (sly.name, None)
            assert "it left out or changed y" in sections.headline(comparison)
    assert compare([bid("slow", 80), whole]).winner == "whole"


def test_a_run_cannot_win_by_weights_of_its_own_or_by_turning_the_checks_off(bid):
    honest = bid("honest", [Bench("x", 100), Bench("y", 100)])
    sly = bid("sly", [Bench("x", 120), Bench("y", 50, weight=0)])
    assert "honest leads by the weights of honest" in sections.headline(compare([sly, honest]))
    unchecked = bid("unchecked", [Bench("x", 120), Bench("y", 120)], turn_checks_off)
    assert "but it was made with --no-checks" in sections.headline(compare([honest, unchecked]))


def test_a_run_that_computed_wrong_values_until_a_retry_does_not_win(bid):
    def wrong_at_first(draft):
        if (draft.repeat, draft.slot, draft.attempt) == (1, 1, 1):
            draft.facts["checks"][0]["passed"] = False

    comparison = compare([bid("a", 100), bid("flaky", 120, tamper=wrong_at_first, retries=1)])
    assert "a retry hides a fault: GPU 1 failed the check kernels" in sections.headline(comparison)


def test_a_rejected_bid_changes_neither_the_weights_nor_the_benchmarks_of_the_others(bid):
    def tampered(folder):
        (folder / "SHA256SUMS").unlink()
        return folder

    a, b = bid("a", [Bench("x", 200), Bench("y", 100)]), bid("b", [Bench("x", 100), Bench("y", 150)])
    assert compare([bid("spoiler", [Bench("y")], tampered), a, b]).winner == "a"


def test_a_third_run_that_skips_a_benchmark_cannot_hand_the_win_to_the_slower_of_two_others(bid):
    a = bid("a", [Bench("bf16", 110), Bench("fp8", 100)])
    b = bid("b", [Bench("bf16", 100), Bench("fp8", 200)])
    old = bid("old", [Bench("bf16", 30), Bench("fp8", skipped="It needs fp8 arithmetic.")])

    assert compare([a, b]).winner == "b"
    assert compare([a, old]).winner == "a"
    assert compare([a, b, old]).winner is None
    assert "b is ahead of it on the benchmarks that both have" in sections.headline(compare([a, b, old]))


def test_prices_mean_a_ranking_by_price_unless_the_basis_says_otherwise(tmp_path):
    runs = [finished(tmp_path / name, [Bench("x", rate)]) for name, rate in (("cheap", 100), ("dear", 120))]
    priced = ("compare", *runs, "--price", "100000", "--price", "310000")
    assert "cheap wins: it is 158.3% ahead of dear per unit of money" in invoke(*priced)
    assert "dear wins: it is 20.0% ahead of cheap per node" in invoke(*priced, "--basis", "node")
    (contract := tmp_path / "terms.yaml").write_text("benchmarks: [x]")
    assert json.loads(invoke(*priced, "--contract", contract, "--json"))["winner"] == "cheap"
    with pytest.raises(InputError, match="dear has none"):
        invoke("compare", *runs, "--price", "cheap=5")


@pytest.mark.parametrize("scoring", [1, 2])
def test_a_large_job_on_a_bad_fabric_is_not_compared_with_a_small_sound_one(bid, scoring):
    def cluster(name, nodes, efficiency):
        benches = [Bench("job", 100 * nodes * efficiency, layout="multi-node")]
        return bid(name, benches, nodes=tuple(f"n{i}" for i in range(nodes)), devices=1, scoring=scoring)

    small, large = cluster("small", 2, 1), cluster("large", 32, 0.1)
    comparison = compare([small, large])
    assert comparison.leader is None
    assert comparison.benchmarks[0].runs[1].left_out == "unlike: it has jobs of 32 nodes, against 2"
    assert compare([small, large], force=True).runs[1].ratios["node"].value == pytest.approx(0.1, rel=0.01)
    fixed = compare([large, small], Contract(benchmarks=["job"], nodes_per_job=2))
    assert ranks(fixed) == {"large": None, "small": 1}


def test_a_named_score_ranks_only_the_runs_that_have_all_of_it(bid):
    whole = bid("whole", [Bench("x", 100), Bench("y", 100)], scores=SCORES, devices=4)
    small = bid("small", [Bench("x", 150), Bench("y", skipped="Too little memory.")], scores=SCORES)
    by_device = compare([whole, small], score="one")
    assert (by_device.basis, by_device.winner) == ("device", "small")
    assert {score.name: list(score.values) for score in by_device.scores} == {
        "one": ["whole", "small"],
        "all": ["whole"],
    }
    for comparison in (compare([small, whole], score="all"), compare([small, whole], Contract(score="all"))):
        assert ranks(comparison) == {"small": None, "whole": 1}
    with pytest.raises(InputError, match="no named score 'al'"):
        compare([whole, small], score="al")


def test_a_bidder_cannot_choose_the_weights_of_a_named_score(bid):
    def reweighted(folder):
        edit(folder / "plan.json", lambda plan: plan["scores"][1]["weights"].update(x=9))
        return seal(folder)

    honest = bid("honest", [Bench("x", 100), Bench("y", 100)], scores=SCORES)
    sly = bid("sly", [Bench("x", 150), Bench("y", 20)], reweighted, scores=SCORES)
    with pytest.raises(InputError, match="different benchmarks or weights"):
        compare([sly, honest], score="all")
    pinned = Contract(score="all", score_set=honest.named_scores[1].score_set)
    assert ranks(compare([sly, honest, replace(honest, name="twin")], pinned))["sly"] is None


def test_chance_gives_a_verdict_on_any_of_25_equal_benchmarks_in_under_5_percent_of_comparisons():
    chance = random.Random(1)

    def measured():
        trials = tuple(chance.lognormvariate(0, 0.05) for _ in range(3))
        return TrialFigures(sum(trials) / 3, trials)

    def any_clear(ratios):
        return any(each.verdict != "no clear difference" for each in ratios.values())

    comparisons = [{str(n): ratio(measured(), measured()) for n in range(25)} for _ in range(40)]
    assert sum(map(any_clear, comparisons)) >= 15
    assert sum(any_clear(holm_corrected(each)) for each in comparisons) <= 2
