"""Test the clauses about a delivery's inventory and about its errors, on simulated fleets."""

import pytest

from orchestrator.analysis.check.forecast import forecast
from orchestrator.analysis.compare.differences import describe, differences
from orchestrator.analysis.verify.screen import doubtful_launches
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.reader import read_run
from orchestrator.schema.contract import Contract
from tests.analysis.runs import change_devices, check, edit, finished, seal

TERMS = Contract(no_ecc_errors=True, no_hardware_errors=True, devices={"alike": True})
QUOTED = Contract(devices={"as_quoted": True})
CARD = {
    "firmware": "96.1",
    "ecc_mode": "on",
    "power_limit_watts": 700,
    "pcie_generation": 5,
    "pcie_width": 16,
}
PORT = {"name": "mlx5_0/1", "kind": "InfiniBand", "up": True, "gigabits_per_second": 400}
NODE = {"installed_memory_mib": 2 << 20, "firmware": "1.4", "ports": [PORT]}


def read_ports(draft, errors=0):
    ends = [draft.telemetry[0]["unix_seconds"], draft.telemetry[-1]["unix_seconds"]]
    draft.telemetry[:0] = [
        {"device": "host", "unix_seconds": when, "port_errors": {"mlx5_0/1": 7 + count}}
        for when, count in zip(ends, (0, errors), strict=True)
    ]


@pytest.fixture
def fleet(tmp_path):
    """Write a run of three two-card nodes. `card` changes n1's GPU 1, `node` n1, and `fault` that card's launch."""

    def make(name="run", card=(), node=(), fault=read_ports):
        def fit_out(env):
            for record in env["nodes"]:
                record["machine"].update(NODE)
                for device in record["machine"]["devices"]:
                    device.update(CARD)
            env["nodes"][1]["machine"].update(node)
            env["nodes"][1]["machine"]["devices"][1].update(card)

        def tamper(draft):
            (fault if draft.slot == 3 else read_ports)(draft)

        folder = finished(tmp_path / name, nodes=("n0", "n1", "n2"), devices=2, repeats=1, tamper=tamper)
        edit(folder / "env.json", fit_out)
        return read_run(seal(folder))

    return make


def unmet(run, contract=TERMS, baseline=None):
    clauses = check(run, contract, baseline).clauses
    return {c.clause: (c.outcome, *(part.name for part in c.parts)) for c in clauses if c.outcome != "pass"}


def ending_with(**fields):
    return lambda draft: (draft.telemetry[-1].update(fields), read_ports(draft))


def test_a_sound_fleet_passes_with_a_few_corrected_errors_and_slightly_less_memory(fleet):
    few = ending_with(link_errors={"corrected PCIe errors": 10})
    run = fleet(node={"installed_memory_mib": (2 << 20) - 900}, fault=few)
    assert (unmet(run), run.summary.hardware, run.summary.benchmarks[0].flags) == ({}, (), ("short",))
    assert unmet(run, QUOTED, fleet("bid")) == {}


@pytest.mark.parametrize(
    ("card", "node", "kind", "is_less_than_quoted"),
    [
        ({"firmware": "96.0"}, {}, "unlike", False),
        ({"ecc_mode": "off"}, {}, "unlike", True),
        ({"power_limit_watts": 500}, {}, "unlike", True),
        ({"power_limit_watts": 750}, {}, "unlike", False),
        ({"pcie_generation": 4}, {}, "slow link", True),
        ({}, {"installed_memory_mib": 31 << 16}, "unlike", True),
        ({}, {"firmware": "1.3"}, "unlike", False),
        ({}, {"cpu": "Example CPU 8000"}, "unlike", True),
        ({}, {"ports": [PORT | {"gigabits_per_second": 200}]}, "slow link", True),
        ({}, {"ports": []}, "slow link", True),
        ({}, {"ports": [PORT, PORT | {"name": "eno1", "kind": "Ethernet"}]}, "unlike", False),
        ({"pcie_generation": 6}, {}, "unlike", False),
    ],
)
def test_the_odd_card_or_node_is_named(fleet, card, node, kind, is_less_than_quoted):
    run, bid, named = fleet(card=card, node=node), fleet("bid"), ("fail", "n1 GPU 1" if card else "n1")
    assert unmet(run) == {"devices.alike": named}
    assert (kind, named[1]) in {
        (flag.kind, flag.evidence.split(" differs")[0]) for flag in run.summary.hardware
    }
    assert list(bad_hosts(run)) == ["n1"] * (kind == "slow link")
    assert unmet(run, QUOTED, bid) == ({"devices.as_quoted": named} if is_less_than_quoted else {})


def test_compare_lists_the_settings_that_differ(fleet):
    runs = (
        fleet("a"),
        fleet("b", card={"ecc_mode": "off", "wear": {"pages_retired": 1}}, node={"firmware": "1.3"}),
    )
    assert {each.what: each.values for each in differences([describe(run) for run in runs], [{}, {}])} == {
        "Cards' ECC mode": ("on", "on, off"),
        "Cards with worn memory": (None, "1"),
        "BIOS": ("1.4", "1.4, 1.3"),
    }


@pytest.mark.parametrize("wear", [{"repair_failed": True}, {"uncorrected_errors": 9}, {"pages_retired": 1}])
def test_worn_memory_fails_without_a_new_error_and_is_known_before_the_run(fleet, wear):
    run = fleet(card={"wear": wear})
    assert unmet(run) == {"no_ecc_errors": ("fail", "n1 GPU 1")}
    foreseen = forecast(TERMS, run.plan, {node.name: node.machine for node in run.env.nodes})
    assert [(each.clause, each.outcome) for each in foreseen] == [("no_ecc_errors", "fail")]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (ending_with(driver_events={"Xid 119": 1}), ("fail", "n1 GPU 1")),
        (ending_with(link_errors={"corrected PCIe errors": 11}), ("fail", "n1 GPU 1")),
        (lambda draft: read_ports(draft, errors=1), ("fail", "n1")),
        (ending_with(driver_events=None), ("inconclusive", "n1 GPU 1")),
        (ending_with(link_errors={}), ("inconclusive", "n1 GPU 1")),
        (lambda draft: None, ("inconclusive", "n1")),
    ],
)
def test_a_new_error_fails_and_a_missing_reading_is_inconclusive(fleet, fault, expected):
    assert unmet(fleet(fault=fault)) == {"no_hardware_errors": expected}


def test_wear_that_only_a_resumed_run_saw_fails_too(fleet):
    folder = (run := fleet()).folder
    edit(
        folder / run.results[3].path / "result.json",
        lambda r: r["devices"][0].update(wear={"rows_remapped": 1}),
    )
    assert unmet(read_run(seal(folder))) == {"no_ecc_errors": ("fail", "n1 GPU 1")}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"card": {"wear": {"repair_failed": True}}}, "a failed remapping"),
        (
            {"node": {"unused_cards": [{"pci_address": "a", "kind": "GPU", "reason": "b", "lost": True}]}},
            "is lost",
        ),
        ({"fault": ending_with(driver_events={"Xid 119": 1})}, "Xid 119"),
        ({"fault": ending_with(link_errors={"corrected PCIe errors": 99})}, "97 corrected PCIe errors"),
        ({"fault": lambda draft: read_ports(draft, errors=1)}, "1 on mlx5_0/1"),
        ({"fault": ending_with(ecc_uncorrected=1)}, "1 uncorrected"),
        ({"fault": lambda draft: [line.update(throttle=["thermal"]) for line in draft.telemetry]}, "thermal"),
        (
            {"fault": lambda draft: [line.update(ecc_corrected=n) for n, line in enumerate(draft.telemetry)]},
            None,
        ),
    ],
)
def test_a_node_with_faulty_hardware_is_a_bad_host(fleet, changes, reason):
    found = bad_hosts(fleet(**changes))
    assert {node: reason in why for node, why in found.items()} == ({"n1": True} if reason else {})


def test_a_trait_that_one_card_does_not_give_is_inconclusive(fleet):
    run, named = fleet(card={"power_limit_watts": None}), ("inconclusive", "n1 GPU 1")
    assert (unmet(run), unmet(run, QUOTED, fleet("bid"))) == (
        {"devices.alike": named},
        {"devices.as_quoted": named},
    )


def test_nvlinks_without_counters_and_memory_without_a_past_are_inconclusive(tmp_path):
    folder = change_devices(finished(tmp_path / "run", repeats=1), peer_links=18, wear={})
    assert unmet(read_run(folder)) == dict.fromkeys(
        ["no_ecc_errors", "no_hardware_errors"], ("inconclusive", "GPU 0")
    )


def test_a_run_without_an_inventory_is_not_taken_for_alike(fleet):
    assert unmet(fleet(node={"ports": None}))["devices.alike"][0] == "inconclusive"


def test_the_quick_audit_clears_quiet_launches_and_not_one_that_hides_an_error(fleet):
    run = fleet(fault=ending_with(driver_events={"Xid 119": 1}))
    edit(
        run.folder / run.results[3].path / "result.json",
        lambda r: r["telemetry"]["devices"][0].update(driver_events={}),
    )
    assert [result.slot for result in doubtful_launches(read_run(run.folder), None)] == [3]
