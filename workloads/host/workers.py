"""Processes that move bytes side by side, while the meter counts what they report."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Event
from typing import Any, Protocol

from orchestrator.harness import Job

READY, DONE = "ready", "done"


class CheckFailedError(Exception):
    """A worker found that the result can't be trusted."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(check, detail)
        self.check, self.detail = check, detail


class Worker(Protocol):
    """One process's part. Only `steps` is timed."""

    def prepare(self) -> None: ...

    def steps(self) -> Iterator[int]:
        """Move bytes without end, and yield how many after each step."""

    def finish(self) -> None:
        """Check the result, and raise CheckFailedError if it is wrong."""


def run(job: Job, workers: Sequence[Worker]) -> None:
    """Measure the workers' total rate. Raises CheckFailedError."""
    context = multiprocessing.get_context("fork")
    go, stop = context.Event(), context.Event()
    pipes, processes = [], []
    job.record(workers=len(workers))
    try:
        for worker in workers:
            ours, theirs = context.Pipe(duplex=False)
            processes.append(context.Process(target=_work, args=(worker, theirs, go, stop), daemon=True))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        _await(READY, pipes)
        reports = _reports(pipes)
        with job.meter() as meter:
            go.set()  # not before: nothing that the meter counts may have begun outside its time
            while meter.running:
                meter.step(units=next(reports)[1] / 1e9)
        stop.set()
        _await(DONE, pipes)
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def _work(worker: Worker, pipe: Connection, go: Event, stop: Event) -> None:
    try:
        worker.prepare()
        pipe.send(READY)
        go.wait()
        for moved in worker.steps():
            pipe.send(moved)
            if stop.is_set():
                break
        worker.finish()
        pipe.send(DONE)
    except (CheckFailedError, SystemExit) as error:
        pipe.send(error)
    except OSError as error:
        pipe.send(SystemExit(f"A worker failed: {error}"))


def _await(word: str, pipes: Sequence[Connection]) -> None:
    """Return when every worker has said this word."""
    pending = list(pipes)
    for pipe, report in _reports(pending):
        if report == word:
            pending.remove(pipe)


def _reports(pipes: list[Connection]) -> Iterator[tuple[Connection, Any]]:
    while pipes:
        ready: list[Any] = wait(pipes)
        for pipe in ready:
            try:
                report = pipe.recv()
            except EOFError:
                raise SystemExit("A worker died. Its error, if it had one, is above.") from None
            if isinstance(report, BaseException):
                raise report
            yield pipe, report
