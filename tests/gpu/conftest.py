"""Tests marked `gpu` skip without an accelerator. Those that take `arch` also run on the CPU, in miniature and
with no claim on speed, so that their own code is known to work before it meets a rare device."""

import gc
import json
import os
from functools import cache

import pytest

from orchestrator.hardware.discovery import survey


@cache
def detected():
    return survey().arch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and detected() == "cpu":
        pytest.skip("there is no accelerator")


@pytest.fixture
def accelerator(tmp_path, monkeypatch):
    """Its arch."""
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    threads = torch.get_num_threads()
    torch.set_num_threads(min(16, len(os.sched_getaffinity(0))))  # the float64 references use them
    yield detected()
    torch.set_num_threads(threads)
    gc.collect()
    if detected() != "hpu":
        torch.accelerator.empty_cache()  # the next test may start a launch of its own


@pytest.fixture(params=["cpu", pytest.param("accelerator", marks=pytest.mark.gpu)])
def arch(request, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    return "cpu" if request.param == "cpu" else request.getfixturevalue("accelerator")


@pytest.fixture
def runtime():
    """The option that starts launches. A machine with its own torch, and no engine or network, needs `host`."""
    return f"--runtime={os.environ.get('ORCH_TEST_RUNTIME', 'auto')}"


@pytest.fixture
def measured(orch, runtime, tmp_path):
    """Runs a benchmark on the first device, into `tmp_path / "run"`, and gives its part of the summary."""

    def measured(name, size, *, seconds, heat_seconds=0):
        suite = {"select": f"name:{name}", "duration_seconds": seconds, "max_heat_seconds": heat_seconds}
        (tmp_path / "suite.yaml").write_text(json.dumps(suite | {"size": size}))
        options = ["--devices", survey().devices[0].index, "--outdir", tmp_path / "run"]
        printed = orch("run", "--config", tmp_path / "suite.yaml", runtime, *options, code=None)
        assert (tmp_path / "run" / "summary.json").exists(), printed.stderr
        [result] = json.loads((tmp_path / "run" / "summary.json").read_text())["benchmarks"]
        if result["status"] == "skipped":
            pytest.skip(result["reason"])
        assert result["status"] == "ok", printed.stdout
        return result

    return measured
