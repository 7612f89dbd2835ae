"""Read a launch's telemetry.jsonl, and derive energy, clocks, throttling, errors and the share of the peak."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean, harmonic_mean
from typing import Any

from orchestrator import safe_read
from orchestrator.hardware.machine import Device
from orchestrator.hardware.occupancy import BUSY_FIELDS, other_use
from orchestrator.results.layout import TELEMETRY
from orchestrator.safe_read import SMALLEST, finite, text
from orchestrator.schema.telemetry import DeviceTelemetry, ErrorsBefore, Telemetry

MAX_FILE_BYTES = 2 << 30
MAX_READINGS = 40_000
MAX_READING_BYTES = 2 << 10
MAX_DEVICES = 1024
SensorLine = Mapping[str, Any]
Window = tuple[float, float]

SLOWDOWNS = ("thermal", "power brake", "hardware")
"""The reasons for throttling that mean a fault. A healthy device under load is often at its power cap."""
THROTTLE_REASONS = (*SLOWDOWNS, "power cap", "clock setting")
COUNTERS = ("link_errors", "port_errors", "driver_events", "ecc_corrected", "ecc_uncorrected")
EARLIER = "earlier"
"""In a launch's first reading of some counters, this field has their values at the end of the previous launch."""
NEGLIGIBLE_FLOP_SHARE = 0.01
MIN_COVERAGE = 0.5
"""The share of the window that the readings must span before they stand for all of it."""


def read_telemetry(folder: Path) -> list[dict[str, Any]]:
    """Return a launch's readings in order. Very many are thinned evenly, keeping each device's first and last.

    A burn-in of days writes millions of lines. Energy and errors are counters, so the readings in between add
    nothing to them.
    """
    if (file := safe_read.open_plain(folder / TELEMETRY)) is None:
        return []
    counts: Counter[str] = Counter()
    kept: list[tuple[int, int, dict[str, Any]]] = []  # the line's number, and its turn among its device's
    last, stride = {}, 1
    with file:
        for number, line in safe_read.lines(file, MAX_FILE_BYTES):
            reading = safe_read.parse_object(line) if len(line) <= MAX_READING_BYTES else None
            if reading is None or not isinstance(device := reading.get("device"), str):
                continue
            if device not in counts and len(counts) == MAX_DEVICES:
                continue
            last[device] = entry = number, counts[device], reading
            counts[device] += 1
            if entry[1] % stride == 0:
                kept.append(entry)
            if len(kept) > MAX_READINGS:
                stride *= 2
                kept = [entry for entry in kept if entry[1] % stride == 0]
    by_number = {number: reading for number, _, reading in (*kept, *last.values())}
    return [by_number[number] for number in sorted(by_number)]


def derive(
    lines: Sequence[SensorLine],
    devices: Sequence[Device],
    window: Window | None,
    rate: float | None,
    is_model: bool,
    facts: Mapping[str, Any],
    peaks: Mapping[str, Mapping[str, Any]],
    ngpu: int | None = None,
) -> Telemetry:
    """Return a launch's telemetry figures.

    `rate` is the work of `ngpu` devices, which are more than `devices` in a job of several nodes.

    Without a window, the whole launch stands in for it, and there is no power or energy.
    """
    each = tuple(_device(device, _lines_of(lines, device.id), window) for device in devices)
    watts = _power_watts(devices, [device.mean_power_watts for device in each])
    ngpu = ngpu or len(devices)
    host = _lines_of(lines, "host")
    host_during = _during(host, window)
    datasheet = peaks.get(devices[0].name, {}) if len({device.name for device in devices}) == 1 else {}
    return Telemetry(
        devices=each,
        peak_memory_mib=max((d.peak_memory_mib for d in each if d.peak_memory_mib is not None), default=None),
        mean_power_watts=watts,
        energy_joules=watts * (window[1] - window[0]) if watts and window else None,
        joules_per_unit=watts / rate if watts and rate and ngpu == len(devices) else None,
        host_cpu_pct=_mean(_values(host_during, "utilization_pct")),
        host_memory_mib=max(_values(host_during, "memory_used_mib"), default=None),
        port_errors=_increases(host, "port_errors"),
        port_errors_before=_grown_before(host, "port_errors") or None,
        **(_against_peak(rate / ngpu, is_model, facts, datasheet) if rate and ngpu else {}),
    )


def mean_power_watts(lines: Sequence[SensorLine], devices: Sequence[Device], window: Window) -> float | None:
    """Return the total power of a launch's devices within a window, or None if it is not known."""
    each = [_mean_power_watts(_during(_lines_of(lines, device.id), window), window) for device in devices]
    return _power_watts(devices, each)


def time_span(lines: Sequence[SensorLine]) -> Window | None:
    """Return the time from the first reading during a launch to the last, by the node's own clock."""
    own = _lines_of(lines, lines[0]["device"]) if lines else []
    times = [line["unix_seconds"] for line in _during(own, None)]
    return (times[0], times[-1]) if times and times[-1] > times[0] else None


def series(lines: Iterable[SensorLine], device_id: str, field: str) -> list[tuple[float, float]]:
    """Return one sensor's (Unix time, value) points. Power comes from the energy counter if it has no sensor."""
    own = _lines_of(lines, device_id)
    points = _points(own, field)
    if points or field != "power_watts":
        return points
    steps = pairwise(_points(own, "energy_joules"))
    return [(t1, (e1 - e0) / (t1 - t0)) for (t0, e0), (t1, e1) in steps if t1 - t0 > SMALLEST and e1 >= e0]


def _device(device: Device, lines: Sequence[SensorLine], window: Window | None) -> DeviceTelemetry:
    during = _during(lines, window)
    before = {name: finite(line.get(name)) for line in lines[:1] for name in BUSY_FIELDS}
    reasons = [line["throttle"] for line in during if isinstance(line.get("throttle"), list)]
    shares = {name: fmean(name in given for given in reasons) for name in THROTTLE_REASONS if reasons}
    return DeviceTelemetry(
        id=device.id,
        label=device.label,
        mean_utilization_pct=_mean(_values(during, "utilization_pct")),
        mean_power_watts=_mean_power_watts(during, window) if window else None,
        power_limit_watts=min(_values(lines, "power_limit_watts"), default=None),
        mean_clock_mhz=_mean(_values(during, "clock_mhz")),
        max_clock_mhz=max(_values(lines, "max_clock_mhz"), default=None),
        max_temperature_celsius=max(_values(during, "temperature_celsius"), default=None),
        peak_memory_mib=max(_values(lines[1:-1], "memory_used_mib"), default=None),
        throttle_shares={name: share for name, share in shares.items() if share} if reasons else None,
        slowdown_share=_mean([any(name in given for name in SLOWDOWNS) for given in reasons]),
        ecc_corrected=_increase(_values(lines, "ecc_corrected")),
        ecc_uncorrected=_increase(_values(lines, "ecc_uncorrected")),
        pcie_generation=_highest(during, "pcie_generation"),
        pcie_max_generation=_highest(lines, "pcie_max_generation"),
        pcie_width=_highest(during, "pcie_width"),
        pcie_max_width=_highest(lines, "pcie_max_width"),
        link_errors=_increases(lines, "link_errors"),
        driver_events=_increases(lines, "driver_events", absent=0),
        errors_before=_errors_before(lines),
        busy_before=other_use(device, before),
        lost=any(line.get("lost") is True for line in lines),
    )


def _mean_power_watts(during: Sequence[SensorLine], window: Window) -> float | None:
    """Return the mean power, from the energy counter if possible, since that misses nothing between readings."""
    shortest_seconds = max(MIN_COVERAGE * (window[1] - window[0]), SMALLEST)
    counter, power = _points(during, "energy_joules"), _points(during, "power_watts")
    rising = all(earlier <= later for (_, earlier), (_, later) in pairwise(counter))
    if rising and _seconds(counter) >= shortest_seconds and counter[-1][1] > counter[0][1]:
        return (counter[-1][1] - counter[0][1]) / _seconds(counter)
    if _seconds(power) >= shortest_seconds:
        return sum((t1 - t0) * (p0 + p1) / 2 for (t0, p0), (t1, p1) in pairwise(power)) / _seconds(power)
    return None


def _power_watts(devices: Sequence[Device], powers: Sequence[float | None]) -> float | None:
    """Return the total power of a launch's devices, or None unless it had each of their cards whole.

    The parts of a card share one sensor, which counts once.
    """
    held = Counter(device.part_of for device in devices)
    if None in powers or any(device.part_of and held[device.part_of] < device.parts for device in devices):
        return None
    by_card = {device.part_of or device.id: watts or 0 for device, watts in zip(devices, powers, strict=True)}
    return sum(by_card.values()) or None


def _against_peak(
    rate_per_device: float, is_model: bool, facts: Mapping[str, Any], datasheet: Mapping[str, Any]
) -> dict[str, Any]:
    if facts.get("bound") == "memory":
        field, peak_unit, scale = "share_of_peak", "GB/s", 1e9
        work, peak = finite(facts.get("bytes_per_unit")), finite(datasheet.get("memory_gb_per_second"))
    else:
        field, scale = "mfu" if is_model else "share_of_peak", 1e12
        work = finite(facts.get("flops_per_unit"))
        peak, peak_unit = _arithmetic_peak(facts, datasheet.get("tflops"))
    if not (work and peak and min(work, peak) > SMALLEST):
        return {}
    return {field: rate_per_device * work / scale / peak, "peak": peak, "peak_unit": peak_unit}


def _arithmetic_peak(facts: Mapping[str, Any], tflops: object) -> tuple[float | None, str]:
    """Return the TFLOP/s at which the launch's mix of precisions would run with each at its own peak.

    It is unknown if a precision has no peak, unless that one has a negligible share of the FLOPs.
    """
    named = str(facts.get("precision")).rpartition("-")[2]  # tf32-fp16 multiplies in fp16
    shares, peaks = _amounts(facts.get("flop_shares")) or {named: 1.0}, _amounts(tflops)
    main = [name for name, share in shares.items() if share >= NEGLIGIBLE_FLOP_SHARE * sum(shares.values())]
    if not main or not peaks.keys() >= set(main):
        return None, ""
    known = {name: share for name, share in shares.items() if name in peaks}
    peak = harmonic_mean([peaks[name] for name in known], list(known.values()))
    return peaks[main[0]] if len(known) == 1 else peak, f"{'+'.join(main)} TFLOP/s"


def _amounts(figures: object) -> dict[str, float]:
    given = figures.items() if isinstance(figures, dict) else ()
    return {name: amount for name, value in given if (amount := finite(value) or 0) > SMALLEST}


def _lines_of(lines: Iterable[SensorLine], device_id: str) -> list[SensorLine]:
    own = (line for line in lines if line.get("device") == device_id)
    return sorted(
        (line for line in own if finite(line.get("unix_seconds")) is not None),
        key=lambda line: line["unix_seconds"],
    )


def _during(lines: Sequence[SensorLine], window: Window | None) -> Sequence[SensorLine]:
    """Return the readings within the window.

    Without a window, drop the first and the last, which were taken before and after the launch.
    """
    return (
        [line for line in lines if window[0] <= line["unix_seconds"] <= window[1]] if window else lines[1:-1]
    )


def _points(lines: Iterable[SensorLine], field: str) -> list[tuple[float, float]]:
    readings = ((line["unix_seconds"], finite(line.get(field))) for line in lines)
    return [(when, value) for when, value in readings if value is not None and value >= 0]


def _values(lines: Iterable[SensorLine], field: str) -> list[float]:
    return [value for _, value in _points(lines, field)]


def _seconds(points: Sequence[tuple[float, float]]) -> float:
    return points[-1][0] - points[0][0] if points else 0


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _highest(lines: Iterable[SensorLine], field: str) -> int | None:
    return int(max(_values(lines, field), default=0)) or None


def _errors_before(lines: Sequence[SensorLine]) -> ErrorsBefore | None:
    if not (firsts := [line for line in lines if isinstance(line.get(EARLIER), dict)]):
        return None
    ecc = {
        field: sum(_growth(line[EARLIER].get(field), line.get(field)) for line in firsts)
        for field in ("ecc_corrected", "ecc_uncorrected")
    }
    links, events = _grown_before(firsts, "link_errors"), _grown_before(firsts, "driver_events", absent=0)
    if not (links or events or any(ecc.values())):
        return None
    now = firsts[0]["unix_seconds"]
    seconds = max(0, now - (finite(firsts[0][EARLIER].get("unix_seconds")) or now))
    return ErrorsBefore(seconds=seconds, link_errors=links, driver_events=events, **ecc)


def _grown_before(lines: Iterable[SensorLine], field: str, absent: int | None = None) -> dict[str, int]:
    """Return those of a field's named counters that grew between the previous launch and this one."""
    grown: dict[str, int] = {}
    for line in lines:
        earlier = line[EARLIER].get(field) if isinstance(line.get(EARLIER), dict) else None
        if isinstance(earlier, dict) and isinstance(now := line.get(field), dict):
            grown |= {text(name, 40): _growth(earlier.get(name, absent), now[name]) for name in now}
    return {name: count for name, count in grown.items() if count}


def _growth(earlier: object, later: object) -> int:
    """Return how much a counter grew between two launches. One that fell was restarted, which is no error."""
    first, second = finite(earlier), finite(later)
    return int(second - first) if first is not None and second is not None and 0 <= first < second else 0


def _increases(lines: Sequence[SensorLine], field: str, absent: int | None = None) -> dict[str, int] | None:
    """Return how much each of a field's named counters grew, or None without two readings of the field.

    `absent` stands for a counter that a reading lacks. Without it, a counter needs two readings of its own.
    """
    readings = [line[field] for line in lines if isinstance(line.get(field), dict)]
    if len(readings) < 2:
        return None
    grown = {}
    for name in dict.fromkeys(name for reading in readings for name in reading):
        counts = (finite(reading.get(name, absent)) for reading in readings)
        if (growth := _increase([n for n in counts if n is not None and n >= 0])) is not None:
            grown[text(name, 40)] = growth
    return grown


def _increase(counter: Sequence[float]) -> int | None:
    """Return how much a counter grew. One that falls was reset, and has counted from 0 since."""
    if len(counter) < 2:
        return None
    return int(sum(later - earlier if later >= earlier else later for earlier, later in pairwise(counter)))
