"""Run a function in a process of its own. The process is forked, because factories are often closures."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar

import psutil

from orchestrator.errors import OrchError
from orchestrator.tools.dataloader.errors import LoaderError

T = TypeVar("T")
_OMP_PAUSE_HARD = 2


def in_fresh_process(name: str, work: Callable[[], T]) -> T:
    """Call `work` in a forked process, and return its result or raise its failure as an OrchError.

    Any process that the work starts is ended with it.
    """
    _flush()
    _pause_openmp()
    # A file, since the loader's workers would inherit a pipe and keep it open.
    with tempfile.TemporaryFile() as answer:
        if (pid := os.fork()) == 0:
            _child(name, work, answer)
        try:
            exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        if exit_code or not answer.seek(0, os.SEEK_END):
            how = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
            hint = "It may have run out of memory." if exit_code == -signal.SIGKILL else ""
            raise LoaderError(f"{name}: the loader's process ended with {how}.", hint)
        answer.seek(0)
        outcome = pickle.load(answer)
    if isinstance(outcome, OrchError):
        raise outcome
    return outcome


def attempt(name: str, work: Callable[[], T]) -> T:
    """Call `work`, and turn a failure in the user's code into an error that shows its traceback."""
    try:
        return work()
    except OrchError:
        raise
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("orchestrator."):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        raise LoaderError(f"{name} failed.\n{text}") from error


def _child(name: str, work: Callable[[], object], answer: IO[bytes]) -> NoReturn:
    exit_code = 1
    try:
        os.setpgid(0, 0)
        try:
            outcome = attempt(name, work)
        except OrchError as error:
            outcome = error
        pickle.dump(outcome, answer)
        answer.flush()
        _flush()
        exit_code = 0
    finally:
        os._exit(exit_code)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _pause_openmp() -> None:
    """End the threads of GNU OpenMP, which torch uses, because a forked child would otherwise hang."""
    mapped = [region.path for region in psutil.Process().memory_maps()] if psutil.LINUX else []
    for path in mapped:
        if "/libgomp" in path:
            with contextlib.suppress(OSError, AttributeError):
                ctypes.CDLL(path).omp_pause_resource_all(_OMP_PAUSE_HARD)
