"""Test that a file that can't be read is never reported as one that is absent."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from orchestrator import safe_read
from orchestrator.errors import InputError
from orchestrator.results.evaluate import judge
from orchestrator.results.reader import read_run
from tests.results.runs import write_run

LAUNCH = "resnet50/r1-s0-a1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return a run's relative path, since another user can't search pytest's folders."""
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    return read_run(write_run(Path("run"), published=False))


@contextmanager
def denied(path):
    user = os.geteuid()
    path.chmod(0)
    os.seteuid(user or 65534)  # root reads any file
    try:
        yield
    finally:
        os.seteuid(user)
        path.chmod(0o755)


@pytest.mark.parametrize("name", [".", "plan.json", "env.json"])
def test_a_run_that_may_not_be_read_is_not_said_to_be_no_run(run, name):
    with denied(run.folder / name), pytest.raises(InputError, match=r"can't be read \(Permission denied\)"):
        read_run(run.folder)


@pytest.mark.parametrize("name", ["resnet50", LAUNCH, f"{LAUNCH}/result.json"])
def test_launches_that_may_not_be_read_are_a_problem_and_not_just_missing(run, name):
    with denied(run.folder / name):
        (problem,) = read_run(run.folder).problems
    assert "resnet50" in problem and "can't be read (Permission denied)" in problem


@pytest.mark.parametrize("name", ["samples.jsonl", "telemetry.jsonl", "job.json"])
def test_evidence_that_may_not_be_read_is_named_in_the_result(run, name):
    with denied(run.folder / LAUNCH / name):
        result = judge(run.plan, run.env, run.results[0], run.folder / LAUNCH)
    assert f"{name} can't be read (Permission denied)" in (result.reason or result.flags[0].evidence)


def test_a_log_that_may_not_be_read_is_not_an_empty_one(run):
    with denied(run.folder / LAUNCH / "output.log"):
        assert run.log_tail(run.results[0]) == "[output.log can't be read (Permission denied)]"
    assert safe_read.tail(run.folder / "absent.log") == ""


def test_each_reason_not_to_read_a_file_has_its_own_words(run):
    assert safe_read.why_unreadable(run.folder / "absent") == "is missing"
    assert safe_read.why_unreadable(run.folder) == "is not a plain file"
    assert safe_read.why_unreadable(run.folder / "plan.json", 1).startswith("is larger than")
    assert safe_read.why_unreadable(run.folder / "plan.json") is None
