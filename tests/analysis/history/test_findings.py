"""Test what a history finds in simulated fleets. `python -m benchmarks.history` measures how often."""

import numpy as np
import pytest

from orchestrator.analysis.history import acknowledgements
from tests.analysis.history import fleets
from tests.analysis.history.fleets import SimulatedFleet


def small(seed=0, **options):
    return SimulatedFleet(seed, **{"nodes": 6, "devices": 4, "benchmarks": 2, **options})


def standing(fleet, **options):
    return [(each.kind, each.where, each.run) for each in fleet.history(**options).standing]


def states(fleet):
    return [(each.state, each.kind, each.where) for each in fleet.history().findings]


def causes(fleet):
    return [str(cause) for each in fleet.history().standing for cause in each.causes]


def new_fingerprint(fleet, factor=0.8):
    fleet.keys = [key.model_copy(update={"fingerprint": key.fingerprint + "+"}) for key in fleet.keys]
    return fleet.changed().slow(factor)


def accept_all(fleet, path):
    history = fleet.history(acknowledgements=acknowledgements.read_acknowledgements(path))
    ids = [finding.id for finding in history.standing]
    acknowledgements.acknowledge(path, ids, history.findings, history.fleet, "known")
    return {"acknowledgements": acknowledgements.read_acknowledgements(path)}


FLEET = "all 6 nodes with Example X100"


@pytest.mark.parametrize("separate", [False, True], ids=["one run a night", "a run for each node"])
def test_a_fleet_of_256_devices_meets_the_targets(separate):
    assert not fleets.sound_nights(1, separate=separate)
    assert fleets.finds_fleet_step(1, separate=separate)
    assert fleets.finds_card_step(1, separate=separate)


@pytest.mark.parametrize(
    ("where", "scope", "named"),
    [
        ({}, "fleet", FLEET),
        ({"node": 2}, "node", "node002"),
        ({"node": 2, "device": 1}, "device", "node002 GPU 1"),
    ],
)
def test_a_step_is_one_finding_with_its_scope_date_size_and_cause(where, scope, named):
    fleet = small().nights(10).slow(0.92, **where, firmware="97").nights(3)
    (found,) = fleet.history().findings
    assert (found.kind, found.scope, found.where, found.run) == ("step", scope, named, "night10")
    assert [effect.change for effect in found.effects] == pytest.approx([-0.08, -0.08], abs=0.015)
    assert causes(fleet) == ["firmware 96.00.99 -> 97"]


def test_a_change_on_another_night_or_another_node_is_not_the_cause():
    fleet = small().nights(6).slow(1, driver="590").nights(4).slow(1, node=3, kernel="7")
    fleet.slow(0.9, node=2).celsius[:, 2] = 85
    assert causes(fleet.nights(2)) == ["temperature 65 °C -> 85 °C"]


def test_a_drift_too_slow_to_see_from_night_to_night_is_found():
    fleet = small().nights(10).nights(60, drift=0.999, node=4, device=0)
    assert [(kind, where) for kind, where, _ in standing(fleet)] == [("drift", "node004 GPU 0")]


def test_a_machine_that_sinks_from_its_first_night_does_not_pass_for_a_noisy_one():
    sinking = (small(seed, nodes=1, devices=8, benchmarks=1).nights(8, drift=0.98) for seed in range(20))
    assert all(fleet.history().standing for fleet in sinking)


def test_a_step_stands_for_as_long_as_it_lasts_and_no_longer():
    fleet = small().nights(10).slow(0.9, node=1).nights(200)
    assert standing(fleet) == [("step", "node001", "night10")]
    assert states(fleet.slow(1 / 0.9, node=1).nights(1)) == [("mended", "step", "node001")]


def test_a_step_that_is_half_regained_still_stands():
    (found,) = small().nights(10).slow(0.8).nights(3).slow(1.125).nights(3).history().standing
    assert found.effects[0].remaining == pytest.approx(-0.1, abs=0.01)


def test_losses_that_are_each_nearly_regained_do_not_pile_up_unseen():
    fleet = small(noise=0.004).nights(10)
    for _ in range(4):
        fleet.slow(0.9, node=1).nights(5).slow(0.985 / 0.9, node=1).nights(5)
    assert {where for _, where, _ in standing(fleet)} == {"node001"}


def test_a_gain_is_no_regression_but_losing_it_is():
    fleet = small().nights(10).slow(1.1).nights(5)
    assert states(fleet) == [("noted", "improvement", FLEET)]
    assert standing(fleet.slow(1 / 1.1).nights(1)) == [("step", FLEET, "night15")]


def test_the_end_of_one_lucky_night_is_no_regression():
    assert not standing(small().nights(10).slow(1.1).nights(1).slow(1 / 1.1).nights(3))


def test_a_noisy_machine_is_judged_by_its_own_noise():
    noisy = [small(seed, nodes=1, devices=1, noise=0.08).nights(20) for seed in range(10)]
    assert sum(fleet.history().exit_code for fleet in noisy) <= 1
    assert standing(noisy[0].slow(0.5).nights(1)) == [("step", "node000 GPU 0", "night20")]


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 1), (1, 2), (2, 2), (3, 3)])
@pytest.mark.parametrize(("nodes", "devices"), [(1, 1), (1, 2), (2, 2), (1, 8), (4, 1)])
def test_a_run_or_two_before_and_after_show_a_large_step(nodes, devices, before, after):
    fleet = small(nodes=nodes, devices=devices).nights(before).slow(0.88, driver="590").nights(after)
    (found,) = fleet.history().standing
    assert (found.run, len(found.subjects)) == (f"night{before}", nodes * devices)


@pytest.mark.parametrize(("nodes", "devices"), [(1, 2), (2, 1)])
def test_the_step_of_one_card_of_two_is_not_taken_for_their_noise(nodes, devices):
    fleet = small(nodes=nodes, devices=devices).nights(1).slow(0.25, node=0, device=0).nights(1)
    assert standing(fleet) == [("step", "node000 GPU 0", "night1")]


@pytest.mark.parametrize(("factor", "kind"), [(1.1, "step"), (0.9, "improvement")])
def test_a_metric_of_which_less_is_better_regresses_upwards(factor, kind):
    fleet = small()
    fleet.keys = [key.model_copy(update={"better": "lower", "unit": "ms"}) for key in fleet.keys]
    (found,) = fleet.nights(10).slow(factor).nights(3).history().findings
    assert (found.kind, found.effects[0].change) == (kind, pytest.approx(factor - 1, abs=0.01))


def test_a_slow_card_is_followed_into_another_node():
    fleet = small().nights(10).slow(0.9, node=0, device=0).nights(3).swap((0, 0), (5, 3)).nights(5)
    (found,) = fleet.history().findings
    assert (found.state, found.subjects, found.run) == ("standing", ("GPU-000-0",), "night10")
    assert found.nodes == ("node005",) and found.where == "node005 GPU 3 (then node000 GPU 0)"


@pytest.mark.parametrize(("factor", "expected"), [(1, []), (0.9, ["card GPU-000-0 -> GPU-new"])])
def test_replacing_a_slow_card_mends_it_unless_the_new_one_is_slow(factor, expected):
    fleet = small().nights(10).slow(0.8, node=0, device=0).nights(3)
    fleet.ids[0][0] = "GPU-new"
    assert causes(fleet.changed().slow(factor / 0.8, node=0, device=0).nights(3)) == expected


def test_a_card_that_left_during_a_step_of_the_fleet_is_mended_with_the_fleet():
    fleet = small().nights(10).slow(0.9).nights(3)
    fleet.ids[0][0] = "GPU-new"
    assert not standing(fleet.changed().nights(3).slow(1 / 0.9).nights(3))


def test_a_driver_that_renames_the_model_does_not_hide_its_own_step():
    fleet = small().nights(10)
    fleet.model = "ACME Example X100"
    assert causes(fleet.slow(0.95, driver="590").nights(1)) == ["driver 580.65 -> 590"]


def test_a_new_fingerprint_is_a_marked_break_and_no_regression():
    history = new_fingerprint(small().nights(10)).nights(3).history()
    assert not history.findings
    assert [(e.text, e.run) for e in history.inventory.events] == [
        ("break: fingerprint f1 -> f1+", "night10")
    ]


def test_a_break_does_not_hide_a_card_that_fell_behind_its_peers():
    fleet = new_fingerprint(small().nights(10)).slow(0.85, node=1, device=2, power_limit="500 W").nights(3)
    assert standing(fleet) == [("step", "node001 GPU 2", "night10")]
    assert causes(fleet) == ["power limit 700 W -> 500 W"]


@pytest.mark.parametrize("where", [{}, {"node": 3}], ids=["fleet", "node"])
def test_a_step_outlasts_a_break_and_can_be_mended_after_it(where):
    fleet = new_fingerprint(small().nights(10).slow(0.9, **where).nights(3)).nights(10)
    assert [run for _, _, run in standing(fleet)] == ["night10"]
    assert [state for state, _, _ in states(fleet.slow(1 / 0.9, **where).nights(3))] == ["mended"]


def test_a_node_that_is_mended_on_the_night_of_a_break_is_seen_to_be():
    fleet = new_fingerprint(small().nights(10).slow(0.9, node=3).nights(3)).slow(1 / 0.9, node=3)
    assert states(fleet.nights(3)) == [("mended", "step", "node003")]


def test_a_benchmark_that_began_to_fail_stands_until_it_passes():
    fleet = small().nights(4).slow(1, node=1, driver="590")
    fleet.failing[0, 1] = True
    assert standing(fleet.nights(3)) == [("failure", "node001", "night4")]
    assert causes(fleet) == ["driver 580.65 -> 590"]
    fleet.failing[:] = False
    assert states(fleet.nights(1)) == [("mended", "failure", "node001")]


def test_a_benchmark_that_an_update_of_its_own_broke_is_a_finding():
    fleet = new_fingerprint(small().nights(4))
    fleet.failing[0] = True
    assert standing(fleet.nights(1)) == [("failure", FLEET, "night4")]


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(
    ("lost", "where"), [(np.s_[:, 2], "node002"), (np.s_[:, 2, 3], "node002 GPU 3"), (np.s_[1, 2], "node002")]
)
def test_a_node_a_card_or_a_benchmark_that_is_gone_is_missing_until_it_returns(lost, where, separate):
    fleet = small(separate=separate).nights(10)
    fleet.running[lost] = False
    assert [found[:2] for found in standing(fleet.nights(2))] == [("missing", where)]
    fleet.running[:] = True
    assert not standing(fleet.nights(1))


def test_a_driver_that_is_rolled_out_over_several_nights_is_found_on_the_nodes_that_have_it():
    fleet = small(nodes=12).nights(10)
    for first in (0, 4):
        fleet.slow(0.94, node=slice(first, first + 4), driver="590").nights(2)
    found = sorted((each.run, each.nodes) for each in fleet.history().standing)
    assert found == [("night10", tuple(fleet.nodes[:4])), ("night12", tuple(fleet.nodes[4:8]))]


def test_a_small_loss_that_is_rolled_out_node_by_node_has_its_cause():
    fleet = small(nodes=16, devices=8).nights(100)
    for node in range(16):
        fleet.slow(0.985, node=node, driver="590").nights(1)
    assert causes(fleet.nights(100)) == ["driver 580.65 -> 590 (being rolled out)"]


def test_new_nodes_that_are_a_little_slower_do_not_make_the_fleet_slower():
    fleet = small(nodes=12).slow(0.96, node=slice(4, None))
    fleet.running[:, 4:] = False
    fleet.nights(10).running[:] = True
    assert not standing(fleet.nights(3))


def test_an_acknowledged_step_stays_so_and_does_not_cover_the_next(tmp_path):
    fleet = small().nights(10).slow(0.95).nights(1)
    accepted = accept_all(fleet, tmp_path / "acknowledged.json")
    assert not standing(fleet, **accepted)
    assert standing(fleet.slow(0.95).nights(1), **accepted) == [("step", FLEET, "night11")]
    accepted = accept_all(fleet, tmp_path / "acknowledged.json")
    assert not standing(fleet.nights(30), **accepted)


def test_an_acknowledged_drift_stands_again_if_it_goes_on(tmp_path):
    fleet = small().nights(10).nights(40, drift=0.998, node=4)
    accepted = accept_all(fleet, tmp_path / "acknowledged.json")
    assert not standing(fleet.nights(1, drift=0.998, node=4), **accepted)
    assert [where for _, where, _ in standing(fleet.nights(30, drift=0.998, node=4), **accepted)] == [
        "node004"
    ]


def test_an_acknowledged_failure_does_not_cover_a_later_one(tmp_path):
    fleet = small().nights(4)
    fleet.failing[0, 1, 1] = True
    accepted = accept_all(fleet.nights(1), tmp_path / "acknowledged.json")
    assert not standing(fleet.nights(2), **accepted)
    for failing in (False, True):
        fleet.failing[0, 1, 1] = failing
        fleet.nights(1)
    assert standing(fleet, **accepted) == [("failure", "node001 GPU 1", "night8")]


@pytest.mark.parametrize(("count", "factor"), [(2, 0.95), (4, 0.95), (4, 0.8), (6, 0.8)])
def test_the_sound_cards_of_a_node_are_not_blamed_with_the_slow_ones(count, factor):
    fleet = small(1, nodes=1, devices=8).nights(10).slow(factor, device=slice(count)).nights(3)
    found = fleet.history().standing
    assert {card for each in found for card in each.subjects} == set(fleet.ids[0][:count])
    assert found[0].effects[0].change == pytest.approx(factor - 1, abs=0.015)


def test_a_card_that_is_slow_every_other_night_is_not_excused_as_noisy():
    fleet = small().nights(3)
    for _ in range(10):
        fleet.slow(0.8, node=1, device=1).nights(1).slow(1.25, node=1, device=1).nights(1)
    assert standing(fleet.slow(0.8, node=1, device=1).nights(1)) == [("step", "node001 GPU 1", "night23")]


@pytest.mark.slow
def test_sound_nodes_of_four_cards_seldom_raise_an_alarm():
    assert sum(small(seed, nodes=32).nights(12).history().exit_code for seed in range(60)) <= 5


@pytest.mark.slow
def test_the_noisier_cards_of_a_fleet_are_not_blamed_for_their_noise():
    def alarm(seed):
        fleet = SimulatedFleet(seed, benchmarks=1)
        fleet.own_noise *= fleet.random.lognormal(0, 0.3, fleet.shape)
        return any(each.scope == "device" for each in fleet.nights(13).history().standing)

    assert sum(map(alarm, range(40))) <= 2


def test_a_small_step_that_each_benchmark_shows_on_another_night_is_one_finding_to_acknowledge(tmp_path):
    fleet = small(2, devices=8, benchmarks=8).nights(10).slow(0.97, node=1, device=1).nights(3)
    (early,) = fleet.history().standing
    accepted = accept_all(fleet, tmp_path / "acknowledged.json")
    (late,) = fleet.nights(25).history().standing
    assert len(early.effects) < len(late.effects) == 8
    assert not standing(fleet, **accepted)


def test_an_acknowledgement_does_not_cover_another_finding_of_the_same_card(tmp_path):
    fleet, path = small().nights(10).slow(0.8, 0, 1, 1).nights(1), tmp_path / "acknowledged.json"
    history = fleet.slow(0.9, 1, 1, 1, power_limit="500 W").nights(3).history()
    acknowledgements.acknowledge(path, [history.standing[0].id], history.findings, history.fleet, "")
    left = standing(fleet, acknowledgements=acknowledgements.read_acknowledgements(path))
    assert left == [("step", "node001 GPU 1", "night11")]


def test_a_second_look_at_some_nodes_does_not_make_the_others_missing():
    fleet = small().nights(1)
    fleet.running[:, 4:] = False
    assert not standing(fleet.nights(1))
