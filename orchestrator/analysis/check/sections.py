"""Build the tables of a contract's verdict, which its text and its page share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.analysis.check.clauses import WORST_FIRST, Acceptance, Clause, Outcome, Part
from orchestrator.report.table_layout import Cell, Columns, Table
from orchestrator.terminal import some

MAX_UNDECIDED_ROWS = 8
OUTCOME_TONES: dict[Outcome, str] = {
    "pass": "good",
    "fail": "bad",
    "inconclusive": "warn",
    "not applicable": "quiet",
}


def tally(acceptance: Acceptance) -> str:
    """Return how many clauses have each outcome, worst first."""
    counts = Counter(clause.outcome for clause in acceptance.clauses)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in WORST_FIRST if counts[outcome])


def clauses_table(clauses: Sequence[Clause]) -> Table:
    """Return the table with a row for each clause."""
    columns: Columns[Clause] = Columns(
        {
            "outcome": lambda clause: clause.outcome,
            "clause": lambda clause: clause.clause,
            "of": lambda clause: clause.subject,
            "required": lambda clause: clause.required,
            "found (95% interval)": lambda clause: clause.found,
        }
    )
    return columns.table(clauses)


def unmet_parts(acceptance: Acceptance) -> dict[str, list[tuple[Clause, Part]]]:
    """Return the clauses that each node, group or device does not pass, with the worst part and clause first."""
    found = defaultdict(list)
    pairs = ((clause, part) for clause in acceptance.clauses for part in clause.parts)
    for clause, part in sorted(
        pairs, key=lambda pair: (WORST_FIRST.index(pair[1].outcome), -pair[1].shortfall_pct)
    ):
        found[part.name].append((clause, part))
    return found


def parts_table(acceptance: Acceptance, limit: int | None = None) -> Table:
    """Return the table with a row for each node, group or device that does not pass, worst first.

    A slow node stands for those of its devices that are no worse than it is. Where one clause is undecided for
    many, as when a reading is missing throughout, the first stands for them all.
    """
    rows, unmet = [], unmet_parts(acceptance)
    undecided = defaultdict(list)
    for name, ((clause, part), *_) in unmet.items():
        if part.outcome == "inconclusive":
            undecided[clause.title].append(name)
    for name, ((clause, part), *others) in unmet.items():
        if (node := unmet.get(name.rsplit(" ", 2)[0])) and " + " not in name and _explains(node[0][1], part):
            continue
        where = name
        if part.outcome == "inconclusive" and len(alike := undecided[clause.title]) > MAX_UNDECIDED_ROWS:
            if name != alike[0]:
                continue
            where = some(alike, 1)
        also = some([each.title for each, _ in others], 1) or "-"
        outcome = Cell(part.outcome, tone=OUTCOME_TONES[part.outcome])
        rows.append((outcome, *map(Cell, (where, clause.title, part.found)), Cell(also, tone="aside")))
    if limit and len(rows) > limit:
        rest = f"and {len(rows) - limit} more: see --output"
        rows[limit:] = [tuple(map(Cell, ("", rest, "", "", "")))]
    return Table(("outcome", "where", "worst clause", "found", "also"), tuple(rows))


def _explains(node: Part, device: Part) -> bool:
    is_slow_node = node is not device and node.outcome == "fail" and node.value is not None
    return is_slow_node and device.shortfall_pct < node.shortfall_pct
