"""Build a comparison's sentences and tables, which its text and its page share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from orchestrator.analysis.check.sections import OUTCOME_TONES
from orchestrator.analysis.compare.model import (
    BenchmarkComparison,
    Comparison,
    Drop,
    MetricComparison,
    RankedRun,
    RunResult,
    ScoreComparison,
)
from orchestrator.analysis.compare.token_cost import cost_tables
from orchestrator.analysis.significance import MIN_GAP, MIN_TRIALS, SIGNIFICANCE, Ratio
from orchestrator.report.curves import cases_title, metric_title
from orchestrator.report.metric_tables import standing_cell, value_cell
from orchestrator.report.table_layout import Cell, Columns, Table, number
from orchestrator.schema.contract import Basis
from orchestrator.schema.metric import Estimate
from orchestrator.terminal import count, some

BenchmarkCells = Mapping[str, Callable[[BenchmarkComparison], Cell | str | None]]

PER: dict[Basis, str] = {
    "node": "per node",
    "device": "per device",
    "joule": "per joule",
    "price": "per unit of money",
}
RULE = (
    f"A clear difference needs {MIN_TRIALS} trials a side, p < {SIGNIFICANCE} by Welch's test on log scores, "
    f"and a gap of {MIN_GAP:.0%}. With fewer trials a ratio is indicative. Intervals are 95%. "
    "The verdicts on single benchmarks allow for their number, by Holm's method."
)
TONES = {"faster": "good", "slower": "bad", "no clear difference": "quiet", "indicative": "warn"}
_EFFICIENCY_WORDS = {"faster": "better", "slower": "worse"}


def headline(comparison: Comparison) -> str:
    """Return the sentence that names the winner, or says why there is none."""
    first, second = comparison.ranked[:2]
    name = label(first)
    if first.rank is None:
        causes = {run.unranked for run in comparison.runs}
        cause = first.unranked if len(causes) == 1 else "each is left out for a reason of its own"
        return f"No run can be ranked: {cause}."
    if first.lead is None:
        but = f", and it can't win: {first.cannot_win}" if first.cannot_win else ""
        return f"{name} is the only run that can be ranked{but}."
    if second.rank == first.rank:
        return f"No clear winner: {name} and {label(second)} have the same score."
    lead = f"{first.lead.value - 1:.1%} ahead of {label(second)} {PER[comparison.basis]}"
    if first.lead.ci95:
        lead += " (95% interval {:+z.1%} to {:+z.1%})".format(*(end - 1 for end in first.lead.ci95))
    if comparison.winner:
        return f"{name} wins: it is {lead}."
    if first.cannot_win:
        return f"No winner: {name} is {lead}, but {first.cannot_win}."
    if first.lead.verdict == "indicative":
        return f"Indicative only: {name} is {lead}. A winner needs {MIN_TRIALS} trials a side."
    if first.lead.verdict == "faster":
        return f"No clear winner: {name} is {lead}, but not clearly ahead of all the others."
    return f"No clear winner: {name} is {lead}."


def coverage(comparison: Comparison) -> str:
    """Return the sentence that says which benchmarks the score covers."""
    scored = count(sum(benchmark.scored for benchmark in comparison.benchmarks), "weighted benchmark")
    if comparison.score:
        return f"The score is {comparison.score}, the geometric mean of {scored}."
    if comparison.contract is None:
        return f"The score is the geometric mean of the {scored} common to all the runs."
    name = f" ({comparison.contract})" if comparison.contract else ""
    return f"The score is the geometric mean of the {scored} that the contract fixes{name}."


def robustness(comparison: Comparison) -> str:
    """Return the sentence that says whether the leader stays first without any one benchmark."""
    if not (drops := narrowest_first(comparison)):
        return ""
    if upsets := [f"{drop.leader} leads without {drop.benchmark}" for drop in drops if drop.ratio.value < 1]:
        return f"The order can turn on one benchmark: {some(upsets, 4)}."
    narrowest = drops[0]
    text = (
        f"{comparison.leader} stays first without any one benchmark; "
        f"its narrowest lead is {narrowest.ratio.value - 1:.1%}, without {narrowest.benchmark}."
    )
    unclear = [drop.benchmark for drop in drops if drop.ratio.verdict != "faster"]
    return (
        f"{text} The lead is no longer clear without {some(unclear)}."
        if comparison.winner and unclear
        else text
    )


def label(run: RankedRun) -> str:
    return f"{run.name} (tuned)" if run.tuned else run.name


def verdict(ratio: Ratio | None, basis: Basis) -> Cell | None:
    """Return the cell for a ratio's verdict. Per joule or price, it says better or worse."""
    return _in_words(ratio, _EFFICIENCY_WORDS if basis in ("joule", "price") else {})


def ranks_table(comparison: Comparison) -> Table:
    def score(run: RankedRun) -> Cell | None:
        if run.name == comparison.baseline and run.rank:
            return Cell("1.000", 1.0)
        return _ratio(run.ratios.get(comparison.basis))

    columns: Columns[RankedRun] = Columns(
        {
            "rank": lambda run: number(run.rank, "{}"),
            "run": label,
            "signed by": lambda run: run.signer,
            "machine": lambda run: run.devices,
            "contract": lambda run: (
                Cell(run.contract, tone=OUTCOME_TONES[run.contract]) if run.contract else None
            ),
            "price": lambda run: number(run.price, "{:.15g}"),
            f"score {PER[comparison.basis]}": score,
            "interval": lambda run: _interval(run.ratios.get(comparison.basis)),
            "against the next": lambda run: (
                Cell("unranked", tone="bad") if run.unranked else verdict(run.lead, comparison.basis)
            ),
        }
    )
    return columns.table(comparison.ranked)


def scores_table(comparison: Comparison) -> Table:
    """Return the table of each run's score over the baseline's, on every basis."""
    columns: Columns[tuple[RankedRun, Basis]] = Columns(
        {
            "run": lambda row: label(row[0]),
            "score": lambda row: PER[row[1]],
            "ratio": lambda row: _ratio(row[0].ratios[row[1]]),
            "interval": lambda row: _interval(row[0].ratios[row[1]]),
            "verdict": lambda row: verdict(row[0].ratios[row[1]], row[1]),
        }
    )
    return columns.table((run, basis) for run in comparison.ranked for basis in run.ratios)


def named_scores_table(comparison: Comparison) -> Table:
    """Return the table of each ranked run's named scores."""

    def value(run: str, score: ScoreComparison) -> Cell | None:
        return Cell("unlike", tone="quiet") if run in score.unlike else number(score.values.get(run))

    runs = {f"{run.name} ": partial(value, run.name) for run in comparison.ranked if run.rank}
    columns: Columns[ScoreComparison] = Columns(
        {"score": lambda s: s.name, "of one": lambda s: s.per, **runs}
    )
    return columns.table(comparison.scores)


def exclusions(comparison: Comparison) -> list[tuple[str, str]]:
    """Return each run that is unranked or can't win, with the reason."""
    lines = [(run.name, f"Unranked: {run.unranked.rstrip('.')}.") for run in comparison.runs if run.unranked]
    if len(lines) == len(comparison.runs) and len({text for _, text in lines}) == 1:
        return []  # the headline says it
    return lines + [
        (run.name, f"Can't win: {run.cannot_win}.") for run in comparison.ranked if run.cannot_win
    ]


def challengers(comparison: Comparison) -> list[RankedRun]:
    """Return the runs that have a benchmark to set against the baseline's."""
    return [run for run in comparison.ranked if benchmark_ratios(comparison, run)]


def benchmark_ratios(comparison: Comparison, run: RankedRun) -> list[tuple[BenchmarkComparison, Ratio]]:
    """Return a run's ratio to the baseline in each benchmark that has one, worst first."""
    found = ((b, ratio) for b in comparison.benchmarks if (ratio := result_of(b, run.name).ratio))
    return sorted(found, key=lambda pair: pair[1].value)


def result_of(benchmark: BenchmarkComparison, run: str) -> RunResult:
    return next(each for each in benchmark.runs if each.run == run)


def pair_table(comparison: Comparison, run: RankedRun) -> Table:
    """Return the table of one run's benchmarks against the baseline's, worst first."""
    basis = comparison.basis
    columns: Columns[BenchmarkComparison] = Columns(
        {
            "bench": lambda b: b.name,
            "weight": lambda b: number(b.weight, "{:g}" if b.scored or not b.weight else "{:g} (not scored)"),
            **_figures(comparison, (comparison.baseline, run.name), basis),
            "ratio": lambda b: _ratio(result_of(b, run.name).ratio),
            "interval": lambda b: _interval(result_of(b, run.name).ratio),
            "verdict": lambda b: verdict(result_of(b, run.name).ratio, basis),
            "host-bound": partial(_host_bound, (comparison.baseline, run.name)),
        }
    )
    return columns.table(benchmark for benchmark, _ in benchmark_ratios(comparison, run))


def host_bound_note(comparison: Comparison) -> str:
    """Return a sentence on how much of the score follows the hosts, or nothing if none of it does."""
    ranked = [run.name for run in comparison.runs if run.rank]
    scored = [benchmark for benchmark in comparison.benchmarks if benchmark.scored]
    bound = [benchmark for benchmark in scored if _host_bound(ranked, benchmark)]
    if not bound or len(ranked) < 2:
        return ""
    weight, whole = (sum(benchmark.weight for benchmark in each) for each in (bound, scored))
    return (
        f"Host-bound: {some([b.name for b in bound])}, with {weight:g} of the score's {whole:g} weight points. "
        "Where a device waits for its host, a ratio compares the hosts too."
    )


def metrics_table(comparison: Comparison, run: RankedRun) -> Table:
    """Return the table of one run's declared metrics against the baseline's."""
    names = (comparison.baseline, run.name)
    columns: Columns[MetricComparison] = Columns(
        {
            "bench": lambda m: m.benchmark,
            "metric": lambda m: metric_title(m.metric),
            **{f"{name} ": partial(_metric_value, name) for name in names},
            "unit": lambda m: m.metric.unit,
            "better": lambda m: m.metric.better,
            "ratio": lambda m: _ratio(m.ratios.get(run.name)),
            "interval": lambda m: _interval(m.ratios.get(run.name)),
            "verdict": lambda m: _in_words(m.ratios.get(run.name), _EFFICIENCY_WORDS),
        }
    )
    return columns.table(m for m in comparison.metrics if all(name in m.runs for name in names))


def cases_tables(comparison: Comparison) -> dict[str, Table]:
    """Return a table of the runs in each case by its title, for each metric that has cases."""
    tables = {}
    for each in comparison.metrics:
        if each.cases:
            unit = f" ({each.metric.unit})" if each.metric.unit else ""
            tables[f"{each.benchmark}: {metric_title(each.metric)}{unit}"] = cases_table(each)
    return tables


def cases_table(metric: MetricComparison) -> Table:
    """Return the table of one metric, with a row for each case and a column for each run."""

    def value(run: str, case: str) -> Cell | None:
        return standing_cell(metric.runs[run].cases.get(case, Estimate()))

    title = cases_title(metric.cases) if metric.cases else ""
    columns: Columns[str] = Columns({title: str, **{f"{run} ": partial(value, run) for run in metric.runs}})
    labels = list(dict.fromkeys(case for found in metric.runs.values() for case in found.cases))
    is_search = metric.cases and metric.cases.limits
    return columns.table(sorted(labels, key=lambda case: (len(case), case)) if is_search else labels)


def work_tables(comparison: Comparison) -> dict[str, Table]:
    """Return the tables of work per joule and per unit of money, unless the tables of pairs show it."""
    tables = cost_tables(comparison)
    bases: tuple[Basis, ...] = ("joule", "price")
    for basis in bases:
        having = [
            b
            for b in comparison.benchmarks
            if any(basis in run.values and not run.left_out for run in b.runs)
        ]
        if having and basis != comparison.basis and comparison.leader:
            figures = _figures(comparison, (run.name for run in comparison.ranked if run.rank), basis)
            tables[f"Work {PER[basis]}"] = Columns({"bench": lambda b: b.name, **figures}).table(having)
    return tables


def left_out(comparison: Comparison) -> list[tuple[str, str]]:
    """Return what was not compared, and why. Benchmarks that share a reason share a line."""
    names: dict[tuple[str, str], list[str]] = {}
    for benchmark in comparison.benchmarks:
        reasons = [(each.run, each.left_out) for each in benchmark.runs if each.left_out]
        if len(reasons) == len(benchmark.runs) and len({reason for _, reason in reasons}) == 1:
            reasons = [("All runs", reasons[0][1])]
        for key in reasons:
            names.setdefault(key, []).append(benchmark.name)
    return [(run, f"{', '.join(found)}: {reason.rstrip('.')}.") for (run, reason), found in names.items()]


def narrowest_first(comparison: Comparison) -> list[Drop]:
    """Return the leader's lead without each benchmark, smallest first."""
    return sorted(comparison.drops, key=lambda drop: drop.ratio.value)


def differences_table(comparison: Comparison) -> Table:
    rows = [(Cell(d.what), *(Cell(value or "-") for value in d.values)) for d in comparison.differences]
    return Table(("", *(run.name for run in comparison.runs)), tuple(rows))


def _figures(comparison: Comparison, runs: Iterable[str], basis: Basis) -> BenchmarkCells:
    """Return a column for each run, and the unit. Money is counted in round sums, to avoid tiny figures."""
    cheapest = min((run.price for run in comparison.runs if run.price), default=1)
    scale = 10 ** max(0, math.floor(math.log10(cheapest))) if basis == "price" else 1

    def value(run: str, benchmark: BenchmarkComparison) -> Cell | None:
        own = result_of(benchmark, run)
        return number(scale * own.values[basis]) if basis in own.values and not own.left_out else None

    def unit(benchmark: BenchmarkComparison) -> str:
        rate, own, is_lower = benchmark.rate_unit, benchmark.unit, benchmark.better == "lower"
        words = {
            "node": f"{own} (lower is better)" if is_lower else own,
            "device": f"{own} (lower is better)" if is_lower else f"{own} per device",
            "joule": f"{rate.removesuffix('/s')}/J" if rate.endswith("/s") else f"{rate}/W",
            "price": f"{f'1/({own})' if is_lower else own} per {scale:,} spent",
        }
        return words[basis]

    # The space keeps a run named `unit` from taking that column's place.
    return {**{f"{run} ": partial(value, run) for run in runs}, "unit": unit}


def _host_bound(runs: Iterable[str], benchmark: BenchmarkComparison) -> Cell | None:
    if benchmark.host_bound_by_nature:
        return Cell("by nature", tone="quiet")
    flagged = [run for run in runs if result_of(benchmark, run).host_bound]
    return Cell(f"in {' and '.join(flagged)}", tone="warn") if flagged else None


def _in_words(ratio: Ratio | None, words: Mapping[str, str]) -> Cell | None:
    return Cell(words.get(ratio.verdict, ratio.verdict), tone=TONES[ratio.verdict]) if ratio else None


def _metric_value(run: str, metric: MetricComparison) -> Cell | None:
    return value_cell(metric.runs[run])


def _ratio(ratio: Ratio | None) -> Cell | None:
    return number(ratio.value if ratio else None, digits)


def _interval(ratio: Ratio | None) -> str | None:
    return " to ".join(map(digits, ratio.ci95)) if ratio and ratio.ci95 else None


def digits(ratio: float) -> str:
    """Format a ratio to three decimals, or to three digits if it is extreme."""
    return f"{ratio:.3f}" if 0.01 <= ratio < 1000 else f"{ratio:.3g}"
