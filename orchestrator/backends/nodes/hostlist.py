"""Expand host lists as Slurm writes them: `gpu-[1-2,4-5],rack[0-1]_blade[00-41]`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import product

from orchestrator.errors import InputError

MAX_HOSTS = 10_000
_HOST = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+")
_SPAN = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")


def expand_hosts(text: str) -> list[str]:
    """Return the hosts of a list in the order written, each once."""
    if _HOST.sub("", text).replace(",", "").strip():
        raise InputError(
            f"The host list {text!r} has a bracket without its pair.", "Write it like gpu[1-4,7],big."
        )
    hosts: list[str] = []
    for pattern in _HOST.findall(text):
        pieces = re.split(r"\[(.*?)\]", pattern, flags=re.DOTALL)  # text and ranges, in turn
        choices = [_numbers(piece, text) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        _require_few(len(hosts) + math.prod(map(len, choices)), text)
        hosts += map("".join, product(*choices))
    return list(dict.fromkeys(hosts))


def expand_hosts_option(values: Sequence[str]) -> list[str]:
    """Return the hosts that `--hosts` names. Raise InputError if it was given, and names none."""
    hosts = expand_hosts(",".join(values))
    if values and not hosts:
        raise InputError("--hosts is empty.", "Name some, or leave it out.")
    return hosts


def _numbers(ranges: str, text: str) -> list[str]:
    numbers: list[str] = []
    for written in ranges.split(","):
        span = _SPAN.fullmatch(written)
        if not span or (last := int(span[2] or span[1])) < (first := int(span[1])):
            raise InputError(
                f"In the host list {text!r}, {written!r} is not a range.", "Write it like 1-4 or 01-16."
            )
        _require_few(len(numbers) + last - first + 1, text)
        numbers += [str(number).zfill(len(span[1])) for number in range(first, last + 1)]
    return numbers


def _require_few(count: int, text: str) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"The host list {text!r} names over {MAX_HOSTS:,} hosts.", "Check its ranges.")
