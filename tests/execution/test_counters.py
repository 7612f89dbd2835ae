"""Errors that come between two launches, from the sensors to the contract's verdict."""

import time
from collections import Counter

import pytest

from benchmarks.scale import DEVICES, SimulatedNode, simulate
from orchestrator.analysis.verify.screen import doubtful_launches
from orchestrator.analysis.verify.verify import audit_run
from orchestrator.execution.counters import Counters, stored_counters
from orchestrator.hardware.machine import Device
from orchestrator.hardware.vendor import NVLINK_ERRORS, PCIE_REPLAYS
from orchestrator.results import diagnosis
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.reader import read_run
from orchestrator.results.telemetry import derive
from orchestrator.schema.contract import Contract
from orchestrator.schema.telemetry import ErrorsBefore
from tests.analysis.runs import check, edit, seal

GPU = Device(arch="cuda", index=0, id="gpu0", name="H100")
TERMS = Contract(no_ecc_errors=True, no_hardware_errors=True)


def line(seconds, **counters):
    return {"device": "gpu0", "unix_seconds": seconds, **counters}


def launch(node, *lines):
    recorded = node.for_launch(["gpu0"]).own_lines(lines)
    return derive(recorded, [GPU], None, None, False, {}, {}).devices[0]


@pytest.mark.parametrize(
    ("last", "first", "grown"),
    [
        ({"ecc_uncorrected": 2}, {"ecc_uncorrected": 5}, {"ecc_uncorrected": 3}),
        ({"driver_events": {}}, {"driver_events": {"Xid 79": 1}}, {"driver_events": {"Xid 79": 1}}),
        ({"link_errors": {"a": 1, "b": 4}}, {"link_errors": {"a": 3, "b": 4}}, {"link_errors": {"a": 2}}),
        ({"ecc_uncorrected": 2}, {"ecc_uncorrected": 2}, None),
        ({"ecc_uncorrected": 5}, {"ecc_uncorrected": 2}, None),
        ({"driver_events": {"Xid 79": 1}}, {"driver_events": {}}, None),
        ({"link_errors": {}}, {"link_errors": {"unread before": 9}}, None),
        ({}, {"ecc_uncorrected": 2}, None),
    ],
)
def test_a_counter_that_grew_between_launches_counts_once_and_one_that_restarted_does_not(last, first, grown):
    launch(node := Counters(), line(0), line(10, **last))

    second = launch(node, line(40, **first), line(50, **first))

    assert second.errors_before == (grown and ErrorsBefore(seconds=30, **grown))
    assert not (
        second.ecc_uncorrected or diagnosis.driver_events(second) or diagnosis.link_errors(second, 10)
    )
    assert launch(node, line(60, **first)).errors_before is None


def test_an_event_after_a_restart_counts_though_it_had_come_before():
    launch(node := Counters(), line(0, driver_events={"Xid 79": 1}), line(1, driver_events={}))
    assert launch(node, line(2, driver_events={"Xid 79": 1})).errors_before.driver_events == {"Xid 79": 1}


def test_a_reading_that_failed_at_either_end_hides_no_error():
    launch(node := Counters(), line(0, link_errors={"a": 1, "b": 1}), line(5, link_errors={"b": 1}), line(10))
    late = launch(node, line(40), line(50, link_errors={"a": 2, "b": 1}))
    assert late.errors_before == ErrorsBefore(seconds=45, link_errors={"a": 1})


def test_a_device_that_is_idle_at_first_is_watched_from_the_runs_first_trial():
    node = Counters()
    for count in range(3):
        node.note_if_first([line(count + 1, ecc_uncorrected=count)])
    assert launch(node, line(3, ecc_uncorrected=2)).errors_before == ErrorsBefore(
        seconds=2, ecc_uncorrected=2
    )


@pytest.mark.parametrize(("idle_seconds", "found"), [(30, ["40 corrected PCIe errors"]), (600, [])])
def test_corrected_link_errors_are_allowed_for_the_time_between_the_launches(idle_seconds, found):
    launch(node := Counters(), line(1, link_errors={PCIE_REPLAYS: 0}))
    before = launch(node, line(1 + idle_seconds, link_errors={PCIE_REPLAYS: 40})).errors_before
    assert diagnosis.link_errors(before, before.seconds) == found


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Two trials on six nodes. Between them n2 to n5 each have a fault, and n6's counters restart."""
    thorough = Counter()
    faults = {
        "n2": {"ecc_uncorrected": 8},
        "n3": {"driver_events": {"Xid 48": 1, "Xid 74": 1}},
        "n4": {"link_errors": {NVLINK_ERRORS: 9}},
        "n6": {"ecc_uncorrected": 0, "driver_events": {}, "link_errors": {NVLINK_ERRORS: 1}},
    }

    def read(node, *, brief=False):
        if brief:
            return []
        thorough[node.name] += 1
        is_later, now = thorough[node.name] > 2, time.time()
        old = {"ecc_uncorrected": 7, "driver_events": {"Xid 48": 1}, "link_errors": {NVLINK_ERRORS: 7}}
        lines = [{"device": f"cpu{n}", "unix_seconds": now, **old} for n in range(DEVICES)]
        lines[3] |= faults.get(node.name, {}) if is_later else {}
        ports = {"mlx5_0/1": 7 + (is_later and node.name == "n5")}
        return [*lines, {"device": "host", "unix_seconds": now, "port_errors": ports}]

    monkeypatch.setattr(SimulatedNode, "read", read)
    return simulate(tmp_path, 6, 0, benchmarks="  a: {layout: all-devices}\n  b: {layout: all-devices}\n")


def unmet(run):
    clauses = (each for each in check(run, TERMS).clauses if each.outcome != "pass")
    return {each.clause: {part.name: part.found for part in each.parts} for each in clauses}


@pytest.mark.slow
def test_errors_between_two_trials_fail_the_contract_and_are_named_everywhere(run):
    label = run.results[0].devices[3].label
    assert unmet(run) == {
        "no_ecc_errors": {f"n2 {label}": "between launches"},
        "no_hardware_errors": {
            f"n3 {label}": "Xid 74 between launches",
            f"n4 {label}": "2 NVLink errors between launches",
            "n5": "errors on mlx5_0/1 between launches",
        },
    }
    assert bad_hosts(run) == {
        "n2": f"{label} counted memory errors between launches: 1 uncorrected.",
        "n3": f"{label}'s driver reported Xid 74 between launches.",
        "n4": f"{label} counted 2 NVLink errors between launches.",
        "n5": "n5's network ports counted errors between launches: 1 on mlx5_0/1.",
    }
    assert (run.folder / "report.html").read_text().count("between launches") >= 4
    assert all(audit.passed for audit in audit_run(run).verification.audits)


@pytest.mark.slow
def test_the_audit_finds_such_errors_when_a_result_leaves_them_out(run):
    [result] = [each for each in run.results if each.telemetry.port_errors_before]
    edit(run.folder / result.path / "result.json", lambda said: said["telemetry"].pop("port_errors_before"))
    edited = read_run(seal(run.folder))

    assert result.path in {each.path for each in doubtful_launches(edited, None)}
    assert "n5" in unmet(edited)["no_hardware_errors"]


@pytest.mark.slow
def test_a_resumed_run_goes_on_from_its_last_readings_unless_another_host_took_the_nodes_place(run):
    stored = stored_counters(run, {"n1": "n1", "n5": "n5", "n2": "spare"})
    now = {"device": "host", "unix_seconds": time.time(), "port_errors": {"mlx5_0/1": 8}}

    def grown(node):
        lines = stored[node].for_launch(["host"]).own_lines([now])
        return derive(lines, [GPU], None, None, False, {}, {}).port_errors_before

    assert (grown("n1"), grown("n5"), grown("n2")) == ({"mlx5_0/1": 1}, None, None)
