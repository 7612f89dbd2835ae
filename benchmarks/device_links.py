"""How often the device matrix names a slow link, and nothing else: `python -m benchmarks.device_links`.

It simulates single nodes of common designs. The rates are made up, in about the proportions of real ones.
"""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from orchestrator.hardware.machine import SWITCH, Device
from orchestrator.results.device_links import Link, NodeLinks, judged, link_faults
from orchestrator.results.device_routes import routes
from orchestrator.schema.summary import DeviceLinkFault

NOISE = 0.02
SEEDS = 500
Rate = Callable[[int, int], float]


class Design(NamedTuple):
    devices: list[Device]
    rate: Rate


def address(index: int) -> str:
    return f"0000:{0x10 + index:02x}:00.0"


def gpu(index: int, **fields: Any) -> Device:
    return Device(
        arch="cuda", index=index, id=f"GPU-{index}", name="Card", pci_address=address(index), **fields
    )


def slot(index: int) -> dict[str, Any]:
    """Return a card's place in a server with two sockets, each with two PCIe switches of two cards."""
    path = f"pci0000:{index // 2:02x}/root{index // 2}/switch{index // 2}/port{index}"
    return {"pci_path": path, "numa_node": index // 4, "numa_distances": (10, 21) if index < 4 else (21, 10)}


def over_pcie(a: int, b: int) -> float:
    return 26 if a // 2 == b // 2 else 18 if a // 4 == b // 4 else 11


def meshed(links: Callable[[int, int], int], elsewhere: Rate = over_pcie) -> Design:
    """Return eight cards with this many peer links between each two."""
    peers = [tuple((address(b), links(a, b)) for b in range(8) if a != b and links(a, b)) for a in range(8)]
    devices = [gpu(a, peers=peers[a], **slot(a)) for a in range(8)]
    return Design(devices, lambda a, b: 22 * links(a, b) or elsewhere(a, b))


HIDDEN = "Those 8, in a virtual machine that hides their places"
DESIGNS = {
    "NVSwitch, 8": Design([gpu(n, peers=((SWITCH, 18),), **slot(n)) for n in range(8)], lambda a, b: 370),
    "NVSwitch, 4": Design([gpu(n, peers=((SWITCH, 18),), **slot(n)) for n in range(4)], lambda a, b: 370),
    "Full mesh, 8": meshed(lambda a, b: 2),
    "Cube mesh, 8": meshed(
        lambda a, b: {1: 1, 2: 1, 3: 2, 4: 2}.get(a ^ b, 0), lambda a, b: 6 + 4 * min(a, b)
    ),
    "Bridged pairs on two sockets, 8": meshed(lambda a, b: 12 * (a ^ b == 1)),
    "PCIe on two sockets, 8": Design([gpu(n, **slot(n)) for n in range(8)], over_pcie),
    "Five of those 8": Design([gpu(n, **slot(n)) for n in range(5)], over_pcie),
    HIDDEN: Design([gpu(n) for n in range(8)], over_pcie),
}


def simulate(design: Design, *speeds: Rate, seed: int = 0) -> tuple[DeviceLinkFault, ...]:
    """Return the faults of nodes of one design, given a factor on each node's rates."""
    chance = random.Random(seed)

    def links(speed: Rate) -> dict[tuple[int, int], Link]:
        return {
            pair: Link(route, design.rate(*pair) * speed(*pair) * math.exp(chance.gauss(0, NOISE)))
            for pair, route in routes(design.devices).items()
        }

    nodes = [NodeLinks(f"node{n}", design.devices, links(speed)) for n, speed in enumerate(speeds)]
    return link_faults(judged(nodes))


def sound(a: int, b: int) -> float:
    return 1


def slow_link(a: int, b: int) -> float:
    return 0.5 if {a, b} == {0, 2} else 1


def slow_device(a: int, b: int) -> float:
    return 0.5 if 1 in (a, b) else 1


def is_right(design: Design, speed: Rate, seed: int) -> bool:
    """Return whether just what is slow is named: nothing, the link between GPUs 0 and 2, or GPU 1."""
    named = [
        (f.device, f.others[0] if len(f.others) == 1 else None) for f in simulate(design, speed, seed=seed)
    ]
    expected: dict[Rate, object] = {
        sound: [],
        slow_link: [("GPU 0", "GPU 2")],
        slow_device: [("GPU 1", None)],
    }
    return named == expected[speed]


def main() -> None:
    print("| Design | Sound | One link at half rate | One device at half rate |\n|---|---|---|---|")
    for name, design in DESIGNS.items():
        counts = (
            sum(is_right(design, s, seed) for seed in range(SEEDS)) for s in (sound, slow_link, slow_device)
        )
        print(f"| {name} | {' | '.join(f'{count / SEEDS:.1%}' for count in counts)} |")


if __name__ == "__main__":
    main()
