"""Define the options with which `verify`, `check` and `compare` audit a run against kits and signers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from orchestrator.analysis.verify.signatures import Signers
from orchestrator.analysis.verify.verify import Auditor
from orchestrator.terminal import Progress

kit = click.option(
    "--kit",
    "kits",
    multiple=True,
    metavar="KIT",
    type=click.Path(path_type=Path),
    help="Require that a run followed this kit. Repeat it if there is a kit for each vendor's devices.",
)
signers = click.option(
    "--signers",
    metavar="FILE",
    type=click.Path(path_type=Path),
    callback=lambda _context, _parameter, path: Signers.read(path) if path else None,
    help="Require a signature by a key in FILE, which has a name and a public ssh key on each line.",
)
baseline = click.option(
    "--baseline",
    metavar="RUN",
    type=click.Path(path_type=Path),
    help="Use RUN, such as the vendor's bid, as the reference for the contract's relative limits.",
)


def kit_auditor(paths: Sequence[Path]) -> Auditor | None:
    """Check each kit's checksum, and return the audit of a run against them. None without a kit."""
    if not paths:
        return None
    from orchestrator.kit.archive import KitFile
    from orchestrator.kit.verify import audit_against_nearest

    files = [KitFile.at(path) for path in paths]
    for file in files:
        file.check(Progress())
    return partial(audit_against_nearest, [file.kit for file in files])
