"""`run()` and `dry_run()`, called as a program would call them, without click."""

import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.context import Context
from orchestrator.errors import NotReadyError
from orchestrator.execution.run import dry_run, run
from orchestrator.execution.sources import NewRun, RepeatedRun, ResumedRun
from orchestrator.paths import Workspace
from orchestrator.terminal import Progress
from tests.execution.runs import WORKLOADS
from tests.options import grouped

HERE = {"arch": "cpu", "runtime": "host", "workload_dirs": (str(WORKLOADS),)}


@pytest.fixture
def context(tmp_path):
    return Context(Workspace(tmp_path / "base"), Progress())


def test_a_run_can_be_made_resumed_and_repeated_in_process(context):
    source = NewRun.of(*grouped(select=("name:steady", "name:flaky"), seed=7, **HERE))
    assert [trial.benchmark for trial in dry_run(source, context).trials] == ["steady", "flaky"]
    assert not context.workspace.runs.exists()

    first = run(source, context)
    assert [b.status for b in first.summary.benchmarks] == ["ok", "failed"]
    assert (first.folder / "report.html").is_file()

    resumed = run(ResumedRun.at(first.folder, context.workspace, retry_failed=True), context)
    assert (resumed.folder, resumed.summary.verdict) == (first.folder, "PASS")

    plan = dry_run(RepeatedRun.like(first.folder, *grouped(**HERE)), context).plan
    assert (plan.seed, plan.benchmarks) == (7, first.plan.benchmarks) and plan.run_id != first.plan.run_id


def test_a_run_can_be_made_from_a_thread(context):
    with ThreadPoolExecutor() as pool:
        finished = pool.submit(run, NewRun.of(*grouped(select=("name:steady",), **HERE)), context).result()

    assert finished.summary.verdict == "PASS" and (finished.folder / "report.html").is_file()


def test_a_second_run_at_once_is_refused_so_that_no_debug_log_gets_anothers_commands(context):
    source = NewRun.of(*grouped(select=("name:steady",), **HERE))

    def start_another(schedule):
        with ThreadPoolExecutor() as pool, pytest.raises(NotReadyError, match="already making a run"):
            pool.submit(run, source, context).result()

    finished = run(source, context, on_start=start_another)

    assert (finished.folder / "debug.log").read_text().count("orchestrator.harness.supervisor") == 1


def test_the_debug_log_has_every_command_from_before_the_folder_existed_to_the_last_launch(context):
    finished = run(NewRun.of(*grouped(select=("name:steady",), repeats=2, **HERE)), context)

    commands = [shlex.split(line)[1:] for line in (finished.folder / "debug.log").read_text().splitlines()]
    launches = [words for words in commands if "orchestrator.harness.supervisor" in words]
    assert [words[-2:] for words in launches] == [[sys.executable, "main.py"]] * 2
    assert finished.env.orch_commit is None or any(words[0] == "git" for words in commands)
