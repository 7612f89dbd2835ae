"""Write a run folder in such a way that every finished result survives a crash."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from orchestrator import safe_read
from orchestrator.errors import InputError, OrchError
from orchestrator.files import exclusive, write_atomically
from orchestrator.results.checksums import CHECKSUMS
from orchestrator.results.csv_export import csv_text
from orchestrator.results.evaluate import EVIDENCE, judge
from orchestrator.results.layout import DEBUG_LOG, ENV, PLAN, RESULT
from orchestrator.results.reader import STARTING, Run, read_run
from orchestrator.schema.base import Document
from orchestrator.schema.launch import Launch
from orchestrator.schema.plan import Plan, Provenance
from orchestrator.schema.result import LaunchResult

TIMINGS = "timings.csv"
_OBEYED = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_TIMINGS_HEADER = ("name", "exit_code", "wall_seconds", "status", "launch", "node", "repeat", "attempt")


class RunFolder:
    """A run's folder, open for writing."""

    def __init__(self, path: Path, plan: Plan, env: Provenance) -> None:
        self.path = path
        self.plan = plan
        self.env = env

    @classmethod
    def create(cls, path: Path, plan: Plan, env: Provenance) -> Self:
        """Start a run in a folder that `require_unused` accepts."""
        require_unused(path)
        with exclusive(path / STARTING):  # of two runs that start at once, one gets the folder
            try:
                require_unused(path)
                write_atomically(path / TIMINGS, timings_text(()))
                write_atomically(path / ENV, json_text(env))
                write_atomically(path / PLAN, json_text(plan))  # last, as it is what makes the folder a run
            finally:
                if (path / PLAN).exists():
                    (path / STARTING).unlink(missing_ok=True)
        return cls(path, plan, env)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open an earlier run's folder, to resume it."""
        run = read_run(path)
        folder = cls(path, run.plan, run.env)
        folder.write_timings(run.results)
        return folder

    def read(self) -> Run:
        self.require_in_place()
        return read_run(self.path)

    def require_in_place(self) -> None:
        """Raise if the folder was moved or deleted, so that no write makes a second, broken one."""
        if safe_read.is_absent(self.path / PLAN):
            raise OrchError(
                f"The run's folder, {self.path}, was moved or deleted during the run.",
                "If it was moved, go on with `orch run --resume` and its new path.",
            )

    def write_plan(self, plan: Plan) -> None:
        self._remove_checksums()
        self.write_file(PLAN, json_text(plan))
        self.plan = plan

    def write_env(self, env: Provenance) -> None:
        self._remove_checksums()
        self.write_file(ENV, json_text(env))
        self.env = env

    def write_timings(self, results: Iterable[LaunchResult]) -> None:
        self.write_file(TIMINGS, timings_text(results))

    def write_file(self, name: str, content: str) -> None:
        """Replace one of the files at the top of the folder."""
        self.require_in_place()
        write_atomically(self.path / name, content)

    def launch_folder(self, benchmark: str, launch: str) -> Path:
        """Return a launch's folder, creating it if it is missing."""
        self._remove_checksums()
        folder = self.path / benchmark / launch
        folder.parent.mkdir(exist_ok=True)
        folder.mkdir(exist_ok=True)
        return folder

    def record(self, launch: Launch) -> LaunchResult:
        """Judge a launch that has ended, and save the result."""
        folder = self.launch_folder(launch.benchmark, launch.launch)
        _sanitize(folder)
        result = judge(self.plan, self.env, launch, folder)
        for name in EVIDENCE:  # a result must not outlive its evidence in a power cut
            if file := safe_read.open_plain(folder / name):
                with file:
                    os.fsync(file.fileno())
        write_atomically(folder / RESULT, json_text(result))
        with (self.path / TIMINGS).open("a", encoding="utf-8") as timings:
            timings.write(csv_text([_timing(result)]))
        return result

    def _remove_checksums(self) -> None:
        """Remove the checksums and their signature, so that a resumed run looks unfinished and not edited."""
        self.require_in_place()
        for name in (CHECKSUMS, f"{CHECKSUMS}.sig"):
            (self.path / name).unlink(missing_ok=True)


def require_unused(path: Path) -> None:
    """Raise unless a folder is new, holds only hidden files, or holds a start that never wrote its plan."""
    if not path.exists():
        return
    names = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    leftovers = {TIMINGS, ENV, DEBUG_LOG} if STARTING in names else set()
    if not path.is_dir() or any(not name.startswith(".") for name in names - leftovers):
        resume = ", or go on with --resume" if PLAN in names else ", one that is new or empty"
        raise InputError(f"{path} is already in use.", f"Choose another --outdir{resume}.")


def json_text(document: Document) -> str:
    """Return a document as strict JSON, escaping every character that a terminal would obey."""
    try:
        text = document.model_dump_json(indent=2)
    except ValueError:  # a path that is not UTF-8
        text = (
            json.dumps(document.model_dump(), indent=2, ensure_ascii=False).encode(errors="replace").decode()
        )
    return _OBEYED.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def timings_text(results: Iterable[LaunchResult]) -> str:
    """Return the content of timings.csv, which has a row for each launch."""
    return csv_text([_TIMINGS_HEADER, *map(_timing, results)])


def _timing(result: LaunchResult) -> tuple[object, ...]:
    ending = (result.benchmark, result.ending.exit_code, round(result.wall_seconds, 3), result.status)
    return (*ending, result.launch, result.node, result.repeat, result.attempt)


def _sanitize(folder: Path) -> None:
    """Delete the links and pipes that a workload left in its folder, and give its files safe permissions."""
    pending = [folder]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):  # another user's file, or a path too long: readers pass over it
            mode = path.lstat().st_mode
            if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
                path.unlink()
                continue
            wanted = mode & 0o777 | (0o700 if stat.S_ISDIR(mode) else 0o600)
            if wanted != stat.S_IMODE(mode) & ~stat.S_ISGID:
                path.chmod(wanted)
            if stat.S_ISDIR(mode):
                pending += path.iterdir()
    shutil.rmtree(folder / RESULT, ignore_errors=True)
