"""orch's verdict on temperatures, and whole runs that are heated by it."""

import math

import pytest

from benchmarks import whole_runs
from orchestrator.execution.temperatures import Temperatures
from orchestrator.harness import Measure
from orchestrator.results.forecast import LIKELY_HEAT_SECONDS, LIKELY_NODE_HEAT_SECONDS


def rising(seconds):
    return round(60 - 24 * math.exp(-seconds / 50))


def first_told(*devices):
    """When each signal is first given to a job whose devices, which idled at 26 °C, have these readings."""
    temperatures, told = Temperatures(), {}
    for second in range(-1, 300):
        for node, reading in enumerate(devices):
            celsius = reading(max(second, 0)) if second >= 0 or reading(0) in (None, 0) else 26
            line = {"device": "0", "temperature_celsius": celsius}
            temperatures.note(f"node{node}", [line], second if second >= 0 else None)
        told.setdefault(temperatures.signal(len(devices), second), second)
    del told[None]
    return told


def test_a_card_is_hot_when_it_has_two_degrees_left_to_rise():
    assert first_told(rising) == {"warming": 20, "hot": pytest.approx(50 * math.log(24 / 2), abs=15)}


def test_a_card_that_is_level_under_its_load_is_hot_at_once():
    assert first_told(lambda _: 60) == {"hot": 20}


def test_a_job_is_hot_when_its_last_device_is():
    assert first_told(lambda _: 60, rising)["hot"] == first_told(rising)["hot"]


def test_a_card_that_never_stops_rising_is_never_hot():
    assert "hot" not in first_told(lambda seconds: round(40 + seconds / 6))


@pytest.mark.parametrize("reading", [None, 0])
def test_a_missing_or_stuck_sensor_shows_no_card_hot(reading):
    assert first_told(lambda _: 60, lambda _: reading) == {}


@pytest.mark.slow
@pytest.mark.parametrize("sensors", [True, False])
@pytest.mark.parametrize("card", ["L40S", "strong droop, noisy"])
def test_whole_runs_are_measured_at_the_sustained_rate_in_three_minutes_a_launch(card, sensors):
    found = whole_runs.simulate_runs(whole_runs.CARDS[card], 5, sensors=sensors)
    assert abs(found.bias) < 0.003 and found.within_1_pct >= 0.98 and found.seconds <= 180
    assert found.covered >= 0.9 and found.half_width < 0.006
    assert found.heating_seconds == pytest.approx(LIKELY_HEAT_SECONDS, rel=0.2)


@pytest.mark.slow
def test_the_estimate_of_a_runs_time_allows_for_the_heating_of_a_whole_node(monkeypatch):
    monkeypatch.setattr(whole_runs, "LAUNCHES_A_RUN", 5)
    found = whole_runs.simulate_runs(whole_runs.CARDS["L40S"], 1, cards=8)
    assert found.heating_seconds == pytest.approx(LIKELY_NODE_HEAT_SECONDS, rel=0.1)


@pytest.mark.parametrize("gap_seconds", [5, 120])
def test_a_card_is_measured_hot_however_long_it_stood_idle(monkeypatch, gap_seconds):
    monkeypatch.setattr(whole_runs, "GAP_SECONDS", (gap_seconds, gap_seconds))
    monkeypatch.setattr(whole_runs, "LAUNCHES_A_RUN", 3)
    assert whole_runs.simulate_runs(whole_runs.CARDS["L40S"], 1).worst < 0.005


def test_the_simulation_shows_the_bias_of_cards_that_are_not_heated(monkeypatch):
    monkeypatch.setattr(Measure, "for_size", lambda *_, **__: Measure())
    assert whole_runs.simulate_runs(whole_runs.CARDS["L40S"], 1).bias > 0.01
