"""Workers make batches as fast as they can, and the meter counts them.

Batches stay in their workers. On a large machine the pipe to one process would otherwise set the rate.
"""

from __future__ import annotations

import multiprocessing
import resource
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

import pictures
import sparse
from shard import Corrupt, Shard, write_back

from orchestrator.harness import Job
from orchestrator.harness.datasets import data_folder

SOURCES = {"jpegs": pictures.batches, "sparse": sparse.batches}
BLOCK_KIB = 0.5


def work(shard: Shard, pipe: Connection) -> None:
    """For each batch, send how much was read from storage to make it."""
    blocks = 0
    try:
        for _ in SOURCES[shard.job.args["source"]](shard):
            before, blocks = blocks, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
            pipe.send((blocks - before) * BLOCK_KIB)
    except Corrupt as error:
        pipe.send(error)


def reports(job: Job, workers: int) -> Iterator[float]:
    context = multiprocessing.get_context("fork")
    pipes = []
    for index in range(workers):
        ours, theirs = context.Pipe(duplex=False)
        context.Process(target=work, args=(Shard(job, index, workers), theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    while True:
        ready: list[Any] = wait(pipes)
        for pipe in ready:
            try:
                report = pipe.recv()
            except EOFError:
                raise SystemExit("A loader worker died. Its error, if it had one, is above.") from None
            if isinstance(report, Corrupt):
                raise report
            yield report


def main(job: Job) -> None:
    size = job.args["batch_size"]
    workers = job.args["workers"] or job.threads * max(1, len(job.device_ids))
    job.record(workers=workers)
    write_back(data_folder(job))
    read_kib = reports(job, workers)
    try:
        with job.meter() as meter:
            while meter.running:
                meter.step(units=size, metrics={"storage_kib_per_sample": next(read_kib) / size})
        job.check("data-intact", True)
    except Corrupt as error:
        job.check("data-intact", False, str(error))


if __name__ == "__main__":
    main(Job.load())
