"""As `first_rank`, and adds the fact `step_costs`: for each meter, a step's processor time and its roofline.

After the warm-up, steps are timed, and then one more is counted. A loader's first batch is served over and
over, since real runs leave loading to other processes. `ORCH_TEST_PROFILE` names a file for a profile of a step.
"""

import contextlib
import cProfile
import itertools
import os
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from orchestrator.harness.pytorch import tuning
from tests.standins.roofline import Roofline, follow_graphs_and_triton
from tests.workloads import first_rank

WARM_STEPS, LEAST_STEPS, MOST_STEPS, ENOUGH_SECONDS = 2, 5, 30, 1.0

costs = []


class CostingMeter(first_rank.WatchedMeter):
    def __enter__(self):
        self._stages = self._cost()
        return super().__enter__()

    def step(self, *args, **kwargs):
        super().step(*args, **kwargs)
        self.running = next(self._stages, False)

    def _cost(self):
        """Each `yield` lets the program take one step."""
        yield from [True] * (WARM_STEPS - 1)
        seconds, waits_before = [], first_rank.waits.total()
        with undisturbed():
            while len(seconds) < LEAST_STEPS or (sum(seconds) < ENOUGH_SECONDS and len(seconds) < MOST_STEPS):
                start = time.process_time()
                yield True
                seconds.append(time.process_time() - start)
        waits = (first_rank.waits.total() - waits_before) / len(seconds)
        if path := os.environ.get("ORCH_TEST_PROFILE"):
            # The profiler sees only this thread, so the backward pass must run in it.
            with (
                torch.autograd.set_multithreading_enabled(False),
                cProfile.Profile(time.thread_time) as profile,
            ):
                yield True
            profile.dump_stats(path)
        with Roofline() as roofline:
            yield True
        # Other programs lengthen even processor time, through the caches that they share, and never shorten it.
        host = {"host_seconds": min(seconds), "waits": waits}
        costs.append({"case": self._case, **host, "seconds": roofline.seconds, "calls": roofline.calls})


@contextlib.contextmanager
def undisturbed():
    """Keep the core for these few seconds, if this user may. A program that takes turns finds its caches cold."""

    def schedule(policy):
        priority = os.sched_param(os.sched_get_priority_min(policy))
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(PermissionError, ProcessLookupError):
                os.sched_setscheduler(int(thread.name), policy, priority)

    schedule(os.SCHED_RR)
    yield
    schedule(os.SCHED_OTHER)


def roofline_seconds(device, candidate):
    """Here all kernels are equally fast, so of a setting's candidates, the one with the lowest roofline is taken."""
    work = candidate()
    work()
    with Roofline() as roofline:
        work()
    return roofline.seconds.total()


def first_batch_forever(loader, batches=DataLoader.__iter__):
    return itertools.repeat(next(batches(loader)))


if __name__ == "__main__":
    DataLoader.__iter__ = first_batch_forever
    tuning._seconds = roofline_seconds
    follow_graphs_and_triton()
    first_rank.run(CostingMeter)
    first_rank.job.record(step_costs=costs)
