"""Reach nodes with the user's own ssh and its configuration. Host keys are checked as that says."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from orchestrator.backends.nodes.route import Route
from orchestrator.errors import InputError
from orchestrator.schema.fields import OneOrMore, UserModel, Word
from orchestrator.schema.yaml_file import read_model

# Nobody could answer a prompt, and a dead peer must not be waited for.
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
    "LogLevel=ERROR",
)

# The full stop keeps the shell from dropping a word's last newlines.
_UNESCAPE = 'for word do shift; word=$(printf %b. "$word"); set -- "$@" "${word%.}"; done; exec "$@"'


@dataclass(frozen=True)
class Ssh(Route):
    """The route to one host over ssh."""

    name: str
    destination: str
    options: tuple[str, ...] = ()
    remedy = "`ssh HOST true` must work with no prompt"

    def __post_init__(self) -> None:
        try:
            _destination(self.destination)
        except ValueError as error:
            raise InputError(str(error)) from None

    def wrap(self, command: Sequence[str]) -> list[str]:
        options = [*self.options, *(word for option in _OPTIONS for word in ("-o", option))]
        return ["ssh", "-T", *options, "--", self.destination, shell_line(command)]


def shell_line(command: Sequence[str]) -> str:
    """Return a line on which sh, bash, zsh, tcsh and fish all start `command`, with no shell left in between.

    ssh hands the login shell one line. No way to quote a newline suits them all, so sh puts those back.
    """
    if any("\n" in word for word in command):
        escaped = (word.replace("\\", "\\\\").replace("\n", "\\n") for word in command)
        command = ["sh", "-c", _UNESCAPE, "sh", *escaped]
    return " ".join(["exec", *map(_quoted, command)])


def _quoted(word: str) -> str:
    """Quote a word. Even between single quotes, tcsh acts on `!` and fish on a backslash."""
    return "'" + re.sub(r"['!\\]", lambda found: f"'\\{found[0]}'", word) + "'"


def _destination(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.@-]*@)?[\w:][\w.:%-]*", text, re.ASCII):
        raise ValueError(f"{text!r} is not a host. Write NAME, ADDRESS or USER@NAME.")
    return text


class SystemNode(UserModel):
    ip: Annotated[Word, AfterValidator(_destination)]
    name: Word | None = None
    user: Word | None = None
    main: bool = False
    sshport: Annotated[int, Field(ge=1, le=65535)] | None = None
    port: Any = None
    """milabench's rendezvous port. orch finds a free one."""
    hostname: Any = None


class System(UserModel):
    nodes: Annotated[OneOrMore[SystemNode], Field(min_length=1)]
    sshkey: Word | None = None
    arch: Word | None = None
    docker: Any = None
    docker_image: Any = None
    options: Any = None
    gpu: Any = None


class SystemFile(UserModel):
    """A list of nodes in the form of milabench's system.yaml."""

    system: System
    multirun: Any = None

    @property
    def ignored(self) -> list[str]:
        given = {*self.model_fields_set, *self.system.model_fields_set}
        given |= {key for node in self.system.nodes for key in node.model_fields_set}
        return sorted(given & {"multirun", "docker", "docker_image", "options", "gpu", "port", "hostname"})


def read_system(path: Path, options: tuple[str, ...]) -> tuple[list[Ssh], SystemFile]:
    """Read a system file into routes. The main node comes first, and so holds rank 0."""
    file = read_model(path, SystemFile)
    if file.system.sshkey:
        options += ("-i", str(path.parent / Path(file.system.sshkey).expanduser()))
    routes = [
        Ssh(
            node.name or node.ip,
            f"{node.user}@{node.ip}" if node.user else node.ip,
            (*options, "-p", str(node.sshport)) if node.sshport else options,
        )
        for node in sorted(file.system.nodes, key=lambda node: not node.main)
    ]
    names = [route.name for route in routes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}: two nodes are called {twice[0]}.", "Give each a `name` of its own.")
    return routes, file
