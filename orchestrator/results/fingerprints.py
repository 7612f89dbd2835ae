"""Name the files and settings that make two fingerprints differ."""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator import safe_read
from orchestrator.terminal import some

MAX_NAMED = 5


def changed_parts(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str | None:
    """Return words such as "main.py changed, util.py added" for how our parts depart from theirs.

    Return None if they agree, or if either comes from a plan that recorded none.
    """
    if not ours or not theirs:
        return None
    changes = []
    for name in {**ours, **theirs}:
        if ours.get(name) != theirs.get(name):
            how = "added" if name not in theirs else "missing" if name not in ours else "changed"
            changes.append(f"{safe_read.text(name, 100)} {how}")
    return some(changes, MAX_NAMED) or None
