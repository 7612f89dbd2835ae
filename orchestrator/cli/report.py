"""Define `orch report`, which shows a run in any format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator import report
from orchestrator.cli import output as outputs
from orchestrator.errors import refuse_if
from orchestrator.report import escape
from orchestrator.results import archive
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.layout import PLAN
from orchestrator.results.reader import read_run

if TYPE_CHECKING:
    from orchestrator.analysis.verify.verify import AuditedRun


@click.command("report")
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option(
    "--runs",
    metavar="RUN",
    type=click.Path(path_type=Path),
    help="Name the run as milabench does, in place of the argument RUN.",
)
@click.option(
    "--format",
    type=click.Choice(list(report.FORMATS), case_sensitive=False),
    help="Choose the report's format.  [default: from the suffix of --output, or else text]",
)
@click.option(
    "--bad-hosts",
    "hosts_only",
    is_flag=True,
    help="Print only the nodes that failed or were slow, as a list for sbatch --exclude.",
)
@outputs.option
def command(
    run: Path | None, runs: Path | None, format: str | None, hosts_only: bool, output: Path | None
) -> None:
    """Show a run as text, Markdown, HTML, CSV, JSON or JUnit.

    RUN is a folder that orch or milabench wrote, or a .zip, .tar.gz or .tar.zst of one. It is only read.
    The exit code is 0 whenever there is a report, whatever its verdict.
    """
    path = run or runs
    if path is None or (run and runs):
        raise click.UsageError("Name one run, as in `orch report RUN`.")
    format = format or outputs.format_of(output)
    with archive.opened(path) as folder:
        outputs.deliver(_host_list(folder) if hosts_only else _render(folder, format), format, output)


def _audited(folder: Path) -> AuditedRun:
    from orchestrator.analysis.verify.verify import audit_run  # a milabench run needs none of this

    return audit_run(read_run(folder))


def _host_list(folder: Path) -> str:
    audited = _audited(folder)
    refuse_if(audited.failures, "The run fails its audit", "`orch verify` shows all that is wrong.")
    return escape.line(",".join(bad_hosts(audited.run))) + "\n"


def _render(folder: Path, format: str) -> str:
    if not os.path.lexists(folder / PLAN):
        from orchestrator.report import milabench as milabench_report
        from orchestrator.results.milabench import reader as milabench_runs

        if milabench_runs.holds_run(folder):
            return milabench_report.render(milabench_runs.read_run(folder), format)
    audited = _audited(folder)
    run = audited.run.with_audit_failures(audited.failures)
    if format in ("csv", "json", "junit"):  # the others have a place for these
        for problem in run.problems:
            click.echo(f"Left out: {escape.line(problem)}", err=True)
    return report.render(run, format)
