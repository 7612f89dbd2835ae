"""Runs the interconnect's benchmarks over gloo, sound and with each planted fault, in one launch.

Usage: faulty_links.py JOBS.json OUTPUT_FOLDER. It leaves a results folder for each benchmark and fault.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch.distributed as dist


def sound(call, received, sent):
    call(received, sent)


def one_value_off(call, received, sent):
    call(received, sent)
    if dist.get_rank() == 1 and len(received) > 2**16:
        received[-1] += 1


def nothing_arrives(call, received, sent):
    copy = received.clone()
    call(copy, copy if received.data_ptr() == sent.data_ptr() else sent)


def misplaced(call, received, sent):
    call(received, sent)
    received.copy_(received.roll(2**16))


def one_rank_sends_zeros(call, received, sent):
    call(received, sent.zero_() if dist.get_rank() == 2 else sent)


FAULTS = {
    each.__name__: each for each in (sound, one_value_off, nothing_arrives, misplaced, one_rank_sends_zeros)
}


def planted(fault):
    import collectives

    def faulty(each):
        return dataclasses.replace(each, call=lambda *buffers: fault(each.call, *buffers))

    return mock.patch.dict(
        collectives.COLLECTIVES, {k: faulty(v) for k, v in collectives.COLLECTIVES.items()}
    )


def planted_in_pairs(fault, send=dist.send, receive=dist.recv):
    return mock.patch.multiple(
        dist,
        send=lambda message, to: send(
            message * (fault is not one_rank_sends_zeros or dist.get_rank() != 2), to
        ),
        recv=lambda message, source: fault(lambda into, _: receive(into, source), message, message),
    )


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    import main

    from orchestrator.harness import Job, Measure

    dist.init_process_group("gloo")
    for benchmark, args in json.loads(Path(sys.argv[1]).read_text()).items():
        for name, fault in FAULTS.items():
            os.environ["ORCH_RESULTS"] = folder = f"{sys.argv[2]}/{benchmark}/{name}"
            Path(folder).mkdir(parents=True, exist_ok=True)
            with planted(fault), planted_in_pairs(fault):
                main.main(Job(benchmark=benchmark, args=args, seed=0, measure=Measure(steps=2)))
