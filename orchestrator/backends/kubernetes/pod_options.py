"""Parse and check the options that add resources, tolerations and a template to orch's pods."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from orchestrator.backends.kubernetes.kubectl import Object
from orchestrator.builder.images.recipe import checked_reference
from orchestrator.errors import InputError
from orchestrator.schema.options import ClusterOptions
from orchestrator.schema.yaml_file import read_yaml

CONTAINER = "orch"
WAIT_SECONDS = 300.0
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_RESERVED_KEYS = ("nodeName", "restartPolicy", "hostPID", "shareProcessNamespace", "image", "command", "args")


@dataclass(frozen=True)
class ResourceRequest:
    name: str
    count: int | None


@dataclass(frozen=True, kw_only=True)
class PodOptions:
    """What a site adds to every pod: resources, tolerations and a template."""

    gpus: ResourceRequest | None
    rdma: tuple[ResourceRequest, ...]
    tolerations: tuple[Object, ...]
    template: Object
    """A pod's `metadata` and `spec`."""
    wait_seconds: float
    """How long a pod may be kept from starting."""

    @classmethod
    def of(cls, options: ClusterOptions) -> Self:
        """Parse the options. Raise InputError for any that is malformed, or doesn't go with Kubernetes."""
        if options.build.registry:
            checked_reference("--registry", options.build.registry)
        if options.system or options.ssh_config:
            raise InputError("--system and --ssh-config are for ssh.", "Name Kubernetes nodes with --hosts.")
        if options.hosts and options.node_selector:
            raise InputError("--hosts and --node-selector both choose the nodes.", "Give one.")
        return cls(
            gpus=_resource("--gpu-resource", options.gpu_resource) if options.gpu_resource else None,
            rdma=tuple(_resource("--rdma-resource", text) for text in options.rdma_resources),
            tolerations=tuple(map(_toleration, options.tolerations)),
            template=_template(Path(options.pod_template)) if options.pod_template else {},
            wait_seconds=options.pod_timeout_seconds or WAIT_SECONDS,
        )


def _resource(option: str, text: str) -> ResourceRequest:
    if not (found := re.fullmatch(r"([a-z0-9.-]+/[\w.-]+)(?:=([1-9]\d{0,5}))?", text, re.ASCII)):
        raise InputError(
            f"{option}: {text!r} is not a resource.",
            "Write DOMAIN/NAME or DOMAIN/NAME=COUNT, as a node lists it.",
        )
    return ResourceRequest(found[1], int(found[2]) if found[2] else None)


def _toleration(text: str) -> Object:
    """Read a toleration in the form in which `kubectl taint` takes a taint."""
    found = re.fullmatch(rf"([\w./-]+)(?:=([\w.-]*))?(?::({'|'.join(_EFFECTS)}))?", text, re.ASCII)
    if not found:
        raise InputError(
            f"--toleration: {text!r} is not a taint.",
            f"Write KEY[=VALUE][:EFFECT], where the effect is {' or '.join(_EFFECTS)}.",
        )
    key, value, effect = found.groups()
    match = {"operator": "Exists"} if value is None else {"operator": "Equal", "value": value}
    return {"key": key, **match, **({"effect": effect} if effect else {})}


def _template(path: Path) -> Object:
    """Read a site's additions. Only what orch merges is checked here, since the cluster checks the rest."""
    template = _plain(read_yaml(path, foreign=True))
    shape = "Write a pod's `metadata` and `spec`, as the Kubernetes guide shows."
    try:
        parts = TypeAdapter(Object).validate_python(template)
        parts = TypeAdapter(dict[str, Object]).validate_python(
            {key: part for key, part in parts.items() if key not in ("apiVersion", "kind")}
        )
        containers = TypeAdapter(list[Object]).validate_python(parts.get("spec", {}).get("containers", []))
    except ValidationError:
        raise InputError(f"{path} is not a pod's template.", shape) from None
    if unknown := parts.keys() - {"metadata", "spec"}:
        raise InputError(f"{path} has {', '.join(sorted(unknown))} at its top.", shape)
    if [container.get("name") for container in containers] not in ([], [CONTAINER]):
        raise InputError(
            f"{path}: `containers` may have only one entry, with `name: {CONTAINER}`.",
            "Another would keep the pod alive. Put a sidecar in `initContainers`, with `restartPolicy: Always`.",
        )
    if ours := [
        key for part in (parts.get("spec", {}), *containers) for key in part if key in _RESERVED_KEYS
    ]:
        raise InputError(f"{path} sets {', '.join(ours)}, which orch must decide.", "Leave that out.")
    return parts


def _plain(value: object) -> object:
    """Return YAML's values as JSON's. A key with no value is left out."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), value)
