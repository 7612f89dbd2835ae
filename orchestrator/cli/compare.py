"""Define `orch compare`, which ranks runs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from orchestrator.analysis import text
from orchestrator.analysis.check.contract_file import read_contract
from orchestrator.analysis.compare.loading import load_audited, load_bid, names_of
from orchestrator.analysis.compare.model import Comparison
from orchestrator.analysis.compare.prices import read_prices
from orchestrator.analysis.compare.rank import BASES, compare
from orchestrator.analysis.compare.token_cost import DEFAULT_HOURS, with_token_costs
from orchestrator.analysis.verify.signatures import Signers
from orchestrator.cli import audit_options, options
from orchestrator.cli import output as outputs
from orchestrator.results.writer import json_text
from orchestrator.schema.contract import Basis

FORMATS = ("text", "html", "json")


@click.command("compare")
@click.argument("runs", nargs=-1, metavar="RUN RUN...", type=click.Path(path_type=Path))
@click.option(
    "--contract",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Rank by the benchmarks and weights in FILE, and leave unranked each run that fails its terms.",
)
@audit_options.baseline
@click.option("--score", metavar="NAME", help="Rank by this named score, such as node-80gb.")
@click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="[NAME=]AMOUNT",
    help="Rank by work for the money. Give the price of one node for each run, in order or by name.",
)
@click.option(
    "--price-hours",
    type=click.FloatRange(min=1e-3, max=1e7),
    default=DEFAULT_HOURS,
    metavar="HOURS",
    help="Spread each price over this many hours, for the cost of a million tokens. Give 1 for an hourly rent. "
    "[default: three years]",
)
@click.option(
    "--basis",
    type=click.Choice(BASES, case_sensitive=False),
    help="Rank by the score for each node, device, joule or unit of money. "
    "[default: the contract's; else price, if there are prices; else that of --score; else node]",
)
@audit_options.kit
@audit_options.signers
@click.option("--force", is_flag=True, help="Compare unlike results too, such as milabench's with orch's.")
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Write in this format. [default: what the suffix of --output names, or text]",
)
@options.as_json
@outputs.option
def command(
    runs: tuple[Path, ...],
    contract: Path | None,
    baseline: Path | None,
    score: str | None,
    prices: tuple[str, ...],
    price_hours: float,
    basis: Basis | None,
    kits: tuple[Path, ...],
    signers: Signers | None,
    force: bool,
    format: str | None,
    as_json: bool,
    output: Path | None,
) -> None:
    """Audit runs and rank them, with error bars. Ratios are against the first that is ranked.

    Each RUN is a folder that orch or milabench wrote, or a .zip, .tar.gz or .tar.zst of one.
    """
    if len(runs) < 2:
        raise click.UsageError("Name two runs or more, as in `orch compare A B`.")
    format = "json" if as_json else format or outputs.format_of(output, "text")
    if format not in FORMATS:
        raise click.UsageError(f"A comparison has no {format} form. Choose a --format: {', '.join(FORMATS)}.")
    if baseline and not contract:
        raise click.UsageError(
            "--baseline is the quoted run of a --contract. Ratios are against the first RUN."
        )
    file = read_contract(contract, baseline) if contract else None
    terms, names = file.terms if file else None, names_of(runs)
    price_of, kit = read_prices(prices, names), audit_options.kit_auditor(kits)
    by_energy = (basis or (terms and terms.basis)) == "joule"
    bids = [
        replace(load_bid(name, run, kit, signers, every_figure=by_energy), price=price_of.get(name))
        for name, run in zip(names, runs, strict=True)
    ]
    quoted = load_audited(file.baseline, signers=signers) if file and file.baseline else None
    comparison = compare(bids, terms, quoted=quoted, score=score, basis=basis, force=force)
    comparison = with_token_costs(comparison, bids, price_hours)
    comparison = comparison.model_copy(update={"contract_sha256": file.sha256 if file else None})
    outputs.deliver(_render(comparison, format), format, output)


def _render(comparison: Comparison, format: str) -> str:
    if format == "html":
        from orchestrator.analysis.compare import page

        return page.render(comparison)
    return json_text(comparison) if format == "json" else text.of_comparison(comparison)
