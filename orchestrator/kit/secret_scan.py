"""Refuse a kit that would hold a secret, since kits go to other organizations."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.catalog.secret_args import has_secret
from orchestrator.errors import refuse_if
from orchestrator.files import chunks_of
from orchestrator.harness.redaction import HIDDEN, SHORTEST_PASSWORD, is_secret, redact
from orchestrator.results.reader import Run

_SETTINGS = (".yaml", ".yml", ".txt", ".in", ".toml", ".cfg", ".ini")
"""The files in which an address with a password counts as a secret. In code, it is more often a template."""
_OVERLAP_BYTES = 8192
_PLAIN_USER = re.compile(r"ssh://[\w.-]+@")


def refuse_secrets_in_kit(hidden: Iterable[str], plan_text: str, files: Iterable[Path]) -> None:
    """Raise InputError for a hidden variable, and for a secret in the plan or in a file."""
    found = [
        f"--env {name} is hidden. Use --public-env if it is no secret, or let the vendor give its own with --env"
        for name in hidden
    ]
    found += [f"an argument or an option holds {what}" for what in _secrets_of([plan_text.encode()], True)]
    for path in files:
        with path.open("rb") as file:
            found += [
                f"{path} holds {what}" for what in _secrets_of(chunks_of(file), path.suffix in _SETTINGS)
            ]
    remedy = (
        "Take each out, and name an index's password in PIP_INDEX_URL. If a variable is no secret, unset it."
    )
    refuse_if(found, "The kit would give away a secret", remedy)


def refuse_secrets_in_baseline(baseline: Run) -> None:
    """Raise InputError if a baseline holds what looks like a secret, as a run of release 0.1.0 may."""
    variables = baseline.plan.request.env.items()
    found = [
        f"the baseline's plan.json holds the value of {name}"
        for name, value in variables
        if HIDDEN not in value and (is_secret(name, value) or has_secret(value))
    ]
    found += [
        f"the baseline's {each.name} has one as an argument"
        for each in baseline.plan.benchmarks
        if has_secret(each.args)
    ]
    refuse_if(
        found, "The kit would give away a secret", "Measure the baseline again, or use `min_rate` instead."
    )


def _secrets_of(chunks: Iterable[bytes], addresses_too: bool) -> Iterator[str]:
    spellings = [
        (name, os.fsencode(spelling))
        for name, value in os.environ.items()
        if is_secret(name, value) and len(value) >= SHORTEST_PASSWORD
        for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1])
    ]
    seen: set[str] = set()
    text = b""
    for chunk in chunks:
        text = text[-_OVERLAP_BYTES:] + chunk
        seen |= {f"the value of ${name}" for name, value in spellings if value in text}
        if addresses_too and _has_password(text.replace(b"\0", b"").decode(errors="replace")):
            seen.add("an address with a password or a key")
    yield from sorted(seen)


def _has_password(text: str) -> bool:
    text = _PLAIN_USER.sub("", text)
    return redact(text, []) != text
