"""Print what CI gives make after `test`, one on each line: `python scripts/ci_targets.py [BASE_COMMIT]`.

They name the workloads to test in their own images, and the Kubernetes tests if that launcher has changed.

The choice depends only on the repository's history. Workloads that changed since the base commit come first.
A rotation by commit adds one more, so that none goes untested for long. A change to what all images hold, the
harness or the stacks, counts as a change to every workload, and the rotation then fills every free place.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

PLACES = 2
"""How many workloads fit in CI's time. Each adds an image to build and its benchmarks to run."""
RECENT_COMMITS = 100
"""How far back changes count if no base commit is given, since one push can bring many commits."""
IN_EVERY_IMAGE = ("orchestrator/harness/", "images/")
KUBERNETES = (
    "orchestrator/backends/kubernetes/",
    "orchestrator/backends/nodes/agent",
    "tests/backends/kubernetes/",
    "scripts/install-kubernetes",
)


def choose(workloads: Sequence[str], changed_files: Sequence[str], commit_number: int) -> list[str]:
    """Return the workloads to test, given the files that changed, latest change first."""
    changed = changed_workloads(workloads, changed_files)
    start = commit_number % len(workloads)
    rotation = [name for name in (*workloads[start:], *workloads[:start]) if name not in changed]
    all_changed = any(file.startswith(IN_EVERY_IMAGE) for file in changed_files)
    return [*changed, *(rotation if all_changed else rotation[:1])][:PLACES]


def changed_workloads(workloads: Sequence[str], changed_files: Sequence[str]) -> list[str]:
    """Return the workloads that the files belong to, in the files' order and without deleted ones."""
    folders = (file.split("/")[1] for file in changed_files if file.startswith("workloads/"))
    return [name for name in dict.fromkeys(folders) if name in workloads]


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], text=True)


def main(base: str) -> None:
    workloads = sorted(file.parent.name for file in Path("workloads").glob("*/workload.yaml"))
    commits = f"{base}..HEAD" if base else f"--max-count={RECENT_COMMITS}"
    changed_files = git("log", "--format=", "--name-only", "--no-renames", "-z", commits).split("\0")
    chosen = choose(workloads, changed_files, int(git("rev-list", "--count", "HEAD")))
    if left := [name for name in changed_workloads(workloads, changed_files) if name not in chosen]:
        command = f"make test-catalog WORKLOADS='{' '.join(left)}'"
        print(f"More workloads changed than CI has time for. Test the rest with: {command}", file=sys.stderr)
    print("test-images", f"WORKLOADS={' '.join(chosen)}", sep="\n")
    if any(file.startswith(KUBERNETES) for file in changed_files):
        print("test-kubernetes")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "")
