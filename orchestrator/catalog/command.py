"""Fill in a command's placeholders, such as `{args.size}`. No shell is involved, so a value stays one word."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.errors import suggestion
from orchestrator.harness.spec import JobSpec

_NAME = r"(?:args|job|folders)(?:\.[\w-]+)+"
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")
"""Doubled braces stand for single ones. Any other braces are the program's own, as in `${HOME}` or JSON."""


def placeholder_values(job: JobSpec, results_dir: str) -> dict[str, Any]:
    """Return what a launch's placeholders stand for."""
    own = {
        "seed": job.seed,
        "devices": len(job.device_ids),
        "threads": job.threads,
        "results_dir": results_dir,
    }
    data = {"data_dir": job.data_dir} if job.data_dir else {}
    return {"args": job.args, "folders": job.folders, "job": own | data}


def expand(words: Iterable[str], values: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the words with their placeholders filled in from `args`, `job` and `folders`. Raises ValueError.

    A list gives a word for each item, where its placeholder is a whole word.
    """

    def fill(match: re.Match[str]) -> str:
        return f"{{{match[1]}}}" if match[1] else _text(match[2], _look_up(match[2], values))

    expanded: list[str] = []
    for word in words:
        whole = _PLACEHOLDER.fullmatch(word)
        if whole and whole[2] and isinstance(items := _look_up(whole[2], values), list):
            expanded += [_text(whole[2], item) for item in items]
        else:
            expanded.append(_PLACEHOLDER.sub(fill, word))
    return tuple(expanded)


def require_values(
    words: Iterable[str], args: dict[str, Any], folders: Iterable[str] = (), *, has_data: bool = False
) -> None:
    """Raise ValueError unless a launch with these arguments and folders can fill in every placeholder."""
    job = JobSpec(
        benchmark="",
        seed=0,
        args=args,
        folders=dict.fromkeys(folders, "/"),
        data_dir="/" if has_data else None,
    )
    expand(words, placeholder_values(job, "/"))


def _look_up(name: str, values: Mapping[str, Any]) -> Any:
    found: Any = values
    for part in name.split("."):
        known = found if isinstance(found, Mapping) else {}
        if part not in known:
            hint = suggestion(part, known, f"Define it, or write {{{{{name}}}}} for the braces themselves.")
            raise ValueError(f"the command has {{{name}}}, which has no value. {hint}")
        found = known[part]
    return found


def _text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))  # C's atoi would read 8e+07 as 8
    if isinstance(value, str | int | float):
        return str(value)
    what = "empty" if value is None else "a list, inside a word" if isinstance(value, list) else "a mapping"
    raise ValueError(f"the command has {{{name}}}, which is {what}. Make it a number or a text.")
