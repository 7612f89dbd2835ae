"""Open and audit the runs that a command was given."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.analysis.compare.inputs import ComparedRun, bid_of_milabench, bid_of_run
from orchestrator.analysis.verify.signatures import Signed, Signers, signature_of_run
from orchestrator.analysis.verify.verify import AuditedRun, Auditor, audit_run
from orchestrator.errors import InputError
from orchestrator.report import escape
from orchestrator.results import archive
from orchestrator.results.layout import PLAN
from orchestrator.results.milabench import reader as milabench
from orchestrator.results.reader import Run, read_run


def names_of(paths: Sequence[Path]) -> list[str]:
    """Return each run's own name; where two share one, with as much of the path as tells them apart."""
    trails = [(*Path(os.path.abspath(path)).parent.parts[1:], archive.stem(path)) for path in paths]  # noqa: PTH100
    names = []
    for position, trail in enumerate(trails):
        others = [other for other in trails if other != trail]
        length = next(
            (n for n in range(1, len(trail)) if all(o[-n:] != trail[-n:] for o in others)), len(trail)
        )
        duplicates = trails[:position].count(trail)
        names.append(escape.line("/".join(trail[-length:])) + (f" ({duplicates + 1})" if duplicates else ""))
    return names


def load_bid(
    name: str,
    path: Path,
    kit: Auditor | None = None,
    signers: Signers | None = None,
    *,
    every_figure: bool = False,
) -> ComparedRun:
    """Read a run for a comparison, and audit it."""
    with archive.opened(path) as folder:
        if _is_milabench(folder) and not (kit or signers):
            return bid_of_milabench(name, milabench.read_run(folder))
        run = _read_orch_run(path, folder)
        return bid_of_run(
            name, audit_run(run, kit, verify_signature(path, run, signers), every_figure=every_figure)
        )


def load_audited(path: Path, kit: Auditor | None = None, signers: Signers | None = None) -> AuditedRun:
    """Read a run's records and audit them. An archive's raw files are gone when this returns."""
    with open_orch_run(path) as run:
        return audit_run(run, kit, verify_signature(path, run, signers))


def verify_signature(path: Path, run: Run, signers: Signers | None) -> Signed | None:
    """Check the signature of the run that was opened from `path`, if there is a list of signers."""
    return signers.check_run(run.folder, signature_of_run(path, run.folder)) if signers else None


@contextmanager
def open_orch_run(path: Path) -> Iterator[Run]:
    """Open a run that orch wrote. milabench's have no plan to hold them to, and no raw samples."""
    with archive.opened(path) as folder:
        yield _read_orch_run(path, folder)


def _is_milabench(folder: Path) -> bool:
    return not os.path.lexists(folder / PLAN) and milabench.holds_run(folder)


def _read_orch_run(path: Path, folder: Path) -> Run:
    if _is_milabench(folder):
        raise InputError(
            f"{path} is a milabench run, which has no plan, checksums or intervals to check.",
            "`orch report` and `orch compare` read it, with no --kit or --signers.",
        )
    return read_run(folder)
