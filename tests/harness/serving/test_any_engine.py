"""Whole runs of an engine that orch knows nothing of, from the workload.yaml that docs/serving.md shows."""

import json
import re
import shutil

import pytest
import yaml

from tests.docs import pages
from tests.standins import completions_server

pytestmark = pytest.mark.slow

CHECK_OF_FAULT = {
    "cache": "no-cache-hits",
    "quiet-cache": "no-cache-hits",
    "early-stop": "exact-lengths",
    "refusal": "no-failed-requests",
    "speculation": "no-speculation",
    "nan": "finite-logits",
    "uniform-logits": "varied-logits",
    "drift": "steady-logits",
    "stalling-the-client": "client-kept-up",
}
RELAXED = {"max_ttft_ms": 60000, "max_tpot_ms": 60000, "max_client_lag_ms": 60000, "allow_shared_cores": True}


def write_workload(folder, benchmarks, server=("python", "completions_server.py", "{port}", "{args.server}")):
    """Write the documented workload with another server, and a copy of its benchmark for each set of arguments."""
    blocks = pages.BLOCK.finditer((pages.DOCS / "serving.md").read_text())
    shown = yaml.safe_load(next(b["text"] for b in blocks if "orchestrator.harness.serving" in b["text"]))
    (benchmark,) = shown["benchmarks"].values()
    small = benchmark["args"] | RELAXED | {"input_tokens": 8, "output_tokens": 8, "concurrency": [4]}
    definition = {
        "stack": "python",
        "command": [*shown["command"][:3], *server],
        "benchmarks": {
            name: benchmark | {"args": small | args, "folders": {}} for name, args in benchmarks.items()
        },
    }
    folder.mkdir()
    shutil.copy(completions_server.__file__, folder)
    (folder / "workload.yaml").write_text(yaml.safe_dump(definition))


def results(orch, code):
    options = ("--runtime", "host", "--size", "debug", "--outdir", "run")
    orch("run", "--workloads", "engine", "--select", "workload:engine", *options, code=code)
    found = (json.loads(path.read_text()) for path in orch.cwd.glob("run/*/*/result.json"))
    return {result["benchmark"]: result for result in found}


def test_a_sound_server_is_scored_and_each_pitfall_is_invalid(orch):
    benchmarks = {
        fault: {"server": json.dumps({"ttft_ms": 10, "tpot_ms": 2, "fault": fault})}
        for fault in ("none", *CHECK_OF_FAULT)
    }
    benchmarks["stalling-the-client"]["max_client_lag_ms"] = 50
    write_workload(orch.cwd / "engine", benchmarks)

    found = results(orch, code=1)

    sound = found.pop("none")
    assert sound["status"] == "ok"
    assert sound["measurement"]["estimates"]["ttft_p50"]["value"] >= 10
    assert sound["facts"]["first_loss"] is None
    details = {check["name"]: check["detail"] for check in sound["facts"]["checks"]}
    assert re.search(r"used \d+% of its core, and was [\d.]+ ms late", details["client-kept-up"])
    for fault, check in CHECK_OF_FAULT.items():
        assert found[fault]["status"] == "invalid", found[fault]["reason"]
        assert f"The check {check} failed" in found[fault]["reason"]
    orch("verify", "run")


def test_a_server_that_dies_under_load_is_reported_by_its_cause(orch):
    server = json.dumps({"ttft_ms": 10, "tpot_ms": 2, "fault": "out-of-memory"})
    write_workload(orch.cwd / "engine", {"dying": {"server": server}})

    found = results(orch, code=1)["dying"]

    assert (found["status"], found["failed_check"]) == ("oom", None)
    (log,) = (path.read_text() for path in orch.cwd.glob("run/dying/*/*.log") if "exited" in path.read_text())
    assert "The server exited with 0: torch.OutOfMemoryError: CUDA out of memory." in log


def test_a_server_that_does_not_start_fails_with_its_own_error(orch):
    program = "print('Error: no such model', flush=True); raise SystemExit('Error: See root cause above.')"
    server = ("python", "-c", program, "{port}")
    write_workload(orch.cwd / "engine", {"absent": {}}, server)

    found = results(orch, code=1)["absent"]

    assert found["status"] == "failed" and "The server exited with 1: Error: no such model" in found["reason"]
