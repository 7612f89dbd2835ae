"""Test what orch makes of a pod as the cluster has changed it, and of the nodes when a run is resumed."""

import os
from types import SimpleNamespace

import pytest

from orchestrator.backends import cluster
from orchestrator.backends.kubernetes import namespace, reasons
from orchestrator.backends.kubernetes.kubectl import Kubectl
from orchestrator.backends.kubernetes.launcher import check_memlock
from orchestrator.backends.kubernetes.placement import holds_every_card
from orchestrator.backends.kubernetes.pod import KubectlExec, public_variables
from orchestrator.backends.kubernetes.pod_options import PodOptions, ResourceRequest
from orchestrator.context import Context
from orchestrator.errors import NotReadyError
from orchestrator.execution.resume import machine_changes
from orchestrator.harness.redaction import inherited
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions
from orchestrator.schema.health import ok
from orchestrator.schema.options import ClusterOptions
from orchestrator.terminal import Progress

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
RUNNING, WAITING = {"running": {}}, {"waiting": {"reason": "ContainerCreating"}}


def ended(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


def pod(env=(), **states):
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    own = {"name": "orch", "env": env, "resources": {"limits": {"memory": "1Gi"}}}
    spec = {
        "nodeName": "a",
        "containers": [{"name": "proxy"}, own],
        "initContainers": [{"name": "setup"}, {"name": "native", "restartPolicy": "Always"}],
    }
    return {"metadata": {"name": "pod"}, "spec": spec, "status": {"containerStatuses": statuses}}


def test_a_sidecar_neither_starts_nor_ends_the_pod():
    assert not reasons.is_running(pod(proxy=RUNNING, orch=WAITING))
    assert reasons.is_running(pod(proxy=WAITING, orch=RUNNING))
    assert reasons.ending(pod(proxy=ended(0), native=ended(1), setup=ended(0), orch=RUNNING)) is None
    assert str(reasons.ending(pod(setup=ended(2), orch=WAITING))) == "Error: exit code 2"
    hungry = pod(proxy=RUNNING, orch=ended(137, "OOMKilled"))
    assert str(reasons.ending(hungry)) == "OOMKilled: its limit is 1Gi"


def test_the_agent_in_someone_elses_image_looks_for_the_driver_after_its_own_libraries(tmp_path):
    env = [{"name": "LD_LIBRARY_PATH", "value": "/site/lib"}]
    route = KubectlExec(Kubectl("test", "bench", tmp_path), pod(env), is_foreign=True)

    assert route.resolve([route.python])[1:3] == [
        "--library-path",
        "/orch/toolbox/lib:/site/lib:/usr/local/nvidia/lib64",
    ]


@pytest.mark.parametrize(
    "source",
    [
        {"env": [{"name": "LICENCE", "valueFrom": {"secretKeyRef": {"name": "site", "key": "licence"}}}]},
        {"envFrom": [{"secretRef": {"name": "site"}}]},
    ],
)
def test_what_a_pod_takes_from_a_sites_secret_is_hidden_whatever_its_name(source, monkeypatch):
    plain = [{"name": "REGION", "value": "north-east"}]
    monkeypatch.setattr(os, "environ", {"LICENCE": "open-sesame", "REGION": "north-east", "OWN": "in plain"})

    public = public_variables(source | {"env": [*plain, *source.get("env", ())]}, ["OWN"])

    assert inherited(public) == {"LICENCE": "open-sesame"}
    assert public_variables({"env": plain, "envFrom": [{"configMapRef": {}}]}, ["OWN"]) is None


@pytest.mark.parametrize(
    ("capacity", "asked", "is_whole"),
    [
        ({GPU: "7", MIG: "0", "rdma/ib": "63", "memory": "9Gi"}, (GPU, 7), True),
        ({GPU: "8"}, (GPU, 2), False),
        ({GPU: "7", MIG: "7"}, (GPU, 7), False),
        ({MIG: "56"}, (MIG, 56), False),
        ({}, (GPU, 8), False),
    ],
)
def test_a_pod_should_see_every_card_only_if_it_holds_all_that_the_node_offers(capacity, asked, is_whole):
    node = capacity and {"status": {"capacity": capacity}}
    assert holds_every_card(node, ResourceRequest(*asked)) is is_whole


def test_rdma_with_little_locked_memory_is_a_warning_unless_the_user_is_root():
    plain, rdma = (PodOptions.of(ClusterOptions(rdma_resources=asked)) for asked in ((), ("rdma/ib",)))

    [finding] = check_memlock(rdma, 1000, 8 << 20)

    assert finding.status == "warning" and "user 1000 may lock only 8 MiB" in finding.detail
    assert (
        check_memlock(rdma, 0, 8 << 20)
        == check_memlock(rdma, 1000, -1)
        == check_memlock(plain, 1000, 0)
        == []
    )


def machine(name):
    """Return a machine with one GPU. The node `old` has another model."""
    devices = [SimpleNamespace(name="A100" if name == "old" else "H100")]
    return SimpleNamespace(devices=devices, arch="cuda", driver="580", platform="linux/amd64")


@pytest.mark.parametrize(
    ("listed", "started", "standing"),
    [
        ("a b c d", "a b c", "a b c"),
        ("a c", "a c", "a lost c"),
        ("a c d e", "a c d", "a d c"),
        ("c d", "c d", "d lost c"),
        ("a c old", "a c old", "a lost c"),
        ("a c full", "a c full", "a lost c"),
    ],
)
def test_a_run_is_resumed_on_a_pool_that_has_grown_or_shrunk(
    listed, started, standing, monkeypatch, tmp_path
):
    def launcher(namespace, placement, toolbox):
        tried.append(name := placement.node)
        if name == "full":
            raise NotReadyError("The pod for full did not start.")
        return SimpleNamespace(name=name, machine=machine(name), fault=None, close=lambda: None)

    status = {"capacity": {GPU: "1"}, "allocatable": {GPU: "1"}, "nodeInfo": {"architecture": "amd64"}}
    nodes = [{"metadata": {"name": name}, "status": status} for name in listed.split()]
    kubectl = SimpleNamespace(
        context="test", namespace="bench", version=str, items=lambda kind, _: nodes * (kind == "nodes")
    )
    monkeypatch.setattr(Kubectl, "configured", lambda *_: kubectl)
    monkeypatch.setattr(namespace, "check_rights", lambda _: ok("access", "All."))
    monkeypatch.setattr(namespace, "PodLauncher", launcher)
    monkeypatch.setattr(namespace.Namespace, "_push_toolbox", lambda *_: "toolbox")
    monkeypatch.setattr(cluster, "choose_target", lambda *_: None)
    tried, build = [], BuildOptions(registry="registry.test")
    options = ClusterOptions(runtime="kubernetes", node_selector="pool=h100", build=build)
    run = SimpleNamespace(nodes=[SimpleNamespace(name=n, machine=machine(n)) for n in "abc"], absent_nodes={})

    with cluster.connect(options, Context(Workspace(tmp_path), Progress()), run) as resumed:
        assert machine_changes(run, resumed.machines) == [] and list(resumed.launchers) == ["a", "b", "c"]
        assert [
            "lost" if each.fault else each.name for each in resumed.launchers.values()
        ] == standing.split()
    assert sorted(tried) == sorted(started.split())
