"""Benchmark ML hardware with real workloads, in containers."""

from __future__ import annotations

__version__ = "0.2.0.dev0"

# Images carry this file and the harness alone, so everything else is imported on first use.
_EXPORTS = {"load_run": "orchestrator.results.reader"}


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_EXPORTS[name]), name)
