"""Define `orch history`, which finds what got slower over many runs."""

from __future__ import annotations

import math
import sys
from pathlib import Path

import click

from orchestrator.analysis.history import acknowledgements, export, page, prometheus, text
from orchestrator.analysis.history.analyze import THRESHOLD, History, analyze
from orchestrator.analysis.history.index import FoundRuns, find_runs
from orchestrator.cli import options, output
from orchestrator.errors import InputError
from orchestrator.paths import Workspace
from orchestrator.terminal import Progress

FORMATS = {
    "text": text.render,
    "html": page.render,
    "json": export.render_json,
    "csv": export.render_csv,
    "prometheus": prometheus.render,
}


@click.command("history")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    "files",
    multiple=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write FILE, in the format that its suffix names: .html, .csv, .json or .prom. Repeat it for several.",
)
@click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="Use this format for each --output, or else print it.  [default: text]",
)
@options.as_json
@click.option(
    "--threshold",
    "threshold_pct",
    metavar="PERCENT",
    type=click.FloatRange(0, 100, max_open=True),
    default=100 * THRESHOLD,
    show_default=True,
    help="Ignore changes below this percentage, or below half of it if everything changed at once.",
)
@click.option(
    "--acknowledge",
    "accepted",
    multiple=True,
    metavar="IDS",
    callback=options.split_words,
    help="Mark these findings as known, so that they no longer cause exit code 1.",
)
@click.option("--note", default="", metavar="TEXT", help="Keep this reason with the acknowledgement.")
@click.option(
    "--acknowledgements",
    "known_file",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Keep acknowledgements in FILE.  [default: {acknowledgements.FILE_NAME} under --base]",
)
@options.base
def command(
    paths: tuple[Path, ...],
    files: tuple[Path, ...],
    format: str | None,
    as_json: bool,
    threshold_pct: float,
    accepted: tuple[str, ...],
    note: str,
    known_file: Path | None,
    base: Workspace,
) -> None:
    """Find what got slower over many runs, when, and what changed then.

    Each PATH is a run, a folder that holds runs, or a .zip, .tar.gz or .tar.zst of either. With none, it reads
    every run under --base. The exit code is 1 while a finding stands.
    """
    if note and not accepted:
        raise click.UsageError("--note goes with --acknowledge.")
    if math.isnan(threshold_pct):
        raise click.UsageError("--threshold must be a number.")
    outputs = _outputs(files, "json" if as_json else format)
    known_file = known_file or base.root / acknowledgements.FILE_NAME
    found = _runs(paths, base)

    def judge() -> History:
        known = acknowledgements.read_acknowledgements(known_file)
        return analyze(found.snapshots, found.passed_over, known, threshold_pct / 100)

    history = judge()
    if accepted:
        acknowledgements.acknowledge(known_file, accepted, history.findings, history.fleet, note)
        click.echo(f"Acknowledged {', '.join(accepted)} in {known_file}", err=True)
        history = judge()
    for file, chosen in outputs:
        output.deliver(FORMATS[chosen](history), chosen, file)
    if all(chosen != "text" for _, chosen in outputs):
        for line in text.passed_over_lines(history.passed_over):
            click.echo(f"Passed over {line}", err=True)
    sys.exit(history.exit_code)


def _outputs(files: tuple[Path, ...], format: str | None) -> list[tuple[Path | None, str]]:
    """Return each document's file and format. The text is printed unless something else is."""
    outputs: list[tuple[Path | None, str]] = []
    for file in files:
        chosen = format or ("prometheus" if file.suffix.lower() == ".prom" else output.format_of(file))
        if chosen not in FORMATS:
            raise click.UsageError(
                f"A history has no {chosen} form. Choose a --format: {', '.join(FORMATS)}."
            )
        outputs.append((file, chosen))
    if not files:
        return [(None, format or "text")]
    return outputs if {"-", "/dev/stdout"} & set(map(str, files)) else [*outputs, (None, "text")]


def _runs(paths: tuple[Path, ...], base: Workspace) -> FoundRuns:
    remedy = "Make one with `orch run --config nightly`, or name the folder that holds your runs."
    if not paths and not (base.runs.is_dir() and any(base.runs.iterdir())):
        raise InputError(f"There is no run under {base.runs}.", remedy)
    found = find_runs(paths or [base.runs], base.cache / "history", Progress())
    if not found.snapshots:
        reasons = (f"  {line}" for line in text.passed_over_lines(found.passed_over))
        raise InputError("\n".join(["There is no finished run to read:", *reasons]), remedy)
    return found
