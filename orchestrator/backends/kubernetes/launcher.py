"""Hold a pod on one Kubernetes node, with all the run's devices, and start launches in it.

A pod's image is fixed, so the next workload gets a new pod. So does the next trial after a pod has ended.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.backends import preflight
from orchestrator.backends.base import Capabilities, Exit, Handle, LaunchSpec, SiteFolder, TrialNeeds
from orchestrator.backends.handle import CommandHandle
from orchestrator.backends.kubernetes.kubectl import Object
from orchestrator.backends.kubernetes.manifests import JOB_LABEL, PodContents
from orchestrator.backends.kubernetes.placement import Placement, holds_every_card
from orchestrator.backends.kubernetes.pod import KubectlExec, PodNode, PodRuntime
from orchestrator.backends.kubernetes.pod_options import PodOptions
from orchestrator.backends.kubernetes.reasons import OUT_OF_MEMORY
from orchestrator.backends.launcher import file_system
from orchestrator.backends.nodes.node import Sensors
from orchestrator.errors import NotReadyError
from orchestrator.hardware import visibility
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Device, Machine
from orchestrator.schema.environment import Environment, RuntimeName, Target
from orchestrator.schema.health import Finding, warning
from orchestrator.terminal import Progress

if TYPE_CHECKING:
    from orchestrator.backends.kubernetes.namespace import Namespace

RUNTIME: RuntimeName = "kubernetes"
MIN_MEMLOCK_BYTES = 1 << 30
"""The locked memory that RDMA needs. A container usually gets 8 MiB or less, or else no limit."""


class PodLauncher:
    """A `Launcher` for one Kubernetes node. It has no `fault`: the node is lost only if it gets no new pod."""

    fault = None
    machine: Machine
    _loss: Future[tuple[str, bool]] | None

    def __init__(self, namespace: Namespace, placement: Placement, toolbox: str) -> None:
        """Start a first pod, of the small `toolbox` image, in which to look at the node."""
        self._namespace, self._jobs = namespace, namespace.jobs
        self._placement, self._toolbox = placement, toolbox
        self._start_pod(PodContents(image=toolbox), {})
        self.name = self._pod.name
        self._placement = replace(placement, node=self.name, arch=self.machine.arch)
        engine = [f"Kubernetes {namespace.version}", self._node_info.get("containerRuntimeVersion")]
        self.capabilities = Capabilities(
            engine=", ".join(filter(None, engine)), remote=True, limits_memory=True
        )

    def check(self, target: Target, *, tuned: bool) -> list[Finding]:
        findings = preflight.check_node(self._pod, self.machine, RUNTIME, target, tuned=tuned)
        gpus, seen = self._placement.gpus, len(self.machine.devices)
        if gpus and seen < (gpus.count or 0) and not self._namespace.options.devices:
            detail = f"The pod holds {gpus.count} {gpus.name} and sees {seen}, so other pods may share them."
            findings.append(warning("busy", detail, "Use nodes without time-slicing or MPS."))
        return [*findings, *self._check_memlock()]

    def ensure(self, environments: Sequence[Environment], inputs: Sequence[Path], progress: Progress) -> None:
        """Do nothing. The images are in the registry, and `stand_by` sends each pod its own inputs."""

    def stand_by(self, needs: TrialNeeds, progress: Progress) -> None:
        if self._pod.fault or self._may_have_strays or not self._suits(needs):
            self._replace_pod(needs)
        self._pod.receive_code(needs.environment)
        for path in needs.inputs.values():
            progress.status(f"Sending {path.name} to {self.name}")
            self._pod.place(path)

    def file_system(self, folder: SiteFolder) -> str:
        return file_system(self._pod, folder, "Mount a volume there with --pod-template")

    def lock(self, device: Device, run_id: str) -> bool:
        """Return True, since the scheduler gives no other pod the devices that this one holds."""
        return True

    def sensors(self) -> Sensors:
        return self

    def read(self, *, brief: bool = False) -> list[dict[str, Any]]:
        """Read the sensors through whichever pod is there now."""
        return self._pod.sensors(self.machine.devices).read(brief=brief)

    def fabric(self) -> Fabric:
        return self._pod.fabric

    def free_port(self) -> int:
        return self._pod.free_port()

    def start(self, spec: LaunchSpec) -> Handle:
        if not self._suits(spec.needs):
            self.stand_by(spec.needs, self._jobs.progress)
        if not {device.id for device in spec.devices} <= {device.id for device in self.machine.devices}:
            raise NotReadyError(f"The new pod on {self.name} was given other devices.", "Try again.")
        try:
            return _PodHandle(PodRuntime(self._pod, RUNTIME), spec, self)
        except NotReadyError:
            if not self._pod.fault:
                raise
            raise NotReadyError(self.loss().result()[0]) from None

    def cleanup(self) -> list[str]:
        """Return nothing. Abandoned Jobs are removed before the first pod starts, and `Jobs.close` removes these."""
        return []

    def close(self) -> None:
        self._pod.close()
        self._jobs.release(self._pod.job)

    def after_launch(self, exit: Exit) -> Future[tuple[str, bool]] | None:
        """Note how a launch ended. If its pod was lost, return the future that will say why."""
        # Without its supervisor, a launch may leave processes behind.
        self._may_have_strays |= exit.report is None
        return self.loss() if exit.fault else None

    def loss(self) -> Future[tuple[str, bool]]:
        """Ask once why the pod was lost. The answer is a reason with its remedy, and whether memory ran out."""

        def find_reason(pod: PodNode) -> tuple[str, bool]:
            reason = self._jobs.why_it_ended(pod.job)
            if reason is None or reason.name == "Completed":  # it ended only because its agent had
                return f"{pod.fault} Check the node, and this machine's connection to the cluster.", False
            self._jobs.progress.say(words := f"The pod on {self.name} ended: {reason}. {reason.remedy}")
            return words, reason.name == OUT_OF_MEMORY

        if self._loss is None:
            self._loss = (worker := ThreadPoolExecutor(1)).submit(find_reason, self._pod)
            worker.shutdown(wait=False)
        return self._loss

    @property
    def _node_info(self) -> Object:
        return self._namespace.node(self._pod.name).get("status", {}).get("nodeInfo", {})

    def _check_memlock(self) -> list[Finding]:
        return check_memlock(self._jobs.pod_options, self._pod.user[0], self._pod.fabric.memlock_bytes)

    def _contents_for(self, needs: TrialNeeds) -> PodContents:
        environment = needs.environment
        assert environment.pushed_as
        return PodContents(
            image=environment.pushed_as,
            toolbox=self._toolbox if environment.image_digest else None,
            tuned=environment.tuned,
            has_secrets=bool(needs.secrets),
            memory_limit_mib=needs.memory_limit_mib,
            shm_mib=needs.shm_mib,
        )

    def _suits(self, needs: TrialNeeds) -> bool:
        return (self._contents, self._secrets) == (self._contents_for(needs), needs.secrets)

    def _replace_pod(self, needs: TrialNeeds) -> None:
        before, was_warned = self.machine.devices, self._check_memlock()
        if self._pod.fault:
            self.loss().result()
            self._jobs.progress.say(f"Starting a new pod on {self.name} for the next trial.")
        self._pod.close()
        self._jobs.delete(self._pod.job)
        self._start_pod(self._contents_for(needs), needs.secrets, self._pod.job)
        for finding in () if was_warned else self._check_memlock():  # another image may have another user
            self._jobs.progress.say(f"Warning: {self.name}: {finding}")
        if len(now := self.machine.devices) != len(before):
            raise NotReadyError(f"{self.name} had {len(before)} devices, and its new pod sees {len(now)}.")
        if {device.id for device in now} != {device.id for device in before}:
            self._jobs.progress.say(
                f"The new pod on {self.name} has other devices. Each result names its own."
            )

    def _start_pod(self, contents: PodContents, secrets: dict[str, str], replaced: str | None = None) -> None:
        options = self._namespace.options
        with self._jobs.starting(self._placement, contents, secrets, replaced) as pod:
            route = KubectlExec(self._jobs.kubectl, pod, is_foreign=bool(contents.toolbox))
            job = pod["metadata"]["labels"][JOB_LABEL]
            self._pod = PodNode(route, job, options.remote_base, self._namespace.context.workspace)
            self._contents, self._secrets, self._may_have_strays = contents, secrets, False
            self._loss = None
            whole_node = holds_every_card(self._namespace.node(route.name), self._placement.gpus)
            self.machine = self._checked_machine(
                self._pod.survey(
                    self._placement.arch, options.devices, options.cpu_devices, whole_node=whole_node
                )
            )

    def _checked_machine(self, seen: Machine) -> Machine:
        """Return what a pod saw, with the node's own name and system. Refuse devices that it was not given."""
        gpus, name = self._placement.gpus, self._pod.name
        held, cards = (gpus.count or 0) if gpus else 0, len(visibility.by_card(seen.devices))
        if seen.arch != "cpu" and cards > held:
            raise NotReadyError(
                f"The pod on {name} holds {held} accelerators and sees {cards}, which other pods may be using.",
                "Ask for them all with --gpu-resource.",
            )
        if gpus and seen.arch == "cpu":
            raise NotReadyError(
                f"The pod on {name} holds {gpus.name}, and sees no accelerator.",
                "It may need the vendor's `runtimeClassName`, in --pod-template.",
            )
        system = self._node_info.get("osImage") or "unknown"  # the pod's own is that of its image
        return replace(
            seen, hostname=name, os=system, scheduler=RUNTIME, job_id=self._pod.job.rpartition("-")[0]
        )


def check_memlock(pod_options: PodOptions, user_id: int, memlock_bytes: int) -> list[Finding]:
    """Warn if RDMA can't lock its buffers. Kubernetes gives a capability only to root, and has no ulimits."""
    if not (pod_options.rdma and user_id and 0 <= memlock_bytes < MIN_MEMLOCK_BYTES):
        return []
    detail = (
        f"RDMA may fail: the pod's user {user_id} may lock only {memlock_bytes / 2**20:g} MiB of memory, "
        "and IPC_LOCK lifts that limit only for root."
    )
    remedy = (
        "Set `runAsUser: 0` in --pod-template, or have LimitMEMLOCK raised for the node's container runtime."
    )
    return [warning("access", detail, remedy)]


class _PodHandle(CommandHandle):
    """A launch in a pod. If the pod is lost, the launch ends with the cluster's reason."""

    def __init__(self, runtime: PodRuntime, spec: LaunchSpec, launcher: PodLauncher) -> None:
        super().__init__(runtime, runtime.stage(spec, launcher.machine), spec)
        self._launcher = launcher
        self._loss: Future[tuple[str, bool]] | None = None

    def poll(self) -> Exit | None:
        was_running = self._exit is None
        if (exit := super().poll()) is None:
            return None
        if was_running:
            self._loss = self._launcher.after_launch(exit)
        if self._loss is None:
            output = re.sub(r"(?m)^command terminated with exit code \d+$", "", exit.output).strip()
            return exit._replace(output=output)
        if not self._loss.done():
            return None
        # Even a launch that had finished has no report now, since some of its files may not have come.
        words, is_memory = self._loss.result()
        return Exit(exit.code or 1, None, {"OOMKilled": is_memory}, words, words)
