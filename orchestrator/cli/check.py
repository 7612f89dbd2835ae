"""Define `orch check`, which accepts or rejects a run by a contract."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from orchestrator.analysis import text
from orchestrator.analysis.check.check import check_audited
from orchestrator.analysis.check.contract_file import read_contract
from orchestrator.analysis.compare.loading import load_audited
from orchestrator.analysis.verify.signatures import Signers
from orchestrator.cli import audit_options, options
from orchestrator.cli import output as outputs
from orchestrator.results.writer import json_text

FORMATS = ("text", "html", "json")


@click.command("check")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--contract",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Judge the run by the terms in FILE.",
)
@audit_options.baseline
@audit_options.kit
@audit_options.signers
@options.as_json
@outputs.option
def command(
    run: Path,
    contract: Path,
    baseline: Path | None,
    kits: tuple[Path, ...],
    signers: Signers | None,
    as_json: bool,
    output: Path | None,
) -> None:
    """Audit a run, and accept or reject it against a contract.

    The exit code is 1 if any clause fails, 4 if none does but any is inconclusive, and otherwise 0.
    RUN is a folder, or a .zip, .tar.gz or .tar.zst of one. `-o FILE.html` writes a record to print and sign.
    """
    format = "json" if as_json else outputs.format_of(output)
    if format not in FORMATS:
        raise click.UsageError(f"A verdict has no {format} form. End --output in .html, .json or .txt.")
    file = read_contract(contract, baseline)
    audited = load_audited(run, audit_options.kit_auditor(kits), signers)
    quoted = load_audited(file.baseline, signers=signers) if file.baseline else None
    acceptance = check_audited(audited, file.terms, quoted).model_copy(
        update={"contract_sha256": file.sha256}
    )
    if format == "html":
        from orchestrator.analysis.check import page

        outputs.deliver(page.render(acceptance, audited.run, file), format, output)
    else:
        outputs.deliver(
            json_text(acceptance) if format == "json" else text.of_acceptance(acceptance), format, output
        )
    if output and output != Path("-"):
        click.echo(text.verdict_line(acceptance), err=True)
    sys.exit(acceptance.exit_code)
