"""Connect to a run's nodes, check each of them, and go on without those that fail."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from orchestrator.backends import resume
from orchestrator.backends.base import Launcher, TrialNeeds
from orchestrator.backends.launcher import CommandLauncher
from orchestrator.backends.lost import LostLauncher
from orchestrator.backends.nodes import slurm
from orchestrator.backends.nodes.hostlist import expand_hosts_option
from orchestrator.backends.nodes.local import LocalNode
from orchestrator.backends.nodes.node import Node
from orchestrator.backends.nodes.route import Route
from orchestrator.backends.preflight import check_condition
from orchestrator.backends.runtimes.registry import choose_runtime
from orchestrator.builder import providers
from orchestrator.builder.providers import Provider
from orchestrator.builder.stacks import choose_target, split_arch
from orchestrator.context import Context
from orchestrator.errors import InputError, NotReadyError
from orchestrator.hardware.machine import Device, Machine
from orchestrator.schema.environment import RuntimeName, Target, traits
from orchestrator.schema.health import Finding, problem
from orchestrator.schema.options import ClusterOptions
from orchestrator.schema.plan import PlannedLaunch, Provenance
from orchestrator.terminal import Progress

T = TypeVar("T")
R = TypeVar("R")

NODES_AT_ONCE = 32
RESTART_SECONDS = 120.0
_ALIKE: dict[str, Callable[[Machine], object]] = {
    "devices": lambda machine: f"{len(machine.devices)} ({machine.arch})",
    "driver": lambda machine: machine.driver,
    "platform": lambda machine: machine.platform,
}


@dataclass(frozen=True)
class Cluster:
    """The nodes that one command uses, ready for launches. It may be this machine alone."""

    launchers: dict[str, Launcher]
    """By the plan's name for each node."""
    target: Target
    runtime: RuntimeName
    options: ClusterOptions
    absent: Mapping[str, str] = field(default_factory=dict)
    """Why each node that was asked for, and has no launcher, can't be used."""

    @property
    def machines(self) -> dict[str, Machine]:
        return {name: launcher.machine for name, launcher in self.launchers.items()}

    @property
    def first(self) -> Launcher:
        return next(iter(self.launchers.values()))

    @property
    def working(self) -> dict[str, Launcher]:
        return {name: launcher for name, launcher in self.launchers.items() if not launcher.fault}

    def without_failed_nodes(self) -> Cluster:
        """Return the cluster for a new plan, in which the nodes that have failed so far are absent."""
        lost = {name: launcher.fault for name, launcher in self.launchers.items() if launcher.fault}
        working = {name: launcher for name, launcher in self.launchers.items() if name not in lost}
        return replace(self, launchers=working, absent={**self.absent, **lost})

    def on_each(self, work: Callable[[Launcher], R], progress: Progress) -> dict[str, R]:
        """Do the work on all working nodes in parallel, and give up on each where it raises NotReadyError.

        If no node would be left, raise one NotReadyError that names them all.
        """
        before = self.without_failed_nodes()
        done, failed = _in_parallel(before.launchers, work)
        _require_any(done, {**before.absent, **failed})
        for name, error in failed.items():
            self.give_up(name, str(error), progress)
        return done

    def give_up(self, name: str, reason: str, progress: Progress) -> None:
        """Make a node's launches fail at once from now on, so that it holds up no other."""
        was = self.launchers[name]
        self.launchers[name] = LostLauncher(was.name, was.machine, was.capabilities, reason)
        _say_lost({name: reason}, progress)

    def devices(self, launch: PlannedLaunch) -> tuple[Device, ...]:
        return tuple(self.launchers[launch.node].machine.devices[position] for position in launch.positions)

    def builder(self, context: Context) -> Provider:
        """Return what builds images or environments for this cluster."""
        return providers.provider(self.runtime, self.target, self.options.build, *context)

    def preflight(self, progress: Progress) -> None:
        """Check every node, print the warnings and remove orphans. A node with a problem is given up."""

        def check(launcher: Launcher) -> None:
            findings = launcher.check(self.target, tuned=bool(self.options.build.stack_image))
            where = f"{launcher.name}: " if launcher.capabilities.remote else ""
            if problems := [f"{where}{finding}" for finding in findings if finding.status == "problem"]:
                raise NotReadyError("\n".join(problems))
            for finding in findings:
                if finding.status == "warning":
                    progress.say(f"Warning: {where}{finding}")
            _remove_orphans(launcher, progress)

        for finding in check_condition(self.machines):
            progress.say(f"Warning: {finding}")
        self.on_each(check, progress)

    def wait_for_engines(self, names: Iterable[str], progress: Progress) -> None:
        """Wait for these nodes' engines if they are restarting, which would fail every remaining trial at once."""
        deadline = time.monotonic() + RESTART_SECONDS

        def wait(launcher: Launcher) -> None:
            while not launcher.fault:
                try:
                    return _remove_orphans(launcher, progress)
                except NotReadyError as error:
                    if time.monotonic() > deadline:
                        raise NotReadyError(
                            error.cause, "Once it answers again, go on with --resume."
                        ) from None
                    progress.status(f"Waiting for the container engine of {launcher.name}")
                    time.sleep(1)
            return None

        _, failed = _in_parallel({name: self.launchers[name] for name in names}, wait)
        if failed:
            _require_any(self.working.keys() - failed.keys(), failed)
        for name, error in failed.items():
            self.give_up(name, error.cause, progress)

    def stand_by(self, needs: TrialNeeds, progress: Progress) -> None:
        """Get every node ready for a trial before any launch starts, and give up on each that can't be."""
        _, failed = _in_parallel(self.working, lambda launcher: launcher.stand_by(needs, progress))
        if failed:
            _require_any(self.working.keys() - failed.keys(), failed)
        for name, error in failed.items():
            self.give_up(name, str(error), progress)

    def require_memory_limits(self, option: str) -> None:
        """Raise InputError unless every node can limit a launch's memory, as `option` needs."""
        if not all(launcher.capabilities.limits_memory for launcher in self.launchers.values()):
            raise InputError(
                f"{option} needs a container to hold the limit.",
                "Use Docker or Podman; rootless, they need cgroups v2.",
            )

    def on_this_machine(self, context: Context) -> Cluster:
        """Return the cluster itself if it is this machine, or else this machine's CPU with the same runtime."""
        if not self.first.capabilities.remote:
            return self
        node = LocalNode(context.workspace)
        launcher = CommandLauncher(node, node.survey("cpu", (), None), providers.engine_for(self.runtime))
        return replace(self, launchers={node.name: launcher})


@contextmanager
def connect(
    options: ClusterOptions, context: Context, resumed: Provenance | None = None, *, local: bool = False
) -> Iterator[Cluster]:
    """Connect to Kubernetes or the named hosts, or else the Slurm allocation, or else (or if `local`) this machine.

    A node that can't be used is absent, or if it is one of a `resumed` run's, lost. Raise NotReadyError if all are.
    """
    if sys.platform != "linux":
        raise NotReadyError("orch starts runs only from Linux.", "Here it can read, compare and verify them.")
    if traits(options.runtime).in_pods:
        if local:
            raise InputError(
                "This command measures this machine, and no cluster.", "Choose another --runtime."
            )
        with _connect_to_pods(options, context, resumed) as cluster:
            yield cluster
        return
    slurm.forget_inherited_step(os.environ)
    routes, options = ([], options) if local else _routes(options, context.progress)
    with ExitStack() as connections:

        def reach(route: Route | None) -> tuple[Node, Machine]:
            node = connections.enter_context(closing(_open_node(route, options, context)))
            return node, node.survey(split_arch(options.arch)[0], options.devices, options.cpu_devices)

        if routes:
            _raise_open_file_limit()
            first = ", ".join(route.name for route in routes[:8])
            context.progress.say(f"Checking {first}{', ...' if routes[8:] else ''}")
        ways: dict[str, Route | None] = {route.name: route for route in routes} or {"": None}
        reached, failed = _in_parallel(ways, reach)
        _require_any(reached, failed)
        failed |= _unlike_most({name: machine for name, (_, machine) in reached.items()})
        reached = {name: pair for name, pair in reached.items() if name not in failed}
        target = choose_target(options.arch, options.platform, machine := next(iter(reached.values()))[1])
        runtime = choose_runtime(
            options.runtime, target, options.build, context.progress, None if routes else machine
        )
        opened, refused = _in_parallel(reached, lambda pair: CommandLauncher(*pair, runtime))
        _require_any(opened, failed := failed | refused)
        absent = {name: str(error) for name, error in failed.items()}
        _say_lost(absent, context.progress)
        launchers: dict[str, Launcher] = {launcher.name: launcher for launcher in opened.values()}
        if resumed:
            launchers = resume.match_stored_nodes(launchers, absent, resumed, context.progress)
        cluster = Cluster(launchers, target, runtime, options, absent)
        if options.memory_limit_mib:
            cluster.require_memory_limits("--memory-limit")
        if not (local or options.hosts or options.system):
            gpus = sum(len(each.devices) for each in cluster.machines.values()) if target.arch != "cpu" else 0
            is_chosen = absent or options.devices or options.arch == "cpu"
            if unused := slurm.unused(os.environ, len(routes) or 1, None if is_chosen else gpus):
                context.progress.say(f"Warning: {unused}")
        yield cluster


def check_kubernetes(options: ClusterOptions, context: Context) -> list[Finding]:
    """Check a Kubernetes cluster, the user's rights and the nodes, without building or starting anything."""
    from orchestrator.backends.kubernetes.namespace import Namespace

    try:
        return list(Namespace(options, context).examine())
    except NotReadyError as error:
        return [problem("engine", error.cause, error.remedy)]


@contextmanager
def _connect_to_pods(
    options: ClusterOptions, context: Context, resumed: Provenance | None
) -> Iterator[Cluster]:
    """Start a pod on each of the chosen Kubernetes nodes, and remove them all afterwards."""
    from orchestrator.backends.kubernetes.namespace import Namespace

    _raise_open_file_limit()
    with closing(Namespace(options, context)) as namespace:
        stored = [node.name for node in resumed.nodes] if resumed else []
        opened, failed = _in_parallel(namespace.prepare(stored), namespace.launcher)
        _require_any(opened, failed)
        machines = {each.name: each.machine for each in opened.values()}
        if resumed:
            failed |= {
                name: NotReadyError(why) for name, why in resume.unfit_spares(machines, resumed).items()
            }
        failed |= _unlike_most({name: machine for name, machine in machines.items() if name not in failed})
        for unlike in failed.keys() & opened.keys():
            opened[unlike].close()
        launchers: dict[str, Launcher] = {
            each.name: each for each in opened.values() if each.name not in failed
        }
        target = choose_target(options.arch, options.platform, next(iter(launchers.values())).machine)
        absent = {name: str(error) for name, error in failed.items()}
        absent |= resume.unreplaced_nodes(launchers, failed, resumed) if resumed else {}
        _say_lost(absent, context.progress)
        if resumed:
            launchers = resume.match_stored_nodes(launchers, absent, resumed, context.progress)
        yield Cluster(launchers, target, cast(RuntimeName, options.runtime), namespace.options, absent)


def _open_node(route: Route | None, options: ClusterOptions, context: Context) -> Node:
    if route is None:
        return LocalNode(context.workspace)
    from orchestrator.backends.nodes.remote import RemoteNode

    return RemoteNode(route, options.remote_base, context.workspace)


def _remove_orphans(launcher: Launcher, progress: Progress) -> None:
    for name in launcher.cleanup():
        progress.say(f"Removed the abandoned container {name} from {launcher.name}")


def _in_parallel(
    nodes: Mapping[str, T], work: Callable[[T], R]
) -> tuple[dict[str, R], dict[str, NotReadyError]]:
    """Do the work for all nodes. Return the results, and the errors of those that were not ready, by name."""
    done, failed = {}, {}
    pool = ThreadPoolExecutor(NODES_AT_ONCE)
    try:
        outcomes = {
            name: partial(work, node) if len(nodes) == 1 else pool.submit(work, node).result
            for name, node in nodes.items()
        }
        for name, outcome in outcomes.items():
            try:
                done[name] = outcome()
            except NotReadyError as error:
                failed[name] = error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return done, failed


def _require_any(left: Collection[str], failed: Mapping[str, NotReadyError | str]) -> None:
    """Raise one NotReadyError with every node's failure, unless some node is left."""
    if left:
        return
    first, *others = failed.values()
    is_alone = isinstance(first, NotReadyError) and not others
    raise cast(NotReadyError, first) if is_alone else NotReadyError("\n".join(map(str, failed.values())))


def _say_lost(reasons: Mapping[str, str], progress: Progress) -> None:
    for name, reason in reasons.items():
        progress.say(f"Going on without {name}. {reason}")


def _raise_open_file_limit() -> None:
    """Raise the limit on open files. At two for each launch, the usual 1,024 would stop a fleet at 60 nodes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def _routes(options: ClusterOptions, progress: Progress) -> tuple[Sequence[Route], ClusterOptions]:
    """Return the way to each other node, and the options with what a system file adds to them."""
    if not (options.hosts or options.system):
        return slurm.allocation(os.environ), options
    from orchestrator.backends.nodes.ssh import Ssh, read_system

    ssh_options = ("-F", options.ssh_config) if options.ssh_config else ()
    if options.hosts and options.system:
        raise InputError("--hosts and --system both name the nodes.", "Give one.")
    if not options.system:
        return [Ssh(host, host, ssh_options) for host in expand_hosts_option(options.hosts)], options
    routes, file = read_system(Path(options.system), ssh_options)
    if file.ignored:
        progress.say(f"Of {options.system}, orch ignores: {', '.join(file.ignored)}.")
    addresses = [(node.ip, node.sshport or 22) for node in file.system.nodes]
    is_this_machine = addresses in ([("127.0.0.1", 22)], [("localhost", 22)])
    options = options.model_copy(update={"arch": options.arch or file.system.arch})
    return [] if is_this_machine else routes, options


def _unlike_most(machines: Mapping[str, Machine]) -> dict[str, NotReadyError]:
    """Return how each node differs from the commonest kind. Raise NotReadyError if two kinds are equally common."""
    kinds = {name: tuple(read(machine) for read in _ALIKE.values()) for name, machine in machines.items()}
    (usual, most), *others = Counter(kinds.values()).most_common(2)
    like = next(name for name, kind in kinds.items() if kind == usual)
    differences = {
        name: " ".join(
            f"{name} differs in {what}: it has {own}, where {like} has {theirs}."
            for what, own, theirs in zip(_ALIKE, kind, usual, strict=True)
            if own != theirs
        )
        for name, kind in kinds.items()
        if kind != usual
    }
    if others and others[0][1] == most:
        remedy = "Mend it or leave it out; --devices takes the same ones of each."
        raise NotReadyError("\n".join(differences.values()), remedy)
    return {name: NotReadyError(difference) for name, difference in differences.items()}
