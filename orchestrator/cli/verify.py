"""Define `orch verify`, which audits a run or checks a kit."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from orchestrator.analysis import text
from orchestrator.analysis.compare.loading import open_orch_run, verify_signature
from orchestrator.analysis.verify.signatures import Signers
from orchestrator.analysis.verify.verify import AUDITS, KIT_AUDIT, verify
from orchestrator.cli import audit_options, options, output
from orchestrator.kit.verify import is_kit, verify_kit
from orchestrator.results.writer import json_text


@click.command("verify")
@click.argument("run", type=click.Path(path_type=Path))
@audit_options.kit
@audit_options.signers
@options.as_json
def command(run: Path, kits: tuple[Path, ...], signers: Signers | None, as_json: bool) -> None:
    """Audit a run: its checksums, that every planned launch is there, and every figure against the raw samples.

    The exit code is 0 if it passes and 1 if not, whatever became of its benchmarks.
    RUN is a folder, or a .zip, .tar.gz or .tar.zst of one. It is only read.
    Given a kit in place of RUN, this checks the kit's checksum, and its signature with --signers.
    """
    if is_kit(run):
        if kits:
            raise click.UsageError(f"{run} is a kit, and --kit is for auditing a run.")
        checked = verify_kit(run, signers)
        document, shown, passed = json_text(checked), f"{checked}\n", checked.passed
    else:
        kit = audit_options.kit_auditor(kits)
        with open_orch_run(run) as opened:
            found = verify(
                opened, {**AUDITS, KIT_AUDIT: kit} if kit else AUDITS, verify_signature(run, opened, signers)
            )
        document, shown, passed = json_text(found), text.of_verification(found), found.passed
    output.deliver(document if as_json else shown, "json" if as_json else "text", None)
    sys.exit(0 if passed else 1)
