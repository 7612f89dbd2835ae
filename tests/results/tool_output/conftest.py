import pytest
import yaml

from orchestrator.catalog.benchmark import Benchmark
from orchestrator.results.evaluate import judge
from orchestrator.results.reader import read_run
from orchestrator.schema.launch import ExitStatus
from tests.results.runs import write_run


@pytest.fixture(scope="session")
def _template(tmp_path_factory):
    return read_run(write_run(tmp_path_factory.mktemp("tool") / "run", steps=8, published=False))


@pytest.fixture
def judged(_template, tmp_path):
    """Return a function that judges a launch by what it printed, for a benchmark as workload.yaml defines it."""

    def judged(definition, stdout, stderr="", exit_code=0):
        benchmark = Benchmark.model_validate(yaml.safe_load(definition))
        planned = _template.plan.benchmarks[0].model_copy(update=benchmark.planned_metrics)
        plan = _template.plan.model_copy(update={"benchmarks": (planned,)})
        ending = ExitStatus(
            status="failed" if exit_code else "ok", reason=(exit_code and "It crashed.") or None
        )
        (tmp_path / "stdout.txt").write_text(stdout)
        (tmp_path / "stderr.txt").write_text(stderr)
        return judge(
            plan, _template.env, _template.results[0].model_copy(update={"ending": ending}), tmp_path
        )

    return judged
