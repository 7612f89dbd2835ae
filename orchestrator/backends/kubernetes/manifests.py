"""Write the manifests of one pod's Job and Secret. Nothing here calls the cluster.

No launch's command, argument or variable is in a manifest, where Kubernetes would expand `$(NAME)`.
"""

from __future__ import annotations

import base64
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.backends.kubernetes.kubectl import Object
from orchestrator.backends.kubernetes.placement import Placement
from orchestrator.backends.kubernetes.pod_options import CONTAINER, PodOptions
from orchestrator.builder.code import CODE
from orchestrator.builder.images.recipe import WORKLOAD_PREFIX
from orchestrator.owner import OWNER_LABEL, this_owner

MANAGED = {"app.kubernetes.io/managed-by": "orch"}
COMMAND_LABEL = "orch.command"
"""Its value is the same on everything that one orch command creates."""
JOB_LABEL = "orch.job"
PULL_SECONDS = 1800
"""How long a pod that nothing holds back may take to start. A GPU stack's image has several GB."""
CONNECT_SECONDS = 180
KEPT_SECONDS = 60
"""How long the cluster keeps a Job that has ended, for orch to read why."""

BASE, KEEPALIVE_PIPE, SECRETS, TOOLBOX = "/orch/base", "/orch/base/lifeline", "/orch/secrets", "/orch/toolbox"
WORKDIR = f"{WORKLOAD_PREFIX}/{CODE}"
IMAGE_PYTHON = f"{WORKLOAD_PREFIX}/bin/python"
TOOLBOX_PROGRAMS = ("tar", "mkdir", "rm", "stat", "test")
GKE_DRIVER = "/usr/local/nvidia/lib64"
"""Where GKE mounts NVIDIA's libraries."""


def toolbox_command(program: str, *libraries: str) -> tuple[str, ...]:
    """Return the command for one of the toolbox's programs. Its loader ignores LD_LIBRARY_PATH."""
    path = ":".join([f"{TOOLBOX}/lib", *libraries])
    return (f"{TOOLBOX}/bin/ld.so", "--library-path", path, f"{TOOLBOX}/{program}")


def toolbox_python(*libraries: str) -> tuple[str, ...]:
    return (*toolbox_command("bin/orch-python", *libraries), "-B", "-Xutf8")


_DO_NOT_DISRUPT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "linkerd.io/inject": "disabled",
}
_CAPABILITIES = {"xpu": ["SYS_PTRACE"], "hpu": ["SYS_NICE"]}
"""As under Docker: oneCCL's ranks exchange handles, and Gaudi's runtime sets priorities."""


@dataclass(frozen=True, kw_only=True)
class PodContents:
    """What a pod is started with, and can't change afterwards."""

    image: str
    """The image's reference, by digest."""
    toolbox: str | None = None
    """For an image that orch didn't build, the image that provides its Python and helper programs."""
    tuned: bool = False
    has_secrets: bool = False
    memory_limit_mib: int | None = None
    shm_mib: int | None = None


def job(
    name: str, command_id: str, placement: Placement, contents: PodContents, pod_options: PodOptions
) -> Object:
    """Return a Job of one pod that is never restarted. Once orch has connected, it renews the deadline."""
    labels = {**MANAGED, COMMAND_LABEL: command_id, JOB_LABEL: name}
    defaults = {
        "metadata": {"labels": {"sidecar.istio.io/inject": "false"}, "annotations": _DO_NOT_DISRUPT},
        "spec": _pod(name, placement, contents, pod_options),
    }
    pod = merged(merged(defaults, pod_options.template), {"metadata": {"labels": labels}})
    spec = pod["spec"]
    spec["tolerations"] = tolerations(placement, pod_options)
    if placement.node:
        spec["affinity"] = _pinned(spec.get("affinity", {}), placement.node)
    if contents.toolbox:
        spec["initContainers"] = [
            *spec.get("initContainers", ()),
            _toolbox_container(contents.toolbox, *spec["containers"]),
        ]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        # A queue such as Kueue reads the site's labels on the Job.
        "metadata": {
            "name": name,
            "labels": pod["metadata"]["labels"],
            "annotations": {OWNER_LABEL: this_owner()},
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(pod_options.wait_seconds) + PULL_SECONDS + CONNECT_SECONDS,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": pod,
        },
    }


def tolerations(placement: Placement, pod_options: PodOptions) -> list[Object]:
    """Return the pod's tolerations: the template's, one for the GPU nodes' taint, and those of --toleration."""
    gpu_taint = [{"key": placement.gpus.name, "operator": "Exists"}] if placement.gpus else []
    return [
        *pod_options.template.get("spec", {}).get("tolerations", ()),
        *gpu_taint,
        *pod_options.tolerations,
    ]


def secret(owner: Object, values: Mapping[str, str]) -> Object:
    """Return the Secret of a Job that exists, with which the cluster will delete it."""
    name, labels, uid = (owner["metadata"][key] for key in ("name", "labels", "uid"))
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [reference]},
        "immutable": True,
        "data": {key: base64.b64encode(os.fsencode(value)).decode() for key, value in values.items()},
    }


def merged(ours: Any, theirs: Any) -> Any:
    """Lay one part of a manifest over another. Lists of named things are joined by name, and others replaced."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: merged(ours.get(key), value) for key, value in theirs.items()}
    if not (_are_named(ours) and _are_named(theirs)):
        return theirs
    added = {item["name"]: item for item in theirs}
    kept = [_entry(item, added.pop(item["name"])) if item["name"] in added else item for item in ours]
    return [*kept, *(item for item in theirs if item["name"] in added)]


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and "name" in item for item in items)


def _entry(ours: Object, theirs: Object) -> Object:
    """Merge the container. A volume or a variable has one source, so the site's replaces orch's."""
    return merged(ours, theirs) if "image" in ours else theirs


def _pod(name: str, placement: Placement, contents: PodContents, pod_options: PodOptions) -> Object:
    shm = {"medium": "Memory", **({"sizeLimit": f"{contents.shm_mib}Mi"} if contents.shm_mib else {})}
    volumes: dict[str, tuple[str, Object]] = {
        "orch-base": (BASE, {"emptyDir": {}}),
        "orch-shm": ("/dev/shm", {"emptyDir": shm}),
    }
    if contents.has_secrets:
        volumes["orch-secrets"] = (SECRETS, {"secret": {"secretName": name}})
    if contents.toolbox:
        folders = {"orch-toolbox": TOOLBOX, "orch-code": WORKDIR, "orch-tmp": "/tmp"}
        volumes |= {volume: (path, {"emptyDir": {}}) for volume, path in folders.items()}
    mounts = [{"name": volume, "mountPath": path} for volume, (path, _) in volumes.items()]
    system, _, cpu = placement.platform.partition("/")
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": {"kubernetes.io/os": system, "kubernetes.io/arch": cpu},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(placement, contents, pod_options) | {"volumeMounts": mounts}],
        "volumes": [{"name": volume, **source} for volume, (_, source) in volumes.items()],
    }


def _container(placement: Placement, contents: PodContents, pod_options: PodOptions) -> Object:
    """Return the container. It has no CPU limit, which would freeze data loaders in turns."""
    asked = [*filter(None, [placement.gpus]), *pod_options.rdma]
    limits = {resource.name: str(resource.count or 1) for resource in asked}
    limits |= {"memory": f"{contents.memory_limit_mib}Mi"} if contents.memory_limit_mib else {}
    added = [*_CAPABILITIES.get(placement.arch or "", ()), *(["IPC_LOCK"] if pod_options.rdma else ())]
    python = toolbox_python() if contents.toolbox else (IMAGE_PYTHON,)
    keeper = Path(__file__).with_name("keeper.py").read_text()
    return {
        "name": CONTAINER,
        "image": contents.image,
        "command": [*python, "-I", "-S", "-c", keeper, KEEPALIVE_PIPE, str(CONNECT_SECONDS)],
        "env": [{"name": name, "value": value} for name, value in _variables(placement, contents).items()],
        "resources": {"limits": limits},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], **({"add": added} if added else {})},
        },
    }


def _variables(placement: Placement, contents: PodContents) -> dict[str, str]:
    variables = {"LD_PRELOAD": ""} if contents.toolbox else {}  # the launch gets it back
    if placement.arch == "cuda":
        variables["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
        if not (contents.toolbox or contents.tuned):  # NVIDIA's images look there already
            variables["LD_LIBRARY_PATH"] = GKE_DRIVER
    elif placement.arch or not placement.gpus:
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"  # NVIDIA's images ask for every GPU, even other pods'
    return variables


def _toolbox_container(image: str, main: Object) -> Object:
    """Return the init container that copies Python and helper programs into the pod.

    A quota or a policy holds it to the same terms as the main container.
    """
    resources = {
        kind: {name: amount for name, amount in amounts.items() if "/" not in name}
        for kind, amounts in main["resources"].items()
        if kind != "claims"
    }
    return {
        "name": "orch-toolbox",
        "image": image,
        "command": [IMAGE_PYTHON, f"{WORKDIR}/main.py", TOOLBOX, *TOOLBOX_PROGRAMS],
        "volumeMounts": [{"name": "orch-toolbox", "mountPath": TOOLBOX}],
        "resources": resources,
        **{key: main[key] for key in ("securityContext", "terminationMessagePolicy")},
    }


def _pinned(affinity: Object, node: str) -> Object:
    """Return an affinity that also demands one node. `nodeName` would go round the scheduler, and its reasons."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = affinity.get("nodeAffinity", {}).get(required, {}).get("nodeSelectorTerms") or [{}]
    only = {"key": "metadata.name", "operator": "In", "values": [node]}
    pinned = [term | {"matchFields": [*term.get("matchFields", ()), only]} for term in terms]
    return merged(affinity, {"nodeAffinity": {required: {"nodeSelectorTerms": pinned}}})
