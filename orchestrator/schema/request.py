"""Define the flat form in which plan.json and a kit store the options of `orch run`."""

from __future__ import annotations

from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions


class Request(ClusterOptions, MeasureOptions, SelectOptions):
    """The three groups of options in the flat form that plan.json stores."""

    @property
    def measure_options(self) -> MeasureOptions:
        return MeasureOptions(**dict(self))

    @property
    def cluster_options(self) -> ClusterOptions:
        return ClusterOptions(**dict(self))
