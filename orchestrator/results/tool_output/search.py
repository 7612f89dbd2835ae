"""Print the matches of regular expressions. This is a program of its own, so that a search can be stopped.

Its input is a JSON object of `patterns`, `texts`, `seconds` and `limit`. It prints a line for each pattern, with the
[case, value, longer] of each match in the first text that has any. It needs only the standard library.
"""

import contextlib
import json
import re
import resource
import signal
import sys
from itertools import islice

MAX_MEMORY_BYTES = 1 << 30
MAX_CHARACTERS = 200
_NEARBY = 24
_GOES_ON = re.compile(r"(?:\d|\.\d|[eE][-+]?\d)[\d.eE+-]*", re.ASCII)
_AFTER_COMMA = re.compile(r",\d[\d,.]*", re.ASCII)
# These two read the text before a number backwards, so that a match is tried at one place only.
_BEGAN = re.compile(r"(?:\d|\.\d|[-+]?[eE]\d)[\d.]*", re.ASCII)
_BEFORE_COMMA_OR_SIGN = re.compile(r",\d[\d,]*|-(?=[\s:=(]|$)", re.ASCII)


def longer_number(match: "re.Match[str]", group: int) -> str | None:
    """Return the number of which a group took only a part, as `[\\d.]+` does of 1.2e+03, or else None.

    A comma or a minus sign that the pattern itself matches is a separator.
    """
    start, end = match.span(group)
    text, value = match.string, match[group] or ""
    if not value.strip():
        return None
    before = after = None
    if not value[0].isspace():
        behind = text[max(0, start - _NEARBY) : start][::-1]
        before = _BEGAN.match(behind) or (start == match.start() and _BEFORE_COMMA_OR_SIGN.match(behind))
    if not value[-1].isspace():
        may_group = end == match.end() and "." not in value
        after = _GOES_ON.match(text, end, end + _NEARBY) or (
            may_group and _AFTER_COMMA.match(text, end, end + _NEARBY)
        )
    if not (before or after):
        return None
    return (before[0][::-1] if before else "") + value[:MAX_CHARACTERS] + (after[0] if after else "")


def matches(pattern: "re.Pattern[str]", text: str, limit: int) -> list[list[str | None]]:
    """Return the case and the value of each match, and any longer number that the value is a part of."""
    named = pattern.groupindex
    groups = (named.get("case"), named.get("value", min(1, pattern.groups)))
    return [
        [
            *(None if group is None else (match[group] or "")[:MAX_CHARACTERS] for group in groups),
            longer_number(match, groups[1]),
        ]
        for match in islice(pattern.finditer(text), limit)
    ]


def main() -> None:
    """Answer the request on standard input."""
    request = json.load(sys.stdin.buffer)
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # The limit is on CPU time, so that a busy machine gives the same answer as an idle one.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, request["seconds"])
    for source in request["patterns"]:
        pattern = re.compile(source, re.MULTILINE)
        found = (matches(pattern, text, request["limit"]) for text in request["texts"])
        sys.stdout.write(json.dumps(next(filter(None, found), [])) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
