"""Describe the hardware and settings of cards and nodes, and find those that differ from their siblings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from orchestrator.hardware import visibility
from orchestrator.hardware.machine import Device, Machine

MEMORY_TOLERANCE = 0.02
"""Firmware and kernels reserve different amounts. One module of 32 that is missing is more than this."""


class Trait(NamedTuple):
    """Something that changes a card's or a node's speed or safety."""

    name: str
    attribute: str
    wording: str = "{}"
    brief: str = ""
    """The wording of a value in a line that describes the cards, if it belongs there."""
    is_link: bool = False
    as_quoted: Literal["at least", "the same"] | None = None
    """What a delivery must have of the quoted value, if anything."""
    tolerance: float = 0

    def of(self, subject: Device | Machine) -> Any:
        """Return the trait's value, or None if it was not recorded."""
        return getattr(subject, self.attribute)

    def shown(self, value: Any) -> str:
        return self.wording.format(value / 1024 if self.attribute.endswith("_mib") else value)

    def agree(self, value: Any, other: Any) -> bool:
        return abs(value - other) <= self.tolerance * other if self.tolerance else value == other

    def suffices(self, value: Any, quoted: Any) -> bool:
        is_more = value is not None and self.as_quoted == "at least" and value > quoted
        return is_more or (value is not None and self.agree(value, quoted))


MODEL = Trait("model", "card_model")
CARD_TRAITS = (
    Trait("memory", "card_memory_mib", "{:.1f} GiB", tolerance=MEMORY_TOLERANCE),
    Trait("firmware", "firmware", brief="firmware {}"),
    Trait("ECC mode", "ecc_mode", brief="ECC {}", as_quoted="the same"),
    Trait("partition mode", "partition_mode", brief="{}"),
    Trait("power limit", "power_limit_watts", "{:.0f} W", brief="{:.0f} W", as_quoted="at least"),
    Trait("top clock", "max_clock_mhz", "{} MHz", brief="{} MHz", as_quoted="at least", tolerance=0.02),
    Trait("PCIe generation", "pcie_generation", brief="PCIe {}", is_link=True, as_quoted="at least"),
    Trait("PCIe width", "pcie_width", "x{}", brief="x{}", is_link=True, as_quoted="at least"),
    Trait("peer links", "peer_links", brief="{} peer links", is_link=True, as_quoted="at least"),
)
NODE_TRAITS = (
    Trait("CPU", "cpu", as_quoted="the same"),
    Trait("CPU threads", "installed_cpus"),
    Trait("memory", "installed_memory_mib", "{:.0f} GiB", as_quoted="at least", tolerance=MEMORY_TOLERANCE),
    Trait("BIOS", "firmware"),
    Trait("kernel", "kernel"),
    Trait("network ports", "network"),
    Trait("RDMA rate", "rdma_gigabits_per_second", "{:g} Gb/s", is_link=True, as_quoted="at least"),
    Trait("RDMA cards' PCIe lanes", "rdma_pcie_lanes", is_link=True),
    Trait("network firmware", "network_firmware"),
)


class Mismatch(NamedTuple):
    """A trait in which a card or a node is not like most of its siblings."""

    node: str
    device: Device | None
    """The card's first device, or None for the node itself."""
    trait: Trait
    value: Any
    """None if the siblings give a value and this one does not."""
    usual: Any

    @property
    def is_slow_link(self) -> bool:
        return self.trait.is_link and self.value is not None and self.value < self.usual

    def __str__(self) -> str:
        value = "unknown" if self.value is None else self.trait.shown(self.value)
        return f"{self.trait.name} {value}, against {self.trait.shown(self.usual)}"


def mismatches(machines: Mapping[str, Machine]) -> list[Mismatch]:
    """Return how nodes differ from the other nodes, and cards from the other cards of their model."""
    everything = [(name, card) for name, machine in machines.items() for card in cards(machine.devices)]
    by_model = defaultdict(list)
    for name, card in everything:
        by_model[card.card_model].append((name, card))
    found = [odd for trait in NODE_TRAITS for odd in _unlike(trait, list(machines.items()))]
    found += _unlike(MODEL, everything)
    return found + [
        odd for each in by_model.values() for trait in CARD_TRAITS for odd in _unlike(trait, each)
    ]


def shortfalls(node: str, machine: Machine, quoted: Machine) -> Iterator[Mismatch]:
    """Yield where a node has less than a quoted one, or another CPU or ECC mode. Firmware may have moved on since."""
    subjects: list[tuple[Device | Machine, Sequence[Device | Machine], Sequence[Trait]]] = [
        (machine, [quoted], NODE_TRAITS)
    ]
    for card in cards(machine.devices):
        theirs = cards(quoted.devices)
        subjects.append((card, [c for c in theirs if c.card_model == card.card_model] or theirs, CARD_TRAITS))
    for subject, others, traits in subjects:
        for trait in traits:
            value, wanted = trait.of(subject), usual(map(trait.of, others))
            if trait.as_quoted and wanted and not trait.suffices(value, wanted):
                yield Mismatch(node, subject if isinstance(subject, Device) else None, trait, value, wanted)


def cards(devices: Iterable[Device]) -> list[Device]:
    """Return one device for each accelerator card. The parts of a card share its traits."""
    return [parts[0] for parts in visibility.by_card(devices) if parts[0].arch != "cpu"]


def describe_cards(devices: Iterable[Device]) -> str:
    """Return the usual settings and links of some cards in one line, which is empty if none is known."""
    found = cards(devices)
    values = ((trait, usual(map(trait.of, found))) for trait in CARD_TRAITS if trait.brief)
    return ", ".join(trait.brief.format(value) for trait, value in values if value)


def usual(values: Iterable[Any]) -> Any:
    """Return the commonest value. In a tie it is the greater, so that the lesser card is the one named."""
    counts = Counter(value for value in values if value is not None)
    return max(counts, key=lambda value: (counts[value], value), default=None)


def _unlike(trait: Trait, siblings: Sequence[tuple[str, Device | Machine]]) -> Iterator[Mismatch]:
    values = [trait.of(subject) for _, subject in siblings]
    if (common := usual(values)) is None:
        return
    for (node, subject), value in zip(siblings, values, strict=True):
        if value is None or not trait.agree(value, common):
            yield Mismatch(node, subject if isinstance(subject, Device) else None, trait, value, common)
