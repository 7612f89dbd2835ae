"""Present a running pod as a node, with `kubectl exec` in the place of ssh."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.backends.base import LaunchSpec
from orchestrator.backends.kubernetes import manifests, reasons
from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.backends.kubernetes.pod_options import CONTAINER
from orchestrator.backends.nodes.remote import RemoteNode
from orchestrator.backends.nodes.route import Route
from orchestrator.backends.nodes.running import RunningCommand
from orchestrator.backends.runtimes.base import Runtime, StagedLaunch
from orchestrator.backends.staging import stage
from orchestrator.hardware.machine import Machine
from orchestrator.paths import Workspace
from orchestrator.schema.environment import Environment
from orchestrator.terminal import Progress


class KubectlExec(Route):
    """The route into a pod. A command's arguments arrive as they are, with no shell."""

    python = manifests.IMAGE_PYTHON
    remedy = "`kubectl exec` must work in this namespace"
    # The connection passes through the API server and the kubelet, and Kubernetes itself gives a node 50 s.
    silence_seconds = 60.0

    def __init__(self, kubectl: Kubectl, pod: Object, *, is_foreign: bool) -> None:
        self.name, self.address = pod["spec"]["nodeName"], pod["status"].get("podIP")
        self._exec = kubectl.command(
            "exec", "--stdin", pod["metadata"]["name"], f"--container={CONTAINER}", "--"
        )
        self.container = reasons.container(pod)
        # The agent loads the driver's library, from where the site says it is or where GKE has it.
        sites = [
            each.get("value") for each in self.container.get("env", ()) if each["name"] == "LD_LIBRARY_PATH"
        ]
        python = manifests.toolbox_python(*filter(None, sites), manifests.GKE_DRIVER)
        programs = {
            name: manifests.toolbox_command(f"programs/{name}") for name in manifests.TOOLBOX_PROGRAMS
        }
        self._from_toolbox = {self.python: python, **programs} if is_foreign else {}

    def wrap(self, command: Sequence[str]) -> list[str]:
        return [*self._exec, *self.resolve(command)]

    def resolve(self, command: Sequence[str]) -> list[str]:
        """Return the command as the pod runs it. In an image that orch didn't build, it uses the toolbox."""
        program, *arguments = command
        return [*self._from_toolbox.get(program, (program,)), *arguments]


class PodNode(RemoteNode):
    """A pod, which lives for as long as this connection to it."""

    def __init__(self, route: KubectlExec, job: str, base: str | None, ours: Workspace) -> None:
        super().__init__(route, base or manifests.BASE, ours)
        self.job, self.container, self._resolve = job, route.container, route.resolve
        self._placed[Path(manifests.WORKDIR)] = manifests.WORKDIR
        self._agent.ask("hold_open", path=manifests.KEEPALIVE_PIPE)
        self._code: str | None = None

    def start(self, command: Sequence[str]) -> RunningCommand:
        return super().start(self._resolve(command))

    def receive_code(self, environment: Environment) -> None:
        """Send the files of a workload whose image orch didn't build, and so does not hold them."""
        for source, target in environment.mounts.items():
            if target == manifests.WORKDIR and source != self._code:
                self.unpack(Path(source).iterdir(), target, "The workload's files")
                self._code = source


class PodRuntime(Runtime):
    """The runtime whose launches are plain processes in a pod. Variables choose each one's devices."""

    mounts_folders = False
    gives_tmp = True
    node: PodNode

    def transfer(self, environments: Sequence[Environment], progress: Progress) -> None:
        """Do nothing, since the kubelet has pulled the image."""

    def start_command(self, launch: StagedLaunch) -> list[str]:
        return list(launch.command)

    def stage(self, spec: LaunchSpec, machine: Machine) -> StagedLaunch:
        """Stage a launch. The supervisor sets its variables, which the pod lacks, and reads the pod's Secret."""
        python = manifests.toolbox_python() if spec.environment.image_digest else ()
        environment = spec.environment.model_copy(update={"mounts": {}, "supervisor_python": python})
        launch = stage(replace(spec, environment=environment), self, machine)
        settings = launch.settings.copy()
        settings["env"] = launch.env | launch.passthrough.process_env | settings["env"]
        settings["secret_files"] = {name: f"{manifests.SECRETS}/{name}" for name in launch.secrets}
        settings["public"] = public_variables(
            self.node.container, [*settings["env"], *(settings["public"] or ())]
        )
        return replace(launch, settings=settings, secrets={})


def public_variables(container: Object, own: Sequence[str]) -> list[str] | None:
    """Return the variables that a launch's log may show, or None if the container takes none from a Secret.

    orch may not read a Secret to learn which names `envFrom` brings, so it hides all that it doesn't know.
    """
    variables = container.get("env", ())
    secret = {each["name"] for each in variables if "secretKeyRef" in each.get("valueFrom", {})}
    if not (secret or any("secretRef" in source for source in container.get("envFrom", ()))):
        return None
    return [*own, *(each["name"] for each in variables if each["name"] not in secret)]
