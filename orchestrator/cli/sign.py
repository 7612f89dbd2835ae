"""Define `orch sign`, which signs a kit or a run with an ssh key."""

from __future__ import annotations

from pathlib import Path

import click

from orchestrator.analysis.compare.loading import open_orch_run
from orchestrator.analysis.verify import files, signatures
from orchestrator.analysis.verify.verify import Audit
from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.kit.verify import is_kit, verify_kit


@click.command("sign")
@click.argument("path", metavar="KIT|RUN", type=click.Path(path_type=Path))
@click.option(
    "--key",
    required=True,
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Sign with this private ssh key, or with the key in ssh-agent whose public half this is.",
)
def command(path: Path, key: Path) -> None:
    """Sign a kit or a run with your ssh key.

    The signature of a kit or an archive is written beside it, as FILE.sig: send both files. That of a folder is
    written inside it. A signature shows who sent the figures, not that they are true.
    """
    if is_kit(path):
        verify_kit(path, None)
        signature, target = signatures.sign_kit(path, key), signatures.beside(path)
    else:
        with open_orch_run(path) as run:
            if reasons := Audit.of("checksums", files.audit(run)).reasons:
                raise InputError(
                    f"{path} is not a finished run as orch wrote it. {' '.join(reasons)}",
                    "Nothing was signed.",
                )
            signature = signatures.sign_run(run.folder, key)
            target = run.folder / signatures.SIGNATURE if path.is_dir() else signatures.beside(path)
    write_atomically(target, signature)
    click.echo(f"Wrote {target}" if path.is_dir() else f"Wrote {target}. Send it with {path.name}.")
