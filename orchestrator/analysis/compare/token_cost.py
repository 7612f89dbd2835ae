"""Work out what a million tokens cost, from a node's price and the rate that it serves within latency limits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from orchestrator.analysis.compare.inputs import ComparedRun
from orchestrator.analysis.compare.model import Comparison, TokenCost
from orchestrator.report.table_layout import Cell, Columns, Table, number

DEFAULT_HOURS = 3 * 365 * 24
TOKEN_RATE = "tokens/s"


def with_token_costs(comparison: Comparison, bids: Sequence[ComparedRun], hours: float) -> Comparison:
    """Return the comparison with the costs of the runs that it compares. A price buys a node for `hours`."""
    costs = []
    for benchmark in comparison.benchmarks:
        compared = {
            run for metric in comparison.metrics if metric.benchmark == benchmark.name for run in metric.runs
        }
        each = {bid.name: _cost(bid, benchmark.name, hours) for bid in bids if bid.name in compared}
        if known := {name: cost for name, cost in each.items() if cost}:
            costs.append(TokenCost(benchmark=benchmark.name, hours=hours, runs=known))
    return comparison.model_copy(update={"token_costs": tuple(costs)})


def _cost(bid: ComparedRun, benchmark: str, hours: float) -> float | None:
    result = bid.benchmarks.get(benchmark)
    if not (bid.price and result and result.score and result.unit == TOKEN_RATE and result.cases):
        return None
    return 1e6 * bid.price / (result.score.value * 3600 * hours) if result.cases.limits else None


def cost_tables(comparison: Comparison) -> dict[str, Table]:
    """Return the table of the costs by its title, if there are any."""
    if not (costs := comparison.token_costs):
        return {}

    def cell(run: str, cost: TokenCost) -> Cell | None:
        return number(cost.runs.get(run), "{:.4g}")

    names = [run.name for run in comparison.ranked if any(run.name in cost.runs for cost in costs)]
    runs = {f"{name} ": partial(cell, name) for name in names}
    columns: Columns[TokenCost] = Columns({"bench": lambda cost: cost.benchmark, **runs})
    hours = f"{costs[0].hours:,.6g} hour{'s' * (costs[0].hours != 1)}"
    return {f"Cost of a million output tokens, if a price buys {hours} of full use": columns.table(costs)}
