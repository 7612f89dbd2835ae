"""Export a history's latest figures in Prometheus's text format, for node_exporter's textfile collector.

That collector refuses samples that carry a time, so the time of each node's newest run is a metric of its own.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from orchestrator.analysis.history.analyze import History
from orchestrator.analysis.history.model import FindingKind
from orchestrator.report import escape

HELP = {
    "orch_findings_standing": "The number of findings that stand, by kind.",
    "orch_node_findings_standing": "The number of standing findings that concern the node.",
    "orch_node_last_run_timestamp_seconds": "When the node's newest finished run began.",
    "orch_runs_passed_over": "The number of runs that are unreadable or unfinished.",
    "orch_benchmark_value": "The newest figure of a metric, in the unit that its label names.",
    "orch_benchmark_failed": "Whether the benchmark failed in its newest run.",
}
_ALARMS: tuple[FindingKind, ...] = ("step", "drift", "failure", "missing")


def render(history: History) -> str:
    """Return the samples, grouped by metric. Where two would have the same labels, the newer is kept."""
    samples: dict[str, dict[str, float]] = {name: {} for name in HELP}
    for name, labels, value in _samples(history):
        pairs = ",".join(f'{label}="{_quoted(text)}"' for label, text in labels.items() if text)
        samples[name].setdefault(f"{name}{{{pairs}}}" if pairs else name, value)
    lines = []
    for name, own in samples.items():
        lines += [f"# HELP {name} {HELP[name]}", f"# TYPE {name} gauge"]
        lines += [f"{sample} {value:.12g}" for sample, value in sorted(own.items())]
    return "\n".join(lines) + "\n"


def _samples(history: History) -> Iterator[tuple[str, dict[str, str], float]]:
    by_kind = Counter(finding.kind for finding in history.standing)
    by_node = Counter(node for finding in history.standing for node in finding.nodes)
    for kind in _ALARMS:
        yield "orch_findings_standing", {"kind": kind}, by_kind[kind]
    for node in {*history.fleet.runs_by_node, *by_node}:  # a missing node may never have run
        yield "orch_node_findings_standing", {"node": node}, by_node[node]
    for node, runs in history.fleet.runs_by_node.items():
        if node not in history.acknowledged_missing_nodes:
            yield "orch_node_last_run_timestamp_seconds", {"node": node}, history.fleet.times[runs[-1]]
    yield "orch_runs_passed_over", {}, len(history.passed_over)
    for snapshot, entry, key, subject in history.latest_entries():
        if subject.node in history.acknowledged_missing_nodes:
            continue
        device = subject.id if subject.kind == "device" else ""
        labels = {"benchmark": key.benchmark, "setting": key.setting, "node": subject.node, "device": device}
        yield "orch_benchmark_failed", labels, entry in snapshot.failures
        if not math.isnan(value := snapshot.figures[entry, 0]):
            more = {"model": key.model, "metric": key.metric, "case": key.case, "unit": key.unit}
            yield "orch_benchmark_value", labels | more, value


def _quoted(text: str) -> str:
    return escape.line(text).replace("\\", "\\\\").replace('"', '\\"')
