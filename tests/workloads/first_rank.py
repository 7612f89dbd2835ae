"""Runs a workload's program on the stand-in for CUDA, as rank 0 of `WORLD_SIZE`, whose others are imaginary.

It adds three facts: `waits`, the lines at which timed steps made the host wait for the device, and `most_mib`
and `most_reserved_mib`, the allocator's peaks over the whole program.
"""

import runpy
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from orchestrator.harness import Job, meter, ranks

job = Job.load()
waits, waits_of_step, peaks = Counter(), [], []


class WatchedMeter(meter.Meter):
    def step(self, *args, **kwargs):
        torch.cuda.set_sync_debug_mode("warn")  # not before, as a first step may set things up
        super().step(*args, **kwargs)
        waits.update(waits_of_step)
        waits_of_step.clear()

    def __exit__(self, *error):
        torch.cuda.set_sync_debug_mode("default")
        super().__exit__(*error)


def note_wait(message, category, filename, line, *_):
    if "called a synchronizing CUDA operation" in str(message):
        waits_of_step.append(f"{'/'.join(Path(filename).parts[-2:])}:{line}")


def peak_mib():
    return torch.cuda.max_memory_allocated() / 2**20, torch.cuda.max_memory_reserved() / 2**20


def reset_peak(reset=torch.cuda.reset_peak_memory_stats):
    peaks.append(peak_mib())
    reset()


def gather_objects(values, value, **_):
    """torch's own would need a kernel to compute their sizes."""
    values[:] = [value] * len(values)


def run(meter_class):
    meter.Meter, meter.find_ranks = meter_class, lambda _: ranks.Alone()
    sys.modules[Job.__module__].Meter = meter_class
    torch.cuda.reset_peak_memory_stats = reset_peak
    dist.all_gather_object = gather_objects
    dist.init_process_group = partial(
        dist.init_process_group, store=dist.HashStore(), rank=0, world_size=job.world_size
    )
    warnings.filterwarnings("always", "called a synchronizing")
    warnings.showwarning = note_wait

    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
    allocated, reserved = map(max, zip(*peaks, peak_mib(), strict=True))
    job.record(waits=waits, most_mib=allocated, most_reserved_mib=reserved)


if __name__ == "__main__":
    run(WatchedMeter)
