"""Parse a launch's stdout and stderr with the reader, patterns and JSON paths that its plan declares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator import safe_read
from orchestrator.harness.capped_log import CUT_NOTICE, HEAD_BYTES, TAIL_BYTES
from orchestrator.harness.redaction import HIDDEN
from orchestrator.results.layout import STDERR, STDOUT
from orchestrator.results.tool_output import fio, json_paths, nccl_tests, patterns
from orchestrator.results.tool_output.base import OutputError, ToolOutput, number
from orchestrator.schema.facts import Check
from orchestrator.schema.tool import Tool

READERS: dict[str, Callable[[str], ToolOutput]] = {
    "fio": fio.read,
    "nccl-tests": nccl_tests.read,
    "rccl-tests": nccl_tests.read,
}
_MAX_FILE_BYTES = 2 * (HEAD_BYTES + TAIL_BYTES)


def read_output(tool: Tool, folder: Path, *, finished: bool = True) -> ToolOutput:
    """Return the values and checks in a launch's output, or else its fault, whatever the folder holds.

    A tool that has not `finished` had no chance to print what `checks` looks for, so those are not made.
    """
    try:
        return _read(tool if finished else Tool(reader=tool.reader), folder)
    except OutputError as error:
        return ToolOutput(fault=str(error))


def _read(tool: Tool, folder: Path) -> ToolOutput:
    stdout, stderr = _text(folder / STDOUT), _text(folder / STDERR)
    if CUT_NOTICE in stdout:  # a mean of what is left would be wrong in silence
        raise OutputError(
            f"It printed over {(HEAD_BYTES + TAIL_BYTES) >> 20} MiB. Turn off its progress display."
        )
    if tool.reader and tool.reader not in READERS:
        raise OutputError(f"This orch has no reader for {safe_read.text(tool.reader, 40)}. Upgrade orch.")
    built_in = READERS[tool.reader](stdout) if tool.reader else ToolOutput()
    wanted = [*(source.pattern for source in tool.sources.values()), *tool.checks.values()]
    texts = [stdout] if CUT_NOTICE in stderr else [stdout, stderr]
    matches = patterns.find_all(list(dict.fromkeys(filter(None, wanted))), texts)
    has_paths = any(source.json_path for source in tool.sources.values())
    documents = json_paths.documents(stdout) if has_paths else []

    output = ToolOutput({case: {} for case in built_in.values}, built_in.checks, built_in.versions)
    for name, source in tool.sources.items():
        found: list[tuple[str | None, object]]
        if source.pattern:
            found = [_whole(match, name) for match in matches[source.pattern]]
        elif source.json_path:
            found = list(_json_values(source.json_path, tool.case_path, documents))
        else:
            found = [
                (case, value) for case, named in built_in.values.items() for value in named.get(name, ())
            ]
        for case, value in found:
            label = None if case is None else safe_read.text(case.strip(), 80)
            if label and HIDDEN in label:  # two such cases would be averaged as one
                raise OutputError(
                    "A case's name holds a hidden variable's value. Give that with --public-env."
                )
            output.add(label, name, number(number(value, name) * source.scale, name))
    for name, pattern in tool.checks.items():
        detail = "" if (passed := bool(matches.get(pattern))) else f"its output has no match for {pattern}"
        if detail and HIDDEN in stdout + stderr:
            detail += f" (if {HIDDEN} hides it there, give that variable with --public-env)"
        output.checks.append(Check(name=name, passed=passed, detail=safe_read.text(detail)))
    return output


def _whole(match: patterns.Match, name: str) -> tuple[str | None, str]:
    """Return a match's case and value. Read as 1, a wait of 1,234 ms would beat one of 999 ms."""
    if match.longer:
        part, whole = safe_read.text(match.value, 40), safe_read.text(match.longer, 60)
        raise OutputError(
            f"The pattern of {name} takes only {part} of {whole}. "
            r"Write its group as ([-+\d.,eE]+), or put the separator beside the number into the pattern."
        )
    return match.case, match.value


def _text(path: Path) -> str:
    if (content := safe_read.read_bytes(path, _MAX_FILE_BYTES)) is None:
        raise OutputError(f"Its {path.name} {safe_read.why_unreadable(path, _MAX_FILE_BYTES)}.")
    return content.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def _json_values(
    path: str, case_path: str | None, documents: list[object]
) -> Iterator[tuple[str | None, object]]:
    """Yield each value at a path with its case. A document names one case, or one for each of its values."""
    if case_path is None:
        yield from ((None, value) for value in json_paths.values_at(path, documents))
        return
    for document in documents:
        values, cases = json_paths.values_at(path, [document]), json_paths.values_at(case_path, [document])
        if values and len(cases) not in (1, len(values)):
            raise OutputError(
                f"Its JSON has {len(values)} values at {path}, and {len(cases)} cases at {case_path}."
            )
        yield from zip(map(str, cases * len(values) if len(cases) == 1 else cases), values, strict=False)
