"""`orch report`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from orchestrator import report
from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.results import archive
from orchestrator.results.run import PLAN, read_run

_SUFFIXES = {".md": "md", ".html": "html", ".htm": "html", ".csv": "csv", ".json": "json", ".xml": "junit"}


@click.command("report")
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option("--runs", metavar="RUN", type=click.Path(path_type=Path), help="RUN, as milabench spells it.")
@click.option(
    "--format",
    type=click.Choice(list(report.FORMATS), case_sensitive=False),
    help="[default: what the suffix of --output names, or text]",
)
@click.option(
    "--output", "-o", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Write it here."
)
def command(run: Path | None, runs: Path | None, format: str | None, output: Path | None) -> None:
    """Show a run as text, Markdown, HTML, CSV, JSON or JUnit.

    RUN is a folder that orch or milabench wrote, or a .zip, .tar.gz or .tar.zst of one. It is only read.
    The exit code is 0 whenever there is a report, whatever its verdict.
    """
    path = run or runs
    if path is None or (run and runs):
        raise click.UsageError("Name one run, as in `orch report RUN`.")
    format = format or _SUFFIXES.get(output.suffix.lower() if output else "", "text")
    with archive.opened(path) as folder:
        text = _render(folder, format)
    if output is None or output == Path("-"):
        # Text suits the terminal. The other formats are UTF-8 wherever they go.
        encoding = sys.stdout.encoding if format == "text" else "utf-8"
        click.echo(text.encode(encoding, errors="replace"), nl=False)
    else:
        _save(output, text)


def _render(folder: Path, format: str) -> str:
    if not os.path.lexists(folder / PLAN):
        from orchestrator.milabench import report as milabench_report
        from orchestrator.milabench import runs as milabench_runs

        if milabench_runs.holds_run(folder):
            return milabench_report.render(milabench_runs.read_run(folder), format)
    return report.render(read_run(folder), format)


def _save(output: Path, text: str) -> None:
    try:
        if output.exists() and not output.is_file():  # such as /dev/stdout, which must not be replaced
            output.write_text(text, encoding="utf-8")
        else:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(output, text)
    except OSError as error:
        raise InputError(f"Can't write {output}: {error.strerror}.", "Choose another --output.") from error
    click.echo(f"Wrote {output}", err=True)
