import json
import math
import subprocess
import sys
from dataclasses import asdict

import pytest

from orchestrator.harness import Job, Measure


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    return Job(benchmark="b", args={"batch_size": 2}, seed=1, device_ids=("0",), measure=Measure(steps=2))


def facts(job):
    return json.loads((job.results_dir / "facts.json").read_text(), parse_constant=pytest.fail)


def test_a_job_loads_as_the_host_wrote_it_whatever_a_later_host_adds(job, tmp_path, monkeypatch):
    written = {**asdict(job), "format": 1, "novelty": 1}
    written["measure"]["novelty"] = 1
    (tmp_path / "job.json").write_text(json.dumps(written))
    monkeypatch.setenv("ORCH_JOB", str(tmp_path / "job.json"))
    assert Job.load() == job


def test_a_workload_started_by_hand_is_told_how_to_start(monkeypatch):
    monkeypatch.delenv("ORCH_JOB", raising=False)
    with pytest.raises(SystemExit, match=r"ORCH_JOB is not set.*orch run"):
        Job.load()


def test_facts_merge_into_strict_json(job):
    job.record(parameters=1, versions={"a": "1"})
    job.record(parameters=2, versions={"b": "2"}, first_loss=math.nan)
    assert facts(job) == {"format": 1, "parameters": 2, "versions": {"a": "1", "b": "2"}, "first_loss": None}


def test_any_rank_can_fail_a_check_for_good_but_only_the_first_records_facts(job, monkeypatch):
    job.check("kernels", True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    job.check("kernels", False, "off by 3%")
    job.record(parameters=5)
    job.check("kernels", True)
    assert facts(job) == {
        "format": 1,
        "checks": [{"name": "kernels", "passed": False, "detail": "off by 3%"}],
    }


def test_the_core_needs_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import orchestrator.harness.meter;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["orchestrator"]
