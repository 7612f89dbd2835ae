import contextlib
import json
import os
import secrets

import pytest

from tests.backends.kubernetes.cluster import RDMA_PER_NODE, until

DRIVER = {  # where GKE mounts NVIDIA's driver, each node has its stand-in
    "containers": [
        {
            "name": "orch",
            "env": [
                {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                {"name": "NVML_STANDIN", "value": "/usr/local/nvidia/lib64"},
            ],
            "volumeMounts": [
                {"name": "driver", "mountPath": "/usr/local/nvidia/lib64", "subPathExpr": "$(NODE)"}
            ],
        }
    ],
    "volumes": [{"name": "driver", "hostPath": {"path": "/gpus"}}],
}


class Tenant:
    """One test's use of the cluster. A label in its pod template tells its objects from other tests'."""

    def __init__(self, cluster, folder):
        self.cluster, self._template, self._label = cluster, folder / "pod.yaml", secrets.token_hex(4)

    def options(self, spec=None, *, tolerating="team=ml:NoSchedule", registry=None):
        self._template.write_text(json.dumps({"metadata": {"labels": {"test": self._label}}, "spec": spec}))
        # A push tags an image and then untags it, so workers that share an engine need their own names.
        path = f"{registry or self.cluster.registry}/{os.environ.get('PYTEST_XDIST_WORKER', 'one')}/team"
        where = ["--runtime", "kubernetes", "--registry", path]
        return [*where, "--pod-template", self._template, "--toleration", tolerating]

    def gpu_options(self):
        return self.options(DRIVER)

    def objects(self, kinds="jobs,pods,secrets"):
        return self.cluster.objects(kinds, f"--selector=test={self._label}")

    def running_pods(self):
        pods = self.objects("pods")
        return {pod["spec"]["nodeName"]: pod for pod in pods if pod["status"]["phase"] == "Running"}

    @contextlib.contextmanager
    def lacking_rdma(self, node):
        """Have a node offer no RDMA cards to new pods. Other tests, which run meanwhile, use none."""

        def offer(count):
            cards = {"rdma/hca": str(count)}
            status = json.dumps({"status": {"capacity": cards, "allocatable": cards}})
            self.cluster.admin(
                "patch", "node", node, "--subresource=status", "--type=merge", "--patch", status
            )

        offer(0)
        try:
            yield
        finally:
            offer(RDMA_PER_NODE)

    def evict(self, node):
        """Evict its pod, as `kubectl drain` would."""
        name = self.running_pods()[node]["metadata"]["name"]
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        self.cluster.admin(
            "create", f"--raw=/api/v1/namespaces/bench/pods/{name}/eviction", "-f", "-", given=eviction
        )


@pytest.fixture
def tenant(kubernetes, tmp_path):
    return Tenant(kubernetes, tmp_path)


@pytest.fixture
def start(orch, tmp_path):
    """Start orch, and return once `once` holds. Its `said` gives what it has printed."""
    processes = []

    def start(*arguments, once):
        log = tmp_path / f"orch-{len(processes)}.log"
        with log.open("w") as file:
            processes.append(process := orch.start(*arguments, stdout=file, stderr=file))
        process.said = lambda: " ".join(log.read_text().split())
        until(lambda: process.poll() is not None or once(), process.said)
        assert process.poll() is None, process.said()
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
