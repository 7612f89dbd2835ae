"""Choose a run's Kubernetes nodes, and the GPU resources to request on each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.backends.kubernetes.kubectl import Forbidden, Kubectl, Object
from orchestrator.backends.kubernetes.pod_options import PodOptions, ResourceRequest
from orchestrator.backends.kubernetes.rbac import CLUSTER_ROLE
from orchestrator.backends.nodes.hostlist import expand_hosts_option
from orchestrator.builder.stacks import choose_target, split_arch
from orchestrator.errors import InputError, NotReadyError, suggestion
from orchestrator.hardware.machine import Arch
from orchestrator.schema.options import ClusterOptions

RESOURCES: dict[str, Arch] = {
    "nvidia.com/gpu": "cuda",
    "amd.com/gpu": "rocm",
    "gpu.intel.com/xe": "xpu",
    "gpu.intel.com/i915": "xpu",
    "habana.ai/gaudi": "hpu",
}
"""What each vendor's device plugin calls a whole card."""
_PARTS = re.compile(r"nvidia\.com/(mig-.*|gpu\.shared)|amd\.com/\wpx.*")
"""The names under which a node offers its sliced, shared or partitioned cards."""
ANY_NODE = "any node"
_OR_LIST = f"or have an administrator give you the ClusterRole in {CLUSTER_ROLE}."


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where one pod goes, and what it holds there."""

    node: str | None
    """None lets the scheduler choose."""
    platform: str
    arch: Arch | None
    """None if the hardware itself must tell."""
    gpus: ResourceRequest | None
    fault: str | None = None
    """Why no pod should be tried there."""

    @property
    def name(self) -> str:
        return self.node or ANY_NODE


def list_nodes(kubectl: Kubectl, selector: str | None) -> dict[str, Object] | None:
    """Return the nodes that match, by name, or None if this user may not list them."""
    try:
        nodes = kubectl.items("nodes", *([f"--selector={selector}"] if selector else []))
    except Forbidden:
        return None
    except NotReadyError as error:
        if selector and "(BadRequest)" in error.cause:
            raise InputError(f"--node-selector: {error.cause}", "Write it as in pool=h100.") from None
        raise
    return {node["metadata"]["name"]: node for node in nodes}


def place(
    options: ClusterOptions, pod_options: PodOptions, nodes: Mapping[str, Object] | None
) -> list[Placement]:
    """Return a placement for each node that was named or matches, or else one for any node."""
    hosts = expand_hosts_option(options.hosts)
    if options.node_selector and nodes is None:
        raise NotReadyError(
            "You may not list this cluster's nodes, as --node-selector needs.",
            f"Name them with --hosts, {_OR_LIST}",
        )
    if nodes is not None and not nodes:
        matching = f" that matches {options.node_selector}" if options.node_selector else ""
        raise NotReadyError(f"The cluster has no node{matching}.", "See `kubectl get nodes --show-labels`.")
    known = [node for name, node in (nodes or {}).items() if name in hosts or not hosts]
    arch, gpus = _accelerators(options, pod_options, None if nodes is None else known)
    platform = choose_target("cpu", options.platform, None).platform
    blind = Placement(node=None, platform=platform, arch=arch, gpus=gpus)
    if nodes is None:
        return [replace(blind, node=host) for host in hosts] or [blind]
    if not (hosts or options.node_selector):
        largest = max(known, key=lambda node: _count(node, "allocatable", gpus.name) if gpus else 0)
        return [replace(_on_node(largest, blind), node=None)]
    return [
        _on_node(nodes[name], blind)
        if name in nodes
        else replace(blind, node=name, fault=f"The cluster has no node {name}. {suggestion(name, nodes)}")
        for name in hosts or nodes
    ]


def holds_every_card(node: Object, gpus: ResourceRequest | None) -> bool:
    """Return whether a pod with these resources has all the cards that a node offers, under any name."""
    if not (node and gpus and gpus.name in RESOURCES):
        return False
    offered = {
        name: _count(node, "capacity", name)
        for name in node["status"].get("capacity", ())
        if name in RESOURCES or _PARTS.fullmatch(name)
    }
    return sum(offered.values()) == offered.get(gpus.name) == gpus.count


def for_resuming(placements: Sequence[Placement], stored: Sequence[str]) -> list[Placement]:
    """Keep a stored run's nodes, and one spare for each that is no longer there. A pool may have grown."""
    own = [each for each in placements if each.name in stored]
    spares = sorted(
        (each for each in placements if each.name not in stored), key=lambda each: bool(each.fault)
    )
    return [*own, *spares[: len(stored) - len(own)]]


def untolerated(taints: Sequence[Object], tolerations: Sequence[Object]) -> list[str]:
    """Return the taints that keep a pod with these tolerations away, as `kubectl taint` writes them."""

    def covers(toleration: Object, taint: Object) -> bool:
        return all(toleration.get(part) in (None, "", taint[part]) for part in ("key", "effect")) and (
            toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
        )

    return [
        f"{'='.join(filter(None, [taint['key'], taint.get('value')]))}:{taint['effect']}"
        for taint in taints
        if taint["effect"] != "PreferNoSchedule" and not any(covers(each, taint) for each in tolerations)
    ]


def _accelerators(
    options: ClusterOptions, pod_options: PodOptions, nodes: Sequence[Object] | None
) -> tuple[Arch | None, ResourceRequest | None]:
    """Return the arch and the resource: the one that was given, or else the one that the nodes offer."""
    arch, given = split_arch(options.arch)[0], pod_options.gpus
    if arch == "cpu" or options.cpu_devices:
        if given:
            raise InputError("--gpu-resource asks for accelerators, in a run on the CPU.", "Leave one out.")
        return arch, None
    if nodes is None and not (given and given.count):
        raise NotReadyError(
            "You may not list this cluster's nodes, so orch can't see what GPUs they have.",
            f"Say so, as in --gpu-resource nvidia.com/gpu=8 or --arch cpu, {_OR_LIST}",
        )
    if given:
        vendors = {name.partition("/")[0]: own for name, own in RESOURCES.items()}
        return arch or vendors.get(given.name.partition("/")[0]), given
    offered = [
        name
        for name, own in RESOURCES.items()
        if arch in (None, own) and any(_count(node, "capacity", name) for node in nodes or ())
    ]
    if len(offered) > 1:
        raise InputError(f"These nodes offer {' and '.join(offered)}.", "Choose one with --gpu-resource.")
    if arch and nodes and not offered:
        raise NotReadyError(
            f"--arch is {arch}, but none of these nodes offers such devices.",
            "Check the vendor's device plugin, or name its resource with --gpu-resource.",
        )
    return (RESOURCES[offered[0]], ResourceRequest(offered[0], None)) if offered else (arch, None)


def _on_node(node: Object, placement: Placement) -> Placement:
    """Return the placement on a node whose description is known. Without a count it takes all its accelerators."""
    name, gpus = node["metadata"]["name"], placement.gpus
    placement = replace(placement, node=name, platform=f"linux/{node['status']['nodeInfo']['architecture']}")
    if not gpus or gpus.count:
        return placement
    installed, healthy = (_count(node, kind, gpus.name) for kind in ("capacity", "allocatable"))
    fault = None
    if not installed:
        fault = f"{name} offers no {gpus.name}. Check its device plugin, or leave the node out."
    elif healthy < installed:
        fault = (
            f"Only {healthy} of {name}'s {installed} {gpus.name} are healthy, says its device plugin. "
            "Have it repaired, or give a count with --gpu-resource."
        )
    return replace(placement, gpus=replace(gpus, count=healthy), fault=fault)


def _count(node: Object, kind: str, resource: str) -> int:
    number, thousands, _ = str(node["status"].get(kind, {}).get(resource, 0)).partition("k")
    return int(number) * (1000 if thousands else 1)
