"""Test the audit that `compare`, `check` and `report` make of what they read, on small runs and on large ones."""

import json
import shutil

import pytest

from orchestrator.analysis.verify import screen, verify
from orchestrator.analysis.verify.verify import audit_run
from orchestrator.results.checksums import read_checksums, write_checksums
from orchestrator.results.reader import read_run
from tests.analysis.runs import edit, finished, inflate, invoke, seal
from tests.results.runs import Bench, write_run

LAUNCH = "x/r1-s0-a1"


@pytest.fixture(autouse=True, params=["recomputed", "screened"])
def size(request, monkeypatch):
    if request.param == "screened":
        monkeypatch.setattr(verify, "MAX_RECOMPUTED_LAUNCHES", 0)
        monkeypatch.setattr(screen, "SPOT_CHECKS", 0)


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("runs") / "honest", [Bench("x")], noise=0.01, steps=24)


@pytest.fixture
def run(honest, tmp_path):
    return shutil.copytree(honest, tmp_path / "edited")


def failures(folder):
    return " ".join(audit_run(read_run(folder)).failures)


@pytest.mark.parametrize("careful", [False, True])
def test_rates_multiplied_by_1_3_neither_win_nor_pass_and_the_report_says_so_first(run, honest, careful):
    inflate(run)
    if careful:
        seal(run)
    comparison = json.loads(invoke("compare", honest, run, "--json"))
    assert (comparison["leader"], comparison["runs"][1]["rank"]) == ("honest", None)
    assert comparison["runs"][1]["unranked"].startswith("it fails its audit. x/r1-s0-a1/result.json")

    (contract := run.parent / "terms.yaml").write_text("benchmarks: {x: {min_rate: 500}}")
    assert "fail audit" in invoke("check", run, "--contract", contract, code=1)
    assert audit_run(read_run(run)).run.summary.score == pytest.approx(read_run(honest).summary.score)
    assert "audit" in invoke("report", run)[:100].lower()


def test_an_edited_baseline_fails_the_delivery_that_is_held_to_it(run, honest):
    seal(inflate(run, 0.5))
    (contract := run.parent / "terms.yaml").write_text("min_baseline_pct: 90")
    assert "fail audit the baseline" in invoke(
        "check", honest, "--contract", contract, "--baseline", run, code=1
    )


def test_a_rate_from_a_cherry_picked_window_is_caught(run):
    last = json.loads((run / LAUNCH / "samples.jsonl").read_text().splitlines()[-1])
    picked = {"warmup_samples": 24, "rate": last["units"] / last["seconds"], "seconds": last["seconds"]}
    edit(run / LAUNCH / "result.json", lambda result: result["measurement"].update(picked))
    assert "measurement.rate" in failures(seal(run))


def test_a_fast_start_cannot_be_kept_in_the_window(tmp_path):
    def boosted(draft):
        for sample in draft.samples[1:9]:
            sample["seconds"] *= 0.7

    folder = finished(tmp_path / "run", [Bench("x")], repeats=1, steps=24, noise=0.002, tamper=boosted)
    assert failures(folder) == ""
    kept = [json.loads(line) for line in (folder / LAUNCH / "samples.jsonl").read_text().splitlines()[1:]]
    units, seconds = (sum(sample[key] for sample in kept) for key in ("units", "seconds"))
    picked = {"warmup_samples": 1, "rate": units / seconds, "seconds": seconds}
    edit(folder / LAUNCH / "result.json", lambda result: result["measurement"].update(picked))
    assert "measurement.rate" in failures(seal(folder))


def test_a_spot_check_finds_an_edit_that_the_screen_does_not_look_for(run, monkeypatch):
    monkeypatch.setattr(screen, "SPOT_CHECKS", 1)
    for path in run.glob("*/*/result.json"):
        edit(path, lambda result: result["telemetry"].update(mean_power_watts=100))
    assert "mean_power_watts is 100" in failures(seal(run))


def test_a_longer_duration_than_was_measured_is_caught(run):
    edit(run / LAUNCH / "result.json", lambda result: result["measurement"].update(seconds=900))
    assert "measurement.seconds" in failures(seal(run))


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"throttled": {0}}, "slowdown_share"),
        ({"ecc_uncorrected": 2}, "ecc_uncorrected"),
        ({"power_watts": None}, "ecc_uncorrected"),
    ],
)
def test_a_fault_or_a_gap_in_the_telemetry_cannot_be_edited_away(tmp_path, options, field):
    folder = finished(tmp_path / "run", [Bench("x")], repeats=1, **options)
    clean = {"slowdown_share": 0, "ecc_uncorrected": 0}
    edit(folder / LAUNCH / "result.json", lambda result: result["telemetry"]["devices"][0].update(clean))
    assert not audit_run(read_run(seal(folder))).verification.passed
    assert getattr(audit_run(read_run(folder)).run.results[0].telemetry.devices[0], field) != 0


def test_a_failed_check_cannot_be_edited_away(run):
    edit(run / LAUNCH / "facts.json", lambda facts: facts["checks"][0].update(passed=False))
    assert "status is ok, but the samples give invalid" in failures(seal(run))


def test_an_edited_summary_or_plan_is_caught(run):
    edit(run / "summary.json", lambda summary: summary.update(score=2000))
    write_checksums(run)
    assert "summary.json: score is 2000" in failures(run)
    edit(seal(run) / "plan.json", lambda plan: plan.update(suite="tender"))
    assert "plan.json: It has changed" in " ".join(
        reason for audit in audit_run(read_run(run)).verification.audits for reason in audit.reasons
    )


def test_a_launch_removed_from_a_finished_run_is_an_alteration(run):
    shutil.rmtree(run / LAUNCH)
    assert failures(run)


def test_logs_and_notes_in_the_folder_are_no_fault_even_while_they_grow(tmp_path):
    folder = write_run(tmp_path / "run", [Bench("x")], steps=8)
    (folder / "slurm-12.out").write_text("begun\n")
    (folder / "gone.tmp").write_text("")
    write_checksums(folder)
    (folder / "gone.tmp").unlink()
    with (folder / "slurm-12.out").open("a") as log:
        log.write("still going\n")
        log.flush()
        for note in ("notes.txt", "x/why.md", f"{LAUNCH}/nvidia-smi.txt"):
            (folder / note).write_text("The room was warm.")
        assert audit_run(read_run(folder)).verification.passed
        assert "PASS" in invoke("verify", folder)


def test_an_unfinished_run_is_not_called_altered_but_is_not_ranked(honest, tmp_path):
    def killed(draft):
        draft.recorded = draft.repeat < 3

    folder = write_run(
        tmp_path / "cut", [Bench("x", 2000)], repeats=3, steps=8, published=False, tamper=killed
    )
    assert failures(folder) == ""
    assert "cut: Unranked: it is unfinished" in invoke("compare", honest, folder)


def test_the_screen_clears_every_launch_of_an_honest_run(tmp_path):
    benches = [Bench("x"), Bench("y", layout="all-devices"), Bench("z", layout="multi-node")]
    folder = finished(tmp_path / "run", benches, repeats=1, devices=2, nodes=("a", "b"), noise=0.02)
    assert screen.doubtful_launches(read_run(folder), read_checksums(folder)) == []
