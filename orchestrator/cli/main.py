"""Define the entry point, which loads only the command that was asked for and catches every error once."""

from __future__ import annotations

import atexit
import errno
import gc
import os
import signal
import sys
from importlib import import_module
from types import FrameType

import click

from orchestrator import __version__
from orchestrator.cli.commands import ALIASES, COMMANDS
from orchestrator.errors import STOP_SIGNALS, Interrupted, OrchError, UnknownNameError


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        name = ALIASES.get(cmd_name, cmd_name)
        if name not in COMMANDS:
            raise UnknownNameError("command", name, COMMANDS)
        return import_module(f"orchestrator.cli.{name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="orch")
@click.option("--debug", is_flag=True, expose_value=False, help="Show a traceback with an error.")
def orch() -> None:
    """Benchmark ML hardware with real workloads, in containers."""


def main() -> None:
    """Run the command line, and turn any error into a message and an exit code."""
    _mend_streams()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it reads every installed package's metadata
    # orch makes little cyclic garbage. Looking for it at Python's usual rate, and at exit, takes a tenth of a command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, _interrupt)
    try:
        orch(prog_name="orch")
    except (OrchError, Interrupted, OSError) as error:
        if "--debug" in sys.argv[1:2]:
            raise
        message, exit_code = _explain(error)
        try:
            click.echo(message, err=True)
        except OSError:  # the terminal is gone, and Python's own last flush would change the exit code
            os._exit(exit_code)
        sys.exit(exit_code)


def _mend_streams() -> None:
    """Make output harmless where a stream is closed, as by `2>&-`, or can't encode a path."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if (stream := getattr(sys, name)) is None:  # this takes the lowest free descriptor, which is its own
            setattr(sys, name, stream := open(os.devnull, mode))  # noqa: SIM115, PTH123
            os.set_inheritable(stream.fileno(), True)
        if mode == "w":
            stream.reconfigure(errors="backslashreplace")


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise Interrupted(number)


def _explain(error: OrchError | Interrupted | OSError) -> tuple[str, int]:
    if isinstance(error, Interrupted):
        return str(error), error.exit_code
    if isinstance(error, OrchError):
        return f"Error: {error}", error.exit_code
    where = f": {error.filename}" if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = (
        "Free some space; `orch run --resume` goes on with a run."
        if full
        else "`orch --debug ...` shows where."
    )
    return f"Error: {error.strerror or error}{where}. {remedy}", 3
