"""Test the decisions that need no cluster: the options, the nodes, the manifests and the reasons."""

import subprocess
import sys

import pytest
import yaml

from orchestrator.backends.kubernetes import manifests, reasons
from orchestrator.backends.kubernetes.dry_run import dry_run
from orchestrator.backends.kubernetes.manifests import PodContents
from orchestrator.backends.kubernetes.placement import place, untolerated
from orchestrator.backends.kubernetes.pod_options import PodOptions
from orchestrator.cli.parsed_options import options_from
from orchestrator.context import Context
from orchestrator.errors import InputError, NotReadyError
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions
from orchestrator.schema.options import ClusterOptions
from orchestrator.terminal import Progress

IMAGE = "registry.test/llm@sha256:1"


def options(**given):
    return ClusterOptions(
        **{"runtime": "kubernetes", "build": BuildOptions(registry="registry.test"), **given}
    )


def node(resource="nvidia.com/gpu", installed=8, healthy=None, cpu="amd64"):
    counts = {"capacity": installed, "allocatable": installed if healthy is None else healthy}
    status = {kind: {resource: str(count)} for kind, count in counts.items()}
    return {"status": {**status, "nodeInfo": {"architecture": cpu}}}


def placed(nodes, **given):
    named = nodes and {name: {"metadata": {"name": name}, **each} for name, each in nodes.items()}
    return place(chosen := options(**given), PodOptions.of(chosen), named)


def pod_of(contents=None, **given):
    [placement] = placed({"a": node()}, hosts=("a",), **given)
    job = manifests.job(
        "orch-1-1", "1", placement, contents or PodContents(image=IMAGE), PodOptions.of(options(**given))
    )
    assert job["spec"]["backoffLimit"] == 0 and job["spec"]["template"]["spec"]["restartPolicy"] == "Never"
    metadata = job["spec"]["template"]["metadata"]
    assert metadata["labels"]["sidecar.istio.io/inject"] == "false"
    assert metadata["annotations"]["linkerd.io/inject"] == "disabled"
    return job["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("resource", "arch"),
    [
        ("amd.com/gpu", "rocm"),
        ("gpu.intel.com/i915", "xpu"),
        ("gpu.intel.com/xe", "xpu"),
        ("habana.ai/gaudi", "hpu"),
    ],
)
def test_each_vendors_resource_is_found_on_the_node_with_the_most(resource, arch):
    [found] = placed({"head": node("cpu"), "small": node(resource, 2), "big": node(resource, 8, cpu="arm64")})

    assert (found.node, found.arch, found.platform) == (None, arch, "linux/arm64")
    assert (found.gpus.name, found.gpus.count) == (resource, 8)


def test_a_node_that_lacks_some_or_all_of_its_gpus_is_at_fault_and_never_measured_as_smaller():
    nodes = {"sound": node(), "sick": node(healthy=7), "bare": node("cpu")}
    sound, sick, bare = placed(nodes, node_selector="pool=h100")

    assert sound.fault is None
    assert "Only 7 of sick's 8 nvidia.com/gpu" in sick.fault and "bare offers no nvidia.com/gpu" in bare.fault


def test_a_resource_that_was_given_tells_the_arch_and_needs_a_count_only_without_the_list_of_nodes():
    mig = "nvidia.com/mig-1g.10gb"
    [found], [blind] = placed({"a": node(mig, 56)}, gpu_resource=mig), placed(None, gpu_resource=f"{mig}=3")

    assert [(each.arch, each.gpus.count) for each in (found, blind)] == [("cuda", 56), ("cuda", 3)]
    with pytest.raises(NotReadyError, match="may not list"):
        placed(None, gpu_resource=mig)
    with pytest.raises(NotReadyError, match="none of these nodes offers"):
        placed({"a": node()}, arch="rocm")
    with pytest.raises(InputError, match="Choose one with --gpu-resource"):
        placed({"a": node(), "b": node("amd.com/gpu")})


def test_a_sites_template_adds_to_the_pod_and_can_not_move_it_to_another_node(tmp_path):
    (template := tmp_path / "site.yaml").write_text("""
        kind: Pod
        spec:
          tolerations: [{key: spot, operator: Exists}]
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms: [{matchExpressions: [{key: x}]}, {matchExpressions: [{key: y}]}]
          containers:
            - name: orch
              resources: {requests: {cpu: "4"}}
              volumeMounts: [{name: disk, mountPath: /a}, {name: disk, mountPath: /b, readOnly: true}]
          volumes: [{name: orch-base, ephemeral: {}}, {name: disk, emptyDir: {}}]
    """)
    contents = PodContents(image=IMAGE, toolbox="registry.test/toolbox@sha256:2")
    pod = pod_of(contents, pod_template=str(template), tolerations=("team=ml:NoSchedule",))

    [container], [lender] = pod["containers"], pod["initContainers"]
    assert container["resources"] == {"limits": {"nvidia.com/gpu": "8"}, "requests": {"cpu": "4"}}
    assert lender["resources"] == {"limits": {}, "requests": {"cpu": "4"}}
    assert {"/dev/shm", "/a", "/b"} <= {mount["mountPath"] for mount in container["volumeMounts"]}
    assert pod["volumes"][0] == {"name": "orch-base", "ephemeral": {}}
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["spot", "nvidia.com/gpu", "team"]
    [required] = pod["affinity"]["nodeAffinity"].values()
    assert [term["matchFields"][0]["values"] for term in required["nodeSelectorTerms"]] == [["a"], ["a"]]


def test_a_toleration_covers_a_taint_by_its_key_its_value_and_its_effect():
    taints = [
        {"key": "team", "value": "ml", "effect": "NoSchedule"},
        {"key": "spot", "effect": "NoExecute"},
        {"key": "old", "effect": "PreferNoSchedule"},
    ]

    def left(*given):
        return untolerated(taints, PodOptions.of(options(tolerations=given)).tolerations)

    assert left("team=hr", "spot:NoSchedule") == ["team=ml:NoSchedule", "spot:NoExecute"]
    assert left(*left()) == left("team", "spot") == untolerated(taints, [{"operator": "Exists"}]) == []


def test_a_pod_has_nothing_that_kubernetes_would_expand_and_on_the_cpu_sees_no_gpu():
    [container] = pod_of(arch="cpu")["containers"]

    assert "$" not in str(container) and container["resources"] == {"limits": {}}
    assert container["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


@pytest.mark.parametrize(
    ("given", "template", "words"),
    [
        ({"build": BuildOptions(registry="a b")}, None, "--registry"),
        ({"hosts": ("a",), "node_selector": "a=b"}, None, "Give one"),
        ({"gpu_resource": "nvidia.com/gpu=0"}, None, "is not a resource"),
        ({"tolerations": ("a:Never",)}, None, "is not a taint"),
        ({}, "- a", "is not a pod's template"),
        ({}, "containers: {}", "has containers at its top"),
        ({}, "spec: {containers: [{name: other}]}", "only one entry"),
        ({}, "spec: {hostPID: true, containers: [{name: orch, image: x}]}", "sets hostPID, image"),
    ],
)
def test_a_mistake_in_the_options_is_found_before_the_cluster_is_called(given, template, words, tmp_path):
    (file := tmp_path / "site.yaml").write_text(template or "")
    with pytest.raises(InputError, match=words):
        PodOptions.of(options(**given, pod_template=template and str(file)))


def test_an_option_for_pods_never_lets_a_run_measure_this_machine_instead():
    with pytest.raises(InputError, match="--namespace is for Kubernetes"):
        options_from({"runtime": "auto", "namespace": "bench"})


@pytest.mark.parametrize(
    ("given", "limits"),
    [({}, {"nvidia.com/gpu": "1"}), ({"arch": "rocm"}, {"amd.com/gpu": "1"}), ({"arch": "cpu"}, {})],
)
def test_a_dry_run_without_a_cluster_says_what_it_assumed(given, limits, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    printed = dry_run(
        options(namespace="bench", node_selector="pool=h100", **given),
        [],
        [],
        Context(Workspace(tmp_path), Progress()),
    )

    [job] = yaml.safe_load_all(printed)
    assert job["metadata"]["namespace"] == "bench"
    assert job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == limits
    assert "kubectl is not installed. So the nodes and their GPUs are only assumed" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "remedy"), [("submit", "use `orch run`"), ("prepare", "Leave out --runtime")]
)
def test_a_command_that_has_no_use_for_pods_says_so(command, remedy, orch):
    assert remedy in orch(command, "--runtime", "kubernetes", "--select", "llm", code=2).stderr


def test_waiting_is_for_a_quota_or_a_queue_and_not_for_a_missing_image():
    def event(reason, message):
        return [{"reason": reason, "message": message}]

    job, backing_off = (
        {"spec": {}},
        {"name": "orch", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off"}}},
    )
    pod = {"metadata": {}, "status": {"containerStatuses": [backing_off]}}
    over_quota = reasons.obstacle(job, None, event("FailedCreate", "forbidden: exceeded quota: gpus"))
    queued = reasons.obstacle({"spec": {"suspend": True}}, None, [])
    missing = reasons.obstacle(job, pod, event("Failed", 'Failed to pull image "a": 401 Unauthorized'))

    assert (over_quota.final, queued.final, missing.final) == (False, False, True)
    assert "quota raised" in over_quota.remedy and "imagePullSecrets" in missing.remedy
    starting = {"metadata": {}, "status": {}}
    assert reasons.obstacle(job, starting, event("DNSConfigForming", "too many")) is None
    events = [
        *event("Failed", 'Failed to pull image "a:5401": timeout'),
        *event("Failed", "Error: ErrImagePull"),
    ]
    assert reasons.obstacle(job, starting, events) == ("ErrImagePull", events[0]["message"], False)


@pytest.mark.slow
def test_no_other_run_imports_the_launcher():
    look = "import sys, orchestrator.cli.run, orchestrator.cli.doctor; print([m for m in sys.modules if 'kube' in m])"
    assert subprocess.check_output([sys.executable, "-c", look], text=True) == "[]\n"
