"""Choose the case that a sweep is scored by, and derive the metrics that follow from each case's rate."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from orchestrator.harness.percentiles import percentile
from orchestrator.results.metrics import Series, UnscorableError, Values
from orchestrator.schema.metric import JOULES_PER_UNIT, RATE_PER_DEVICE, CaseStanding, Estimate
from orchestrator.schema.plan import PlannedBenchmark


def standings(
    planned: PlannedBenchmark, rates: Mapping[str | None, Estimate], values: Values
) -> dict[str | None, CaseStanding]:
    """Return how each case stands against the limits, or raise UnscorableError if none is within them."""
    breaches = {case: list(_breaches(planned, values[case])) for case in rates}
    within = [case for case, found in breaches.items() if not found]
    if not within:
        slowest = min(rates, key=lambda case: rates[case].value or 0)
        raise UnscorableError(
            f"No case is within its limits. In the case {slowest}, {' and '.join(breaches[slowest])}. "
            "Try a smaller --size, or other limits."
        )
    best = max(within, key=lambda case: rates[case].value or 0)
    return {case: "best" if case == best else "within" if case in within else "beyond" for case in rates}


def _breaches(planned: PlannedBenchmark, values: Mapping[str, Series]) -> Iterator[str]:
    """Yield each limit that one case breaks. A percentile of too few values to report is held to it all the same."""
    for name, limit in (planned.cases.limits if planned.cases else {}).items():
        metric = planned.all_metrics[name]
        series = values.get(metric.source, Series())
        if not series.values:
            yield f"{name} has no value"
            continue
        found = percentile(sorted(series.values), metric.quantile) if metric.quantile else series.mean
        if found < limit if metric.better == "higher" else found > limit:
            yield f"{name} is {found:.4g} against a limit of {limit:g} {metric.unit}".rstrip()


def from_rate(source: str, rate: Estimate, devices: int, watts: float | None) -> Estimate:
    """Return one of the metrics that the host derives, given a case's rate and its devices' mean power."""
    if source == JOULES_PER_UNIT and not watts:
        return Estimate(reason="the devices' power was not read")

    def convert(value: float) -> float:
        return value / devices if source == RATE_PER_DEVICE else (watts or 0) / value

    low, high = sorted(map(convert, rate.ci95)) if rate.ci95 and rate.ci95[0] > 0 else (None, None)
    return Estimate(
        value=rate.value and convert(rate.value), ci95=(low, high) if low and high else None, n=rate.n
    )
