"""Write run folders for tests: a simulated machine writes the raw files, and the real code does all the rest.

    write_run(tmp_path / "a", [Bench("resnet50", rate=1000), Bench("llama", rate=40, layout="all-devices")],
              devices=8, repeats=3, speed={3: 0.89}, throttled={3})

For a fault, pass `tamper`: it is called with each launch's `Draft` just before that is written.
"""

import hashlib
import json
import math
import random
from dataclasses import asdict, dataclass, field

from orchestrator.execution.pairing import pair_rounds
from orchestrator.hardware.machine import Device, Machine, Wear
from orchestrator.harness.job import Job
from orchestrator.harness.spec import Measure
from orchestrator.harness.statistics import METHOD
from orchestrator.report.run_reports import write_reports
from orchestrator.results.writer import RunFolder
from orchestrator.schema.environment import Environment, Target
from orchestrator.schema.launch import ExitStatus, Launch
from orchestrator.schema.metric import Metric
from orchestrator.schema.plan import (
    SCORING,
    Limits,
    NodeRecord,
    Plan,
    PlannedBenchmark,
    PlannedLaunch,
    PlannedTrial,
    Provenance,
)
from orchestrator.schema.request import Request

START = 1_790_000_000.0
MODEL = "Example X100"
WAIT = Metric(name="wait", unit="ms", better="lower", statistic="p99")


@dataclass(frozen=True)
class Bench:
    name: str
    rate: float = 1000.0
    """Of one launch."""
    unit: str = "images/s"
    weight: float = 1
    layout: str = "per-device"
    workload: str = "vision"
    args: dict = field(default_factory=lambda: {"batch_size": 256})
    facts: dict = field(default_factory=dict)
    fingerprint: str | None = None
    skipped: str | None = None
    description: str = ""
    metrics: tuple = ()
    primary: str = "rate"
    cases: object = None
    paired: bool = False
    host_bound: str = ""
    runs_kernels: bool = True


@dataclass
class Draft:
    """A launch about to be written. Set `recorded` to False to leave it without a result."""

    benchmark: str
    node: str
    slot: int
    repeat: int
    attempt: int
    job: dict
    samples: list
    facts: dict
    telemetry: list
    wall_seconds: float
    log: str = "loading the model\nmeasuring\ndone\n"
    ending: ExitStatus = field(default_factory=lambda: ExitStatus(status="ok", exit_code=0))
    recorded: bool = True
    job_nodes: tuple = ()

    def fail(self, status="failed", reason="It exited with code 1.", log="Traceback\nRuntimeError: broken\n"):
        self.ending, self.log, self.samples = ExitStatus(status=status, reason=reason, exit_code=1), log, []


@dataclass(frozen=True, kw_only=True)
class Simulation:
    devices: int = 1
    nodes: tuple = ("node1",)
    nodes_per_job: int | None = None
    """Multi-node benchmarks run in groups of this size, the last of which is filled up from the front."""
    method: int = METHOD
    scoring: int = SCORING
    scores: tuple = ()
    """Each is a `PlannedScore`."""
    repeats: int = 1
    retries: int = 0
    size: str = "standard"
    seed: int = 0
    """The buyer's, in the plan."""
    luck: int = 0
    """Seeds the noise, and so tells apart two runs of one machine."""
    measure: Measure = field(default_factory=lambda: Measure.for_size("standard", accelerator=True))
    noise: float = 0.0
    """Between steps."""
    trial_noise: float = 0.0
    steps: int = 40
    """Of about a second each, after a slow first one."""
    speed: dict = field(default_factory=dict)
    """A factor by device index, node name, or the pair (node, index)."""
    throttled: frozenset = frozenset()
    """Device indexes, or pairs (node, index)."""
    power_watts: float | None = 600.0
    """None for a machine with no telemetry."""
    ecc_uncorrected: int = 0
    model: str = MODEL
    driver: str = "580.1"
    tuned: bool = False
    peaks: dict = field(default_factory=dict)
    run_id: str | None = None
    tamper: object = None


def write_run(path, benches=None, *, published=True, **options):
    """Write a simulated run, and return its path. The options are those of `Simulation`."""
    benches, simulation = benches or [Bench("resnet50")], Simulation(**options)
    run_id = simulation.run_id or _digest(path.name, simulation.luck)[:12]
    folder = RunFolder.create(path, _plan(run_id, benches, simulation), _env(benches, simulation))
    chance, now = random.Random(f"{run_id} {simulation.luck}"), START
    for trial in folder.plan.trials:
        bench = next(bench for bench in benches if bench.name == trial.benchmark)
        for attempt in range(1, simulation.retries + 2):
            results = _write_trial(folder, trial, attempt, bench, simulation, chance, now)
            now += simulation.steps * 1.5 + 20
            if all(result.status == "ok" for result in results):
                break
    if published:
        write_reports(folder)
    return path


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _plan(run_id, benches, simulation):
    nodes, everything = simulation.nodes, tuple(range(simulation.devices))
    size = simulation.nodes_per_job or len(nodes)
    ngpu = {"per-device": 1, "all-devices": len(everything), "multi-node": len(everything) * size}
    copied = ("name", "workload", "description", "layout", "unit", "weight", "args", "skipped")
    copied += ("metrics", "primary", "cases", "paired", "host_bound", "runs_kernels")
    planned = [
        PlannedBenchmark(
            **{key: getattr(bench, key) for key in copied},
            size=simulation.size,
            fingerprint=bench.fingerprint or _digest(bench.name, bench.args, simulation.size),
            ngpu=ngpu[bench.layout],
            nodes_per_job=2
            if bench.paired
            else size
            if bench.layout == "multi-node" and simulation.scoring > 1
            else None,
            measure=simulation.measure,
            limits=Limits(startup_seconds=900, stall_seconds=300, total_seconds=1800),
        )
        for bench in benches
    ]

    def jobs(bench):
        if bench.paired:
            return [(nodes[a], nodes[b]) for pairs in pair_rounds(len(nodes)) for a, b in pairs]
        if bench.layout != "multi-node":
            return [nodes]
        return [(nodes * 2)[first : first + size] for first in range(0, len(nodes), size)]

    def launches(bench, nodes):
        groups = [(index,) for index in everything] if bench.layout == "per-device" else [everything]
        return [PlannedLaunch(node=node, positions=group) for node in nodes for group in groups]

    return Plan(
        run_id=run_id,
        created_unix_seconds=START,
        command=("orch", "run", "--repeat", str(simulation.repeats)),
        request=Request(repeats=simulation.repeats, retries=simulation.retries),
        suite="standard",
        size=simulation.size,
        seed=simulation.seed,
        repeats=simulation.repeats,
        method=simulation.method,
        scoring=simulation.scoring,
        scores=simulation.scores,
        target=Target(arch="cuda", variant="cu130"),
        runtime="docker",
        benchmarks=planned,
        trials=[
            PlannedTrial(benchmark=bench.name, repeat=repeat, group=group, launches=launches(bench, job))
            for repeat in range(1, simulation.repeats + 1)
            for bench in benches
            if not bench.skipped
            for group, job in enumerate(jobs(bench))
        ],
    )


def _env(benches, simulation):
    def node(name):
        devices = tuple(
            Device(
                arch="cuda",
                index=i,
                id=f"GPU-{_digest(name, i)[:16]}",
                name=simulation.model,
                memory_mib=81920,
                wear=Wear(uncorrected_errors=0),
            )
            for i in range(simulation.devices)
        )
        machine = Machine(
            hostname=name,
            arch="cuda",
            platform="linux/amd64",
            os="Debian GNU/Linux 13",
            kernel="6.12.0",
            cpu="Example CPU 9000",
            cpus=tuple(range(64)),
            memory_mib=1 << 20,
            devices=devices,
            driver=simulation.driver,
            ports=(),
        )
        return NodeRecord(name=name, machine=machine, engine="Docker 28.0.1")

    def environment(workload):
        return Environment(
            workload=workload,
            arch="cuda",
            stack="torch-cuda-cu130",
            content_hash=_digest(workload)[:12],
            reference=f"orch/{workload}:torch-cuda-cu130-{_digest(workload)[:12]}",
            python="/opt/orch/bin/python",
            workdir="/opt/orch/workload",
            image_id=f"sha256:{_digest(workload, 'image')}",
            base_image="debian:trixie-slim",
            packages={"torch": "2.13.0", "numpy": "2.3.0"},
            tuned=simulation.tuned,
        )

    return Provenance(
        orch_version="0.1.0",
        python="3.13.0",
        nodes=[node(name) for name in simulation.nodes],
        environments={bench.workload: environment(bench.workload) for bench in benches},
        peaks=simulation.peaks,
    )


def _write_trial(folder, trial, attempt, bench, simulation, chance, now):
    machines = {node.name: node.machine for node in folder.env.nodes}
    fingerprint = next(b.fingerprint for b in folder.plan.benchmarks if b.name == bench.name)
    trial_rate, results = bench.rate * math.exp(chance.gauss(0, simulation.trial_noise)), []
    for slot, planned in enumerate(trial.launches):
        node, name = (
            planned.node,
            f"r{trial.repeat}-s{slot}-a{attempt}" + f"-g{trial.group}" * bool(trial.group),
        )
        devices = [machines[node].devices[position] for position in planned.positions]
        reports = bench.layout != "multi-node" or slot == 0
        speeds = [simulation.speed.get((node, d.index), simulation.speed.get(d.index, 1)) for d in devices]
        job_nodes = [each.node for each in trial.launches] if bench.layout == "multi-node" else [node]
        speed = min(speeds) * min(simulation.speed.get(each, 1) for each in job_nodes)
        samples = _samples(trial_rate * speed, simulation, chance, now)
        wall_seconds = samples[-1]["end_unix_seconds"] - now + 1
        job = Job(
            benchmark=bench.name,
            args=bench.args,
            seed=simulation.seed,
            run_id=folder.plan.run_id,
            launch=name,
        )
        draft = Draft(
            bench.name, node, slot, trial.repeat, attempt,
            job={**asdict(job), "format": 1},
            samples=samples if reports else [],
            facts=_facts(bench, devices),
            telemetry=_telemetry(node, devices, simulation, chance, now, wall_seconds),
            wall_seconds=wall_seconds,
            job_nodes=tuple(job_nodes),
        )  # fmt: skip
        if simulation.tamper:
            simulation.tamper(draft)
        _write_files(folder.launch_folder(bench.name, name), draft)
        if draft.recorded:
            launch = Launch(
                run_id=folder.plan.run_id, benchmark=bench.name, launch=name, fingerprint=fingerprint, node=node,
                devices=devices, repeat=trial.repeat, group=trial.group, slot=slot, attempt=attempt,
                reports=reports,
                start_unix_seconds=now, wall_seconds=draft.wall_seconds, ending=draft.ending,
            )  # fmt: skip
            results.append(folder.record(launch))
    return results


def _samples(rate, simulation, chance, now):
    samples, now = [], now + 5
    for step in range(simulation.steps + 1):
        seconds = (4 if step == 0 else 1) * math.exp(chance.gauss(0, simulation.noise))
        now += seconds
        loss = 2 + 4.9 * math.exp(-step / 25) + chance.gauss(0, 4 * simulation.noise)
        samples.append({"units": rate, "seconds": seconds, "loss": loss, "end_unix_seconds": now})
    return samples


def _facts(bench, devices):
    return {
        "format": 1,
        "devices": [{"arch": device.arch, "name": device.name, "id": device.id} for device in devices],
        "checks": [{"name": "kernels", "passed": True, "detail": "12 calls agree with float64"}],
        "precision": "bf16",
        "peak_memory_mib": 24000.0,
        "first_loss": 6.9,
        "startup_seconds": 5.0,
        "compile_seconds": 3.0,
        **bench.facts,
    }


def _telemetry(node, devices, simulation, chance, now, wall_seconds):
    """Return a reading from before the launch, and then one for each second."""
    lines = []
    for device in devices if simulation.power_watts else ():
        throttled, energy_joules = bool({device.index, (node, device.index)} & set(simulation.throttled)), 0.0
        for second in range(-1, math.ceil(wall_seconds)):
            busy = second >= 5
            hot = throttled and busy
            power_watts = (
                simulation.power_watts * math.exp(chance.gauss(0, simulation.noise)) if busy else 70.0
            )
            power_watts *= 0.85 if hot else 1
            energy_joules += power_watts
            lines.append(
                {
                    "device": device.id,
                    "unix_seconds": now + second,
                    "utilization_pct": 99 if busy else 0,
                    "memory_used_mib": 25000 if busy else 0,
                    "power_watts": power_watts,
                    "energy_joules": energy_joules,
                    "temperature_celsius": 88 if hot else 65,
                    "clock_mhz": 1650 if hot else 1900 if busy else 350,
                    "throttle": ["thermal"] if hot else [],
                    "ecc_uncorrected": simulation.ecc_uncorrected if busy else 0,
                }
            )
            if second in (-1, math.ceil(wall_seconds) - 1):
                lines[-1] |= {"link_errors": {"corrected PCIe errors": 2}, "driver_events": {}}
    return lines


def _write_files(folder, draft):
    (folder / "job.json").write_text(json.dumps(draft.job))
    (folder / "facts.json").write_text(json.dumps(draft.facts))
    (folder / "output.log").write_text(draft.log)
    for name, lines in {"samples.jsonl": draft.samples, "telemetry.jsonl": draft.telemetry}.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
