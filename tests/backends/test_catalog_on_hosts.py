"""Run every multi-node benchmark, at debug size, on two hosts over ssh, for `make test-catalog`."""

import os

import pytest

from orchestrator.catalog.catalog import Catalog

CATALOG = Catalog.load()
ACROSS_NODES = {
    workload: names
    for workload in os.environ.get("ORCH_TEST_WORKLOADS", "").split() or CATALOG.workloads
    if (names := [n for n, b in CATALOG.workloads[workload].benchmarks.items() if b.layout == "multi-node"])
}


@pytest.mark.catalog
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("workload", ACROSS_NODES)
def test_every_multi_node_benchmark_is_ok_on_two_hosts(over_ssh, workload):
    over_ssh(" ".join(ACROSS_NODES[workload]), "--cpu-devices", 1)

    for name in ACROSS_NODES[workload]:
        benchmark = over_ssh.benchmark(name)
        assert (benchmark["status"], benchmark["transport"]) == ("ok", "sockets"), name
