import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.hardware.machine import Device
from orchestrator.results import diagnosis
from orchestrator.results.telemetry import derive, series

WINDOW = (102.0, 108.0)
PEAKS = {"H100": {"tflops": {"fp16": 1000, "fp32": 50}, "memory_gb_per_second": 3000}}


def gpu(index=0, **fields):
    return Device(arch="cuda", index=index, id=f"gpu{index}", name="H100", memory_mib=80000, **fields)


def readings(device="gpu0", **sensors):
    """Return a line a second from 100 to 110. A sensor is a constant, or a function of the seconds since 100."""
    return [
        {
            "device": device,
            "unix_seconds": 100 + t,
            **{k: v(t) if callable(v) else v for k, v in sensors.items()},
        }
        for t in range(11)
    ]


def figures(lines, devices=None, window=WINDOW, rate=50.0, is_model=True, facts=None, **options):
    return derive(lines, devices or [gpu()], window, rate, is_model, facts or {}, PEAKS, **options)


def test_energy_comes_from_the_counter_over_the_window_alone():
    found = figures(readings(energy_joules=lambda t: 9000 + 600 * min(max(t, 2), 8), power_watts=123))
    assert (found.energy_joules, found.mean_power_watts, found.joules_per_unit) == (3600, 600, 12)


@pytest.mark.parametrize("counter", [None, lambda t: 500 * (t % 5)], ids=["no counter", "counter reset"])
def test_without_a_sound_counter_power_is_integrated(counter):
    assert figures(readings(power_watts=lambda t: 100 * t, energy_joules=counter)).energy_joules == 3000


def test_readings_that_cover_little_of_the_window_give_no_energy():
    found = figures(readings(power_watts=lambda t: 500 if t < 4 else None, lost=lambda t: t >= 4))
    assert found.energy_joules is None
    assert found.devices[0].lost


def test_a_jobs_power_is_unknown_unless_every_device_tells_its_own():
    both = [gpu(0), gpu(1)]
    assert (
        figures(readings(power_watts=300) + readings("gpu1", power_watts=200), both).mean_power_watts == 500
    )
    assert figures(readings(power_watts=300), both).mean_power_watts is None
    assert figures(readings(power_watts=300), ngpu=2).joules_per_unit is None


def test_a_cards_sensor_counts_once_and_only_for_the_whole_card():
    tiles = [gpu(index, part_of="card", parts=2) for index in (0, 1)]
    lines = readings(power_watts=300) + readings("gpu1", power_watts=300)
    assert figures(lines, tiles).mean_power_watts == 300
    assert figures(lines, tiles[:1]).mean_power_watts is None


def test_a_power_cap_is_no_slowdown_and_silence_is_not_health():
    lines = readings(throttle=lambda t: ["power cap", "thermal"] if t in (0, 2, 3) else ["power cap"])
    [device] = figures(lines).devices
    assert device.throttle_shares == {"thermal": pytest.approx(2 / 7), "power cap": 1}
    assert device.slowdown_share == pytest.approx(2 / 7)
    [silent] = figures(readings(clock_mhz=1000)).devices
    assert (silent.slowdown_share, silent.throttle_shares, silent.ecc_uncorrected) == (None, None, None)


def test_only_new_memory_errors_count_even_across_a_reset():
    [device] = figures(readings(ecc_corrected=lambda t: 70 if t < 5 else 2, ecc_uncorrected=4)).devices
    assert (device.ecc_corrected, device.ecc_uncorrected) == (2, 0)


def test_without_a_window_the_launch_stands_in_but_gives_no_energy():
    found = figures(readings(clock_mhz=lambda t: 1500 if 0 < t < 10 else 300, power_watts=500), window=None)
    assert (found.devices[0].mean_clock_mhz, found.energy_joules) == (1500, None)


@pytest.mark.parametrize(
    ("is_model", "facts", "expected"),
    [
        (True, {"flops_per_unit": 4e12, "precision": "tf32-fp16"}, (None, 0.3)),
        (False, {"flops_per_unit": 1e12, "precision": "fp32"}, (1.5, None)),
        (True, {"bytes_per_unit": 1e9, "bound": "memory"}, (0.025, None)),
        (True, {"bytes_per_unit": 1e9}, (None, None)),
        (True, {"flops_per_unit": 4e12, "precision": "fp8"}, (None, None)),
        # 3 TFLOP at 1000 a second and 1 at 50 take 23 ms, and there are 75 such units a second.
        (True, {"flops_per_unit": 4e12, "flop_shares": {"fp16": 0.75, "fp32": 0.25}}, (None, 75 * 0.023)),
        (True, {"flops_per_unit": 4e12, "flop_shares": {"fp16": 0.999, "fp64": 0.001}}, (None, 0.3)),
        (True, {"flops_per_unit": 4e12, "flop_shares": {"fp16": 0.9, "fp64": 0.1}}, (None, None)),
    ],
)
def test_the_rate_of_one_device_is_set_against_the_peak_that_applies(is_model, facts, expected):
    found = figures([], [gpu(0), gpu(1)], rate=150, is_model=is_model, facts=facts)
    assert (found.share_of_peak, found.mfu) == pytest.approx(expected)


def test_a_chart_of_power_falls_back_on_the_counters_slope():
    assert series(readings(energy_joules=lambda t: t * t)[:3], "gpu0", "power_watts") == [(101, 1), (102, 3)]


_VALUES = (
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3) | st.lists(st.just({}))
)
_FIELDS = ["unix_seconds", "power_watts", "energy_joules", "throttle", "ecc_corrected", "processes"]


@given(
    lines=st.lists(st.dictionaries(st.sampled_from(_FIELDS), _VALUES | st.floats(100, 110))),
    facts=st.dictionaries(
        st.sampled_from(["flops_per_unit", "flop_shares", "precision"]), _VALUES | st.just("fp16")
    ),
)
def test_whatever_a_launch_wrote_gives_strict_json(lines, facts):
    found = figures([{"device": "gpu0", "unix_seconds": 105, **line} for line in lines], facts=facts)
    json.dumps(
        [found.model_dump(), diagnosis.cause(found, []), diagnosis.implausible(found)], allow_nan=False
    )
