"""Define the records that `orch compare --json` prints, and that its text and page are made from."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from orchestrator.analysis.compare.differences import Difference
from orchestrator.analysis.compare.inputs import Source
from orchestrator.analysis.significance import Ratio
from orchestrator.schema.base import Document, Record
from orchestrator.schema.contract import Basis
from orchestrator.schema.metric import Cases, Direction, Estimate, Metric
from orchestrator.schema.plan import ScoreScope


class RankedRun(Record):
    """One run's rank and score, over the benchmarks that are scored."""

    name: str
    run_id: str
    source: Source
    devices: str | None = None
    tuned: bool = False
    price: float | None = None
    rank: int | None = None
    unranked: str | None = None
    """Why it has no rank."""
    cannot_win: str | None = None
    """Why it can lead but not win."""
    contract: Literal["pass", "fail", "inconclusive"] | None = None
    """The verdict that `orch check` gives it."""
    run_sha256: str | None = None
    """The digest of its SHA256SUMS."""
    signer: str | None = None
    ratios: dict[Basis, Ratio] = Field(default_factory=dict)
    """Its score over the baseline's, on each basis that both runs have figures for."""
    lead: Ratio | None = None
    """Over the run that is ranked next."""


class RunResult(Record):
    """One run's part in one benchmark."""

    run: str
    status: str
    """The benchmark's, or `missing`."""
    values: dict[Basis, float] = Field(default_factory=dict)
    """Its score for each node, device and unit of money, and its work for each joule.

    Where lower is better, the figure for money is that of the score's reciprocal.
    """
    ratio: Ratio | None = None
    """Over the baseline's, on the comparison's basis. Its verdict allows for the number of benchmarks."""
    left_out: str | None = None
    """Why it is not compared."""
    host_bound: str | None = None
    """The evidence that its device waited for the host, or for the loader."""


class BenchmarkComparison(Record):
    """One benchmark in every run."""

    name: str
    unit: str
    rate_unit: str
    """The unit of the rate that its work for each joule comes from."""
    better: Direction
    weight: float
    scored: bool
    """Whether it counts towards the ranks."""
    host_bound_by_nature: str | None = None
    """Why the host sets its pace whatever the device, if the catalog says that it does."""
    runs: tuple[RunResult, ...]


class MetricComparison(Record):
    """One declared metric of one benchmark, in each run that is compared."""

    benchmark: str
    metric: Metric
    cases: Cases | None = None
    runs: dict[str, Estimate]
    """Each run's estimate for one copy of the benchmark, with that of each case."""
    ratios: dict[str, Ratio]
    """Each run against the baseline. Above 1 is better, and the verdicts allow for the number of metrics."""


class TokenCost(Record):
    """The cost of a million output tokens in one serving benchmark."""

    benchmark: str
    hours: float
    """For how long a price buys a node, which is taken to serve at its score all the while."""
    runs: dict[str, float]
    """By run, in the currency of the prices."""


class ScoreComparison(Record):
    """One named score, in the ranked runs that have it."""

    name: str
    per: ScoreScope
    values: dict[str, float]
    """By run, for those whose `score_set` is that of the first."""
    unlike: tuple[str, ...] = ()
    """The runs whose score of this name covers other fingerprints or job sizes."""


class Drop(Record):
    """The ranks without one benchmark."""

    benchmark: str
    leader: str
    ratio: Ratio
    """The original leader's score over that of the best of the others."""


class Comparison(Document):
    """Several runs, ranked."""

    baseline: str
    """The run that the ratios are against: the first that is ranked."""
    basis: Basis
    contract: str | None = None
    """Its description, if one fixed the benchmarks, weights and basis."""
    contract_sha256: str | None = None
    score: str | None = None
    """The named score that the ranks are by, if any."""
    leader: str | None = None
    """The run with the best score."""
    winner: str | None = None
    """The leader, if it is clearly ahead of every other ranked run and nothing bars it."""
    robust: bool | None = None
    """Whether the leader stays first without any one benchmark. Null where there is none to drop."""
    notices: tuple[str, ...] = ()
    runs: tuple[RankedRun, ...]
    """In the order given."""
    benchmarks: tuple[BenchmarkComparison, ...]
    metrics: tuple[MetricComparison, ...] = ()
    token_costs: tuple[TokenCost, ...] = ()
    scores: tuple[ScoreComparison, ...] = ()
    drops: tuple[Drop, ...] = ()
    differences: tuple[Difference, ...] = ()

    @property
    def ranked(self) -> list[RankedRun]:
        """Return the runs with the best first, and the unranked last."""
        return sorted(self.runs, key=lambda run: run.rank or len(self.runs) + 1)
