"""Test that slow links between a node's devices are found, reported, and held against a contract."""

from dataclasses import replace
from itertools import permutations

import pytest

from benchmarks.device_links import DESIGNS, HIDDEN, is_right, meshed, simulate, slow_device, slow_link, sound
from orchestrator import load_run
from orchestrator.report import render
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.schema.contract import Contract
from orchestrator.schema.metric import Cases
from tests.analysis.runs import check
from tests.results.runs import Bench, write_run

PAIRS = Cases(name="devices", device_pairs=True)
MATRIX = Bench("matrix", unit="GB/s", layout="all-devices", weight=0, cases=PAIRS)
CONTRACT = Contract(no_slow_links=True)


def places(faults):
    return [fault.place(several_nodes=True) for fault in faults]


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_sound_machines_raise_no_alarm_however_uneven_their_routes(design):
    assert all(is_right(design, sound, seed) for seed in range(3))
    assert simulate(design, sound, sound, sound) == ()


@pytest.mark.parametrize("speed", [slow_link, slow_device])
@pytest.mark.parametrize("name", [name for name in DESIGNS if name != HIDDEN])
def test_just_the_slow_link_or_device_is_named(name, speed):
    assert is_right(DESIGNS[name], speed, seed=0)


@pytest.mark.parametrize("across", [0.3, 0.75, 0.87])
def test_hidden_sockets_raise_no_alarm_and_hide_no_slow_device(across):
    design = DESIGNS[HIDDEN]._replace(rate=lambda a, b: 20 if a // 4 == b // 4 else 20 * across)

    assert all(is_right(design, speed, seed) for speed in (sound, slow_device) for seed in range(3))


def test_a_slow_link_that_hidden_sockets_would_explain_shows_against_another_node():
    assert places(simulate(DESIGNS[HIDDEN], slow_link, sound)) == [
        "The link between GPU 0 and GPU 2 of node0"
    ]


def test_a_link_that_is_slow_one_way_is_named_with_its_direction():
    found = simulate(DESIGNS["Full mesh, 8"], lambda a, b: 0.75 if (a, b) == (5, 2) else 1)

    assert places(found) == ["The link from GPU 5 to GPU 2 of node0"]


@pytest.mark.parametrize("left", [8, 0])
def test_a_bridge_whose_nvlinks_are_down_is_not_taken_for_another_route(left):
    broken = meshed(lambda a, b: (left if a < 2 else 12) * (a ^ b == 1))

    assert places(simulate(broken, sound)) == ["The link between GPU 0 and GPU 1 of node0"]


def test_a_route_that_is_slow_all_over_one_node_shows_against_the_other_nodes():
    def slow_sockets(a, b):
        return 0.5 if a // 4 != b // 4 else 1

    design = DESIGNS["PCIe on two sockets, 8"]

    assert simulate(design, slow_sockets) == ()
    assert {fault.node for fault in simulate(design, sound, slow_sockets)} == {"node1"}


@pytest.mark.parametrize(("arch", "route"), [("cuda", "PCIe"), ("xpu", None), ("hpu", None)])
def test_no_route_is_named_where_the_peer_links_cannot_be_read(arch, route):
    design = DESIGNS["PCIe on two sockets, 8"]
    devices = [replace(device, arch=arch) for device in design.devices]

    assert [fault.route for fault in simulate(design._replace(devices=devices), slow_link)] == [route]


def test_cards_of_a_slower_model_are_not_faults():
    design = DESIGNS["NVSwitch, 8"]
    mixed = [replace(device, name="Older") if device.index == 1 else device for device in design.devices]

    assert simulate(design._replace(devices=mixed), slow_device) == ()


def run_of(path, speed=sound, *, devices=4, bench=MATRIX, slow_node="node1", **options):
    def pairs(draft):
        rate = speed if draft.node == slow_node else sound
        draft.samples = [
            {"units": 30 * rate(a, b), "seconds": 0.1, "case": f"{a} to {b}"}
            for a, b in permutations(range(devices), 2)
            if rate(a, b)
            for _ in range(5)
        ]

    return load_run(write_run(path, [bench], devices=devices, tamper=pairs, power_watts=None, **options))


def clause_of(run, contract=CONTRACT):
    return next(
        each for each in check(run, contract).clauses if each.clause == "no_slow_links" and each.subject
    )


def test_a_slow_link_is_named_in_every_report_drawn_red_and_fails_the_contract(tmp_path):
    run = run_of(tmp_path / "run", slow_link, nodes=("node0", "node1"))
    place = "The link between GPU 0 and GPU 2 of node1"

    for format in ("text", "md", "html"):
        assert f"{place} is 50% slow" in render(run, format)
    assert '<path fill="#c2321f" d="M2 0h1v1h-1zM0 2h1v1h-1z"' in render(run, "html")
    assert "2 225.00 300.00 - 300.00" in " ".join(render(run, "text").split())  # the mean of both nodes
    assert list(bad_hosts(run)) == ["node1"]
    assert (clause_of(run).outcome, [part.name for part in clause_of(run).parts]) == ("fail", [place])


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({}, "pass"),
        ({"speed": lambda a, b: {a, b} != {0, 2}}, "inconclusive"),
        ({"speed": slow_link, "size": "debug"}, "inconclusive"),
        ({"devices": 2}, "not applicable"),
    ],
    ids=["sound", "a pair left out", "debug size", "nothing to compare"],
)
def test_the_contract_passes_only_links_that_were_compared(tmp_path, options, outcome):
    assert clause_of(run_of(tmp_path / "run", **options)).outcome == outcome


def test_a_pass_without_the_matrix_says_what_it_leaves_open(tmp_path):
    run = load_run(write_run(tmp_path / "run", [Bench("a", layout="all-devices")], devices=2, steps=25))

    assert any("Add device-to-device" in notice for notice in check(run, CONTRACT).notices)
