"""Track what changed in a fleet: drivers, images and benchmarks, and the cards that moved or were replaced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.history.model import FleetEvent
from orchestrator.analysis.history.series import Fleet
from orchestrator.analysis.history.snapshot import SeriesKey, Setup, Subject
from orchestrator.results.fingerprints import changed_parts
from orchestrator.terminal import some

BREAK = "break"


@dataclass
class Inventory:
    """What became of the fleet's cards and software."""

    events: list[FleetEvent] = field(default_factory=list)
    cards: dict[str, Subject] = field(default_factory=dict)
    """Each device as it was last seen, by id."""
    predecessors: dict[str, str] = field(default_factory=dict)
    """For a card, the id of the one whose slot it took."""
    retired: dict[str, int] = field(default_factory=dict)
    """For a card that was replaced and not seen again, the run that first lacked it."""


@dataclass(frozen=True)
class _Change:
    what: str
    text: str
    node: str
    benchmark: str | None = None
    values: tuple[str, str] | None = None


def changed_facts(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Return each fact that differs, with both values. One that either run did not record has not changed."""
    return [(what, before[what], now) for what, now in after.items() if before.get(what, now) != now]


def take_inventory(fleet: Fleet) -> Inventory:
    """Compare each node's run with its last, and merge the changes that several nodes had in one round."""
    tracker = _Tracker()
    last_setup: dict[str, Setup] = {}
    merged: dict[tuple[int, str, str], list[tuple[int, _Change]]] = defaultdict(list)
    for position, snapshot in enumerate(fleet.snapshots):
        setup = snapshot.setup
        if all(last_setup.get(node) is setup for node in setup.nodes):
            continue
        last_setup.update(dict.fromkeys(setup.nodes, setup))
        for change in (*tracker.hardware(setup.devices, position), *tracker.software(setup)):
            merged[fleet.round_of[position], change.what, change.text].append((position, change))
    for (_, what, text), changes in merged.items():
        first = fleet.snapshots[changes[0][0]]
        tracker.inventory.events.append(
            FleetEvent(
                unix_seconds=first.unix_seconds,
                run=first.run_id,
                what=what,
                text=text,
                values=changes[0][1].values,
                nodes=tuple(sorted({change.node for _, change in changes})),
                benchmarks=tuple(sorted({change.benchmark for _, change in changes if change.benchmark})),
            )
        )
    return tracker.inventory


class _Tracker:
    """The last known state of each card, slot and benchmark."""

    def __init__(self) -> None:
        self.inventory = Inventory()
        self._cards = self.inventory.cards
        self._slots: dict[tuple[str, str], str] = {}
        self._software: dict[tuple[str, str], Mapping[str, str]] = {}
        self._parts: dict[str, dict[str, str]] = {}
        self._keys: dict[tuple[str, str], list[SeriesKey]] = defaultdict(list)

    def hardware(self, devices: Sequence[Subject], position: int) -> Iterator[_Change]:
        """Yield what changed in these devices and their slots since each was last seen."""
        here = {device.id for device in devices}
        for device in devices:
            was, old = self._cards.get(device.id), self._slots.get((device.node, device.slot), device.id)
            if was and was.node != device.node:
                yield _Change(
                    "card moved", f"card {device.id} moved from {was.label} to {device.label}", device.node
                )
            elif was:
                for what, before, after in changed_facts(was.facts, device.facts):
                    yield _Change(what, f"{what} {before} -> {after}", device.node, values=(before, after))
            if old not in here and self._cards[old].node == device.node:
                self.inventory.retired[old] = position
                if not was:
                    self.inventory.predecessors[device.id] = old
                    yield _Change(
                        "card replaced", f"{device.label} replaced: {old} -> {device.id}", device.node
                    )
            self.inventory.retired.pop(device.id, None)
            self._cards[device.id], self._slots[device.node, device.slot] = device, device.id

    def software(self, setup: Setup) -> Iterator[_Change]:
        """Yield the breaks, and the changes of image and settings, since each node last ran each benchmark."""
        self._parts |= setup.fingerprint_parts
        for column in (column for column in setup.columns if column.key.primary):
            key, now = column.key, setup.software.get(column.key.benchmark, {})
            for node in dict.fromkeys(setup.subjects[position].node for position in column.subjects):
                seen, was = self._keys[node, key.benchmark], self._software.get((node, key.benchmark), now)
                if key not in seen:
                    if seen and (differences := self._differences(seen[-1], key)):
                        yield _Change(BREAK, f"break: {differences}", node, key.benchmark)
                    seen.append(key)
                for what, before, after in changed_facts(was, now) if was is not now else ():
                    if what != "precision" and not what.startswith("package "):
                        yield _Change(
                            what, f"{what} {before} -> {after}", node, key.benchmark, (before, after)
                        )
                self._software[node, key.benchmark] = now

    def _differences(self, before: SeriesKey, after: SeriesKey) -> str:
        names = (
            "setting",
            "fingerprint",
            "model",
            "method",
            "timing",
            "metric",
            "unit",
            "better",
            "definition",
        )
        was, now = ({name: str(getattr(key, name)) for name in names} for key in (before, after))
        texts = {what: f"{what} {old} -> {new}" for what, old, new in changed_facts(was, now)}
        if parts := changed_parts(*(self._parts.get(key.fingerprint, {}) for key in (after, before))):
            texts["fingerprint"] = f"new fingerprint ({parts})"
        return some(list(texts.values()))
