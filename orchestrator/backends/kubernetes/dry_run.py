"""Write the manifests that a run would create, so that they can be reviewed even with no cluster in reach."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

import yaml

from orchestrator.backends.kubernetes import manifests
from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.backends.kubernetes.manifests import PodContents
from orchestrator.backends.kubernetes.placement import RESOURCES, Placement, list_nodes, place
from orchestrator.backends.kubernetes.pod_options import PodOptions, ResourceRequest
from orchestrator.builder.images.recipe import in_registry
from orchestrator.builder.stacks import split_arch
from orchestrator.catalog.workload import Workload
from orchestrator.context import Context
from orchestrator.errors import NotReadyError
from orchestrator.harness.redaction import HIDDEN
from orchestrator.schema.options import ClusterOptions

_COMMAND_ID = "dry-run"
_SOME_NODE = "each-matching-node"


def dry_run(
    options: ClusterOptions, workloads: Iterable[Workload], secret_names: Iterable[str], context: Context
) -> str:
    """Return the manifests, in the order of their creation on each node."""
    pod_options, hidden = PodOptions.of(options), dict.fromkeys(secret_names, HIDDEN)
    pods = _pods(options, workloads, has_secrets=bool(hidden))
    namespace, placements = _placements(options, pod_options, context)
    documents = [f"# {placement.fault}\n" for placement in placements if placement.fault]
    planned = [(each, *pod) for each in placements if not each.fault for pod in pods.items()]
    for number, (placement, purpose, contents) in enumerate(planned, 1):
        job = manifests.job(f"orch-{_COMMAND_ID}-{number}", _COMMAND_ID, placement, contents, pod_options)
        owner = {"metadata": job["metadata"] | {"uid": "UID"}}
        for manifest in (job, manifests.secret(owner, hidden)) if contents.has_secrets else (job,):
            documents.append(
                f"---\n# The pod for {placement.name} that {purpose}\n{_yaml(manifest, namespace)}"
            )
    return "".join(documents)


def _pods(
    options: ClusterOptions, workloads: Iterable[Workload], *, has_secrets: bool
) -> dict[str, PodContents]:
    """Return each node's pods, by purpose. A digest is known only once its image has been pushed."""

    def image(name: str) -> str:
        return in_registry(f"{name.lower()}@sha256:DIGEST", options.build.registry or "REGISTRY")

    return {"looks at the hardware": PodContents(image=image("toolbox"))} | {
        f"runs {workload.name}": PodContents(
            image=image(workload.name),
            toolbox=image("toolbox") if workload.image else None,
            tuned=bool(options.build.stack_image) and workload.stack == "torch",
            has_secrets=has_secrets,
            memory_limit_mib=options.memory_limit_mib,
            shm_mib=options.shm_mib,
        )
        for workload in workloads
    }


def _placements(
    options: ClusterOptions, pod_options: PodOptions, context: Context
) -> tuple[str | None, list[Placement]]:
    """Return the namespace and the placements, from the cluster or else from the options alone."""
    try:
        kubectl = Kubectl.configured(options.kube_context, options.namespace, context.workspace.cache)
        kubectl.version()
    except NotReadyError as error:
        context.progress.say(f"Warning: {error.cause} So the nodes and their GPUs are only assumed.")
        return options.namespace, _assumed(options, pod_options)
    return kubectl.namespace, place(options, pod_options, list_nodes(kubectl, options.node_selector))


def _assumed(options: ClusterOptions, pod_options: PodOptions) -> list[Placement]:
    """Return placements that assume one NVIDIA GPU on each node, unless the options say otherwise."""
    arch = "cpu" if options.cpu_devices else split_arch(options.arch)[0] or "cuda"
    gpus = pod_options.gpus or next(
        (ResourceRequest(name, 1) for name, own in RESOURCES.items() if own == arch), None
    )
    if options.node_selector:
        options = options.model_copy(update={"node_selector": None, "hosts": (_SOME_NODE,)})
    return place(options, replace(pod_options, gpus=gpus and replace(gpus, count=gpus.count or 1)), None)


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that writes text of several lines as a block."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)


def _yaml(manifest: Object, namespace: str | None) -> str:
    placed = manifests.merged(manifest, {"metadata": {"namespace": namespace} if namespace else {}})
    return yaml.dump(json.loads(json.dumps(placed)), Dumper=_Dumper, sort_keys=False, width=200)
