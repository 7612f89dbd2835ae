"""Say why a benchmark can't run on these machines, and what would work, before anything is built."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestrator.builder.stacks import supports, this_platform
from orchestrator.catalog.benchmark import Benchmark
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.hardware.machine import Machine
from orchestrator.results.metrics import MAX_CASES
from orchestrator.schema.environment import Target, traits
from orchestrator.schema.options import ClusterOptions

BATCH_SIZE = "batch_size"


def devices_per_copy(benchmark: Benchmark, machines: Sequence[Machine]) -> int:
    counts = [len(machine.devices) for machine in machines]
    return {"per-device": 1, "all-devices": min(counts), "multi-node": sum(counts)}[benchmark.layout]


def why_skipped(
    entry: CatalogEntry,
    size: str,
    machines: Sequence[Machine],
    target: Target,
    runtime: str,
    options: ClusterOptions,
    *,
    auto_batch: bool,
) -> str | None:
    """Return why the benchmark can't run on these machines, or None if it can."""
    benchmark = entry.benchmark
    if not benchmark.has_size(size):
        return f"It has no size {size}. Its sizes are {', '.join(benchmark.sizes)}."
    if entry.workload.image and not traits(runtime).containerized:
        return f"It runs in the image {entry.workload.image}. Use --runtime docker, podman or apptainer."
    if entry.workload.image and target.platform != this_platform():
        return (
            f"To run in someone else's image, orch itself must run on {target.platform}. Start it on a node."
        )
    if not supports(entry.workload.stack, target):
        return f"There is no {entry.workload.stack} stack for {target.arch} on {target.platform}."
    for device in (device for machine in machines for device in machine.devices):
        if lacking := [need for need in benchmark.requires if need in device.lacks]:
            if "accelerator" in lacking:
                return "It needs an accelerator, and means nothing on a CPU."
            return f"It needs {' and '.join(lacking)} arithmetic, which {device.name} lacks."
    if benchmark.layout == "multi-node" and len(machines) < (options.nodes_per_job or 2):
        return f"It needs {options.nodes_per_job or 'two or more'} nodes. Use --hosts, or a Slurm allocation."
    count = devices_per_copy(benchmark, machines)
    if reason := _wrong_count(benchmark, size, count, target):
        return reason
    for name, folder in benchmark.folders.items():
        if folder.skip_without and not (folder.path or options.folders.get(name)):
            return f"It needs the folder {name}. Say where with --folder {name}=PATH."
    sliced = any(
        device.arch == "cuda" and device.part_of for machine in machines for device in machine.devices
    )
    if sliced and count > 1:
        return "MIG slices can't work together on one job. Use whole GPUs, or one slice with --devices."
    declared = benchmark.args_at(size).get(BATCH_SIZE)
    if declared is not None and (auto_batch or entry.args_at(size)[BATCH_SIZE] != declared):
        return None  # the declared need is that of the declared batch
    return _too_little_memory(entry, size, machines, count)


def _wrong_count(benchmark: Benchmark, size: str, count: int, target: Target) -> str | None:
    if benchmark.layout != "per-device" and count < benchmark.min_devices:
        remedy = f" Use --cpu-devices {benchmark.min_devices}." if target.arch == "cpu" else ""
        return f"It needs {benchmark.min_devices} devices, and has {count}.{remedy}"
    if benchmark.cases and benchmark.cases.device_pairs and count * (count - 1) > MAX_CASES:
        return f"Its {count} devices make over {MAX_CASES} pairs. Choose fewer with --devices."
    if (parts := benchmark.devices_divide.get(size, count)) % count:
        on_one_node = "--cpu-devices" if target.arch == "cpu" else "--devices"
        option = "--nodes-per-job" if benchmark.layout == "multi-node" else on_one_node
        return (
            f"It needs a number of devices that divides {parts}, and has {count}. Choose one with {option}."
        )
    return None


def _too_little_memory(entry: CatalogEntry, size: str, machines: Sequence[Machine], count: int) -> str | None:
    benchmark = entry.benchmark

    def need_gib(size: str) -> float:
        return benchmark.memory_gib.get(size, 0) + benchmark.sharded_memory_gib.get(size, 0) / count

    known_mib = (device.memory_mib for machine in machines for device in machine.devices if device.memory_mib)
    has_gib = min(known_mib, default=math.inf) / 1024
    if need_gib(size) <= has_gib:
        return None
    remedies = []
    if fitting := [other for other in benchmark.sizes if need_gib(other) <= has_gib]:
        remedies.append(f"--size {max(fitting, key=need_gib)}, which fits")
    if BATCH_SIZE in benchmark.args_at(size):
        remedies += [f"--set {entry.name}.{BATCH_SIZE}=N", "--auto-batch"]
    remedy = f" Try {', or '.join(remedies)}." if remedies else ""
    return (
        f"At size {size} it needs {need_gib(size):.0f} GiB on each device, and has {has_gib:.1f} GiB.{remedy}"
    )
