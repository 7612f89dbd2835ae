"""Describe a run in words for its report: the machine, the totals, and how to repeat it."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

from orchestrator.hardware.inventory import describe_cards
from orchestrator.hardware.machine import device_label
from orchestrator.report.severity import Part, outliers_of, warnings_of
from orchestrator.report.table_layout import figure
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.outliers import OUTLIER_GAP, behind
from orchestrator.results.reader import Run
from orchestrator.schema.plan import NodeRecord, Provenance
from orchestrator.schema.summary import DeviceFigures, GroupFigures, NamedScore, NodeFigures, Summary
from orchestrator.terminal import count, some

Pairs = list[tuple[str, str]]
_OLD_SCORING = ", in which a multi-node benchmark scores the rate of its whole job"
_LAST_UNIX_SECONDS = 2e11  # within what `datetime` can hold


def title(env: Provenance) -> str:
    """Return the name of the hardware under test, as a buyer would give it."""
    counts = Counter(map(_devices, env.nodes))
    if len(env.nodes) == 1:
        return next(iter(counts))
    return "; ".join(f"{count(number, 'node')} of {name}" for name, number in counts.most_common(3))


def system(run: Run) -> Pairs:
    """Return the labelled lines that describe the hardware and the software under test."""
    nodes = run.env.nodes
    machines = [node.machine for node in nodes]
    accelerated = [node for node in nodes if node.machine.arch != "cpu" or len(node.machine.devices) > 1]
    pairs = [
        ("Host" if len(nodes) == 1 else f"Hosts ({len(nodes)})", some([node.name for node in nodes])),
        ("Devices", _variety(_devices(node, memory=True) for node in accelerated)),
        ("CPU", _variety(f"{machine.cpu}, {count(len(machine.cpus), 'core')}" for machine in machines)),
        ("Memory", _variety(_gib(machine.memory_mib) for machine in machines)),
        ("Cards", _variety(describe_cards(machine.devices) for machine in machines)),
        ("Network", _variety(machine.network for machine in machines if machine.ports)),
        ("Driver", _variety(machine.driver for machine in machines)),
        (
            "OS",
            _variety(f"{machine.os}, kernel {machine.kernel}, {machine.platform}" for machine in machines),
        ),
        ("Runtime", _variety(_runtime(run.plan.runtime, node.engine) for node in nodes)),
        (
            "Stack",
            some(sorted({built.stack for built in run.env.environments.values()} - {run.plan.runtime})),
        ),
        ("Scheduler", _variety(m.scheduler and f"{m.scheduler}, job {m.job_id}" for m in machines)),
    ]
    return [(name, value) for name, value in pairs if value]


def setting(run: Run) -> str:
    """Return the run's suite, size, number of trials and seed on one line."""
    plan = run.plan
    suite = f"suite {plan.suite}, " if plan.suite else ""
    return f"{suite}size {plan.size}, {count(plan.repeats, 'trial')}, seed {plan.seed}"


def started(run: Run) -> datetime:
    """Return the time at which the run was planned, in UTC."""
    return datetime.fromtimestamp(min(max(0, run.plan.created_unix_seconds), _LAST_UNIX_SECONDS), UTC)


def audit_notice(run: Run) -> str:
    """Return what a report must say first if the run fails its audit, or else an empty string."""
    if not run.audit_failures:
        return ""
    reasons = " ".join(f"{failure.rstrip('.')}." for failure in run.audit_failures)
    return (
        f"This run fails its audit, so do not rely on its figures. {reasons} `orch verify` lists every fault."
    )


def outlier_notice(run: Run) -> str:
    """Return a sentence that names the worst outlier, or an empty string if there is none."""
    if links := [fault for b in run.summary.benchmarks for fault in b.link_faults]:
        return f"{links[0].sentence(len(run.env.nodes) > 1)}."
    found = [(part, b) for b in run.summary.benchmarks for part in outliers_of(b, run)]
    if not found:
        for benchmark in run.summary.benchmarks:
            for fault in benchmark.fabric_faults:
                return f"{fault} of {benchmark.name}." if fault.pairs > 1 else f"{fault}."
        return ""
    # Name a slow node in place of its devices and its jobs, unless one of them is clearly slower still.
    worst, benchmark = min(
        found,
        key=lambda pair: round(pair[0].relative or 0, 9) - OUTLIER_GAP * isinstance(pair[0], NodeFigures),
    )
    nodes = {part.node for part, _ in found if not isinstance(part, GroupFigures)}
    extent = f"{len(nodes)} of {len(run.env.nodes)} nodes have outliers" if len(nodes) > 1 else "Outlier"
    gap = behind(worst.relative or 1, benchmark.better)
    return f"{extent}: {_place(worst, run)} is {gap} in {benchmark.name}."


def widest_score(run: Run) -> NamedScore | None:
    """Return the named score that covers the most benchmarks, to stand in for an absent `score`."""
    sizes = {definition.name: len(definition.weights) for definition in run.plan.scores}
    return max((each for each in run.summary.scores if each.score), key=lambda s: sizes[s.name], default=None)


def totals(run: Run) -> Pairs:
    """Return the labelled lines that give the failure rate, the score, any bad hosts and the verdict."""
    summary = run.summary
    pairs = [
        ("Failure rate", f"{summary.failure_rate:.2%} ({failure_note(summary)})"),
        ("Score", f"{figure(summary.score) if summary.score else 'none'} ({score_note(summary)})"),
    ]
    if not summary.score and (named := widest_score(run)) and named.score:
        pairs.append((f"Score {named.name}", f"{figure(named.score)} ({interval_note(named, summary)})"))
    elif summary.partial_score:
        pairs.append(("Partial score", f"{figure(summary.partial_score)} ({partial_note(summary)})"))
    if len(run.env.nodes) > 1 and (hosts := bad_hosts(run)):
        pairs.append(("Bad hosts", ",".join(hosts)))
    return [*pairs, ("Verdict", f"{summary.verdict} ({verdict_note(run)})")]


def failure_note(summary: Summary) -> str:
    fail, ended = sum(b.fail for b in summary.benchmarks), sum(b.n for b in summary.benchmarks)
    return f"{fail} of {count(ended, 'launch', 'launches')}"


def score_note(summary: Summary) -> str:
    """Return the score's interval in words, or the reason that there is no score."""
    if summary.score is None:
        lacking = count(len(summary.missing), "weighted benchmark has", "weighted benchmarks have")
        return f"{lacking} no result" if summary.missing else "no benchmark has a weight"
    return interval_note(summary, summary)


def interval_note(score: Summary | NamedScore, summary: Summary) -> str:
    """Return a score's 95% interval in words."""
    if score.score_ci95 is None:
        return "too few samples for an interval"
    low, high = map(figure, score.score_ci95)
    return f"95% interval {low} to {high}, {interval_basis(summary)}"


def partial_note(summary: Summary) -> str:
    """Return the benchmarks that a partial score leaves out, with a warning."""
    return f"without {some(summary.missing)}; not comparable with a full score"


def interval_basis(summary: Summary) -> str:
    """Return how the run's intervals were estimated, in words."""
    return f"over {summary.repeats} trials" if summary.repeats > 1 else "by batch means within one trial"


def verdict_note(run: Run) -> str:
    """Return the counts of statuses and warnings behind the verdict."""
    if run.audit_failures:
        return "the run fails its audit"
    summary = run.summary
    counts = Counter(benchmark.status for benchmark in summary.benchmarks)
    note = f"{counts.pop('ok', 0)} of {count(len(summary.benchmarks), 'benchmark')} ok"
    note += "".join(f", {number} {status}" for status, number in sorted(counts.items()))
    note += f"; {count(len(run.env.absent_nodes), 'node')} not tested" if run.env.absent_nodes else ""
    flagged = sum(bool(warnings_of(b, run)) for b in summary.benchmarks if b.status == "ok")
    note += f"; {flagged} with warnings" if flagged else ""
    return note + (f"; {count(len(summary.hardware), 'warning')} on the hardware" if summary.hardware else "")


def provenance(run: Run) -> Pairs:
    """Return the labelled lines that say how the run was made, and how to repeat it."""
    plan, env = run.plan, run.env
    commit = f" (commit {env.orch_commit})" if env.orch_commit else ""
    pairs = [
        ("Command", shlex.join(plan.shown_command)),
        ("Same plan again", "orch run --like RUN"),
        ("Run", plan.run_id),
        ("Started", f"{started(run):%Y-%m-%d %H:%M} UTC"),
        ("Setting", setting(run)),
        ("Overrides", ", ".join(plan.request.overrides)),
        ("Variables", ", ".join(f"{name}={value}" for name, value in plan.request.shown_env.items())),
        ("Set by orch", ", ".join(f"{name}={value}" for name, value in env.launch_variables.items())),
        ("Target", " ".join(filter(None, (plan.target.arch, plan.target.variant, plan.target.platform)))),
        ("orch", f"{env.orch_version}{commit}, on Python {env.python}"),
        ("Statistics", f"method {plan.method}"),
        ("Scoring", f"version {plan.scoring}{_OLD_SCORING if plan.scoring == 1 else ''}"),
        ("Score set", run.summary.score_set or ""),
        ("Named score sets", ", ".join(f"{s.name} {s.score_set}" for s in run.summary.scores if s.score)),
        ("Folders", ", ".join(env.folders)),
        ("Fallbacks", " ".join(dict.fromkeys(note for e in env.environments.values() for note in e.notes))),
    ]
    return [(name, value) for name, value in pairs if value]


def _place(part: Part, run: Run) -> str:
    if isinstance(part, GroupFigures):
        return f"the job on {some(part.nodes)}"
    if not isinstance(part, DeviceFigures):
        return f"node {part.node}"
    return device_label(part.index, run.plan.target.arch) + f" of {part.node}" * (len(run.env.nodes) > 1)


def _devices(node: NodeRecord, memory: bool = False) -> str:
    machine = node.machine
    if machine.arch == "cpu":
        return count(len(machine.devices), "share") + " of the CPU" if memory else machine.cpu
    sized = (
        f"{d.name} ({_gib(d.memory_mib)})" if memory and d.memory_mib else d.name for d in machine.devices
    )
    return " + ".join(f"{number} \N{MULTIPLICATION SIGN} {name}" for name, number in Counter(sized).items())


def _variety(values: Iterable[str | None]) -> str:
    """Return the value that all nodes share, or else each value with the number of nodes that have it."""
    counts = Counter(filter(None, values))
    if len(counts) == 1:
        return next(iter(counts))
    return "; ".join(f"{value} ({count(number, 'node')})" for value, number in counts.most_common(6))


def _runtime(runtime: str, engine: str | None) -> str:
    return engine if engine and runtime in engine.lower() else f"{runtime} {engine or ''}".strip()


def _gib(memory_mib: int | None) -> str:
    if not memory_mib:
        return ""
    return (
        f"{memory_mib / 1024:.1f} GiB" if 0 < memory_mib < 16 << 10 else f"{(memory_mib + 512) // 1024} GiB"
    )
