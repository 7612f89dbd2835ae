import os
from functools import cache

import pytest

from tests.workloads.launching import WorkloadUnderTest, put_modules_aside

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def pytest_collection_modifyitems(config, items):
    """`make test-catalog WORKLOADS=...` leaves out the slow tests marked `catalog("another workload")`."""
    if wanted := set(os.environ.get("ORCH_TEST_WORKLOADS", "").split()):
        others = [item for item in items if any(set(m.args) - wanted for m in item.iter_markers("catalog"))]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


@pytest.fixture(autouse=True)
def _no_workload_stays_importable():
    yield
    put_modules_aside()


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    """`workload("vision")` has `.module(name)`, `.job(benchmark, size)`, `.launch(job, ranks)` and `.definition`."""
    prepared = {}
    return cache(lambda name: WorkloadUnderTest(name, tmp_path_factory.mktemp, prepared))
