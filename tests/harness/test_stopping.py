import math
import random
from dataclasses import replace
from itertools import chain, count, groupby, repeat

import pytest

from benchmarks.simulation import grouped, take_samples
from orchestrator.harness import Measure
from orchestrator.harness.sample_checks import flags
from orchestrator.harness.statistics import Sample, cold_rate, estimate
from orchestrator.harness.stopping import StoppingRule

ACCELERATOR = Measure.for_size("standard", accelerator=True)


def seconds(samples, phase="measure"):
    return sum(sample.seconds for sample in samples if sample.phase == phase)


def phases(samples):
    return [phase for phase, _ in groupby(sample.phase for sample in samples)]


def test_a_steady_launch_stops_soon_after_thirty_seconds_and_twenty_steps():
    assert 30 <= seconds(take_samples(repeat(0.1), Measure())) < 34
    assert len(take_samples(repeat(5), Measure())) in (20, 21, 22)


def test_a_launch_that_never_settles_stops_at_the_limit_with_a_flag():
    samples = take_samples((0.1 + step / 10_000 for step in count()), Measure())
    assert seconds(samples) == pytest.approx(180, abs=1)
    assert "drifting" in flags(estimate(samples), Measure())


def test_a_tighter_target_measures_for_longer():
    def noisy():
        rng = random.Random(0)
        return (rng.gauss(0.1, 0.005) for _ in count())

    assert seconds(take_samples(noisy(), Measure(target_error=0.003))) > 2 * seconds(
        take_samples(noisy(), Measure())
    )


def test_a_compilation_longer_than_the_limit_leaves_the_whole_limit_for_measuring():
    found = estimate(take_samples(chain([400], repeat(0.1)), Measure()))
    assert found.rate == pytest.approx(10)
    assert found.seconds >= 30


@pytest.mark.parametrize("duration", [5, 600, 86_400])
def test_a_burn_in_lasts_its_duration_and_keeps_its_samples_few(duration):
    samples = take_samples(repeat(0.5), Measure(duration_seconds=duration))
    assert seconds(samples) == pytest.approx(duration, rel=0.01, abs=0.5)
    assert len(samples) < 20_000


@pytest.mark.parametrize(("step", "longest"), [(1e-5, 1.5), (0.01, 1.5), (4, 12)])
def test_debug_size_stops_within_seconds_and_never_heats(step, longest):
    samples = take_samples(repeat(step), Measure.for_size("debug", accelerator=True))
    assert phases(samples) == ["measure"]
    assert seconds(samples) <= longest
    assert 3 <= len(samples) < 20  # From 20, a busy test machine could pass for a climbing rate.


def test_short_steps_are_grouped_and_the_first_stands_alone():
    samples = take_samples(repeat(0.001), Measure())
    assert (samples[0].steps, samples[-1].steps) == (1, pytest.approx(250, abs=1))


def test_cold_devices_are_heated_until_their_rate_is_level():
    samples = take_samples((0.1 / (1 + 0.09 * math.exp(-step / 250)) for step in count()), ACCELERATOR)
    assert phases(samples) == ["heat", "measure"]
    assert 60 < seconds(samples, "heat") < 100
    assert estimate(samples).rate == pytest.approx(10, rel=0.003)
    assert cold_rate(samples) == pytest.approx(10.82, rel=0.005)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("frozen", [[44], [100], [44, 600]], ids=str)
def test_a_freeze_counts_though_the_rate_around_it_still_drifts(frozen, seed):
    rng, rule, now = random.Random(seed), StoppingRule(ACCELERATOR), 0.0
    while rule.running:
        step = 0.25 / (1 + 0.035 * math.exp(-now / 45)) * rng.gauss(1, 0.002)
        step += 3 * (len(rule.measured) in frozen)
        now += step
        rule.observe(Sample(1, step), {"warming", "hot"} if now > 110 else {"warming"})
    found = rule.estimate()
    assert found.warmup_samples <= frozen[0] and found.rate < 0.99 * 4
    assert flags(found, ACCELERATOR)


def test_heating_gives_up_after_five_minutes():
    samples = take_samples((0.1 + step / 100_000 for step in count()), ACCELERATOR)
    assert seconds(samples, "heat") == pytest.approx(300, abs=1)


@pytest.mark.parametrize(("pause", "first_step", "heats"), [(1, 1, False), (4, 0.1, True), (2, 30, True)])
def test_a_later_case_heats_again_after_a_pause_which_compilation_lengthens(pause, first_step, heats):
    samples = take_samples(chain([first_step], repeat(0.1)), ACCELERATOR, pause_seconds=pause)
    assert ("heat" in phases(samples)) == heats


@pytest.mark.parametrize(("heard", "heating"), [((), 60), (("warming", "hot"), 20), (("warming",), 300)])
def test_a_level_rate_heats_briefly_only_if_the_temperature_is_level_too(heard, heating):
    samples = list(grouped(repeat(0.05), StoppingRule(ACCELERATOR), heard))
    assert seconds(samples, "heat") == pytest.approx(heating, abs=1)


def test_a_hot_device_whose_rate_still_falls_goes_on_heating():
    steps = (0.1 / (1 + 0.05 * math.exp(-step / 400)) for step in count())
    assert estimate(list(grouped(steps, StoppingRule(ACCELERATOR), ["hot"]))).rate == pytest.approx(
        10, rel=0.003
    )


@pytest.mark.parametrize("heard", [(), ["hot"]])
@pytest.mark.parametrize(("step", "slow_steps"), [(0.01, 2000), (0.1, 200), (0.3, 199), (0.3, 230), (2, 30)])
def test_a_flat_warm_up_is_never_the_rate(heard, step, slow_steps):
    steps = chain(repeat(2 * step, slow_steps), repeat(step))
    found = estimate(list(grouped(steps, StoppingRule(ACCELERATOR), heard)))
    assert found.rate == pytest.approx(1 / step, rel=0.001)


def test_heating_that_is_cut_short_leaves_its_drift_in_the_interval_and_a_flag():
    quick = replace(ACCELERATOR, max_heat_seconds=20, duration_seconds=20)
    samples = take_samples((0.1 / (1 + 0.04 * math.exp(-step / 500)) for step in count()), quick)
    found, before = estimate(samples), estimate(samples, method=2)
    assert found.rate > 10.15 and found.ci95[0] < 10 < before.ci95[0]
    assert "with heat" in flags(found, quick)["drifting"]


def test_a_copy_holds_until_go_and_again_until_stop():
    rule = StoppingRule(Measure(), handshake=True)

    def run(steps, heard):
        return [rule.observe(Sample(1, 1), heard) for _ in range(steps)]

    assert (phases(run(500, [])), rule.said) == (["hold"], {"ready"})
    samples = run(500, ["go"])
    assert (phases(samples), rule.said) == (["hold", "measure", "hold"], {"ready", "enough"})
    assert 30 <= seconds(samples) < 34
    assert rule.running
    run(1, ["go", "stop"])
    assert not rule.running


def test_a_cold_copy_is_not_ready_until_it_is_hot():
    rule = StoppingRule(ACCELERATOR, handshake=True)
    seen = [(rule.observe(Sample(1, 1)).phase, "ready" in rule.said) for _ in range(130)]
    assert seen[:50] == [("heat", False)] * 50
    assert seen[-1] == ("hold", True)


def observed_for(measure, step_seconds):
    """How long a launch measures, with one observation of `wait` in each step."""
    rule = StoppingRule(measure)
    while rule.running:
        steps = rule.group_steps
        rule.observe(Sample(steps, steps * step_seconds, steps), observed={"wait": steps})
    return seconds(rule.measured)


@pytest.mark.parametrize(
    "size, needed, step_seconds, least, most",
    [
        ("standard", False, 0.2, 91.8, 102),
        ("standard", False, 1, 30, 34),  # they would not come in time
        ("debug", False, 0.02, 0.8, 1.5),
        ("debug", True, 0.02, 9.18, 9.6),
        ("debug", True, 1, 1, 4),
    ],
)
def test_the_meter_waits_for_the_observations_of_a_p99_if_they_can_come(
    size, needed, step_seconds, least, most
):
    counts = {"wanted_observations": {"wait": 459}, "needed_observations": {"wait": 459} if needed else {}}
    assert least <= observed_for(replace(Measure.for_size(size, False), **counts), step_seconds) <= most
