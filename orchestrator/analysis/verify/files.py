"""Check a run's files against SHA256SUMS."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from orchestrator import safe_read
from orchestrator.analysis.verify.deviation import Deviation
from orchestrator.analysis.verify.signatures import SIGNATURE
from orchestrator.report.run_reports import REPORTS
from orchestrator.results import archive
from orchestrator.results.checksums import CHECKSUMS, checksum, checksums, read_checksums
from orchestrator.results.evaluate import EVIDENCE
from orchestrator.results.layout import ENV, LOG, PLAN, RESULT
from orchestrator.results.reader import MAX_RECORD_BYTES, Run
from orchestrator.results.writer import TIMINGS
from orchestrator.schema.result import LaunchResult

LAUNCH_INPUTS = (*EVIDENCE, RESULT)
"""The files of a launch that figures and verdicts come from."""


def no_checksums(run: Run) -> Deviation:
    """Return why a run's SHA256SUMS could not be used."""
    if safe_read.is_absent(run.folder / CHECKSUMS):
        detail = "It is missing. If orch was killed, `orch run --resume` writes it."
        return Deviation(path=CHECKSUMS, detail=detail, unfinished=True)
    return Deviation(path=CHECKSUMS, detail=f"It {_why_unread(run, CHECKSUMS)}.")


def audit(run: Run) -> Iterator[Deviation]:
    """Yield each file that was changed, removed or added. Only those that orch writes can fail the audit."""
    if (listed := read_checksums(run.folder)) is None:
        yield no_checksums(run)
    else:
        yield from _differences(run, listed, checksums(run.folder))


def audit_inputs(run: Run, listed: Mapping[str, str], results: Sequence[LaunchResult]) -> Iterator[Deviation]:
    """Check the plan, env.json and the inputs of `results` against SHA256SUMS, and name results that are gone."""
    names = {PLAN, ENV, *(f"{result.path}/{name}" for result in results for name in LAUNCH_INPUTS)}
    names |= {name for name in listed if name.endswith(f"/{RESULT}")} - {
        f"{result.path}/{RESULT}" for result in run.results
    }
    own = sorted(filter(_is_own_file(run), names))
    found = {name: digest for name in own if (digest := checksum(run.folder / name))}
    yield from _differences(run, {name: listed[name] for name in own if name in listed}, found)


def run_sha256(run: Run) -> str | None:
    """Return the digest that stands for a whole run: that of its SHA256SUMS."""
    return checksum(run.folder / CHECKSUMS)


def _differences(run: Run, listed: Mapping[str, str], found: Mapping[str, str]) -> Iterator[Deviation]:
    changed = [name for name in listed if name in found and found[name] != listed[name]]
    converted = {name for name in changed if _unix_sha256(run, name) == listed[name]}
    if converted:
        yield Deviation(
            detail=f"{len(converted)} files have gained Windows line endings, and no more.", fatal=False
        )
    details = {name: "It has changed." for name in changed if name not in converted}
    for name in listed.keys() - found.keys():
        if not any(map(archive.is_os_metadata, name.split("/"))):
            details[name] = f"It is listed, but {_why_unread(run, name)}."
    details |= dict.fromkeys(found.keys() - listed.keys() - {SIGNATURE}, "It was added afterwards.")
    is_own = _is_own_file(run)
    for name, detail in sorted(details.items()):
        yield Deviation(path=safe_read.text(name), detail=detail, fatal=is_own(name))


def _why_unread(run: Run, name: str) -> str:
    if "\0" in name or not {"", ".."}.isdisjoint(name.split("/")):  # the list may be a stranger's
        return "is no path in the run"
    return safe_read.why_unreadable(run.folder / name) or "is too large, or was not read"


def _is_own_file(run: Run) -> Callable[[str], bool]:
    """Return a test of whether orch wrote a path. A job's log or a note beside its files is not orch's."""
    benchmarks = {benchmark.name for benchmark in run.plan.benchmarks}

    def is_own(name: str) -> bool:
        parts = name.split("/")
        if len(parts) == 3 and parts[0] in benchmarks and {"", ".."}.isdisjoint(parts):
            return parts[2] in (*LAUNCH_INPUTS, LOG)
        return name in (PLAN, ENV, TIMINGS, *REPORTS)

    return is_own


def _unix_sha256(run: Run, name: str) -> str | None:
    """Return the digest that a file had before git or FTP changed its line endings."""
    content = safe_read.read_bytes(run.folder / name, MAX_RECORD_BYTES)
    return None if content is None else hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
