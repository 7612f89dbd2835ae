"""Start a launch's ranks with torchrun, set up their rendezvous, and record which transport NCCL used."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from orchestrator import safe_read
from orchestrator.backends.base import Launcher, LaunchSpec
from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.errors import NotReadyError
from orchestrator.files import write_atomically
from orchestrator.harness.facts import FACTS
from orchestrator.results.layout import LOG

_NETWORK = re.compile(rb"NCCL INFO Using network ([\w +-]+)")
_NVLINK_DOMAIN = re.compile(rb"NCCL INFO MNNVL 1 cliqueId \w+ cliqueSize (\d+)")
_TRANSPORTS = {"Socket": "sockets", "IB": "rdma"}


def with_ranks(specs: Sequence[LaunchSpec], entry: CatalogEntry, cluster: Cluster) -> list[LaunchSpec]:
    """Return one trial's launches, with torchrun around their commands where the benchmark wants it."""
    benchmark = entry.benchmark
    usual = "torchrun" if entry.workload.stack == "torch" and benchmark.layout != "per-device" else "none"
    if benchmark.layout == "multi-node":
        specs = _with_rendezvous(specs, [cluster.launchers[spec.node] for spec in specs])
    return [_under_torchrun(spec) if (benchmark.launcher or usual) == "torchrun" else spec for spec in specs]


def _with_rendezvous(specs: Sequence[LaunchSpec], launchers: Sequence[Launcher]) -> list[LaunchSpec]:
    try:
        port = launchers[0].free_port()
    except NotReadyError:  # its launch will fail to start and say why, which stops the others
        port = 0
    connected = []
    for spec, launcher in zip(specs, launchers, strict=True):
        variables = {
            "MASTER_ADDR": launchers[0].fabric().address,
            "MASTER_PORT": str(port),
            "NCCL_DEBUG": "INFO",  # only its log says which transport it took
            "NCCL_DEBUG_SUBSYS": "INIT,NET",
            **({"GLOO_SOCKET_IFNAME": interface} if (interface := launcher.fabric().interface) else {}),
        }
        connected.append(replace(spec, env=variables | spec.env, network=True))
    return connected


def _under_torchrun(spec: LaunchSpec) -> LaunchSpec:
    job, meeting = spec.job, ["--standalone", "--local-addr=localhost"]
    if job.nodes > 1:
        meeting = [f"--nnodes={job.nodes}", f"--node-rank={job.node_rank}"]
        meeting += [f"--master-addr={spec.env['MASTER_ADDR']}", f"--master-port={spec.env['MASTER_PORT']}"]
    torchrun = ("python", "-m", "torch.distributed.run", f"--nproc-per-node={len(spec.devices)}")
    return replace(spec, command=(*torchrun, "--no-python", *meeting, *spec.resolved_command))


def note_transport(spec: LaunchSpec, launcher: Launcher) -> None:
    """Add the transport to an ended launch's facts, since NCCL falls back to sockets without a warning."""
    text = b""
    if log := safe_read.open_plain(spec.folder / LOG):
        with log:
            text = log.read(16 << 20)
    found, domain = _NETWORK.search(text), _NVLINK_DOMAIN.search(text)
    network = found[1].decode().strip() if found else None
    over_gloo = launcher.machine.arch == "cpu"
    transport = _TRANSPORTS.get(network, network) if network else "sockets" if over_gloo else None
    # NCCL names a network even if every rank is in one NVLink domain, and nothing crosses that network.
    if domain and int(domain[1]) >= spec.job.nodes * len(spec.devices):
        transport = "nvlink"
    facts = safe_read.read_object(spec.folder / FACTS) or {}
    ours = {"transport": transport, "rdma_devices": launcher.fabric().rdma_devices}
    write_atomically(spec.folder / FACTS, json.dumps(ours | facts))
