"""Opens the user's namespace for one command: checks the cluster, chooses the nodes and starts a pod on each."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from orchestrator.backends.kubernetes import manifests
from orchestrator.backends.kubernetes.jobs import Jobs
from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.backends.kubernetes.launcher import RUNTIME, PodLauncher, Shared
from orchestrator.backends.kubernetes.manifests import PodContents
from orchestrator.backends.kubernetes.placement import Placement, list_nodes, place
from orchestrator.backends.kubernetes.rights import check_rights
from orchestrator.backends.kubernetes.site import Site
from orchestrator.builder import providers
from orchestrator.builder.images.recipe import in_registry
from orchestrator.catalog.catalog import load_workload
from orchestrator.catalog.workload import Workload
from orchestrator.context import Context
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.harness.redaction import HIDDEN
from orchestrator.schema.environment import Target
from orchestrator.schema.health import Finding, ok, problem
from orchestrator.schema.request import ClusterOptions


class Namespace:
    """One command's use of a namespace. Making it creates nothing there, and closing it removes all."""

    def __init__(self, options: ClusterOptions, context: Context) -> None:
        """Raise InputError for a bad option, and NotReadyError if no cluster is in reach."""
        self._site, self._context = Site.of(options), context
        providers.check_options(RUNTIME, Target(arch="cpu"), options.build)
        self._kubectl = kubectl = Kubectl.configured(options.kube_context, options.namespace)
        self.options = options.model_copy(
            update={"kube_context": kubectl.context, "namespace": kubectl.namespace}
        )
        """With the context and the namespace filled in, so that a resumed run goes to the same ones."""
        self._jobs = Jobs(kubectl, self._site, context.progress)
        self._version = kubectl.version()
        self._nodes = list_nodes(kubectl, options.node_selector)
        self._toolboxes: dict[str, str] = {}
        self._launchers: list[PodLauncher] = []

    def prepare(self) -> dict[str, Placement]:
        """Check the user's rights and push the first image. Return where the pods go, by name."""
        if (rights := check_rights(self._kubectl)).status == "problem":
            raise NotReadyError(rights.detail, rights.remedy)
        placements = place(self.options, self._site, self._nodes)
        for platform in {placement.platform for placement in placements if not placement.fault}:
            self._toolboxes[platform] = self._push_toolbox(platform)
        self._jobs.remove_orphans()
        return {placement.name: placement for placement in placements}

    def launcher(self, placement: Placement) -> PodLauncher:
        if placement.fault:
            raise NotReadyError(placement.fault)
        shared = Shared(
            jobs=self._jobs,
            options=self.options,
            workspace=self._context.workspace,
            version=self._version,
            nodes=self._nodes or {},
        )
        self._launchers.append(
            launcher := PodLauncher(shared, placement, self._toolboxes[placement.platform])
        )
        return launcher

    def close(self) -> None:
        for launcher in self._launchers:
            launcher.close()
        self._jobs.close()

    def examine(self) -> Iterator[Finding]:
        """Check all that can be checked without building or starting anything."""
        where = f"context {self._kubectl.context}, " if self._kubectl.context else ""
        yield ok(
            "engine", f"Kubernetes {self._version} answers ({where}namespace {self._kubectl.namespace})."
        )
        yield check_rights(self._kubectl)
        try:
            yield from _described(place(self.options, self._site, self._nodes))
        except NotReadyError as error:
            yield problem("nodes", error.cause, error.remedy)
        try:
            yield ok("images", f"{providers.engine_for(RUNTIME).title()} builds the images, and pushes them.")
        except NotReadyError as error:
            yield problem("images", error.cause, error.remedy)

    def dry_run(self, workloads: Iterable[Workload], secret_names: Iterable[str]) -> str:
        """Return as YAML what a run would create. A digest is known only once its image has been pushed."""
        options, hidden = self.options, dict.fromkeys(secret_names, HIDDEN)

        def image(name: str) -> str:
            return in_registry(f"{name.lower()}@sha256:DIGEST", options.build.registry or "")

        pods = {"looks at the hardware": PodContents(image=image("toolbox"))}
        for workload in workloads:
            pods[f"runs {workload.name}"] = PodContents(
                image=image(workload.name),
                toolbox=image("toolbox") if workload.image else None,
                tuned=bool(options.build.stack_image) and workload.stack == "torch",
                has_secrets=bool(hidden),
                memory_limit_mib=options.memory_limit_mib,
                shm_mib=options.shm_mib,
            )
        documents = []
        for placement in place(options, self._site, self._nodes):
            documents += [f"# {placement.fault}\n"] if placement.fault else []
            for purpose, contents in () if placement.fault else pods.items():
                created = [job := self._jobs.manifest(placement, contents)]
                if contents.has_secrets:
                    created.append(manifests.secret({"metadata": job["metadata"] | {"uid": "UID"}}, hidden))
                documents += [
                    f"---\n# The pod for {placement.name} that {purpose}\n{self._yaml(each)}"
                    for each in created
                ]
        return "".join(documents)

    def _yaml(self, manifest: Object) -> str:
        placed = manifests.merged(manifest, {"metadata": {"namespace": self._kubectl.namespace}})
        return yaml.dump(json.loads(json.dumps(placed)), Dumper=_Dumper, sort_keys=False, width=200)

    def _push_toolbox(self, platform: str) -> str:
        """Return the first pod's image. Which stack suits a node is known only once that pod has looked."""
        builder = providers.provider(
            RUNTIME, Target(arch="cpu", platform=platform), self.options.build, *self._context
        )
        try:
            pushed = builder.provide(load_workload(Path(__file__).with_name("toolbox"))).pushed_as
        except BuildError as error:
            raise RegistryError(error.cause, error.remedy) from None
        assert pushed
        return pushed


class RegistryError(NotReadyError):
    """orch's first image could not be built or pushed."""


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)


def _described(placements: list[Placement]) -> Iterator[Finding]:
    alike: dict[str, list[str]] = {}
    for placement in placements:
        if placement.fault:
            yield problem("nodes", placement.fault, "")
        else:
            held = f"{placement.gpus.count} {placement.gpus.name}" if placement.gpus else "no accelerator"
            alike.setdefault(held, []).append(placement.name)
    yield from (ok("nodes", f"A pod asks for {held} on {', '.join(names)}.") for held, names in alike.items())
