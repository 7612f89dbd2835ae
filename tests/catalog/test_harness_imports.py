"""A fingerprint follows just those parts of the harness that the workload imports."""

import re

import pytest

from orchestrator import harness
from orchestrator.catalog import fingerprint as fingerprints
from orchestrator.catalog.harness_imports import frameworks_used
from orchestrator.paths import PACKAGE
from tests.catalog.test_workload_files import hashed


@pytest.mark.parametrize(
    ("code", "frameworks"),
    [
        ("from orchestrator.harness import Job  # no pytorch", set()),
        ("# from orchestrator.harness.pytorch import train\nimport torch", set()),
        ("from orchestrator.harness.datasets import jpegs", set()),
        ("from orchestrator.harness.datasets import images", {"torch"}),
        ("def main():\n    from orchestrator.harness.pytorch.checks import checked", {"torch"}),
        ("from orchestrator.harness import (\n    Job,\n    pytorch as pt,\n)", {"torch"}),
        ("from orchestrator.harness import Job, \\\n    jax_device", {"jax"}),
        ("importlib.import_module('orchestrator.harness.huggingface')", {"torch"}),
    ],
)
def test_imports_are_found_however_they_are_written(code, frameworks):
    assert frameworks_used([code]) == frameworks


def test_every_module_of_the_harness_that_needs_a_framework_is_listed():
    needs = re.compile(r"^(?:import|from) (torch|jax)\b", re.MULTILINE)
    for path in (PACKAGE / "harness").rglob("*.py"):
        if match := needs.search(path.read_text()):
            module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
            assert match[1] in frameworks_used([module]), f"Add {module} to FRAMEWORK_OF_MODULE."


@pytest.mark.parametrize(
    ("code", "benchmark", "moved_by"),
    [
        ("from orchestrator.harness import Job", "{}", {"meter"}),
        ("from orchestrator.harness.pytorch import train", "{}", {"meter", "torch"}),
        ("from orchestrator.harness import jax_device", "{}", {"meter", "jax"}),
        ("", "{metrics: {speed: {unit: GB/s, better: higher, pattern: 'at (.+)'}}}", set()),
    ],
)
def test_a_revision_moves_only_the_fingerprints_that_depend_on_it(
    tmp_path, monkeypatch, code, benchmark, moved_by
):
    (job := tmp_path / "job").mkdir()
    (job / "main.py").write_text(code)
    (job / "workload.yaml").write_text(f"benchmarks: {{job: {benchmark}}}")
    before, moved = hashed(job), set()
    for part in ("meter", "torch", "jax"):
        with monkeypatch.context() as patch:
            if part == "meter":
                patch.setattr(fingerprints, "REVISION", 99)
            else:
                patch.setitem(harness.FRAMEWORK_REVISIONS, part, 99)
            moved |= {part} if hashed(job) != before else set()
    assert moved == moved_by
