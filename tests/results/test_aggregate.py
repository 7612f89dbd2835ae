import math
import statistics

import pytest
from scipy import stats

from orchestrator.harness import Measure
from orchestrator.results.reader import load_run
from orchestrator.results.score import geometric_mean
from tests.results.runs import Bench, write_run
from tests.results.tampers import drooping


@pytest.fixture
def summarized(tmp_path_factory):
    def summarized(benches=None, **options):
        path = tmp_path_factory.mktemp("aggregate") / "run"
        options = {"run_id": "fixed", "power_watts": None, **options}
        return load_run(write_run(path, benches, published=False, **options)).summary

    return summarized


def failing(benchmark, status="failed", **where):
    def tamper(draft):
        if draft.benchmark == benchmark and all(getattr(draft, key) == value for key, value in where.items()):
            draft.fail(status)

    return tamper


def test_perf_is_the_mean_of_launches_and_a_per_device_score_is_their_sum(summarized):
    summary = summarized(
        [Bench("copies", 100), Bench("job", 350, layout="all-devices")], devices=4, speed={0: 1.04}
    )
    copies, job = summary.benchmarks
    assert (copies.n, copies.ngpu, copies.perf, copies.score) == pytest.approx((4, 1, 101, 404))
    assert (job.n, job.ngpu, job.perf, job.score) == pytest.approx((1, 4, 350, 350))
    assert (summary.verdict, summary.exit_code, summary.failure_rate) == ("PASS", 0, 0)


def test_the_score_is_the_weighted_geometric_mean(summarized):
    summary = summarized([Bench("a", 16, weight=3), Bench("b", 10_000), Bench("c", 7, weight=0)])
    assert (summary.score, summary.partial_score, summary.missing) == (pytest.approx(80), None, ())
    assert geometric_mean([(7, 0)]) is None


def test_one_dead_device_leaves_no_figure_and_only_a_partial_score(summarized):
    benches = [Bench("a", 100), Bench("b", 400)]
    summary = summarized(benches, devices=2, tamper=failing("a", "oom", slot=1))
    a = summary.benchmark("a")
    assert (a.status, a.n, a.fail, a.perf, a.score, a.ci95, a.peak_memory_mib) == ("oom", 2, 1, *[None] * 4)
    assert "GPU 1" in a.reason and a.logs[0] == "a/r1-s1-a1/output.log"
    assert (summary.score, summary.partial_score, summary.missing) == (None, pytest.approx(800), ("a",))
    assert (summary.verdict, summary.exit_code, summary.failure_rate) == ("FAIL", 1, 0.25)
    assert summary.score_set == summarized(benches[1:]).score_set != summarized(benches).score_set


def test_a_failure_with_no_weight_keeps_the_score_but_fails_the_run(summarized):
    summary = summarized([Bench("a", 100), Bench("extra", weight=0)], tamper=failing("extra"))
    assert (summary.score, summary.verdict) == (pytest.approx(100), "FAIL")


def test_the_score_set_covers_weights_and_fingerprints_but_not_order(summarized):
    a, b = Bench("a"), Bench("b")
    sets = [[a, b], [b, a], [a, Bench("b", weight=2)], [a, Bench("b", args={"batch_size": 1})]]
    first, reordered, *others = (summarized(benches).score_set for benches in sets)
    assert first == reordered and len({first, *others}) == 3


def test_a_skipped_benchmark_is_no_failure_but_voids_the_score(summarized):
    skipped = Bench("big", skipped="It needs 8 devices.")
    summary = summarized([Bench("a"), skipped])
    assert (summary.verdict, summary.score, summary.missing) == ("PASS", None, ("big",))
    assert summary.benchmark("big").reason == "It needs 8 devices."
    assert summarized([skipped]).exit_code == 3


def test_a_planned_launch_with_no_result_is_interrupted(summarized):
    summary = summarized(repeats=3, tamper=lambda draft: setattr(draft, "recorded", draft.repeat < 3))
    (benchmark,) = summary.benchmarks
    assert (benchmark.status, benchmark.n, benchmark.fail, benchmark.perf) == ("interrupted", 2, 0, None)
    assert [trial.perf for trial in benchmark.trials] == pytest.approx([1000, 1000, None])
    assert (summary.verdict, summary.exit_code) == ("INCOMPLETE", 1)


def test_after_a_retry_the_last_attempt_counts_and_is_flagged(summarized):
    (benchmark,) = summarized(devices=2, retries=1, tamper=failing("resnet50", attempt=1, slot=0)).benchmarks
    assert (benchmark.status, benchmark.n, benchmark.fail, benchmark.flags) == ("ok", 2, 0, ("retried",))
    assert "r1-s0-a1" in benchmark.warnings[0].evidence
    assert benchmark.wall_seconds == pytest.approx(100)


def test_an_earlier_attempt_never_fills_a_gap_in_the_last(summarized):
    def tamper(draft):
        failing("resnet50", attempt=1, slot=0)(draft)
        draft.recorded = (draft.attempt, draft.slot) != (2, 1)

    assert summarized(devices=2, retries=1, tamper=tamper).benchmarks[0].status == "interrupted"


def test_with_repeats_intervals_are_students_t_over_trials(summarized):
    summary = summarized(
        [Bench("a"), Bench("b", 50, weight=3)], devices=2, repeats=4, trial_noise=0.03, noise=0.01
    )
    a, b = summary.benchmarks
    rates = [trial.perf for trial in a.trials]
    assert a.interval == summary.score_interval == "trials"
    assert a.ci95 == pytest.approx(stats.t.interval(0.95, 3, statistics.fmean(rates), stats.sem(rates)))
    assert a.sem_pct == pytest.approx(100 * stats.sem(rates) / a.perf)
    logs = [(math.log(x.score) + 3 * math.log(y.score)) / 4 for x, y in zip(a.trials, b.trials, strict=True)]
    ends = stats.t.interval(0.95, 3, math.log(summary.score), stats.sem(logs))
    assert summary.score_ci95 == pytest.approx([math.exp(end) for end in ends])


@pytest.mark.parametrize("repeats", [1, 5])
def test_repeats_do_not_average_away_the_drift_that_every_trial_shares(summarized, repeats):
    cooled = {"repeats": repeats, "steps": 40, "tamper": drooping(10)}
    summary, before = summarized(**cooled), summarized(**cooled, method=2)
    assert summary.score == before.score > 1020
    assert summary.score_ci95[0] < 1000 < before.score_ci95[0]
    assert summary.benchmarks[0].ci95[0] < 1000 < before.benchmarks[0].ci95[0]


@pytest.mark.parametrize(("max_seconds", "is_widened"), [(180, True), (90, False)])
def test_an_unheated_launch_allows_for_drift_unless_its_benchmark_is_brief(
    summarized, max_seconds, is_widened
):
    [found] = summarized(measure=Measure(max_seconds=max_seconds), noise=0.01).benchmarks
    assert (found.unsettled_pct > 0) == is_widened


def test_trials_that_disagree_are_noisy_though_each_is_steady(summarized):
    assert summarized(repeats=3, trial_noise=0.2).benchmarks[0].flags == ("noisy",)


def test_with_one_trial_intervals_are_batch_means_and_labelled_so(summarized):
    summary = summarized([Bench("a"), Bench("b")], noise=0.02, steps=200)
    a, b = summary.benchmarks
    assert a.interval == summary.score_interval == "batch-means"
    assert a.ci95[0] < a.perf < a.ci95[1] and a.std_pct == pytest.approx(2, rel=0.25)
    half = math.hypot(a.ci95[1] / a.perf - 1, b.ci95[1] / b.perf - 1) / 2
    assert math.log(summary.score_ci95[1] / summary.score) == pytest.approx(half)


def test_one_sample_gives_a_rate_and_no_interval(summarized):
    summary = summarized(steps=0)
    assert (summary.score, summary.score_ci95, summary.benchmarks[0].sem_pct) == (
        pytest.approx(250),
        None,
        None,
    )


@pytest.mark.parametrize(
    ("losses", "invalid"),
    [
        ([6.9, 6.93, 6.88], []),
        ([6.9, 6.9, 7.4], [2]),
        ([6.9, 7.4], [0, 1]),
        ([1e-5, 3e-5], []),
        ([6.9, None], []),
    ],
)
def test_same_seed_copies_must_agree_on_their_first_loss(summarized, losses, invalid):
    summary = summarized(
        devices=len(losses), tamper=lambda draft: draft.facts.update(first_loss=losses[draft.slot])
    )
    (benchmark,) = summary.benchmarks
    assert [device.index for device in benchmark.devices if device.status == "invalid"] == invalid
    assert (benchmark.status, benchmark.failed_check) == (
        ("invalid", "first-loss") if invalid else ("ok", None)
    )


def test_what_the_workload_and_the_plan_say_reaches_the_summary(summarized):
    summary = summarized(size="debug", tuned=True, power_watts=None)
    (benchmark,) = summary.benchmarks
    assert (benchmark.batch_size, benchmark.startup_seconds, benchmark.compile_seconds) == (256, 5, 3)
    assert (benchmark.steps, benchmark.step_seconds, benchmark.peak_memory_mib) == (40, 1, 24000)
    assert (benchmark.power_watts, benchmark.joules_per_unit, benchmark.cold_perf) == (None, None, None)
    assert summary.tuned and len(summary.notices) == 2
