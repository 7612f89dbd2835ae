"""Define the arguments of a serving benchmark that its client reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The shape of the requests, the loads to try, and the limits on latency."""

    input_tokens: int
    output_tokens: int
    vocabulary: int
    """Prompts are drawn from the token ids below this."""
    concurrency: tuple[int, ...]
    """The numbers of users to try, in order."""
    max_points: int = 7
    """After those, further points close in on the load at which the limits break, up to this many in all."""
    max_ttft_ms: float
    max_tpot_ms: float
    max_client_lag_ms: float = 50.0
    """How late the client may be, at the 99th percentile, to send a request or to read a token."""
    allow_shared_cores: bool = False
    """Whether server and client may share a launch's only core, as in a functional check."""

    @classmethod
    def of(cls, args: Mapping[str, Any]) -> Settings:
        """Return the settings in a benchmark's arguments, or exit with what is wrong with them."""
        given = {field.name: args[field.name] for field in fields(cls) if field.name in args}
        if lacking := [f.name for f in fields(cls) if f.default is MISSING and f.name not in given]:
            raise SystemExit(f"A serving benchmark needs {', '.join(lacking)}. Add that to its `args`.")
        loads = given["concurrency"]
        given["concurrency"] = loads = tuple(loads) if isinstance(loads, list) and loads else (loads,)
        counts = {"input_tokens": 1, "output_tokens": 2, "vocabulary": 2, "max_points": 1}
        for name, value, least in (
            *((name, given[name], least) for name, least in counts.items() if name in given),
            *(("concurrency", load, 1) for load in loads),
        ):
            if type(value) is not int or value < least:
                raise SystemExit(f"The argument {name} has {value!r}. Give a whole number, {least} or more.")
        for name, value in given.items():
            if name.endswith("_ms") and not (type(value) in (int, float) and value > 0):
                raise SystemExit(f"The argument {name} is {value!r}. Give a number of milliseconds above 0.")
        return cls(**given)
