"""`make test-catalog`: every benchmark, at debug size, in its own image, with no network."""

import json
import os

import pytest

from orchestrator.catalog.catalog import Catalog

CATALOG = Catalog.load()


@pytest.mark.catalog
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "workload", os.environ.get("ORCH_TEST_WORKLOADS", "").split() or list(CATALOG.workloads)
)
def test_every_benchmark_is_ok_on_two_cpu_devices(orch, docker, tmp_path, workload):
    where = ("--runtime", "docker", "--arch", "cpu", "--cpu-devices", 2, "--outdir", tmp_path / "run")

    folders = ("--folder", f"storage={tmp_path}") if workload == "host" else ()

    orch("run", "--select", f"workload:{workload}", *where, *folders)

    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert {benchmark["name"]: benchmark["status"] for benchmark in summary["benchmarks"]} == {
        name: "skipped" if means_nothing_here(workload, benchmark) else "ok"
        for name, benchmark in CATALOG.workloads[workload].benchmarks.items()
    }
    orch("verify", tmp_path / "run")


def means_nothing_here(workload, benchmark):
    needs_hardware = workload == "micro" and {"accelerator", "tf32", "mxfp8", "fp4"} & set(benchmark.requires)
    return benchmark.layout == "multi-node" or needs_hardware
