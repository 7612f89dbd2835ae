"""Write a command's document to standard output, or to the file that `--output` names."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from orchestrator.errors import InputError
from orchestrator.files import write_atomically

_SUFFIXES = {".md": "md", ".html": "html", ".htm": "html", ".csv": "csv", ".json": "json", ".xml": "junit"}

option = click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the result to FILE.",
)


def format_of(output: Path | None, default: str = "text") -> str:
    return _SUFFIXES.get(output.suffix.lower() if output else "", default)


def deliver(text: str, format: str, output: Path | None) -> None:
    if output is None or output == Path("-"):
        # Text suits the terminal. The other formats are UTF-8 wherever they go.
        encoding = sys.stdout.encoding if format == "text" else "utf-8"
        click.echo(text.encode(encoding, errors="replace"), nl=False)
        return
    try:
        if output.is_symlink() or (output.exists() and not output.is_file()):  # such as /dev/stdout
            output.write_text(text, encoding="utf-8")
        else:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(output, text)
    except OSError as error:
        raise InputError(f"Can't write {output}: {error.strerror}.", "Choose another --output.") from error
    click.echo(f"Wrote {output}", err=True)
