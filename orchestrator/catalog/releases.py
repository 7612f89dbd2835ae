"""Find the earlier release that a built-in benchmark's fingerprint belongs to."""

from __future__ import annotations

from pathlib import Path

import yaml

from orchestrator.schema.contract import same_hash


def release_of(benchmark: str, fingerprint: str) -> str | None:
    """Return the version of the first release in which the benchmark had this fingerprint, if there is one."""
    releases = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    for version, benchmarks in releases.items():
        if any(same_hash(fingerprint, each) for each in benchmarks.get(benchmark, "").split()):
            return str(version)
    return None


def advice_on_pinned(benchmark: str, fingerprint: str) -> str | None:
    """Return what to do about a contract that pins a fingerprint of an earlier release."""
    if release := release_of(benchmark, fingerprint):
        return f"That is {benchmark} of orch {release}. Run it with that release, or pin today's fingerprint."
    return None
