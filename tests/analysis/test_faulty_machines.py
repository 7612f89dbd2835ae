"""Test that a faulty or a lesser machine can't get through an acceptance."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.analysis.check.inventory import unmeasured_clauses
from orchestrator.analysis.check.sections import parts_table
from orchestrator.hardware.machine import Device
from orchestrator.harness import Measure
from orchestrator.harness.serving.checks import CHECKS
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.reader import read_run
from orchestrator.schema.contract import Contract
from orchestrator.schema.plan import PlannedScore
from orchestrator.schema.yaml_file import read_model
from tests.analysis.runs import change_devices, check, edit, finished, refresh, seal
from tests.results.runs import Bench
from tests.support import ROOT

DELIVERY = read_model(ROOT / "configs/contracts/delivery.yaml", Contract)
NODES = ("n0", "n1", "n2")


@pytest.fixture(scope="module")
def bid(tmp_path_factory):
    return read_run(finished(tmp_path_factory.mktemp("bid") / "bid", devices=3, noise=0.005))


@pytest.fixture
def deliver(tmp_path):
    return lambda *benches, **options: finished(
        tmp_path / "run", benches, **{"devices": 3, "noise": 0.005} | options
    )


def unmet(folder, bid, contract=DELIVERY):
    clauses = check(read_run(folder), contract, bid).clauses
    return {c.clause: (c.outcome, *(part.name for part in c.parts)) for c in clauses if c.outcome != "pass"}


def wrong_values(draft):
    draft.facts["checks"][0]["passed"] = False


def another_first_loss(draft):
    draft.facts["first_loss"] = 9.0


def off_the_bus(draft):
    draft.telemetry[-1]["lost"] = True
    draft.fail()


def crash(draft):
    draft.fail()


def at_first(fault, repeats=(1,), slots=(1,)):
    return lambda d: d.attempt == 1 and d.repeat in repeats and d.slot in slots and fault(d)


@pytest.mark.parametrize("tamper", [at_first(wrong_values), at_first(off_the_bus), at_first(crash, (1, 3))])
def test_a_retry_does_not_clear_a_faulty_device(bid, deliver, tamper):
    folder = deliver(tamper=tamper, retries=1)
    assert read_run(folder).summary.verdict == "PASS"
    assert unmet(folder, bid, DELIVERY.model_copy(update={"no_hardware_errors": False})) == {
        "attempts": ("fail", "GPU 1")
    }


@pytest.mark.parametrize("name", [*CHECKS, "separate-cores", "even-routing", "seeded-weights", "uncached"])
def test_a_retry_clears_a_rejected_measurement_but_not_wrong_logits(deliver, name):
    def fail(draft):
        draft.facts["checks"].append({"name": name, "passed": False})

    folder = deliver(tamper=at_first(fail), retries=1, repeats=1)

    is_arithmetic = name.endswith("-logits")
    assert list(bad_hosts(read_run(folder))) == ["node1"] * is_arithmetic
    assert ("attempts" in unmet(folder, None, Contract(repeats=1))) == is_arithmetic


def test_a_retry_does_not_clear_a_device_whose_first_loss_stood_apart(bid, deliver):
    def tamper(draft):
        at_first(another_first_loss)(draft)
        if (draft.attempt, draft.repeat, draft.slot) == (1, 1, 0):
            draft.fail()  # the simulation retries only after this

    assert unmet(deliver(tamper=tamper, retries=1, devices=4), None, Contract(repeats=3)) == {
        "attempts": ("fail", "GPU 1")
    }


@pytest.mark.parametrize("tamper", [at_first(crash), at_first(crash, (1, 2, 3), (0, 1, 2))])
def test_one_crash_or_a_mended_set_up_is_listed_and_passes(bid, deliver, tamper):
    verdict = check(read_run(deliver(tamper=tamper, retries=1)), DELIVERY, bid)
    assert verdict.outcome == "pass"
    assert "run again" in next(each.found for each in verdict.clauses if each.clause == "attempts")


@pytest.mark.parametrize("changes", [{"name": "NVIDIA GeForce RTX 4090"}, {"memory_mib": 40960}])
def test_another_card_is_refused_however_fast_it_is(bid, deliver, changes):
    folder = change_devices(deliver(Bench("resnet50", 1500)), **changes)
    assert unmet(folder, bid) == {"devices.as_quoted": ("fail", "node1")}


def test_a_node_that_lacks_a_device_is_refused_however_fast_the_others_are(bid, deliver):
    assert unmet(deliver(Bench("resnet50", 2000), devices=2), bid) == {"devices.as_quoted": ("fail", "node1")}


def test_one_machine_under_two_names_counts_once(deliver):
    def alias(env):
        env["nodes"][2]["machine"]["devices"] = env["nodes"][0]["machine"]["devices"]

    folder = deliver(nodes=NODES, repeats=1)
    terms = Contract(devices={"nodes": 3})
    assert unmet(folder, None, terms) == {}
    edit(folder / "env.json", alias)
    assert unmet(seal(folder), None, terms) == {"devices.nodes": ("fail",)}


def test_a_sound_card_cannot_stand_in_for_a_listed_one(bid, deliver):
    folder = deliver(nodes=NODES)
    edit(folder / "env.json", lambda env: env["nodes"][1]["machine"]["devices"][0].update(id="GPU-faulty"))
    assert unmet(seal(folder), bid) == {"devices": ("inconclusive", "n1")}


@pytest.mark.parametrize(
    ("listed", "used", "others"),
    [
        (None, [("n0", "A"), ("n0", None), ("n0", "A")], 0),
        ("A", [("n0", None), ("moved", "A")], 0),
        ("A", [("n0", "B")], 1),
        (None, [("n0", "A"), ("n0", "B"), ("n0", "B")], 2),
        (None, [("spare", "B")], 1),
        ("A", [("spare", None)], 1),
    ],
)
def test_a_serial_number_that_went_unread_neither_makes_nor_hides_another_card(listed, used, others):
    card = Device(arch="hpu", index=0, id="0000:1a:00.0", name="HL-325", serial=listed)
    node = SimpleNamespace(name="n0", machine=SimpleNamespace(hostname="n0", devices=[card]))
    results = [
        SimpleNamespace(
            node="n0", hostname=host, devices=[replace(card, serial=serial)], start_unix_seconds=at
        )
        for at, (host, serial) in enumerate(used)
    ]
    clauses = unmeasured_clauses(SimpleNamespace(env=SimpleNamespace(nodes=[node]), counted=results))

    found = [part.found for clause in clauses for part in clause.parts]
    assert found == [f"other cards in {others} of its launches"] * bool(others)


def test_a_measurement_too_short_to_heat_the_devices_decides_nothing(bid, deliver):
    edit(
        (folder := deliver()) / "plan.json",
        lambda p: p["benchmarks"][0]["measure"].update(duration_seconds=2),
    )
    assert unmet(refresh(folder), bid) == {"min_baseline_pct": ("inconclusive",)}


@pytest.mark.parametrize("cooler", [{"measure": Measure(max_heat_seconds=20)}, {"method": 2}])
def test_a_delivery_that_was_heated_less_than_the_bid_decides_nothing(bid, deliver, cooler):
    assert unmet(deliver(**cooler), bid) == {"min_baseline_pct": ("inconclusive",)}


@pytest.mark.parametrize(
    ("name", "options", "is_cut_short"),
    [
        ("x", {}, False),
        ("x", {"measure": Measure(max_heat_seconds=20)}, True),
        ("x", {"measure": Measure()}, True),
        ("x", {"measure": Measure(max_heat_seconds=20), "method": 2}, False),
        ("checkpoint-write", {"measure": Measure(min_seconds=10, max_seconds=30)}, False),
        ("serve-8b-bf16-short", {"measure": Measure(min_seconds=10, max_seconds=30)}, True),
    ],
)
def test_without_a_baseline_less_than_the_default_heating_decides_nothing(
    deliver, name, options, is_cut_short
):
    terms = Contract(benchmarks={name: {"min_rate": 1}})
    assert unmet(deliver(Bench(name), **options), None, terms) == (
        {"heating": ("inconclusive",)} if is_cut_short else {}
    )


def test_a_slow_node_breaks_the_spread_of_a_job_over_its_devices(deliver):
    folder = deliver(Bench("job", layout="all-devices"), nodes=NODES, speed={"n1": 0.5})
    terms = Contract(benchmarks=["job"], max_device_spread_pct=12)
    assert unmet(folder, None, terms) == {"max_device_spread_pct": ("fail", "n1")}


def test_a_slow_node_stands_for_its_devices_unless_one_is_worse(bid, deliver):
    folder = deliver(nodes=NODES, speed={"n1": 0.85, ("n1", 2): 0.5})
    table = parts_table(check(read_run(folder), Contract(min_baseline_pct=95), bid))
    assert [row[1].text for row in table.rows] == ["n1 GPU 2", "n1"]


def test_a_reading_that_is_missing_throughout_takes_one_row(deliver):
    run = read_run(deliver(nodes=NODES, repeats=1, power_watts=None))
    table = parts_table(check(run, Contract(no_slowdown=True)))
    assert [row[1].text for row in table.rows] == ["n0 GPU 0 and 8 more"]


def test_a_delivery_cannot_redefine_the_score_without_the_benchmark_that_it_fails(deliver, tmp_path):
    whole, less = (PlannedScore(name="node", weights=dict.fromkeys(names, 1)) for names in ("xy", "x"))
    quoted = read_run(finished(tmp_path / "bid", [Bench("x"), Bench("y")], devices=3, scores=(whole,)))
    terms = Contract(score="node", min_baseline_pct=95)
    assert unmet(deliver(Bench("x"), scores=(less,)), quoted, terms) == {"benchmarks": ("fail",)}


def test_a_pass_says_what_it_leaves_open(deliver):
    folder = deliver(Bench("x"), Bench("y"), nodes=NODES, tamper=lambda d: d.benchmark == "y" and d.fail())
    verdict = check(read_run(folder), Contract(benchmarks={"x": {"min_rate": 900}}))
    assert verdict.outcome == "pass"
    for words in (
        "network between the 3 nodes is not judged",
        "fixes no `size`",
        "not cover y, which failed",
    ):
        assert words in " ".join(verdict.notices)
