"""Test that slow nodes and network links are found, reported, and held against a contract."""

import random

import pytest

from benchmarks.fabric import names_slow_nodes, names_slow_uplink, simulate
from orchestrator import load_run
from orchestrator.report import render
from orchestrator.report.severity import verdict_tone
from orchestrator.schema.contract import Contract
from tests.analysis.runs import check, edit, finished, invoke, refresh
from tests.results.runs import Bench, write_run

PAIRS = Bench("pairs", rate=40, unit="GB/s", layout="multi-node", paired=True, weight=0)
NODES = tuple(f"n{number}" for number in range(6))
CONTRACT = Contract(no_slow_links=True)


@pytest.mark.parametrize("count", range(4))
def test_nodes_that_are_a_tenth_slow_among_256_are_named_and_no_other(count):
    assert all(names_slow_nodes(256, count, seed) for seed in range(3))


def test_a_racks_slow_uplink_is_a_link_and_not_its_nodes():
    assert all(names_slow_uplink(64, seed) for seed in range(10))


@pytest.mark.parametrize(
    ("speed", "expected"),
    [
        (lambda a, b: 0.8 if {a, b} & {8, 9, 10, 11} else 1, {("node", (n,)) for n in (8, 9, 10, 11)}),
        (lambda a, b: None if 5 in (a, b) else 0.8 if 4 in (a, b) else 1, {("node", (5,)), ("node", (4,))}),
        (lambda a, b: None if (a < 16) != (b < 16) else 1, {("link", tuple(range(16)))}),
        (lambda a, b: 0.6 if (a, b) == (2, 3) else 1, {("link", (2,))}),
        (lambda a, b: 0.97 if 7 in (a, b) else 1, set()),
    ],
    ids=["slow neighbours", "dead and slow", "cut uplink", "one pair", "within 5%"],
)
def test_each_kind_of_fault_is_told_from_the_others(speed, expected):
    assert simulate(64, speed, random.Random(0)) == expected


@pytest.mark.parametrize("speed", [0.7, None])
@pytest.mark.parametrize(("nodes", "slow"), [(8, {0, 3, 5}), (32, {*range(0, 32, 3)}), (32, {*range(16)})])
def test_slow_nodes_are_named_even_where_they_slow_most_of_the_pairs(nodes, slow, speed):
    found = simulate(nodes, lambda a, b: speed if slow & {a, b} else 1, random.Random(0))

    assert found == {("node", (node,)) for node in slow}


def test_an_oversubscribed_fabric_blames_links_between_groups_and_no_node():
    assert {
        kind for kind, _ in simulate(64, lambda a, b: 0.5 if a // 8 != b // 8 else 1, random.Random(0))
    } == {"link"}


def run_of(path, **options):
    return load_run(write_run(path, [PAIRS], **{"nodes": NODES, "steps": 25, "trial_noise": 0.01, **options}))


def outcomes(run, contract=CONTRACT):
    return {clause.clause: clause for clause in check(run, contract).clauses}


@pytest.mark.slow
def test_a_slow_node_is_named_in_every_report_fails_the_contract_and_its_partners_are_not_blamed(
    orch, tmp_path
):
    run = run_of(tmp_path / "run", speed={"n4": 0.8}, repeats=3)

    for format in ("text", "md", "html"):
        assert "Node n4 is 20% slow, in 5 pairs" in render(run, format)
    assert orch("report", run.folder, "--bad-hosts").stdout == "n4\n"
    clauses = outcomes(run, Contract(no_slow_links=True, max_device_spread_pct=12))
    assert [part.name for part in clauses["no_slow_links"].parts] == ["Node n4"]
    assert [part.name for part in clauses["max_device_spread_pct"].parts] == ["n4"]


def test_a_sound_fabric_passes_and_lists_no_host(orch, tmp_path):
    run = run_of(tmp_path / "run")

    assert outcomes(run)["no_slow_links"].outcome == "pass"
    assert orch("report", run.folder, "--bad-hosts").stdout == "\n"


def test_a_dead_node_is_listed_alone_though_its_partners_launches_fail_too(orch, tmp_path):
    def die(draft):
        if "n2" in draft.job_nodes:
            draft.fail()

    run = run_of(tmp_path / "run", tamper=die)

    assert orch("report", run.folder, "--bad-hosts").stdout == "n2\n"
    assert outcomes(run)["no_slow_links"].reason == "Node n2 fails, in 5 pairs."


def test_a_run_that_leaves_the_pairs_out_or_stops_among_them_does_not_pass(tmp_path):
    def stop(draft):
        draft.recorded = "n5" not in draft.job_nodes

    without = load_run(write_run(tmp_path / "without", nodes=NODES, steps=25))
    alone = load_run(write_run(tmp_path / "alone", steps=25))

    assert outcomes(without)["no_slow_links"].outcome == "inconclusive"
    assert outcomes(run_of(tmp_path / "cut", tamper=stop))["no_slow_links"].outcome == "fail"
    assert outcomes(alone)["no_slow_links"].outcome == "not applicable"


def verdict(folder, contract=CONTRACT):
    return check(load_run(folder), contract).outcome


def test_two_nodes_that_cannot_talk_fail_though_one_pair_has_none_to_compare_with(tmp_path):
    def cut(draft):
        if draft.benchmark == "pairs":
            draft.fail()

    contract, benches = Contract(no_slow_links=True, benchmarks={"a": {}}), [Bench("a"), PAIRS]

    assert verdict(finished(tmp_path / "sound", benches, nodes=NODES[:2]), contract) == "pass"
    assert verdict(finished(tmp_path / "cut", benches, nodes=NODES[:2], tamper=cut), contract) == "fail"


def test_a_slow_node_among_too_few_to_be_sure_does_not_pass(tmp_path):
    run = finished(tmp_path / "run", [PAIRS], nodes=NODES[:3], speed={"n1": 0.6})

    clause = outcomes(load_run(run))["no_slow_links"]
    assert clause.outcome == "inconclusive" and "Every pair with n1 is" in clause.reason


def wrong_until_retried(name):
    def tamper(draft):
        if (draft.benchmark, draft.attempt, draft.node) == (name, 1, "n0"):
            draft.facts["checks"][0]["passed"] = False

    return {"tamper": tamper, "retries": 1}


def test_neither_a_retry_nor_other_arguments_get_a_fabric_through(tmp_path):
    contract = Contract(no_slow_links=True, size="standard", benchmarks={"a": {}})
    benches, options = [Bench("a"), PAIRS], {"nodes": NODES[:3], "repeats": 1}
    retried = finished(tmp_path / "retried", benches, **options, **wrong_until_retried("pairs"))
    changed = finished(tmp_path / "changed", benches, **options)
    assert verdict(changed, contract) == "pass"

    edit(changed / "plan.json", lambda plan: plan["benchmarks"][1].update(changed_args=["size_mib"]))

    assert "size_mib changed" in outcomes(load_run(refresh(changed)), contract)["no_slow_links"].reason
    assert outcomes(load_run(retried), contract)["attempts"].outcome == "fail"


@pytest.mark.parametrize(
    ("layouts", "options", "hosts"),
    [
        (["all-devices"], {"speed": dict.fromkeys(NODES[:4], 0.5)}, "n0,n1,n2,n3"),
        (["all-devices"], wrong_until_retried("all-devices"), "n0"),
        (["multi-node"], {"speed": {"n3": 0.5}}, "n2,n3"),
        (["multi-node", "all-devices"], {"speed": {"n3": 0.5}}, "n3"),
    ],
    ids=["most are slow", "wrong values", "a slow job", "a slow job with a known cause"],
)
def test_the_list_of_bad_hosts_has_every_suspect(layouts, options, hosts, tmp_path):
    benches = [Bench(layout, layout=layout) for layout in layouts]
    run = finished(tmp_path / "run", benches, nodes=NODES, nodes_per_job=2, repeats=1, **options)

    assert invoke("report", run, "--bad-hosts") == hosts
    assert verdict_tone(load_run(run)) == "warn"
