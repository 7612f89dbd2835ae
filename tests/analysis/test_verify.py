import errno
import json
import os
import shutil

import pytest

from orchestrator.analysis.verify.verify import verify
from orchestrator.report.charts import Axis
from orchestrator.report.run_reports import write_reports
from orchestrator.report.table_layout import figure
from orchestrator.results import archive
from orchestrator.results.checksums import write_checksums
from orchestrator.results.reader import read_run
from orchestrator.results.writer import RunFolder
from orchestrator.schema.metric import Cases
from tests.analysis.runs import edit
from tests.results.milabench import folders
from tests.results.runs import Bench, write_run
from tests.results.tampers import sweep

BENCHES = [
    Bench("resnet50"),
    Bench("llama", 40, layout="all-devices"),
    Bench("big", weight=0, skipped="Too little memory."),
]
OPTIONS = {"devices": 2, "repeats": 2, "steps": 12, "noise": 0.01}
LAUNCH = "resnet50/r1-s1-a1"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("runs") / "original", BENCHES, **OPTIONS)


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def audited(folder, fatal=True):
    """Return what each audit found, for those that found something."""
    found = {
        audit.name: " ".join(
            f"{each.path}: {each.detail}" for each in audit.deviations if each.fatal == fatal
        )
        for audit in verify(read_run(folder)).audits
    }
    return {name: text for name, text in found.items() if text}


def speed_up_a_sample(folder):
    path = folder / LAUNCH / "samples.jsonl"
    samples = [json.loads(line) for line in path.read_text().splitlines()]
    samples[-1]["units"] *= 1.001
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))


def cover_up(folder):
    """Have orch write the summary, the reports and the checksums afresh, as a forger would do last."""
    write_reports(RunFolder.open(folder))


@pytest.mark.parametrize("name", ["SHA256SUMS", f"{LAUNCH}/samples.jsonl"])
def test_a_file_that_cannot_be_read_is_not_called_missing(run, monkeypatch, name):
    def guarded(path, *args, real=os.open, **options):  # root reads everything, whatever the mode
        if str(path) == str(run / name):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *args, **options)

    monkeypatch.setattr(os, "open", guarded)
    found = audited(run)["checksums"]
    assert "can't be read (Permission denied)" in found and "missing" not in found


def test_an_untouched_run_passes_with_nothing_to_note(run):
    assert verify(read_run(run)).passed
    assert audited(run) == audited(run, fatal=False) == {}


def test_an_honest_run_with_failures_retries_and_several_nodes_passes(tmp_path):
    def tamper(draft):
        if draft.benchmark == "llama" or (draft.repeat, draft.slot, draft.attempt) == (1, 0, 1):
            draft.fail()

    benches = [*BENCHES, Bench("job", layout="multi-node")]
    folder = write_run(tmp_path / "run", benches, **OPTIONS, nodes=("a", "b"), retries=1, tamper=tamper)
    assert audited(folder) == audited(folder, fatal=False) == {}


def test_an_edited_sample_is_caught_with_or_without_fresh_checksums(run):
    speed_up_a_sample(run)
    assert f"{LAUNCH}/samples.jsonl: It has changed" in audited(run)["checksums"]
    cover_up(run)
    assert audited(run).keys() == {"figures"}
    assert f"{LAUNCH}/result.json: measurement.rate is" in audited(run)["figures"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda summary: summary.update(score=summary["score"] * 1.000001), "score is"),
        (lambda summary: summary["benchmarks"][1].update(perf=99), "benchmarks[llama].perf is 99"),
        (lambda summary: summary["benchmarks"][2].update(status="ok"), "benchmarks[big].status is ok"),
        (lambda summary: summary["benchmarks"][0].update(flags=[]), "benchmarks[resnet50].flags"),
        (lambda summary: summary["benchmarks"].pop(), "benchmarks is a list of 2"),
        (lambda summary: summary.update(score=float("nan")), "score is nan"),
        (lambda summary: summary["benchmarks"][0].pop("flags"), "benchmarks[resnet50].flags is missing"),
    ],
)
def test_an_edited_summary_is_caught_with_fresh_checksums(run, change, named):
    edit(run / "summary.json", change)
    write_checksums(run)
    assert audited(run).keys() == {"figures"}
    assert f"summary.json: {named}" in audited(run)["figures"]


def test_an_edited_result_is_caught_though_all_else_was_made_to_agree(run):
    edit(run / LAUNCH / "result.json", lambda result: result["measurement"].update(rate=2000))
    cover_up(run)
    assert "measurement.rate is 2000" in audited(run)["figures"]


def test_another_releases_wording_and_keys_do_not_look_forged(run):
    def change(summary):
        summary["benchmarks"][0]["warnings"][0].update(advice="In other words.", evidence="So to speak.")
        summary.update(added_later=1)
        del summary["benchmarks"][0]["cold_perf"]

    edit(run / "summary.json", change)
    score = read_run(run).summary.score
    (run / "report.md").write_text((run / "report.md").read_text().replace(figure(score), f"{score:.4f}"))
    (run / "report.html").write_text((run / "report.html").read_text().replace("Results", "Findings"))
    write_checksums(run)
    assert audited(run) == {}
    assert audited(run, fatal=False).keys() == {"reports"}


def test_another_releases_axes_do_not_look_forged(tmp_path, monkeypatch):
    def with_other_labels(*args, over=Axis.over, **options):
        axis = over(*args, **options)
        return axis._replace(ticks=tuple((at, label.replace("0", "7")) for at, label in axis.ticks))

    with monkeypatch.context() as patch:
        patch.setattr(Axis, "over", with_other_labels)
        benches = [Bench("swept", cases=Cases(name="clients")), Bench("other", cases=Cases(name="clients"))]
        run = write_run(tmp_path / "run", benches, tamper=sweep(), repeats=2)
    assert audited(run) == {}
    assert audited(run, fatal=False)["reports"].startswith("report.html")


@pytest.mark.parametrize("name", ["report.md", "report.html"])
@pytest.mark.parametrize("reworded", [False, True])
def test_an_edited_report_is_caught_with_fresh_checksums(run, name, reworded):
    text = (run / name).read_text()
    if reworded:
        text = text.replace("Results", "Findings").replace(figure(read_run(run).summary.score), "999.99")
    else:
        text = text.replace("24000 MiB", "23999 MiB", 1).replace("24,000 MiB", "23,999 MiB", 1)
    (run / name).write_text(text)
    write_checksums(run)
    assert audited(run).keys() == {"reports"}
    assert ("does not show the score" if reworded else "where the records give") in audited(run)["reports"]


def test_edited_timings_are_caught_with_fresh_checksums(run):
    (run / "timings.csv").write_text((run / "timings.csv").read_text().replace(",0,", ",1,", 1))
    write_checksums(run)
    assert audited(run)["figures"].startswith("timings.csv")


def test_a_deleted_launch_is_caught_though_all_else_was_made_to_agree(run):
    shutil.rmtree(run / LAUNCH)
    assert audited(run).keys() >= {"checksums", "launches", "figures"}
    cover_up(run)
    assert audited(run) == {"launches": "resnet50: Trial 1 lacks 1 of its 2 planned launches."}


def test_a_slow_trial_or_device_cut_from_the_plan_too_is_caught(run):
    shutil.rmtree(run / LAUNCH)
    shutil.rmtree(run / "llama/r2-s0-a1")
    edit(run / "plan.json", lambda plan: (plan["trials"][0]["launches"].pop(), plan["trials"].pop()))
    cover_up(run)
    assert "has 1 of llama" in audited(run)["launches"]
    assert "does not cover the devices" in audited(run)["launches"]


def test_a_launch_copied_from_another_run_is_caught_even_if_its_result_is_relabelled(run, tmp_path):
    other = write_run(tmp_path / "other", BENCHES, **OPTIONS, speed={1: 1.5})
    shutil.copytree(other / LAUNCH, run / LAUNCH, dirs_exist_ok=True)
    cover_up(run)
    assert "is a launch of another run" in audited(run)["launches"]
    edit(run / LAUNCH / "result.json", lambda result: result.update(run_id=read_run(run).plan.run_id))
    cover_up(run)
    assert "job.json has the run_id" in audited(run)["launches"]


def test_a_fast_devices_samples_in_a_slow_ones_place_are_caught(tmp_path):
    kept = {}

    def tamper(draft):
        draft.samples = kept.setdefault((draft.benchmark, draft.repeat), draft.samples)

    assert "the same samples as" in audited(write_run(tmp_path / "run", **OPTIONS, tamper=tamper))["launches"]


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("plan.json", lambda plan: plan.update(seed=7), "has the seed 0, not 7"),
        ("plan.json", lambda plan: plan["benchmarks"][0]["args"].update(batch_size=1), "has the args"),
        (
            "plan.json",
            lambda plan: plan["benchmarks"][1].update(skipped="No."),
            "was skipped, but it has launches",
        ),
        ("env.json", lambda env: env["nodes"][0]["machine"]["devices"][0].update(name="Y"), "env.json"),
    ],
)
def test_a_run_relabelled_to_fit_a_contract_is_caught(run, name, change, named):
    edit(run / name, change)
    cover_up(run)
    assert named in audited(run)["launches"]


def test_samples_from_another_day_are_noted(tmp_path):
    def tamper(draft):
        for sample in draft.samples:
            sample["end_unix_seconds"] -= 86400

    folder = write_run(tmp_path / "run", tamper=tamper)
    assert "dated outside the time that it ran" in audited(folder, fatal=False)["launches"]


def test_a_link_in_place_of_a_file_is_not_followed(run, tmp_path):
    path = run / LAUNCH / "samples.jsonl"
    path.symlink_to(path.rename(tmp_path / "elsewhere"))
    assert "not a plain file" in audited(run)["checksums"]


def test_added_files_and_missing_checksums_are_caught(run):
    shutil.copytree(run / LAUNCH, run / "resnet50/r1-s1-a2")
    assert "added afterwards" in audited(run)["checksums"]
    (run / "SHA256SUMS").unlink()
    assert "It is missing" in audited(run)["checksums"]


def test_a_run_that_passed_through_windows_and_macos_still_passes(run):
    for name, _ in archive.walk(run):
        (run / name).write_bytes((run / name).read_bytes().replace(b"\n", b"\r\n"))
    for name in (".DS_Store", "resnet50/Thumbs.db", f"{LAUNCH}/._job.json", "cover letter.txt"):
        (run / name).write_text("litter")
    assert audited(run) == {}
    assert "Windows line endings" in audited(run, fatal=False)["checksums"]


@pytest.mark.slow
def test_the_command_exits_0_or_1_and_takes_an_archive(orch, run, tmp_path):
    archive.pack(run, tmp_path / "bid.zip")
    assert "PASS" in orch("verify", "bid.zip").stdout
    speed_up_a_sample(run)
    assert json.loads(orch("verify", run, "--json", code=1).stdout)["passed"] is False
    folders.write_run(tmp_path / "theirs", {"a.data": folders.process("a", [1])})
    assert "is a milabench run" in orch("verify", "theirs", code=2).stderr


def test_a_slow_node_cut_from_one_benchmark_and_its_plan_is_caught(tmp_path):
    folder = write_run(tmp_path / "run", [Bench("x", layout="all-devices")], nodes=("a", "b"), steps=8)
    shutil.rmtree(folder / "x/r1-s1-a1")
    edit(folder / "plan.json", lambda plan: plan["trials"][0]["launches"].pop())
    cover_up(folder)
    assert "does not cover the devices" in audited(folder)["launches"]


def test_a_large_job_passed_off_as_a_small_one_is_caught(tmp_path):
    def as_orch_writes_it(draft):
        draft.job.update(layout="multi-node", nodes=8)

    benches = [Bench("job", layout="multi-node")]
    folder = write_run(tmp_path / "run", benches, nodes=("a", "b"), steps=8, tamper=as_orch_writes_it)
    assert "has the nodes 8, not 2" in audited(folder)["launches"]


def test_checks_that_were_off_cannot_be_claimed_in_the_plan(tmp_path):
    folder = write_run(tmp_path / "run", steps=8, tamper=lambda draft: draft.job.update(checks=False))
    assert "has the checks False, not True" in audited(folder)["launches"]
