"""Give each attempt at a trial folders of its own, and record the launches that orch never saw end."""

from __future__ import annotations

import time
from pathlib import Path

from orchestrator.backends.cluster import Cluster
from orchestrator.files import write_atomically
from orchestrator.results.layout import LOG
from orchestrator.results.writer import RunFolder
from orchestrator.schema.launch import ExitStatus, Launch
from orchestrator.schema.plan import PlannedTrial
from orchestrator.schema.result import LaunchResult

CUT_OFF = ExitStatus(status="interrupted", reason="orch was killed, or the machine went down, while it ran.")


class Attempts:
    """Names the launches of one run's folder."""

    def __init__(self, cluster: Cluster, folder: RunFolder) -> None:
        self._cluster = cluster
        self._folder = folder
        self._numbers = {node: number for number, node in enumerate(cluster.launchers)}

    def close_cut_off_launches(self) -> None:
        """Put on record the launches that were running when an earlier orch was killed."""
        recorded = {result.path for result in self._folder.read().results}
        for trial in self._folder.plan.trials:
            for attempt in range(1, self._next_attempt(trial)):
                for slot in range(len(trial.launches)):
                    launch = self.launch(trial, slot, attempt, CUT_OFF)
                    folder = self._folder.path / trial.benchmark / launch.launch
                    if folder.is_dir() and f"{trial.benchmark}/{launch.launch}" not in recorded:
                        self._folder.record(
                            launch.model_copy(update={"start_unix_seconds": folder.stat().st_mtime})
                        )

    def record_unstarted(self, trial: PlannedTrial, ending: ExitStatus) -> list[LaunchResult]:
        attempt, folders = self.new_attempt(trial)
        return [self._record_absent(trial, slot, attempt, ending) for slot in range(len(folders))]

    def begin(
        self, trial: PlannedTrial, running: PlannedTrial
    ) -> tuple[list[LaunchResult], dict[Path, Launch]]:
        """Begin an attempt. Return the results of the lost nodes that `running` lacks, and its launches by folder."""
        attempt, folders = self.new_attempt(trial)
        nodes = tuple(launch.node for launch in running.launches) if running != trial else ()
        left_out, launches = [], {}
        for slot, (planned, folder) in enumerate(zip(trial.launches, folders, strict=True)):
            if nodes and planned.node not in nodes:
                lost = ExitStatus(status="failed", reason=self._cluster.launchers[planned.node].fault)
                left_out.append(self._record_absent(trial, slot, attempt, lost))
                continue
            smaller = {"smaller_job": nodes, "reports": planned.node == nodes[0]} if nodes else {}
            launches[folder] = self.launch(trial, slot, attempt, CUT_OFF).model_copy(update=smaller)
        return left_out, launches

    def _record_absent(
        self, trial: PlannedTrial, slot: int, attempt: int, ending: ExitStatus
    ) -> LaunchResult:
        launch = self.launch(trial, slot, attempt, ending)
        write_atomically(self._folder.path / trial.benchmark / launch.launch / LOG, f"{ending.reason}\n")
        return self._folder.record(launch)

    def new_attempt(self, trial: PlannedTrial) -> tuple[int, list[Path]]:
        attempt = self._next_attempt(trial)
        names = (self._launch_name(trial, slot, attempt) for slot in range(len(trial.launches)))
        return attempt, [self._folder.launch_folder(trial.benchmark, name) for name in names]

    def _next_attempt(self, trial: PlannedTrial) -> int:
        """Return the first attempt that has no folder, so that an old result never stands in for a new one."""
        attempt, parent, slots = 1, self._folder.path / trial.benchmark, range(len(trial.launches))
        while any((parent / self._launch_name(trial, slot, attempt)).exists() for slot in slots):
            attempt += 1
        return attempt

    def _launch_name(self, trial: PlannedTrial, slot: int, attempt: int) -> str:
        planned = trial.launches[slot]
        parts = [f"r{trial.repeat}"]
        parts += [f"g{trial.group}"] if trial.group else []
        parts += [f"n{self._numbers[planned.node]}"] if len(self._numbers) > 1 else []
        parts += [
            f"d{planned.positions[0]}"
            if self._folder.plan.benchmark(trial.benchmark).layout == "per-device"
            else "all"
        ]
        parts += [f"a{attempt}"] if attempt > 1 else []
        return "-".join(parts)

    def launch(self, trial: PlannedTrial, slot: int, attempt: int, ending: ExitStatus) -> Launch:
        planned, benchmark = trial.launches[slot], self._folder.plan.benchmark(trial.benchmark)
        return Launch(
            run_id=self._folder.plan.run_id,
            benchmark=trial.benchmark,
            launch=self._launch_name(trial, slot, attempt),
            fingerprint=benchmark.fingerprint,
            node=planned.node,
            hostname=self._cluster.launchers[planned.node].machine.hostname,
            devices=self._cluster.devices(planned),
            repeat=trial.repeat,
            group=trial.group,
            slot=slot,
            attempt=attempt,
            reports=benchmark.layout != "multi-node" or slot == 0,
            start_unix_seconds=time.time(),
            wall_seconds=0,
            ending=ending,
        )
