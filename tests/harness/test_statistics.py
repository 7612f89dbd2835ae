import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import simulation
from orchestrator.harness import Measure
from orchestrator.harness.sample_checks import faults, flags
from orchestrator.harness.statistics import Sample, cold_rate, estimate
from tests import support


def timed(seconds, phase="measure"):
    return [Sample(1, each, phase=phase) for each in seconds]


@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_equal_samples_give_the_obvious_rate_and_none_is_warm_up(count):
    found = estimate([Sample(256, 0.2)] * count)
    assert (found.rate, found.warmup_samples) == (pytest.approx(1280), 0)
    assert found.ci95 == (pytest.approx((1280, 1280)) if count > 1 else None)


@pytest.mark.parametrize("seconds", [[1, 3], [3, 1], [1, 3, 2], [3, 1, 3, 1], [1, 3] * 20])
def test_the_rate_is_work_over_time_and_not_a_mean_of_rates(seconds):
    assert estimate(timed(seconds)).rate == pytest.approx(0.5)


def test_only_the_measure_phase_counts():
    assert estimate(timed([1] * 9, "heat") + timed([2] * 4) + timed([1] * 9, "hold")).rate == 0.5
    assert estimate(timed([1] * 9, "hold")) is None


@pytest.mark.parametrize(
    ("start", "steady"),
    [([30], 2), ([9, 5, 2, 1.2], 10), ([2] * 20, 20), ([0.1] * 8, 40), ([1] * 7 + [20], 40)],
)
def test_a_slow_or_fast_start_and_a_lone_early_stall_are_warm_up(start, steady):
    found = estimate(timed(start + [1] * steady))
    assert (found.rate, found.warmup_samples, found.warmup_seconds) == (
        1,
        len(start),
        pytest.approx(sum(start)),
    )


@pytest.mark.parametrize("offset", range(10))
@pytest.mark.parametrize("length", [40, 47, 200])
def test_recurring_stalls_count_at_their_true_share_wherever_the_trace_cuts_them(offset, length):
    cycles = [3.5 if step % 10 == offset else 1 for step in range(length)]
    assert estimate(timed([60, 4, 2, *cycles])).rate == pytest.approx(0.8)


def test_a_late_stall_counts_and_does_not_hide_the_warm_up():
    found = estimate(timed([5] + [1] * 70 + [100] + [1] * 29))
    assert (found.warmup_samples, found.rate) == (1, pytest.approx(100 / 199))


@pytest.mark.parametrize("freeze", [[3], [0.4] * 8, [1, 0.3, 2]])
@pytest.mark.parametrize(("heated", "steady"), [(0, 44), (40, 0), (40, 3)])
def test_a_freeze_after_steady_steps_counts_and_is_flagged(freeze, heated, steady):
    rng = random.Random(0)
    jittery = [rng.gauss(0.3, 0.001) for _ in range(heated + 99)]
    samples = timed(jittery[:heated], "hold") + timed([*jittery[:steady], *freeze, *jittery[steady:99]])
    found, before = estimate(samples), estimate(samples, method=2)
    assert found.warmup_samples == 0 and "noisy" in flags(found, Measure())
    assert before.warmup_samples >= steady + len(freeze) and before.rate > 1.02 * found.rate


def test_keeping_whole_cycles_of_stalls_never_cuts_a_freeze():
    seconds = [3.5 if step % 30 == 25 else 0.25 for step in range(140)]
    seconds[12] = 20
    assert estimate(timed(seconds)).warmup_samples <= 12


def test_regular_stalls_do_not_widen_the_interval():
    samples = timed([3.5 if step % 23 == 9 else 0.25 for step in range(140)])
    assert estimate(samples).error < 0.01 < estimate(samples, method=2).error


def test_a_slowdown_in_the_course_of_a_burn_in_is_drift_and_not_warm_up():
    found = estimate(timed([5] * 300 + [6] * 500))
    assert found.warmup_seconds < 310
    assert "drifting" in flags(found, Measure(duration_seconds=4500))


def test_the_cold_rate_is_that_of_the_first_seconds_after_the_software_has_warmed():
    heat = timed([20, 3, 2] + [0.9] * 10 + [1] * 100, "heat")
    assert cold_rate(heat + timed([1] * 30)) == pytest.approx(1 / 0.9)
    assert cold_rate(timed([1] * 30)) is None


@given(
    st.lists(
        st.builds(Sample, st.floats(1e-29, 1e29), st.floats(1e-29, 1e29), st.integers(1, 10**6)), min_size=1
    )
)
def test_any_sound_samples_give_a_rate_between_their_slowest_and_fastest(samples):
    found, rates = estimate(samples), [sample.units / sample.seconds for sample in samples]
    assert min(rates) * 0.999 <= found.rate <= max(rates) * 1.001
    assert found.samples + found.warmup_samples == len(samples)
    assert found.ci95 is None or 0 <= found.ci95[0] <= found.rate <= found.ci95[1] < float("inf")


def test_the_choice_of_unit_changes_nothing_but_the_scale():
    rng = random.Random(1)
    seconds = [3, 2] + [rng.gauss(1, 0.05) for _ in range(99)]
    plain, scaled = estimate(timed(seconds)), estimate([Sample(1e12, each / 1000) for each in seconds])
    assert (scaled.rate / 1e15, scaled.error) == pytest.approx((plain.rate, plain.error))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["steady", "stalls"])
def test_simulated_launches_find_the_true_rate_and_their_intervals_cover_it(scenario):
    outcomes = [simulation.simulate(scenario, seed) for seed in range(100)]
    assert fmean(outcome.miss < 0.01 for outcome in outcomes) >= 0.95
    assert fmean(outcome.covered for outcome in outcomes) >= 0.9
    assert fmean(outcome.width_ratio <= 2 for outcome in outcomes) >= 0.95
    if scenario == "steady":
        assert fmean(outcome.early for outcome in outcomes) >= 0.9


@pytest.mark.slow
def test_stalls_at_random_defeat_the_target_but_the_interval_says_so():
    outcomes = [simulation.simulate("random-stalls", seed) for seed in range(100)]
    assert fmean(outcome.covered for outcome in outcomes) >= 0.9
    assert fmean(outcome.miss < 0.01 or outcome.flagged for outcome in outcomes) >= 0.9


@pytest.fixture(scope="module")
def traces():
    return simulation.recorded_traces(support.recorded("milabench/l40s-run.zip"))


def test_recorded_gpu_traces_give_their_sustained_rate(traces):
    steady = [trace for trace in traces.values() if trace.is_steady]
    assert len(steady) > 90
    assert fmean(abs(trace.replay_whole() - 1) < 0.01 for trace in steady) >= 0.98
    assert fmean(abs(trace.replay_stopping()[0] - 1) < 0.01 for trace in steady) >= 0.9


def test_the_recorded_counters_that_never_reset_and_no_others_are_faults(traces):
    found = {name: faults(timed(trace.steps(1)), wall_seconds=1e12) for name, trace in traces.items()}
    assert {name for name in found if found[name]} == {name for name in traces if name[:3] in ("dqn", "ppo")}
    assert [fault.name for fault in found["ppo.D0"]] == ["climbing-rate"]
