import csv
import errno
import json
import os
import shutil
import subprocess

import pytest

from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.report.run_reports import write_reports
from orchestrator.results import archive, writer
from orchestrator.results.checksums import checksums, read_checksums
from orchestrator.results.writer import RunFolder
from tests import support
from tests.results.runs import Bench, write_run


@pytest.fixture
def folder(tmp_path):
    return RunFolder.open(write_run(tmp_path / "run"))


def test_a_published_run_has_the_documented_files(folder):
    launch = "facts.json job.json output.log result.json samples.jsonl telemetry.jsonl"
    top = "SHA256SUMS env.json plan.json report.html report.md resnet50 summary.json timings.csv"
    assert " ".join(sorted(path.name for path in folder.path.iterdir())) == top
    assert " ".join(sorted(path.name for path in folder.path.glob("*/*/*"))) == launch


def test_each_launch_is_in_timings_before_anything_is_published(tmp_path):
    def crash(draft):
        if draft.benchmark == "b":
            draft.fail()

    path = write_run(tmp_path / "run", [Bench("a"), Bench("b")], published=False, tamper=crash)
    rows = list(csv.reader((path / "timings.csv").read_text().splitlines()))
    assert [row[:4] for row in rows] == [
        ["name", "exit_code", "wall_seconds", "status"],
        ["a", "0", "50.0", "ok"],
        ["b", "1", "50.0", "failed"],
    ]


def test_going_on_mends_a_row_of_timings_that_a_crash_cut_off(folder):
    whole = (folder.path / "timings.csv").read_text()
    (folder.path / "timings.csv").write_text(whole[:-9])
    RunFolder.open(folder.path)
    assert (folder.path / "timings.csv").read_text() == whole


@pytest.mark.parametrize("used", ["run", "run/resnet50", "run/plan.json"])
def test_a_used_folder_is_never_overwritten(folder, tmp_path, used):
    before = checksums(folder.path)
    with pytest.raises(InputError, match="--resume" if used == "run" else "new or empty"):
        RunFolder.create(tmp_path / used, folder.plan, folder.env)
    assert checksums(folder.path) == before


def test_links_and_pipes_that_a_workload_left_are_removed_and_never_followed(folder, tmp_path):
    (launch,) = folder.read().results
    inside, outside = folder.path / launch.path, tmp_path / "outside"
    (inside / "samples.jsonl").rename(outside)
    content = outside.read_bytes()
    for name in ("samples.jsonl", "result.json", "output.log"):
        (inside / name).unlink(missing_ok=True)
        (inside / name).symlink_to(outside)
    (inside / "deep").mkdir()
    os.mkfifo(inside / "deep" / "pipe")
    (inside / "deep").chmod(0)
    (inside / "job.json").chmod(0o4755)

    assert folder.record(launch).status == "failed"
    assert write_reports(folder).summary.verdict == "FAIL"
    assert outside.read_bytes() == content
    assert all(not path.is_symlink() and not path.is_fifo() for path in inside.rglob("*"))
    assert (inside / "job.json").stat().st_mode & 0o7777 == 0o755


def test_a_folder_in_the_place_of_the_result_is_replaced(folder):
    (launch,) = folder.read().results
    result = folder.path / launch.path / "result.json"
    result.unlink()
    (result / "inner").mkdir(parents=True)
    assert folder.record(launch) == launch == folder.read().results[0]


def test_sha256sum_accepts_the_checksums_whatever_a_workload_named_its_files(folder):
    names = ["two\nlines", "back\\slash", "名前 with spaces", os.fsdecode(b"\xff")]
    for name in names:
        (folder.path / "resnet50/r1-s0-a1" / name).write_text("x")
    with (folder.path / "resnet50/r1-s0-a1/sparse").open("wb") as file:
        file.truncate(1 << 40)
    write_reports(folder)
    subprocess.run(
        [support.program("sha256sum"), "--check", "--strict", "--quiet", "SHA256SUMS"],
        cwd=folder.path,
        check=True,
    )
    listed = read_checksums(folder.path)
    assert listed == checksums(folder.path)
    assert {"report.html", *(f"resnet50/r1-s0-a1/{name}" for name in names)} <= set(listed)


def test_a_command_line_that_is_not_utf8_is_still_saved(folder):
    folder.write_plan(folder.plan.model_copy(update={"command": ("orch", os.fsdecode(b"caf\xe9"), "\x9b2J")}))
    text = (folder.path / "plan.json").read_text()
    assert json.loads(text)["command"] == ["orch", "caf?", "\x9b2J"] and "\x9b" not in text
    assert folder.read().summary.verdict == "PASS"


@pytest.mark.parametrize("accident", [OSError(errno.ENOSPC, "No space left on device"), Interrupted(15)])
@pytest.mark.parametrize("at", ["timings.csv", "env.json", "plan.json"])
def test_a_start_that_never_wrote_its_plan_leaves_a_folder_that_a_new_run_takes(
    folder, tmp_path, monkeypatch, accident, at
):
    def write_until_the_accident(path, content):
        if path.name == at:
            raise accident
        path.write_text(content)

    with monkeypatch.context() as patch, pytest.raises(type(accident)):
        patch.setattr(writer, "write_atomically", write_until_the_accident)
        RunFolder.create(tmp_path / "new", folder.plan, folder.env)
    with pytest.raises(InputError, match="Start it again, into the same folder"):
        RunFolder.open(tmp_path / "new")
    assert RunFolder.create(tmp_path / "new", folder.plan, folder.env).read().plan == folder.plan
    assert sorted(os.listdir(tmp_path / "new")) == ["env.json", "plan.json", "timings.csv"]  # noqa: PTH208


def test_a_users_own_file_is_not_taken_for_the_remains_of_a_start(folder, tmp_path):
    support.write_files(tmp_path, {"mine/env.json": "precious"})
    for _ in range(2):
        with pytest.raises(InputError, match="new or empty"):
            RunFolder.create(tmp_path / "mine", folder.plan, folder.env)
    assert (tmp_path / "mine/env.json").read_text() == "precious"


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(path.with_name("moved"))])
def test_no_write_makes_a_folder_again_that_was_moved_or_deleted(folder, remove):
    (launch,) = folder.read().results
    remove(folder.path)
    for write in (
        lambda: folder.launch_folder("resnet50", "r2"),
        lambda: folder.record(launch),
        lambda: folder.write_plan(folder.plan),
        lambda: folder.write_env(folder.env),
        lambda: write_reports(folder),
    ):
        with pytest.raises(OrchError, match="was moved or deleted during the run"):
            write()
        assert not folder.path.exists()


def test_the_debug_log_may_grow_after_the_checksums_and_is_packed(folder, tmp_path):
    (log := folder.path / "debug.log").write_text("docker info\n")
    write_reports(folder)
    log.write_text("docker info\ndocker rm\n")
    assert read_checksums(folder.path) == checksums(folder.path)
    archive.pack(folder.path, tmp_path / "run.zip")
    with archive.opened(tmp_path / "run.zip") as unpacked:
        assert (unpacked / "debug.log").read_text() == log.read_text()


def test_a_resumed_run_loses_its_checksums_and_signature_only_once_it_changes(folder):
    (folder.path / "SHA256SUMS.sig").touch()
    resumed = RunFolder.open(folder.path)
    assert len(list(folder.path.glob("SHA256SUMS*"))) == 2
    resumed.launch_folder("resnet50", "r2")
    assert not list(folder.path.glob("SHA256SUMS*"))
