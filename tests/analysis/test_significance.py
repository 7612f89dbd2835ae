import math
import random
from statistics import fmean

import pytest

from orchestrator.analysis.check.spread import shortfalls
from orchestrator.analysis.significance import TrialFigures, combined, ratio


def figures(*trials):
    return TrialFigures(fmean(trials), trials)


def noisy(chance, rate, noise=0.01, repeats=3):
    return [rate * math.exp(chance.gauss(0, noise)) for _ in range(repeats)]


def simulated_ratios(gap, noise, benchmarks=1000):
    chance = random.Random(7)
    pairs = ((noisy(chance, 100 * (1 + gap), noise), noisy(chance, 100, noise)) for _ in range(benchmarks))
    return [ratio(figures(*ours), figures(*theirs)) for ours, theirs in pairs]


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_equal_machines_get_a_winner_in_at_most_one_benchmark_in_twenty(noise):
    assert fmean(each.verdict != "no clear difference" for each in simulated_ratios(0, noise)) <= 0.05


def test_a_true_gap_of_five_percent_is_found_and_covered_by_its_interval():
    ratios = simulated_ratios(0.05, 0.01)
    assert fmean(each.verdict == "faster" for each in ratios) >= 0.95
    assert 0.94 <= fmean(each.ci95[0] <= 1.05 <= each.ci95[1] for each in ratios) <= 0.985


def test_the_p_value_and_interval_are_scipys_on_log_scores():
    from scipy.stats import ttest_ind

    ours, theirs = (108, 111, 104), (100, 101, 99.5, 98)
    expected = ttest_ind([*map(math.log, ours)], [*map(math.log, theirs)], equal_var=False)
    found = ratio(figures(*ours), figures(*theirs))
    assert found.p == pytest.approx(expected.pvalue)
    assert found.ci95 == pytest.approx([*map(math.exp, expected.confidence_interval())], rel=1e-3)


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        ((103, 103.1, 102.9), "faster"),
        ((97, 97.1, 96.9), "slower"),
        ((101.5, 101.6, 101.4), "no clear difference"),
        ((90, 110, 130), "no clear difference"),
        ((200, 200.1), "indicative"),
        ((200,), "indicative"),
    ],
)
def test_a_winner_needs_three_trials_a_small_p_and_a_gap(ours, verdict):
    assert ratio(figures(*ours), figures(100, 100.1, 99.9)).verdict == verdict


def test_single_trials_pass_their_own_errors_on():
    found = ratio(TrialFigures(2, (2,), error=0.03), TrialFigures(1, (1,), error=0.04))
    assert found.ci95 == pytest.approx((2 * math.exp(-0.05), 2 * math.exp(0.05)))
    assert ratio(TrialFigures(2), TrialFigures(1)).ci95 is None


def test_each_round_of_trials_gives_one_weighted_score():
    assert combined([(figures(1, 8), 2), (figures(8, 1), 1)]).trials == pytest.approx((2, 4))


@pytest.mark.parametrize(("devices", "slow_pct"), [(2, 5), (8, 0), (8, 5), (64, 0)])
def test_the_interval_of_a_spread_holds_the_truth_however_many_devices_there_are(devices, slow_pct):
    chance = random.Random(3)
    rates = [100 - slow_pct] + [100] * (devices - 1)
    found = [shortfalls({n: noisy(chance, rate) for n, rate in enumerate(rates)})[0] for _ in range(300)]
    assert fmean(each.ci95[0] <= slow_pct <= each.ci95[1] for each in found) >= 0.93


def test_a_slow_spell_of_the_whole_machine_does_not_widen_a_spread():
    found = shortfalls({0: [100, 50, 110], 1: [90, 45, 99]})[0]
    assert (found.device, found.ci95) == (1, pytest.approx((10, 10)))
