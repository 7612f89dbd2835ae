"""Open the user's namespace for one command: check the cluster, choose the nodes and start a pod on each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.backends.base import RegistryError
from orchestrator.backends.kubernetes import manifests
from orchestrator.backends.kubernetes.jobs import Jobs
from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.backends.kubernetes.launcher import RUNTIME, PodLauncher
from orchestrator.backends.kubernetes.placement import Placement, for_resuming, list_nodes, place, untolerated
from orchestrator.backends.kubernetes.pod_options import PodOptions
from orchestrator.backends.kubernetes.rbac import check_rights
from orchestrator.builder import providers
from orchestrator.builder.images.pushed import building_engine, require_registry
from orchestrator.catalog.catalog import load_workload
from orchestrator.context import Context
from orchestrator.errors import BuildError, InputError, NotReadyError
from orchestrator.schema.environment import Target
from orchestrator.schema.health import Finding, ok, problem, warning
from orchestrator.schema.options import ClusterOptions


class Namespace:
    """One command's use of a namespace. Making it creates nothing there, and closing it removes all."""

    def __init__(self, options: ClusterOptions, context: Context) -> None:
        """Contact the cluster. Raise InputError for a bad option, and NotReadyError if none is in reach."""
        self._pod_options, self.context = PodOptions.of(options), context
        providers.check_options(RUNTIME, Target(arch="cpu"), options.build)
        self._kubectl = kubectl = Kubectl.configured(
            options.kube_context, options.namespace, context.workspace.cache
        )
        self.options = options.model_copy(
            update={"kube_context": kubectl.context, "namespace": kubectl.namespace}
        )
        """With the context and the namespace filled in, so that a resumed run goes to the same ones."""
        self.jobs = Jobs(kubectl, self._pod_options, context.progress)
        self.version = kubectl.version()
        self._nodes = list_nodes(kubectl, options.node_selector)
        self._toolboxes: dict[str, str] = {}
        self._launchers: list[PodLauncher] = []

    def prepare(self, stored: Sequence[str]) -> dict[str, Placement]:
        """Check the user's rights and push the first image. Return where the pods go, by name.

        `stored` names the nodes of a run that is being resumed.
        """
        require_registry(self.options.build)
        if (rights := check_rights(self._kubectl)).status == "problem":
            raise NotReadyError(rights.detail, rights.remedy)
        placements = place(self.options, self._pod_options, self._nodes)
        if stored:
            placements = for_resuming(placements, stored)
        for platform in {placement.platform for placement in placements if not placement.fault}:
            self._toolboxes[platform] = self._push_toolbox(platform)
        self.jobs.remove_orphans()
        return {placement.name: placement for placement in placements}

    def launcher(self, placement: Placement) -> PodLauncher:
        if placement.fault:
            raise NotReadyError(placement.fault)
        launcher = PodLauncher(self, placement, self._toolboxes[placement.platform])
        self._launchers.append(launcher)
        return launcher

    def node(self, name: str) -> Object:
        """Return the cluster's description of a node, which is empty if this user may not list the nodes."""
        return (self._nodes or {}).get(name, {})

    def close(self) -> None:
        for launcher in self._launchers:
            launcher.close()
        self.jobs.close()

    def examine(self) -> Iterator[Finding]:
        """Check the rights, the nodes and the registry, without building or starting anything."""
        where = f"context {self._kubectl.context}, " if self._kubectl.context else ""
        yield ok("engine", f"Kubernetes {self.version} answers ({where}namespace {self._kubectl.namespace}).")
        yield check_rights(self._kubectl)
        try:
            yield from _described(placements := place(self.options, self._pod_options, self._nodes))
            yield from self._untolerated(placements)
        except NotReadyError as error:
            yield problem("nodes", error.cause, error.remedy)
        try:
            registry, engine = require_registry(self.options.build), building_engine()
            yield ok("images", f"{engine.title()} is there to build the images, and push them to {registry}.")
        except (InputError, NotReadyError) as error:
            yield problem("images", error.cause, error.remedy)

    def _untolerated(self, placements: list[Placement]) -> Iterator[Finding]:
        """Name the taints that keep the pod off its nodes, which the scheduler does not."""
        nodes: dict[str, list[str]] = {}
        for placement in placements:
            taints = self.node(placement.name).get("spec", {}).get("taints", ())
            tolerations = manifests.tolerations(placement, self._pod_options)
            for taint in untolerated(taints, tolerations):
                nodes.setdefault(taint, []).append(placement.name)
        for taint, names in nodes.items():
            is_state = taint.startswith("node.kubernetes.io/")
            remedy = (
                "Leave out nodes in that state." if is_state else f"If you may, add --toleration {taint}."
            )
            yield warning("nodes", f"The taint {taint} keeps the pod off {', '.join(names)}.", remedy)

    def _push_toolbox(self, platform: str) -> str:
        """Return the first pod's image. Which stack suits a node is known only once that pod has looked."""
        builder = providers.provider(
            RUNTIME, Target(arch="cpu", platform=platform), self.options.build, *self.context
        )
        try:
            pushed = builder.provide(load_workload(Path(__file__).with_name("toolbox"))).pushed_as
        except BuildError as error:
            raise RegistryError(error.cause, error.remedy) from None
        assert pushed
        return pushed


def _described(placements: list[Placement]) -> Iterator[Finding]:
    alike: dict[str, list[str]] = {}
    for placement in placements:
        if placement.fault:
            yield problem("nodes", placement.fault, "")
        else:
            held = f"{placement.gpus.count} {placement.gpus.name}" if placement.gpus else "no accelerator"
            alike.setdefault(held, []).append(placement.name)
    yield from (ok("nodes", f"A pod asks for {held} on {', '.join(names)}.") for held, names in alike.items())
