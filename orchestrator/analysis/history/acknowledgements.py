"""Read and write acknowledged findings. They are kept beside the runs, never in the cache."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from orchestrator.analysis.history.model import FindingKind, HistoryFinding
from orchestrator.analysis.history.series import Fleet
from orchestrator.errors import InputError
from orchestrator.files import exclusive, write_atomically
from orchestrator.results.reader import read_record
from orchestrator.results.writer import json_text
from orchestrator.schema.base import Document, Record

FILE_NAME = "acknowledged.json"


class Acknowledgement(Record):
    """One accepted finding. It names what the finding covered, since a finding's id changes as runs arrive."""

    finding: str
    kind: FindingKind
    where: str
    note: str = ""
    made_unix_seconds: float
    since_unix_seconds: float
    through_unix_seconds: float
    """The newest run at the time. Nothing that happens later is covered."""
    parts: tuple[tuple[str, str], ...]


class AcknowledgementFile(Document):
    """The contents of acknowledged.json."""

    acknowledgements: tuple[Acknowledgement, ...] = ()


class AcknowledgementIndex:
    """The acknowledgements, indexed by the series and the device or node that they cover."""

    def __init__(self, acknowledgements: Sequence[Acknowledgement]) -> None:
        self._by_part: dict[tuple[str, str], list[Acknowledgement]] = defaultdict(list)
        for each in acknowledgements:
            for part in each.parts:
                self._by_part[part].append(each)

    def covering(self, part: tuple[str, str], unix_seconds: float) -> list[Acknowledgement]:
        """Return a device's or node's acknowledgements that were made once a run of this time was known."""
        return [each for each in self._by_part.get(part, ()) if unix_seconds <= each.through_unix_seconds]

    def lookup(self, part: tuple[str, str], since_unix_seconds: float) -> tuple[bool, str]:
        """Return whether a failure or an absence that began at this time is acknowledged, and the note."""
        found = self.covering(part, since_unix_seconds)
        return bool(found), found[-1].note if found else ""


def read_acknowledgements(path: Path) -> tuple[Acknowledgement, ...]:
    """Return the acknowledgements in a file, or none if there is no file."""
    if not path.exists():
        return ()
    try:
        return read_record(path.resolve(), AcknowledgementFile).acknowledgements
    except InputError as error:
        raise InputError(
            error.cause, "Correct it, or delete it and acknowledge the findings again."
        ) from error


def acknowledge(
    path: Path, ids: Sequence[str], findings: Sequence[HistoryFinding], fleet: Fleet, note: str
) -> None:
    """Add the standing findings with these ids to the file. An unknown id raises, and nothing is added.

    Later runs may show that the same event also moved other metrics a little. Those are covered too, unless they
    already stand in a finding of their own.
    """
    standing = {finding.id: finding for finding in findings if finding.state == "standing"}
    accepted = {finding.id for finding in findings if finding.state == "acknowledged"}
    if unknown := [each for each in ids if each not in standing and each not in accepted]:
        choices = f"Those that stand are {', '.join(standing)}." if standing else "None stands."
        raise InputError(f"No standing finding has the id {unknown[0]!r}.", choices)
    metrics = [series.name for series in fleet.series if series.key.better]
    taken = {part for finding in standing.values() for part in finding.parts}

    def parts(finding: HistoryFinding) -> tuple[tuple[str, str], ...]:
        sources = {source for _, source in finding.parts} if finding.kind in ("step", "drift") else ()
        return (*finding.parts, *sorted(set(product(metrics, sources)) - taken))

    added = [
        Acknowledgement(
            finding=finding.id,
            kind=finding.kind,
            where=finding.where,
            note=note,
            made_unix_seconds=time.time(),
            since_unix_seconds=finding.since_unix_seconds,
            through_unix_seconds=fleet.times[-1],
            parts=parts(finding),
        )
        for finding in standing.values()
        if finding.id in ids
    ]
    with exclusive(path.with_name(f".{path.name}.lock")):
        kept = AcknowledgementFile(acknowledgements=(*read_acknowledgements(path), *added))
        write_atomically(path.resolve(), json_text(kept))
