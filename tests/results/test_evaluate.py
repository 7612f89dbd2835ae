import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.results.evaluate import judge
from orchestrator.results.reader import load_run
from orchestrator.schema.launch import ExitStatus
from tests.results.runs import MODEL, Bench, write_run
from tests.results.test_samples import anything


@pytest.fixture
def judged(tmp_path):
    def judged(tamper=None, bench=None, **options):
        path = write_run(tmp_path / "run", bench and [bench], tamper=tamper, published=False, **options)
        return load_run(path).results[0]

    return judged


def kinds(result):
    return [flag.kind for flag in result.flags]


def test_a_healthy_launch_is_ok_with_no_flag_and_its_warm_up_left_out(judged):
    result = judged()
    assert (result.status, result.reason, result.flags) == ("ok", None, ())
    assert (result.rate, result.measurement.warmup_samples) == (pytest.approx(1000), 1)
    assert result.telemetry.joules_per_unit == pytest.approx(0.6)


def test_the_rate_is_work_over_time_and_not_a_mean_of_rates(judged):
    def stall_every_other_step(draft):
        draft.samples = [{"units": 100, "seconds": seconds} for seconds in [0.02, 0.18] * 200]

    assert judged(stall_every_other_step).rate == pytest.approx(1000, rel=0.01)


def test_heating_gives_the_cold_rate_and_holding_counts_for_nothing(judged):
    def phases(draft):
        for sample in draft.samples[:10]:
            sample.update(phase="heat", units=1090)
        draft.samples += [{"units": 1, "seconds": 0.1, "phase": "hold"}] * 5

    measurement = judged(phases, steps=60).measurement
    assert (measurement.rate, measurement.cold_rate) == pytest.approx((1000, 1090))


def test_metrics_are_means_over_steps_after_warm_up(judged):
    def add_metrics(draft):
        draft.samples = [
            {"units": 10 * seconds, "seconds": seconds, "metrics": {"depth": depth, "note": "text"}}
            for seconds, depth in [(0.25, 10), (0.75, 2)] * 20
        ]

    assert judged(add_metrics).measurement.metrics == {"depth": pytest.approx(6)}


def climb(draft):
    for step, sample in enumerate(draft.samples, 1):
        sample["units"] *= step


FAULTS = {
    "a failed check": ("kernels", lambda d: d.facts["checks"][0].update(passed=False, detail="off by 12%")),
    "a pass that is not true": ("kernels", lambda d: d.facts["checks"][0].update(passed="no")),
    "a table of checks": ("sums", lambda d: d.facts.update(checks={"fine": True, "sums": False})),
    "a failure among many": (
        "last",
        lambda d: d.facts.update(checks=d.facts["checks"] * 500 + [{"name": "last"}]),
    ),
    "a NaN loss": ("finite-loss", lambda d: d.samples[7].update(loss=math.nan)),
    "an infinite loss in warm-up": ("finite-loss", lambda d: d.samples[0].update(loss="inf")),
    "a lying clock": ("claimed-seconds", lambda d: setattr(d, "wall_seconds", 10)),
    "no time": ("positive-samples", lambda d: d.samples[3].update(seconds=0)),
    "negative work": ("positive-samples", lambda d: d.samples[3].update(units=-1)),
    "a huge count": ("positive-samples", lambda d: d.samples[3].update(units=10**400)),
    "a counter never reset": ("climbing-rate", climb),
    "another run's job": ("own-launch", lambda d: d.job.update(run_id="another")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_invalid_and_names_its_check(judged, fault):
    check, tamper = FAULTS[fault]
    result = judged(tamper)
    assert (result.status, result.failed_check, result.measurement) == ("invalid", check, None)
    assert check in result.reason
    assert result.telemetry.joules_per_unit is None


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([], "no samples"),
        ([{"rate": 3}], "no usable"),
        ([{"units": 1, "seconds": 1, "phase": "hold"}], "`measure`"),
    ],
)
def test_a_clean_exit_without_samples_is_failed(judged, samples, words):
    result = judged(lambda draft: setattr(draft, "samples", samples))
    assert result.status == "failed"
    assert words in result.reason


def test_the_cpu_in_place_of_a_gpu_is_failed(judged):
    result = judged(lambda draft: draft.facts.update(devices=[{"arch": "cpu", "name": "Xeon"}]))
    assert (result.status, result.rate) == ("failed", None)
    assert "CPU" in result.reason


@pytest.mark.parametrize("status", ["failed", "oom", "timeout", "interrupted"])
def test_good_samples_give_no_figure_after_a_bad_ending(judged, status):
    result = judged(
        lambda draft: setattr(draft, "ending", ExitStatus(status=status, reason="As the host saw it."))
    )
    assert (result.status, result.reason, result.rate) == (status, "As the host saw it.", None)


def test_a_failed_check_explains_the_crash_that_follows_it(judged):
    def fail_check_and_exit(draft):
        draft.fail()
        draft.facts["checks"] = [{"name": "kernels", "passed": False, "detail": "off by 12%"}]

    assert judged(fail_check_and_exit).reason == "The check kernels failed: off by 12%."


@pytest.mark.parametrize(("tflops", "status"), [(1200, "ok"), (1600, "invalid")])
def test_a_rate_above_the_peak_is_flagged_and_far_above_is_invalid(judged, tflops, status):
    bench = Bench("bf16", tflops, "TFLOP/s", facts={"flops_per_unit": 1e12})
    result = judged(bench=bench, peaks={MODEL: {"tflops": {"bf16": 1000}}})
    assert result.status == status
    assert kinds(result) == ["above peak"]
    assert (result.telemetry.share_of_peak is None) == (status == "invalid")


@pytest.mark.parametrize(
    ("kind", "evidence", "options"),
    [
        ("short", "5 steps", {"steps": 5}),
        ("noisy", "the target is 1%", {"noise": 0.2, "steps": 100}),
        ("unchecked", "no check", {"tamper": lambda draft: draft.facts.pop("checks")}),
        ("damaged", "line 3", {"tamper": lambda draft: draft.samples.insert(2, "half a li")}),
        ("damaged", "facts.json", {"tamper": lambda draft: setattr(draft, "facts", [])}),
        ("throttled", "thermal", {"throttled": {0}}),
        (
            "sockets",
            "mlx5_0",
            {"bench": Bench("x", facts={"transport": "sockets", "rdma_devices": ["mlx5_0"]})},
        ),
    ],
)
def test_a_flag_gives_evidence_and_advice_and_keeps_the_rate(judged, kind, evidence, options):
    result = judged(**options)
    flag = result.flags[kinds(result).index(kind)]
    assert evidence in flag.evidence and flag.advice
    assert result.rate == pytest.approx(1000, rel=0.1)


def test_thinning_the_telemetry_of_a_burn_in_keeps_its_energy_and_a_late_error(tmp_path, monkeypatch):
    def late_error(draft):
        draft.telemetry[-1]["ecc_uncorrected"] = 2
        draft.telemetry[3:3] = [[], {"device": 7}]

    monkeypatch.setattr("orchestrator.results.telemetry.MAX_READINGS", 50)
    bench = Bench("job", layout="all-devices")
    run = load_run(
        write_run(tmp_path / "run", [bench], devices=2, steps=300, tamper=late_error, published=False)
    )
    (result,) = run.results
    assert 25 <= len(run.telemetry(result)) <= 52
    assert result.telemetry.mean_power_watts == pytest.approx(1200)
    assert [device.ecc_uncorrected for device in result.telemetry.devices] == [0, 2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("judge") / "run"
    return load_run(write_run(path, [Bench("a"), Bench("b")], noise=0.01, steps=8, published=False))


def test_judging_again_gives_the_stored_result(run):
    stored = run.results[0]
    assert judge(run.plan, run.env, stored, run.folder / stored.path) == stored


def test_an_unknown_method_is_refused_and_not_judged_by_ours(run):
    with pytest.raises(InputError, match="Upgrade orch"):
        judge(run.plan.model_copy(update={"method": 99}), run.env, run.results[0], run.folder)


FACT_KEYS = (
    "devices", "checks", "parameters", "flops_per_unit", "precision", "peak_memory_mib", "first_loss", "versions",
    "transport", "rdma_devices", "startup_seconds",
)  # fmt: skip


@settings(max_examples=60)
@given(
    st.dictionaries(st.sampled_from(FACT_KEYS), anything | st.just({"\ud800": "\udfff"}) | st.just(10**400))
)
def test_facts_of_any_shape_give_a_result_that_can_be_saved(run, facts):
    launch = run.results[1]
    (run.folder / launch.path / "facts.json").write_text(json.dumps(facts))
    result = judge(run.plan, run.env, launch, run.folder / launch.path)
    assert type(result).model_validate_json(result.model_dump_json()) == result


def half_in_phase(phase):
    def tamper(draft):
        for sample in draft.samples[1::2]:
            sample["phase"] = phase

    return tamper


@pytest.mark.parametrize("phase", ["Measure", "measure ", "train", ""])
def test_samples_of_an_unknown_phase_are_not_dropped_in_silence(judged, phase):
    flag = next(flag for flag in judged(half_in_phase(phase)).flags if flag.kind == "damaged")
    assert flag.evidence == f"left out 20 of 41 samples, for an unknown phase such as {phase!r}"


def test_a_stored_run_with_an_unknown_phase_keeps_the_flags_that_it_had(judged):
    assert "damaged" not in kinds(judged(half_in_phase("Measure"), scoring=1))
