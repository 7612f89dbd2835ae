"""Test what a real API server, scheduler and kubelet say when they start no pod."""

import re
import signal
import socket

import pytest
import yaml

from tests.backends.kubernetes.cluster import until, write_kubeconfig
from tests.backends.kubernetes.runs import RESTRICTED, run_of

pytestmark = pytest.mark.kubernetes
SOON = ("--pod-timeout", "1")


@pytest.fixture
def refused(orch, tenant, tmp_path):
    def refused(*options, code=3):
        said = orch(*run_of("each", tmp_path / "run"), *options, code=code).stderr
        assert tenant.objects() == [] and not (tmp_path / "run").exists()
        return " ".join(said.split())

    return refused


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_pod_that_can_not_be_scheduled_gives_the_schedulers_reason_within_the_deadline(refused, tenant):
    said = refused(*tenant.options(tolerating="other"), "--hosts", "node[1-3]", *SOON)

    assert re.search(r"node1 did not start in .*FailedScheduling: .*untolerated taint.*--toleration", said)
    assert "node2 did not start" in said and "The cluster has no node node3. Did you mean" in said


def test_a_pod_that_is_not_admitted_gives_the_policys_reason(refused, tenant):
    said = refused(*tenant.options(), "--namespace", "guarded", "--rdma-resource", "rdma/hca")

    assert re.search(r"can't start: FailedCreate: .*violates PodSecurity.*IPC_LOCK.*--pod-template", said)


def test_a_pod_over_the_quota_gives_the_quotas_reason(refused, tenant, kubernetes):
    kubernetes.admin("create", "quota", "gpus", "-n", "guarded", "--hard=requests.nvidia.com/gpu=1")
    until(lambda: kubernetes.objects("quota")[0]["status"].get("used"))
    said = refused(*tenant.options(RESTRICTED), "--namespace", "guarded", *SOON)
    kubernetes.admin("delete", "quota", "gpus", "-n", "guarded")

    assert re.search(r"did not start in .*FailedCreate: .*exceeded quota: gpus.*quota raised", said)


def test_doctor_names_a_taint_and_a_registry_that_is_missing_or_does_not_answer(
    orch, refused, tenant, closed_port
):
    bare = orch("doctor", "--runtime", "kubernetes", "--node-selector", "pool=h100", code=3).stdout
    examined = orch("doctor", *tenant.options(registry=closed_port), code=3).stdout

    assert re.search(r"ok +nodes +A pod asks for 2 nvidia.com/gpu on node1, node2", bare)
    assert "off node1, node2. If you may, add --toleration team=ml:NoSchedule" in bare
    assert re.search("problem +images .*--registry", bare)
    assert "--registry" in refused("--runtime", "kubernetes", code=2)
    assert re.search(f"problem +images +.*{closed_port}.* could not be pushed", examined)


def test_an_image_that_a_node_can_not_pull_gives_the_kubelets_reason(refused, tenant, kubernetes):
    nodes_own_loopback = kubernetes.registry.replace("127.0.0.1", "localhost")
    said = refused(*tenant.options(registry=nodes_own_loopback), "--arch", "cpu", *SOON)

    assert re.search(r"(ErrImagePull|ImagePullBackOff): .*connection refused.*--registry", said)


def test_ctrl_c_while_a_pod_waits_for_gpus_leaves_nothing(start, tenant, tmp_path):
    arguments = [*run_of("each", tmp_path / "run"), *tenant.options(), "--node-selector", "pool=h100"]
    run = start(
        *arguments, "--gpu-resource", "nvidia.com/gpu=3", once=lambda: len(tenant.objects("pods")) == 2
    )
    assert all(job["spec"]["activeDeadlineSeconds"] for job in tenant.objects("jobs"))
    run.send_signal(signal.SIGINT)

    assert run.wait() == 130 and tenant.objects() == [], run.said()


def test_a_user_who_lacks_rights_is_told_which(orch, refused, tenant):
    examined = orch("doctor", *tenant.options(), "--kube-context", "stranger", code=3).stdout

    assert re.search(
        r"problem +access +In the namespace bench you may not: create jobs, .*role.yaml", examined
    )
    assert re.search(r"problem +nodes +You may not list .*--gpu-resource", examined)
    assert "--hosts" in refused(*tenant.options(), "--kube-context", "tenant", "--node-selector", "pool=h100")


def test_with_no_cluster_in_reach_doctor_and_a_run_exit_3(
    orch, refused, kubernetes, closed_port, tmp_path, monkeypatch
):
    closed = write_kubeconfig(
        tmp_path / "closed", {"server": f"https://{closed_port}"}, {"me": {"token": "x"}}
    )
    options = ("--runtime", "kubernetes")

    for kubeconfig, cause in ((closed, f"{closed_port} was refused"), (tmp_path / "none", "names none")):
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        assert re.search(f"No Kubernetes cluster is in reach.*{cause}", refused(*options))
        assert cause in orch("doctor", *options, code=3).stdout


def test_a_dry_run_creates_nothing_and_prints_manifests_that_the_cluster_accepts(orch, tenant, tmp_path):
    more = ["--node-selector", "pool=h100", "--env", "TOKEN=sesame-12345", "--dry-run"]
    printed = orch(*run_of("each", tmp_path / "run"), *tenant.gpu_options(), *more).stdout

    assert [each["kind"] for each in yaml.safe_load_all(printed)] == ["Job", "Job", "Secret"] * 2
    assert "sesame" not in printed and "c2VzYW1l" not in printed
    assert tenant.cluster.admin("create", "--dry-run=server", "-f", "-", given=printed).count("created") == 6
    assert tenant.objects() == []
