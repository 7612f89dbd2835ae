"""Define every error that a user can see. `cli.main` catches them once, prints them and exits with their code."""

from __future__ import annotations

import difflib
import signal
from collections.abc import Iterable, Sequence

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class OrchError(Exception):
    """What went wrong, and what to do about it."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        if "\n" in self.cause or not self.remedy:
            return f"{self.cause}\n{self.remedy}".strip()
        # A cause may end with another program's words, which have no full stop.
        stop = "" if self.cause.endswith((".", "?", "!")) else "."
        return f"{self.cause}{stop} {self.remedy}"


class BuildError(OrchError):
    """An image, an environment, a lock or a data set could not be made."""


class InputError(OrchError):
    """An option, or a file that the user gave, is wrong."""

    exit_code = 2


class UnknownNameError(InputError):
    """A name that matches nothing, with the nearest ones that do."""

    def __init__(self, what: str, name: str, choices: Iterable[str], otherwise: str = "") -> None:
        super().__init__(f"There is no {what} {name!r}.", suggestion(name, choices, otherwise))


class NotReadyError(OrchError):
    """The machine lacks something that the command needs."""

    exit_code = 3


class Interrupted(BaseException):
    """A signal asked orch to stop. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.exit_code = 128 + number


def suggestion(name: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return a sentence with the choices nearest to a mistyped name, or with all of them when none is near."""
    known = sorted(set(choices))
    nearest = difflib.get_close_matches(name.lower(), known, n=3, cutoff=0.6)
    nearest = nearest or [choice for choice in known if name and name.lower() in choice][:3]
    if nearest:
        return f"Did you mean {' or '.join(nearest)}?"
    return otherwise or (f"The choices are {', '.join(known)}." if known else "")


def refuse_if(differences: Sequence[str], refusal: str, remedy: str) -> None:
    """Raise InputError with a line for each of the differences, if there are any."""
    if differences:
        raise InputError("\n".join([f"{refusal}:", *(f"  {each}" for each in differences)]), remedy)
