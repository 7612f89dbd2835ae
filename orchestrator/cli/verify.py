"""`orch verify`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from orchestrator.cli import options, output
from orchestrator.decisions import text
from orchestrator.decisions.loading import own_run
from orchestrator.decisions.verify import verify
from orchestrator.results.folder import json_text


@click.command("verify")
@click.argument("run", type=click.Path(path_type=Path))
@options.as_json
def command(run: Path, as_json: bool) -> None:
    """Audit a run: its checksums, that every planned launch is there, and every figure against the raw samples.

    The exit code is 0 if it passes and 1 if not, whatever became of its benchmarks.
    RUN is a folder, or a .zip, .tar.gz or .tar.zst of one. It is only read.
    """
    with own_run(run) as opened:
        verification = verify(opened)
    if as_json:
        output.deliver(json_text(verification), "json", None)
    else:
        output.deliver(text.of_verification(verification), "text", None)
    sys.exit(verification.exit_code)
