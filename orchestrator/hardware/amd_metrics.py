"""Parse amdgpu's `gpu_metrics` table, the only file that gives an MI300's energy and throttle reasons.

The layouts are those of `struct gpu_metrics_v1_*` in Linux's kgd_pp_interface.h. Up to 1.8 they are not
extensions of one another. From 1.9 the table describes itself. Any other version gives nothing.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.hardware.vendor import Reading

# The ids of `enum amdgpu_metrics_attr_id`. After the count of cycles come those in which each limit held.
_ENERGY, _CYCLES, _PCIE_REPLAYS, _XGMI_STATUS = 7, 9, 25, 31
_REASONS = ("hardware", "power cap", "thermal", "thermal", "thermal")  # PROCHOT, PPT, socket, regulator, HBM
_RESIDENCIES = range(_CYCLES, _CYCLES + 1 + len(_REASONS))
_TYPES = "BbHhIiQq"
_SELF_DESCRIBING = (1, 9)
_JOULES_PER_COUNT = 2**-16
_NOTABLE_SHARE = 0.1


def _residencies_at(offset: int) -> dict[int, tuple[int, str]]:
    return {attribute: (offset + 4 * position, "I") for position, attribute in enumerate(_RESIDENCIES)}


_LAYOUT_1_7 = {
    _ENERGY: (24, "Q"),
    **_residencies_at(40),
    _PCIE_REPLAYS: (112, "Q"),
    _XGMI_STATUS: (264, "8H"),
}
_LAYOUTS = {
    (1, 4): {_ENERGY: (24, "Q")},
    (1, 5): {_ENERGY: (88, "Q")},
    (1, 6): {_ENERGY: (16, "Q"), **_residencies_at(32), _PCIE_REPLAYS: (104, "Q")},
    (1, 7): _LAYOUT_1_7,
    (1, 8): _LAYOUT_1_7,
}
"""The offset and the struct format of each attribute, by version."""


class Metrics:
    def __init__(self, card: Path) -> None:
        self._file = card / "gpu_metrics"
        self._earlier: list[int] | None = None

    def read(self) -> Reading:
        found = self._attributes()
        [energy] = found.get(_ENERGY, [0])[:1]
        sensors: Reading = {"energy_joules": energy * _JOULES_PER_COUNT} if energy else {}
        if all(attribute in found for attribute in _RESIDENCIES):
            sensors["throttle"] = self._throttle([found[attribute][0] for attribute in _RESIDENCIES])
        return sensors

    def pcie_replays(self) -> int | None:
        return next(iter(self._attributes().get(_PCIE_REPLAYS, ())), None)

    def xgmi_links(self) -> int | None:
        """Return the number of xGMI links that are up, or None if the table does not say."""
        states = self._attributes().get(_XGMI_STATUS)
        return states.count(1) if states else None

    def _attributes(self) -> dict[int, list[int]]:
        """Return the values of the attributes that are set, by id. All ones stands for unset."""
        found = {}
        with suppress(OSError, struct.error, IndexError):  # a truncated table gives its first values
            table = self._file.read_bytes()
            for attribute, (offset, form) in _layout(table):
                unset = 256 ** struct.calcsize(f"<{form[-1]}") - 1
                if values := [
                    v for v in struct.unpack_from(f"<{form}", table, offset) if v not in (unset, -1)
                ]:
                    found[attribute] = values
        return found

    def _throttle(self, counts: list[int]) -> list[str] | None:
        """Return the limits that have throttled the GPU since the last reading, or None if that is unknown.

        The firmware counts all its cycles, and the cycles in which each limit held.
        """
        earlier, self._earlier = self._earlier, counts
        if earlier is None or counts[0] <= earlier[0]:
            return None
        cycles, *held = (now - before for now, before in zip(counts, earlier, strict=True))
        return sorted({name for name, n in zip(_REASONS, held, strict=True) if n >= _NOTABLE_SHARE * cycles})


def _layout(table: bytes) -> Iterator[tuple[int, tuple[int, str]]]:
    """Yield each attribute's id, with its offset and format. In 1.9 a code precedes each, with no padding."""
    version = (table[2], table[3])
    if version != _SELF_DESCRIBING:
        yield from _LAYOUTS.get(version, {}).items()
        return
    (count,), offset = struct.unpack_from("<i", table, 4), 8
    for _ in range(count):
        (code,) = struct.unpack_from("<Q", table, offset)
        form = f"{code & 0x3FF}{_TYPES[code >> 20 & 0xF]}"
        yield code >> 10 & 0x3FF, (offset + 8, form)
        offset += 8 + struct.calcsize(f"<{form}")
