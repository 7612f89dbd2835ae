"""Test the statistics, the direction and the cases of declared metrics."""

import csv
import io
import json

import numpy as np
import pytest

from orchestrator import load_run, report
from orchestrator.schema.metric import Cases, Metric
from tests.results.runs import WAIT, Bench, write_run
from tests.results.tampers import latencies, sweep

MINE = Bench("mine", metrics=(WAIT,), primary="wait")


def run_of(tmp_path, bench=MINE, name="run", **options):
    return load_run(write_run(tmp_path / name, [bench], published=False, **options))


def raw(run, case=None):
    frame = run.observations_frame()
    return frame[~frame.warmup & ((frame.case == case) if case else True)]


def test_a_plain_metric_is_a_mean_over_steps_and_a_slow_step_counts_once(tmp_path):
    def steps(draft):
        lines = [(0.1, 1)] * 60 + [(5.0, 1)] + [(0.1, 1)] * 9 + [(0.1, 30)]
        draft.samples = [
            {"units": s * n, "seconds": s * n, "steps": n, "metrics": {"t": s}} for s, n in lines
        ]

    found = run_of(tmp_path, Bench("mine"), tamper=steps).summary.benchmark("mine")
    assert found.steps == 100 and found.metrics["t"] == pytest.approx(0.149)


@pytest.mark.parametrize("statistic, percent", [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)])
def test_percentiles_are_those_of_numpy_over_all_launches_after_warm_up(tmp_path, statistic, percent):
    bench = Bench("mine", metrics=(WAIT.model_copy(update={"statistic": statistic}),), primary="wait")
    run = run_of(tmp_path, bench, devices=2, repeats=2, tamper=latencies(20, slower={1: 1.5}))
    found, values = run.summary.benchmark("mine"), raw(run)
    assert len(values) == 4 * 40 * 15 == found.estimates["wait"].n
    assert (
        found.perf
        == found.score
        == found.metrics["wait"]
        == pytest.approx(np.percentile(values.value, percent))
    )
    by_trial = [np.percentile(own.value, percent) for _, own in values.groupby("repeat")]
    assert [trial.perf for trial in found.trials] == pytest.approx(by_trial)
    assert found.ci95[0] < found.perf < found.ci95[1]
    assert (found.unit, found.better, found.primary) == ("ms", "lower", "wait")
    assert found.estimates["rate"].value == pytest.approx(1000)


@pytest.mark.parametrize("count", [458, 459])
def test_a_p99_needs_459_observations(tmp_path, count):
    def observe(draft):
        draft.samples[5]["observations"] = {"wait": list(range(1, count + 1))}

    beside = run_of(tmp_path, Bench("mine", metrics=(WAIT,)), tamper=observe).summary.benchmark("mine")
    scored = run_of(tmp_path, name="scored", tamper=observe).summary.benchmark("mine")
    assert beside.perf == pytest.approx(1000)
    if count == 459:
        assert beside.estimates["wait"].value == scored.perf == pytest.approx(454.42)
    else:
        assert beside.estimates["wait"].value is None and "wait" not in beside.metrics
        assert (scored.status, scored.perf) == ("failed", None)
        assert "a p99 needs 459 observations after warm-up, and it has 458" in scored.reason


def test_launches_with_too_few_observations_each_can_have_enough_together(tmp_path):
    run = run_of(tmp_path, Bench("mine", metrics=(WAIT,)), repeats=3, tamper=latencies(20, each=4))
    found = run.summary.benchmark("mine").estimates["wait"]
    assert found.value == pytest.approx(np.percentile(raw(run).value, 99)) and found.trials == ()


@pytest.mark.parametrize(
    "line, said",
    [
        ({"observations": {"waits": [1] * 20}}, "no value of wait. It reported waits."),
        ({"observations": {"wait": [1] * 20 + ["inf"]}}, "not a finite number"),
        ({"observations": {"wait": [1] * 20 + [None]}}, "not a finite number"),
        ({"observations": {"wait": [0] * 20}}, "is 0, and only a positive one can be scored"),
        ({"metrics": {"wait": 3}, "steps": 20}, "only means over several steps"),
    ],
)
def test_a_primary_metric_that_cannot_be_had_is_a_failure_with_its_cause(tmp_path, line, said):
    run = run_of(tmp_path, tamper=lambda draft: [sample.update(line) for sample in draft.samples])
    assert run.summary.verdict == "FAIL" and said in run.summary.benchmark("mine").reason


def test_a_line_of_a_hundred_thousand_observations_is_read_whole(tmp_path):
    def observe(draft):
        draft.samples[5]["observations"] = {"wait": [1.25] * 100_000}

    found = run_of(tmp_path, tamper=observe).summary.benchmark("mine")
    assert found.estimates["wait"].n == 100_000 and "damaged" not in found.flags


def test_samples_that_the_meter_thinned_count_as_much_as_the_others(tmp_path):
    def observe(draft):
        draft.samples[5]["observations"] = {"wait": [1] * 4000}
        draft.samples[6] |= {"observations": {"wait": [9] * 1000}, "observed_shares": {"wait": 0.25}}

    bench = Bench("mine", metrics=(Metric(name="wait"), Metric(name="worst", of="wait", statistic="max")))
    found = run_of(tmp_path, bench, repeats=2, tamper=observe).summary.benchmark("mine")
    assert found.metrics == {"wait": pytest.approx(5, rel=0.05)}
    assert "its maximum is not known" in found.estimates["worst"].reason


def test_a_quarter_of_the_latency_is_four_times_the_score(tmp_path):
    quick, slow = (
        run_of(tmp_path, name=f"{ms}", run_id="a", devices=devices, repeats=2, tamper=latencies(ms)).summary
        for ms, devices in [(20, 1), (80, 1)]
    )
    assert quick.score == pytest.approx(4 * slow.score) == pytest.approx(1 / quick.benchmark("mine").perf)
    assert quick.score_ci95[0] < quick.score < quick.score_ci95[1]


def test_a_declared_throughput_is_summed_over_devices_and_a_latency_is_not(tmp_path):
    def observe(draft):
        for sample in draft.samples:
            sample["metrics"] = {"copy": 50, "wait": 2}

    metrics = (
        Metric(name="copy", better="higher", across_devices="sum"),
        Metric(name="wait", better="lower"),
    )
    options = {"devices": 4, "nodes": ("a", "b"), "steps": 4, "tamper": observe}
    benches = [
        Bench(f"{primary}-{layout}", metrics=metrics, primary=primary, layout=layout)
        for primary in ("copy", "wait")
        for layout in ("per-device", "multi-node")
    ]
    summary = load_run(write_run(tmp_path / "run", benches, published=False, **options)).summary
    assert [(each.perf, each.score) for each in summary.benchmarks] == [(50, 200), (50, 25), (2, 2), (2, 2)]


def test_the_outlier_is_the_device_with_the_longest_latency(tmp_path):
    run = run_of(tmp_path, devices=5, tamper=latencies(20, slower={1: 0.5, 3: 2}, spread=0.001))
    assert [device.index for device in run.summary.benchmark("mine").devices if device.outlier] == [3]
    assert [run.summary.devices[end].index for end in (0, -1)] == [1, 3]
    assert report.render(run).count("GPU 3 is 100% over the median") == 2


def test_each_case_has_its_own_warm_up_and_estimates(tmp_path):
    run = run_of(tmp_path, repeats=2, tamper=sweep())
    found = run.summary.benchmark("mine")
    waits = {case: each.value for case, each in found.estimates["wait"].cases.items()}
    assert waits == pytest.approx({c: np.percentile(raw(run, c).value, 99) for c in ("1", "8", "64")})
    assert max(waits.values()) < 65
    assert [each.value for each in found.estimates["rate"].cases.values()] == pytest.approx([10, 80, 640])
    assert found.perf == pytest.approx(np.prod(list(waits.values())) ** (1 / 3))
    assert run.samples_frame().warmup.sum() == 2 * 3


@pytest.mark.parametrize("primary, perf", [(None, 80), ("64", 640)])
def test_the_rate_of_several_cases_is_their_geometric_mean_or_the_primary_one(tmp_path, primary, perf):
    run = run_of(tmp_path, Bench("mine", cases=Cases(primary=primary)), devices=2, tamper=sweep())
    found = run.summary.benchmark("mine")
    assert (found.perf, found.score) == pytest.approx((perf, 2 * perf))


def test_a_primary_case_that_was_not_measured_is_a_failure(tmp_path):
    run = run_of(tmp_path, Bench("mine", cases=Cases(primary="16")), tamper=sweep())
    assert "16, is not among those measured: 1, 8, 64" in run.summary.benchmark("mine").reason


def test_a_launch_cannot_gain_by_leaving_out_a_slow_case(tmp_path):
    run = run_of(tmp_path, repeats=2, tamper=lambda d: sweep((1, 8) if d.repeat == 1 else (1, 8, 64))(d))
    assert run.summary.benchmark("mine").failed_check == "same-cases"


def test_a_run_of_the_release_in_which_case_meant_nothing_keeps_its_rate(tmp_path):
    def label(draft):
        for number, sample in enumerate(draft.samples):
            sample["case"] = number

    found = run_of(tmp_path, Bench("mine"), method=1, tamper=label).summary.benchmark("mine")
    assert found.perf == pytest.approx(1000) and not found.estimates


def test_a_run_whose_samples_are_gone_still_opens(tmp_path):
    run = run_of(tmp_path, repeats=2, tamper=latencies(20))
    perf = run.summary.benchmark("mine").perf
    (run.folder / run.results[0].path / "samples.jsonl").unlink()
    assert load_run(run.folder).summary.benchmark("mine").perf == pytest.approx(perf, rel=0.05)


def test_every_format_gives_the_cases_and_the_direction(tmp_path):
    run = run_of(
        tmp_path, Bench("mine", metrics=(WAIT,), primary="wait", cases=Cases(name="clients")), tamper=sweep()
    )
    at_64 = run.summary.benchmark("mine").estimates["wait"].cases["64"].value
    for format in ("text", "md", "html"):
        text = report.render(run, format)
        assert "lower is better" in text and "clients" in text and f"{at_64:.2f}" in text
    [row] = csv.DictReader(io.StringIO(report.render(run, "csv")))
    assert (row["unit"], row["better"], float(row["metric:wait@64"])) == ("ms", "lower", at_64)
    assert json.loads(report.render(run, "json"))["benchmarks"][0]["better"] == "lower"
    frame = run.metrics_frame().set_index(["metric", "case"])
    assert list(frame.loc["wait", "64"][["value", "better", "n"]]) == [at_64, "lower", 500]
