"""Define the metrics and defaults of the built-in readers of fio's and nccl-tests' output."""

from __future__ import annotations

from typing import Any, NamedTuple

from orchestrator.errors import suggestion
from orchestrator.schema.metric import LARGEST_CASE


class _ReaderDefaults(NamedTuple):
    usual: dict[str, dict[str, str]]
    """The metrics of a benchmark that lists none, with the primary one first."""
    prefixes: tuple[str, ...]
    """Each gives a further metric for each usual one."""
    cases: dict[str, str] | None = None

    @property
    def metrics(self) -> dict[str, dict[str, str]]:
        return {prefix + name: each for prefix in ("", *self.prefixes) for name, each in self.usual.items()}


_MICROSECONDS = {"unit": "us", "better": "lower"}
_COLLECTIVE_BANDWIDTH = {"unit": "GB/s", "better": "higher", "across_devices": "mean"}
_NCCL_TESTS = _ReaderDefaults(
    {"busbw": _COLLECTIVE_BANDWIDTH, "algbw": _COLLECTIVE_BANDWIDTH, "time": _MICROSECONDS},
    ("in_place_",),
    {"name": "message size", "unit": "B", "primary": LARGEST_CASE},
)
_FIO = _ReaderDefaults(
    {
        "bandwidth": {"unit": "MB/s", "better": "higher"},
        "iops": {"unit": "IO/s", "better": "higher"},
        "latency": _MICROSECONDS,
        "latency_p99": _MICROSECONDS,
    },
    ("read_", "write_"),
)
DEFAULTS = {"fio": _FIO, "nccl-tests": _NCCL_TESTS, "rccl-tests": _NCCL_TESTS}


def with_defaults(benchmark: dict[str, Any], reader: str) -> dict[str, Any]:
    """Return a benchmark as it was written, with the metrics and cases that its reader implies. Raises ValueError."""
    defaults = DEFAULTS[reader]
    # A disk or a collective belongs to the node, and not to each device.
    benchmark = {"layout": "all-devices"} | benchmark
    listed = benchmark.get("metrics") or dict.fromkeys(defaults.usual)
    if isinstance(listed, list | str):
        listed = dict.fromkeys(map(str, [listed] if isinstance(listed, str) else listed))
    if not isinstance(listed, dict):
        return benchmark
    metrics = {}
    for name, written in listed.items():
        metrics[name] = own = written or {}
        if isinstance(own, dict) and not own.keys() & {"pattern", "json_path"}:
            source = str(own.get("of", name))
            if source not in defaults.metrics and (source == name or source not in listed):
                hint = suggestion(source, defaults.metrics, f"It has {', '.join(defaults.metrics)}.")
                raise ValueError(f"the {reader} reader has no metric {source!r}. {hint}")
            metrics[name] = defaults.metrics.get(source, {}) | own
    cases = benchmark.get("cases") or {}
    with_cases = {"cases": defaults.cases | cases} if defaults.cases and isinstance(cases, dict) else {}
    primary = benchmark.get("primary") or next(iter(metrics))
    return benchmark | {"metrics": metrics, "primary": primary} | with_cases
