"""Parse the table that nccl-tests and rccl-tests print. Its columns vary by release, so the header names them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator import safe_read
from orchestrator.results.tool_output.base import OutputError, ToolOutput, number
from orchestrator.schema.facts import Check

_TIMES = ("time", "cputime")
_VERDICT = re.compile(r"(Out of bounds values|Bitwise mismatches) *: (\d+) (OK|FAILED)")
_HOST = re.compile(r"Pid +\d+ on +(\S+) device")
_LOG = re.compile(r":\d{1,10}:\d{1,10} \[-?\d{1,4}\] (?:\S{1,200} )?NCCL (?:INFO|WARN|TRACE) ")
_LOG_TIME = re.compile(r"\[\d{4}-[^\]]{1,40}\] $")
_VERSION = re.compile(r"(nccl-tests) version (\S+)|(rccl-tests): Version (\S+)")


@dataclass(frozen=True)
class _Row:
    size: str
    setting: tuple[str, ...]
    """Its data type, operation and root, as far as the release prints them."""
    figures: dict[str, float]
    errors: list[str]
    """What the columns of wrong values say."""


def read(stdout: str) -> ToolOutput:
    """Return the figures of each message size as a case, and the tool's own check of the values."""
    output, rows, verdicts = ToolOutput(), [], []
    header: list[str] = []
    for line in _table_lines(stdout):
        words = line.removeprefix("#").split()
        if verdict := _VERDICT.search(line):
            verdicts.append(verdict)
        elif version := _VERSION.search(line):
            output.versions[version[1] or version[3]] = safe_read.text(version[2] or version[4], 80)
        elif line.startswith("#"):
            header = words if "busbw" in words and set(_TIMES) & set(words) and len(words) < 64 else header
        elif header and len(words) > 2 and words[0].isdecimal() and words[1].isdecimal():
            rows.append(_row(header, words))
    if not rows:
        raise OutputError("Its output has no table of nccl-tests or rccl-tests.")
    if not verdicts:
        raise OutputError("Its table ends before the line `Out of bounds values`, so it is incomplete.")
    has_settings = len({row.setting for row in rows}) > 1
    for row in rows:
        if row.size == "0":  # the message was too small to divide among the ranks
            continue
        case = safe_read.text(" ".join((row.size, *row.setting)) if has_settings else row.size, 80)
        for name, value in row.figures.items():
            output.add(case, name, value)
    output.checks += _checks(rows, verdicts)
    return output


def _table_lines(stdout: str) -> Iterator[str]:
    """Yield the lines without NCCL's own log, which lands in the middle of rows under NCCL_DEBUG=INFO."""
    hosts, begun = set(_HOST.findall(stdout)), ""
    for line in stdout.split("\n"):
        if log := _LOG.search(line):
            before = line[: log.start()][-500:]
            # The host's name follows the row's last figure with no space between them.
            known = (before[:-length] for length in range(64, 0, -1) if before[-length:] in hosts)
            row = before if re.match(r" *\d+ ", before) else ""  # with no known host, it fails as garbled
            begun = (begun + _LOG_TIME.sub("", next(known, row)))[-500:]
        else:
            yield begun + line
            begun = ""


def _row(header: list[str], words: list[str]) -> _Row:
    first = next(index for index, name in enumerate(header) if name in _TIMES)
    names = [name for name in header[first:] if name != "timestamp"]
    # An operation that doesn't apply is left blank by some releases, so the words are told from the numbers.
    start = next((i for i in range(2, len(words)) if not words[i][0].isalpha()), len(words))
    if "root" in header:
        start += 1
    cells = list(zip(names, words[start:], strict=False))
    begins = [index for index, name in enumerate(names) if name in _TIMES]
    if len(cells) < len(names):
        raise OutputError(
            f"A row of its table is cut short or garbled: {safe_read.text(' '.join(words), 120)}"
        )
    figures = {}
    for index, (name, cell) in enumerate(cells):
        prefix = "in_place_" if begins[1:] and index >= begins[1] else ""
        if name in _TIMES:  # the first releases call the size `bytes`, and give milliseconds
            figures[f"{prefix}time"] = number(cell, name) * (1000 if header[0] == "bytes" else 1)
        elif name in ("algbw", "busbw"):
            figures[prefix + name] = number(cell, name)
    # Older releases print the largest deviation here, which need not be 0. Their last line judges it.
    errors = [
        cell if name == "#wrong" or cell == "N/A" else "0"
        for name, cell in cells
        if name in ("#wrong", "error", "res")
    ]
    return _Row(words[0], tuple(words[2:start]), figures, errors)


def _checks(rows: list[_Row], verdicts: list[re.Match[str]]) -> list[Check]:
    """Return the check of the values, unless `-c 0` turned it off: the last line then says OK all the same."""
    faults = [f"{match[1].lower()}: {match[2]}" for match in verdicts if match[3] != "OK" or match[2] != "0"]
    faults += [f"wrong values at {row.size} bytes" for row in rows if set(row.errors) - {"0", "N/A"}]
    if not faults and not any("0" in row.errors for row in rows):
        return []
    return [Check(name="collective-values", passed=not faults, detail=safe_read.text("; ".join(faults[:3])))]
