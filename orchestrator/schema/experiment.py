"""Define what a run measures, apart from the machines that it runs on."""

from __future__ import annotations

from orchestrator.schema.base import Record
from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions
from orchestrator.schema.plan import PlannedBenchmark, PlannedScore
from orchestrator.schema.request import Request


def merged(*groups: SelectOptions | MeasureOptions | ClusterOptions, **options: object) -> Request:
    """Return groups of options, and then single ones, in their stored form. A later value wins."""
    return Request.model_validate({name: value for group in groups for name, value in group} | options)


class Experiment(Record):
    """The part of a plan that doesn't depend on the machine. `--like` repeats one, and a kit carries one."""

    request: Request
    suite: str | None = None
    size: str
    seed: int
    repeats: int
    method: int
    scoring: int = 1
    scores: tuple[PlannedScore, ...] = ()
    benchmarks: tuple[PlannedBenchmark, ...]
    """With the suite and `--set` applied. `ngpu` and `skipped` are worked out again on the machine."""

    def with_options(
        self, *groups: SelectOptions | MeasureOptions | ClusterOptions, **options: object
    ) -> Experiment:
        """Return the experiment with these groups of options, and then these single ones, in place of its own."""
        return self.model_copy(update={"request": merged(self.request, *groups, **options)})
