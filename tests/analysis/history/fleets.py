"""Simulate fleets, as the snapshots that real runs are reduced to. All the rest is the real code.

fleet = SimulatedFleet(seed=1).nights(10)
fleet.slow(0.95, node=3, device=2, firmware="2.0")
fleet.nights(3).history()
"""

import math

import numpy as np

from orchestrator.analysis.history.analyze import analyze
from orchestrator.analysis.history.figures import SINGLE_TRIAL_NOISE
from orchestrator.analysis.history.snapshot import (
    Column,
    SeriesKey,
    Setup,
    Snapshot,
    Subject,
)
from orchestrator.schema.metric import RATE

DAY = 86400.0
FIRST_NIGHT = 1_788_228_000.0  # 2026-09-01 02:00 UTC
BENCHMARKS = ("bf16", "fp32", "memory-bandwidth", "resnet50", "bert", "llama", "llm-lora-single", "dimenet")
FACTS = {"driver": "580.65", "kernel": "6.8.0-60", "firmware": "96.00.99", "power limit": "700 W"}


class SimulatedFleet:
    """`noise` is between the runs of a device, and includes `common`, which all devices share on a night.

    With `separate`, each node makes a run of its own. With `one_weather`, the benchmarks share the common noise.
    """

    def __init__(
        self,
        seed=0,
        nodes=32,
        devices=8,
        benchmarks=8,
        noise=0.01,
        common=0.003,
        separate=False,
        one_weather=False,
    ):
        self.random = np.random.default_rng(seed)
        self.shape = (benchmarks, nodes, devices)
        self.common, self.separate, self.one_weather = common, separate, one_weather
        self.own_noise = np.full(self.shape, math.sqrt(noise**2 - common**2))
        self.nodes = [f"node{number:03}" for number in range(nodes)]
        # Sound cards differ, and keep their differences.
        self.rates = 100.0 * (1 + np.arange(benchmarks))[:, None, None] * self._factors(0.01, self.shape)
        self.ids = [[f"GPU-{node:03}-{index}" for index in range(devices)] for node in range(nodes)]
        self.facts = [[dict(FACTS) for _ in range(devices)] for _ in range(nodes)]
        self.celsius = np.full(self.shape, 65.0)
        self.failing = np.zeros(self.shape, dtype=bool)
        self.running = np.ones(self.shape, dtype=bool)
        self.model = "Example X100"
        self.keys = [
            SeriesKey(
                benchmark=name, metric=RATE, unit="items/s", better="higher", model="Example X100",
                setting="standard", fingerprint="f1", method=1, timing="",
            )
            for name in BENCHMARKS[:benchmarks]
        ]  # fmt: skip
        self.night, self.snapshots, self._setups = 0, [], {}

    def slow(self, factor, benchmark=slice(None), node=slice(None), device=slice(None), **facts):
        """Multiply some rates from now on, and change the facts of those devices."""
        self.rates[benchmark, node, device] *= factor
        chosen = np.zeros(self.shape[1:], dtype=bool)
        chosen[node, device] = True
        for at, index in np.argwhere(chosen) if facts else ():
            self.facts[at][index].update({name.replace("_", " "): value for name, value in facts.items()})
            self._setups = {}
        return self

    def swap(self, first, second):
        """Exchange two cards, each given as a node and an index."""
        (a, i), (b, j) = first, second
        self.ids[a][i], self.ids[b][j] = self.ids[b][j], self.ids[a][i]
        self.rates[:, [a, b], [i, j]] = self.rates[:, [b, a], [j, i]]
        return self.changed()

    def changed(self):
        """Forget the cached setups, after an edit to `ids` or `keys`."""
        self._setups = {}
        return self

    def nights(self, count, drift=1.0, **where):
        for _ in range(count):
            self.slow(drift, **where)
            self.run(FIRST_NIGHT + DAY * self.night)
            self.night += 1
        return self

    def run(self, unix_seconds, nodes=None):
        weather = self._factors(self.common, (1 if self.one_weather else self.shape[0], 1, 1))
        values = np.where(
            self.failing, np.nan, self.rates * weather * self._factors(self.own_noise, self.shape)
        )
        celsius = self.celsius + self.random.normal(0, 1, self.shape)
        figures = np.stack(
            [values, np.full(self.shape, SINGLE_TRIAL_NOISE), values * 0.99, values * 1.01, celsius], axis=-1
        )
        nodes = range(self.shape[1]) if nodes is None else nodes
        for number, group in enumerate([[node] for node in nodes] if self.separate else [list(nodes)]):
            ran = np.zeros(self.shape, dtype=bool)
            ran[:, group] = self.running[:, group]
            if ran.any():
                failures = dict.fromkeys(np.flatnonzero(self.failing[ran]).tolist(), "failed: CUDA error")
                name = f"night{self.night}" + (f"-{self.nodes[group[0]]}" if self.separate else "")
                when = unix_seconds + 10 * number
                self.snapshots.append(Snapshot(name, when, self._setup(ran), figures[ran], failures))
        return self

    def history(self, **options):
        return analyze(self.snapshots, **options)

    def _factors(self, spread, shape):
        return np.exp(spread * self.random.standard_normal(shape))

    def _setup(self, ran):
        if ran.tobytes() not in self._setups:
            cards = [tuple(card) for card in np.argwhere(ran.any(0)).tolist()]
            position = {card: at for at, card in enumerate(cards)}
            self._setups[ran.tobytes()] = Setup(
                selection="nightly",
                nodes=tuple(dict.fromkeys(self.nodes[node] for node, _ in cards)),
                subjects=tuple(self._subject(*card) for card in cards),
                columns=tuple(
                    Column(
                        key=key.model_copy(update={"model": self.model}),
                        subjects=[position[tuple(card)] for card in np.argwhere(own).tolist()],
                    )
                    for key, own in zip(self.keys, ran, strict=True)
                    if own.any()
                ),
                software={key.benchmark: {"image": "0123456789ab"} for key in self.keys},
            )
        return self._setups[ran.tobytes()]

    def _subject(self, node, index):
        name, card = self.nodes[node], self.ids[node][index]
        return Subject(
            id=card, kind="device", node=name, label=f"{name} GPU {index}", model=self.model,
            address=f"{name}/{card}", slot=f"GPU {index}", facts={"node": name, **self.facts[node][index]},
        )  # fmt: skip


def sound_nights(seed, nights=1, **options):
    """Count the nights after the first ten on which a sound fleet raises an alarm."""
    fleet = SimulatedFleet(seed, **options).nights(10)
    return sum(fleet.nights(1).history().exit_code for _ in range(nights))


def finds_fleet_step(seed, benchmark=slice(None), cause=True, **options):
    """Return whether a step of 2% is found on its first night, as the fleet's, with its date and only its cause."""
    fleet = SimulatedFleet(seed, **options).nights(10)
    fleet.slow(0.98, benchmark, **({"driver": "590.10"} if cause else {}))
    return any(
        (found.kind, found.scope, found.run.split("-")[0]) == ("step", "fleet", "night10")
        and list(map(str, found.causes)) == ["driver 580.65 -> 590.10"] * cause
        for found in fleet.nights(1).history().standing
    )


def finds_card_step(seed, benchmark=slice(None), cause=True, **options):
    """Return whether a card's step of 5% stands on its third night, as that card's, with its date and sole cause."""
    fleet = SimulatedFleet(seed, **options).nights(10)
    node, device = seed % 32, seed % 7
    fleet.slow(0.95, benchmark, node, device, **({"power_limit": "600 W"} if cause else {}))
    return any(
        (found.kind, found.subjects, found.run.split("-")[0])
        == ("step", (fleet.ids[node][device],), "night10")
        and list(map(str, found.causes)) == ["power limit 700 W -> 600 W"] * cause
        for found in fleet.nights(3).history().standing
    )
