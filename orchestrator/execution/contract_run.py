"""Make the source of `orch run --contract`, which runs what a contract needs."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.selection import DEFAULT_SUITE, Selection, load_selection
from orchestrator.errors import UnknownNameError
from orchestrator.execution import resume
from orchestrator.execution.planning import launch_limits, make_experiment
from orchestrator.execution.sources import NewRun, Schedule
from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions
from orchestrator.schema.plan import Plan, PlannedBenchmark, PlannedScore
from orchestrator.schema.requirements import Requirements


@dataclass(frozen=True, kw_only=True)
class ContractRun(NewRun):
    """A run with a contract's benchmarks and settings. With a baseline, they are measured as the baseline's were."""

    needs: Requirements

    @classmethod
    def meeting(
        cls,
        needs: Requirements,
        select: SelectOptions,
        measure: MeasureOptions,
        where: ClusterOptions,
        secrets: Mapping[str, str],
    ) -> Self:
        """Fill in the options that the user left open. Those that the user gave stay, even against the contract."""
        terms = {"size": needs.size, "seed": needs.seed}
        measure = measure.model_copy(update={k: v for k, v in terms.items() if getattr(measure, k) is None})
        if baseline := needs.like:
            measure = measure.model_copy(
                update=baseline.request.model_dump(include={"compile", "pretrained"})
            )
            selection = _from_baseline(needs, baseline, select, measure.env)
        else:
            needed = select if select.select else _with_selection(needs, select)
            selection = NewRun.of(needed, measure, where, secrets).selection
        is_users_choice = bool(select.select or select.exclude)
        if needs.pair_test and not is_users_choice and not any(e.benchmark.paired for e in selection.entries):
            selection = replace(selection, entries=(*selection.entries, *_named([needs.pair_test], select)))
        repeats = measure.repeats or max(needs.repeats or 1, selection.defaults.repeats or 1)
        return cls(
            selection=selection,
            measure_options=measure.model_copy(update={"repeats": repeats}),
            cluster_options=where.model_copy(
                update={"nodes_per_job": where.nodes_per_job or needs.nodes_per_job}
            ),
            needs=needs,
            entries={entry.name: entry for entry in selection.entries},
            secrets=secrets,
            notes=selection.notes,
        )

    def schedule(self, cluster: Cluster) -> Schedule:
        experiment = make_experiment(self.selection, self.measure_options, cluster.target)
        benchmarks = tuple(map(self._measured_as_needed, experiment.benchmarks))
        return self._schedule_whole(experiment.model_copy(update={"benchmarks": benchmarks}), cluster)

    def _measured_as_needed(self, planned: PlannedBenchmark) -> PlannedBenchmark:
        quoted = {each.name: each for each in self.needs.like.benchmarks} if self.needs.like else {}
        like = quoted.get(planned.name, planned)
        measure = like.measure
        if not self.measure_options.duration_seconds and (
            seconds := self.needs.duration_seconds(planned.name, measure)
        ):
            measure = replace(measure, duration_seconds=seconds)
        limits = launch_limits(
            self.measure_options, self.entries[planned.name].benchmark, measure, planned.likely.cases
        )
        return planned.model_copy(update={"measure": measure, "limits": limits, "weight": like.weight})


def _named(
    names: Sequence[str], select: SelectOptions, config: str | None = None
) -> tuple[CatalogEntry, ...]:
    """Return these benchmarks of the catalog, or of a suite. Raise InputError if it lacks one."""
    words = tuple(f"name:{name}" for name in names)
    return load_selection(
        SelectOptions(workload_dirs=select.workload_dirs, config=config, select=words)
    ).entries


def _with_selection(needs: Requirements, select: SelectOptions) -> SelectOptions:
    """Select the benchmarks that the contract needs. If it names none, the whole suite stays.

    So does a suite that the user named, except beside a named score, for which `--config` says where it is defined.
    """
    names, config = list(needs.benchmarks), select.config
    if config and not needs.score:
        _named(names, select, config)
        return select
    if needs.score or needs.whole_score:
        config = config or DEFAULT_SUITE
        suite = load_selection(SelectOptions(workload_dirs=select.workload_dirs, config=config))
        names += _scored(needs, suite.scores, {entry.name: entry.benchmark.weight for entry in suite.entries})
    return select.model_copy(update={"config": config, "select": tuple(f"name:{name}" for name in names)})


def _from_baseline(
    needs: Requirements, baseline: Plan, select: SelectOptions, env: Container[str]
) -> Selection:
    weights = {each.name: each.weight for each in baseline.benchmarks}
    names = {*needs.benchmarks, *_scored(needs, baseline.scores, weights)}
    quoted = [each for each in baseline.benchmarks if each.name in names]
    remedy = resume.repeat_with(needs.like_release)
    entries = list(
        resume.entries_of(quoted, select.workload_dirs, "The baseline can't be repeated", remedy).values()
    )
    if others := sorted(names - weights.keys()):
        entries += _named(others, select)
    # The baseline may be a stranger's, and variables such as LD_PRELOAD run code.
    notes = [
        f"The baseline set {name}={value}. This run doesn't, unless you give it with --env."
        for name, value in baseline.request.shown_env.items()
        if name not in env
    ]
    return Selection(tuple(entries), select, baseline.suite, notes=tuple(notes), scores=baseline.scores)


def _scored(needs: Requirements, scores: tuple[PlannedScore, ...], weights: Mapping[str, float]) -> list[str]:
    """Return the benchmarks of the score that the contract is about, if it is about one."""
    if not needs.score:
        return [name for name, weight in weights.items() if weight and needs.whole_score]
    named = {score.name: list(score.weights) for score in scores}
    if needs.score not in named:
        raise UnknownNameError("score", needs.score, named, "Name the suite that defines it, with --config.")
    return named[needs.score]
