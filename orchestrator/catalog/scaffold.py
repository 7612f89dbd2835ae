"""Write a new workload from a template, for `orch new`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from orchestrator.catalog.catalog import WORKLOAD_NAME, Catalog
from orchestrator.catalog.secret_args import refuse_secrets
from orchestrator.catalog.workload import DEFINITION, image_name
from orchestrator.errors import InputError

_TEMPLATES = Path(__file__).with_name("templates")
STACKS = ("torch", "python")


def write_workload(folder: Path, stack: str) -> None:
    """Create a folder with a workload.yaml and a main.py that run as they are."""
    _write(folder, stack, (DEFINITION, "main.py"))


def write_image_workload(folder: Path, image: str, command: Sequence[str], workdir: str = "") -> None:
    """Create a folder with a workload.yaml that runs a command in someone else's image."""
    try:
        refuse_secrets(tuple(command))
    except ValueError as error:
        raise InputError(f"The command: {error}") from None
    _write(
        folder,
        "image",
        (DEFINITION,),
        image=json.dumps(image),
        command=json.dumps(list(command or ["/path/to/the/tool"]), ensure_ascii=False),
        workdir=f"workdir: {json.dumps(workdir, ensure_ascii=False)}\n" if workdir.strip("/") else "",
    )


def checked_image(reference: str) -> str:
    """Return the name that `--image` gives, or raise InputError."""
    try:
        return image_name(reference)
    except ValueError as error:
        raise InputError(f"--image: {error}") from None


def name_of_image(image: str) -> str:
    """Return the workload's name that an image suggests, such as `stream` for tools/stream:5.10."""
    return "-".join(re.findall(r"[a-z0-9]+", re.split("[:@]", image.rpartition("/")[2])[0].lower()))


def _write(folder: Path, kind: str, files: Sequence[str], **values: str) -> None:
    name, catalog = folder.name, Catalog.load()
    if not WORKLOAD_NAME.fullmatch(name):
        raise InputError(f"{name!r} can't name an image.", "Use letters and digits, joined by single dashes.")
    if name.lower() in {taken.lower() for taken in (*catalog.workloads, *catalog.entries)}:
        raise InputError(f"The catalog already has {name!r}.", "Choose another name.")
    if folder.exists():
        raise InputError(f"{folder} already exists.", "Choose another name, or remove it.")
    folder.mkdir(parents=True)
    for file in files:
        template = Template((_TEMPLATES / f"{kind}.{file}.in").read_text())
        (folder / file).write_text(template.substitute(values, name=name), encoding="utf-8")
