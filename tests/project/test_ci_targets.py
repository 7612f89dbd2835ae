import subprocess
import sys

import pytest

from scripts import ci_targets
from scripts.ci_targets import PLACES, choose
from tests.support import write_files

WORKLOADS = list("abcdefgh")


def test_successive_commits_take_every_workload_in_turn():
    assert [choose(WORKLOADS, ["README.md"], number) for number in range(8, 16)] == [
        [name] for name in WORKLOADS
    ]


def test_a_changed_workload_comes_first_and_does_not_use_up_the_rotations_place():
    assert choose(WORKLOADS, ["workloads/c/main.py", "workloads/c/workload.yaml"], 2) == ["c", "d"]


@pytest.mark.parametrize("file", ["orchestrator/harness/pytorch/loop.py", "images/stacks.yaml"])
def test_a_change_to_what_every_image_holds_fills_every_place(file):
    assert choose(WORKLOADS, [file], 7) == ["h", *WORKLOADS][:PLACES]
    assert choose(WORKLOADS, [file, "workloads/e/main.py"], 7) == ["e", "h", *WORKLOADS][:PLACES]


def test_a_deleted_workload_is_not_chosen():
    assert choose(WORKLOADS, ["workloads/gone/main.py"], 0) == ["a"]


def test_it_reads_the_changes_from_git_and_names_those_that_do_not_fit(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    def commit(files):
        write_files(tmp_path, files)
        run("git", "add", ".")
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Change")

    run("git", "init")
    commit({f"workloads/{name}/workload.yaml": "" for name in WORKLOADS})
    commit({"workloads/g/données d'été.txt": ""})
    commit({"README.md": ""})

    since_the_first = run(sys.executable, ci_targets.__file__, "HEAD~2")
    recent = run(sys.executable, ci_targets.__file__, "")

    assert (since_the_first.stdout, since_the_first.stderr) == ("test-images\nWORKLOADS=g d\n", "")
    latest_first = list("gabcdefh")
    assert recent.stdout == f"test-images\nWORKLOADS={' '.join(latest_first[:PLACES])}\n"
    assert f"make test-catalog WORKLOADS='{' '.join(latest_first[PLACES:])}'" in recent.stderr

    commit({"orchestrator/backends/kubernetes/jobs.py": ""})

    assert run(sys.executable, ci_targets.__file__, "HEAD~1").stdout.endswith("\ntest-kubernetes\n")
