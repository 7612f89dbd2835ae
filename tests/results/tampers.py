"""Change a simulated launch's samples, through the `tamper` argument of `write_run`."""

import math
import random


def latencies(typical, slower=None, each=15, spread=0.02):
    """Return a `tamper` that adds observations of `wait`. `slower` has a factor by slot. Warm-up is far slower."""

    def tamper(draft):
        chance = random.Random(f"{draft.job['run_id']} {draft.job['launch']}")
        for step, sample in enumerate(draft.samples):
            level = typical * (slower or {}).get(draft.slot, 1) * (1 if step else 50)
            sample["observations"] = {"wait": [level * chance.lognormvariate(0, spread) for _ in range(each)]}

    return tamper


def drooping(heat_steps, droop=0.08, steps=25):
    """Return a `tamper` for a card that starts `droop` too fast, and loses that with a time constant of `steps`."""

    def tamper(draft):
        for step, sample in enumerate(draft.samples):
            sample["units"] *= 1 + droop * math.exp(-step / steps)
            sample["phase"] = "heat" if step < heat_steps else "measure"

    return tamper


def sweep(cases=(1, 8, 64)):
    """Return a `tamper` that writes cases. Each has a slow first step, and is faster than the one before."""

    def tamper(draft):
        chance = random.Random(draft.repeat)
        draft.samples = [
            {
                "units": case if step else case / 50,
                "seconds": 0.1,
                "case": case,
                "observations": {"wait": [case * (1 if step else 99) + chance.random() for _ in range(25)]},
            }
            for case in cases
            for step in range(21)
        ]

    return tamper
