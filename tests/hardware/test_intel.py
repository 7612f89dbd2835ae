"""Test Intel GPUs against xpu-smi's documented output. The sysfs trees and the Max 1550's details are synthetic."""

import pytest

from orchestrator.catalog.peaks import load_peaks
from orchestrator.errors import NotReadyError
from orchestrator.hardware.discovery import passthrough, survey
from orchestrator.hardware.monitor import Monitor
from orchestrator.paths import Workspace
from tests.support import recorded


@pytest.fixture
def two_max_1550s(sysroot):
    sysroot.intel_gpu("0000:29:00.0", 129, model="0x0bd5")
    sysroot.intel_gpu("0000:3a:00.0", 128, model="0x0bd5")
    return sysroot


def test_xpu_smis_documented_output_gives_the_name_and_the_readings(sysroot):
    samples = recorded("vendor-samples/intel")
    sysroot.intel_gpu("0000:4d:00.0", 128, model="0x020a")
    sysroot.program(
        "xpu-smi",
        f"""case "$*" in
            "discovery -j") cat {samples}/xpu-smi_1.x_discovery.json;;
            "discovery -d 0 -j") echo '{{"memory_physical_size_byte": "17179869184", "number_of_tiles": 1}}';;
            "dump -d 0 "*) cat {samples}/xpu-smi_1.x_dump.csv;;
        esac""",
    )
    [device] = survey("xpu").devices
    assert (device.name, device.memory_mib, device.id) == (
        "Intel(R) Graphics [0x020a]",
        16384,
        "0000:4d:00.0",
    )
    line = Monitor([device]).read()[0]
    assert (line["power_watts"], line["utilization_pct"]) == (14.61, 0)
    assert "temperature_celsius" not in line


def test_serial_firmware_and_power_limit_are_recorded_or_null(sysroot):
    sysroot.intel_gpu("0000:4d:00.0", 128, files={"hwmon/hwmon2/power1_max": 300_000_000})
    sysroot.program(
        "xpu-smi",
        """case "$*" in
            "discovery -j") echo '{"device_list": [{"device_id": 0, "pci_bdf_address": "0000:4d:00.0"}]}';;
            *) echo '{"serial_number": "unknown", "gfx_firmware_version": "PVC2_1.23166"}';;
        esac""",
    )
    [device] = survey("xpu").devices
    assert (device.serial, device.firmware, device.power_limit_watts) == (None, "PVC2_1.23166", 300)


def test_a_release_of_xpu_smi_that_prints_a_table_does_no_harm(sysroot):
    sysroot.intel_gpu("0000:03:00.0", 128, model="0xe20b")
    sysroot.program("xpu-smi", f"cat {recorded('vendor-samples/intel/xpu-smi_2.0_discovery_b580.txt')}")
    assert [device.name for device in survey("xpu").devices] == ["Intel GPU 0xe20b"]


def test_each_tile_is_a_device_with_half_the_cards_peak(two_max_1550s, tmp_path):
    devices = survey("xpu").devices
    assert [device.id for device in devices] == [
        f"0000:{bus}:00.0/{t}" for bus in ("29", "3a") for t in (0, 1)
    ]
    assert load_peaks(devices, Workspace(tmp_path))[devices[0].name]["tflops"]["fp32"] == 26


def test_the_mask_in_a_container_counts_only_the_cards_that_it_is_given(two_max_1550s):
    given = passthrough(survey("xpu", ["3"]).devices)
    assert list(given.device_files.values()) == ["/dev/dri/renderD128"]
    assert (given.container_env["ZE_AFFINITY_MASK"], given.process_env["ZE_AFFINITY_MASK"]) == ("1", "3")
    assert given.capabilities == ()
    together = passthrough(survey("xpu", ["1", "2"]).devices)
    assert (together.container_env["ZE_AFFINITY_MASK"], together.capabilities) == ("1,2", ("SYS_PTRACE",))


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"ZE_AFFINITY_MASK": "1"}, [1]),
        ({"ZE_AFFINITY_MASK": "1.0"}, [2]),
        ({"ZE_AFFINITY_MASK": "1", "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}, [2, 3]),
        ({"ZE_AFFINITY_MASK": "1", "SLURM_JOB_GPUS": "1"}, [2, 3]),
    ],
)
def test_the_hosts_mask_counts_tiles_or_cards(two_max_1550s, monkeypatch, env, expected):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert [device.index for device in survey("xpu").devices] == expected


@pytest.mark.parametrize(
    "files",
    [
        {"drm/card1/gt/gt0/rps_act_freq_mhz": 900, "drm/card1/gt/gt0/throttle_reason_thermal": 1},
        {"tile0/gt0/freq0/act_freq": 900, "tile0/gt0/freq0/throttle/reason_thermal": 1},
    ],
    ids=["i915", "xe"],
)
def test_either_driver_gives_energy_clock_and_throttling(sysroot, files):
    sysroot.intel_gpu("0000:4d:00.0", 128, files={**files, "hwmon/hwmon2/energy1_input": 7_000_000})
    line = Monitor(survey("xpu").devices).read()[0]
    assert (line["energy_joules"], line["clock_mhz"], line["throttle"]) == (7, 900, ["thermal"])


def test_a_card_without_a_render_node_is_refused(sysroot):
    sysroot.card("0000:4d:00.0", "8086", kind="0x038000")
    with pytest.raises(NotReadyError, match=r"Intel GPU at 0000:4d:00\.0, but no driver"):
        survey("xpu")


def test_memory_errors_are_taken_from_under_their_own_headings(sysroot):
    sysroot.intel_gpu("0000:4d:00.0", 128)
    for headings, expected in (
        ("GPU Memory Errors Correctable, GPU Memory Errors Uncorrectable", (7, 2)),
        ("GPU Memory Errors Uncorrectable, Compute Engine Group Utilization (%)", (None, 7)),
    ):
        sysroot.program(
            "xpu-smi",
            f"""case "$*" in
                "discovery -j") echo '{{"device_list": [{{"device_id": 0, "pci_bdf_address": "0000:4d:00.0"}}]}}';;
                discovery*) echo '{{"memory_ecc_state": "enabled"}}';;
                *) echo 'Timestamp, DeviceId, a, b, c, d, e, {headings}'; echo '06:14:46.000, 0, 1, 2, 3, 4, 5, 7, 2';;
            esac""",
        )
        [device] = survey("xpu").devices
        line = Monitor([device]).read()[0]
        assert (device.ecc_mode, line.get("ecc_corrected"), line["ecc_uncorrected"]) == ("on", *expected)


@pytest.mark.parametrize(("bridges", "width"), [(1, 1), (3, 16)])
def test_an_intel_root_port_is_not_taken_for_a_switch_on_board(sysroot, bridges, width):
    sysroot.intel_gpu("0000:4d:00.0", 128, files={"current_link_width": 1})
    ports = ({"vendor": "0x8086", "current_link_width": lanes} for lanes in (4, 16, 1)[:bridges])
    sysroot.behind("0000:4d:00.0", *ports)
    assert survey("xpu").devices[0].pcie_width == width


def test_a_second_card_without_a_render_node_is_lost(sysroot):
    sysroot.intel_gpu("0000:4d:00.0", 128)
    sysroot.card("0000:9a:00.0", "8086", {"device": "0x0bda"}, kind="0x038000")
    with pytest.raises(NotReadyError, match=r"Intel GPU at 0000:9a:00\.0 is lost"):
        survey("xpu")
