import pytest

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import train


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    return tmp_path


@pytest.fixture
def trained(results):
    """Run the whole loop. Gives the facts, with the names of the checks that `passed` and `failed`."""

    def trained(job, task):
        for file in results.iterdir():
            file.unlink()
        train(job, task)
        facts = read_facts(results)
        for key, passed in (("passed", True), ("failed", False)):
            facts[key] = {check["name"] for check in facts["checks"] if check["passed"] == passed}
        return facts

    return trained
