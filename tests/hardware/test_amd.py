import shutil
import struct

import pytest

from orchestrator.catalog.peaks import load_peaks
from orchestrator.errors import NotReadyError
from orchestrator.hardware.amd_metrics import Metrics
from orchestrator.hardware.discovery import passthrough, survey
from orchestrator.hardware.monitor import Monitor
from orchestrator.paths import Workspace
from tests.standins.sysroot import GIB
from tests.support import recorded

FIRST = "/sys/bus/pci/devices/0000:f0:00.0"


def topology(sysroot, name):
    sysroot.amd_topology(recorded(f"vendor-samples/amd/{name}"))
    return survey("rocm").devices


def test_a_real_mi210_machine_keeps_each_render_node_with_its_card(sysroot):
    devices = topology(sysroot, "kfd_mi210_8gpu")
    assert len(devices) == 8
    assert [(device.id, device.device_file) for device in devices[:4]] == [
        ("0000:63:00.0", "/dev/dri/renderD128"),
        ("0000:43:00.0", "/dev/dri/renderD129"),
        ("0000:03:00.0", "/dev/dri/renderD130"),
        ("0000:26:00.0", "/dev/dri/renderD131"),
    ]
    assert {(device.generation, device.lacks, device.part_of) for device in devices} == {
        ("gfx90a", ("tf32", "fp8", "mxfp8", "fp4"), None)
    }
    [lowest] = survey("rocm", ["03:00.0"]).devices
    assert list(passthrough([lowest]).device_files.values()) == ["/dev/kfd", "/dev/dri/renderD130"]
    assert passthrough(devices[:1]).process_env["ROCR_VISIBLE_DEVICES"] == f"GPU-{1801979520617338022:016x}"


def test_serial_firmware_and_power_limit_are_recorded_or_null(sysroot):
    sysroot.amd_gpus(2).write(FIRST, {"serial_number": "692400000001", "vbios_version": "113-M3000100-102"})
    sysroot.write("/sys/bus/pci/devices/0000:e0:00.0", {"serial_number": "", "hwmon/hwmon4/power1_cap": 0})
    assert [(d.serial, d.firmware, d.power_limit_watts) for d in survey("rocm").devices] == [
        ("692400000001", "113-M3000100-102", 750),
        (None, None, None),
    ]


def test_real_mi300x_partitions_share_a_card_and_have_no_peak(sysroot, tmp_path):
    devices = topology(sysroot, "kfd_mi300x_cpx")[:8]
    assert len({device.id for device in devices}) == len({device.device_file for device in devices}) == 8
    assert {(device.part_of, device.parts) for device in devices} == {(devices[0].id, 8)}
    assert passthrough(devices[2:4]).process_env == {
        "ROCR_VISIBLE_DEVICES": "2,3",
        "HIP_VISIBLE_DEVICES": "0,1",
    }
    assert load_peaks(devices, Workspace(tmp_path)) == {}


def test_a_real_mi308x_machine_has_gaps_between_its_render_nodes(sysroot):
    devices = topology(sysroot, "kfd_mi308x_partitioned")
    assert [device.device_file[-3:] for device in devices] == ["128", "129", "130", "131", "136"]
    assert all(device.memory_mib > 10_000 for device in devices)


def test_a_whole_card_is_detected_and_has_its_peak_whatever_it_is_called(sysroot, tmp_path):
    sysroot.amd_gpus()
    machine = survey("rocm")
    assert (machine.devices[0].generation, machine.devices[0].memory_mib) == ("gfx942", 192 * 1024)
    assert (
        load_peaks(machine.devices, Workspace(tmp_path))["AMD Instinct MI300X OAM"]["tflops"]["bf16"]
        == 1307.4
    )


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "1,3"}, [1, 3]),
        ({"ROCR_VISIBLE_DEVICES": "3,1", "HIP_VISIBLE_DEVICES": "0"}, [3]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-0000000000abcd02"}, [2]),
        ({"CUDA_VISIBLE_DEVICES": "2"}, [2]),
        ({"SLURM_JOB_GPUS": "2", "ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}, [2]),
        ({"SLURM_JOB_GPUS": "2", "ROCR_VISIBLE_DEVICES": "0", "GPU_DEVICE_ORDINAL": "0"}, [2]),
    ],
)
def test_hips_variables_count_what_rocrs_left(sysroot, monkeypatch, env, expected):
    sysroot.amd_gpus(4)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    devices = survey("rocm").devices
    assert [device.index for device in devices] == expected
    assert passthrough(devices).container_env == {}


def test_a_node_that_the_job_cannot_read_is_left_out_of_the_numbering(sysroot, monkeypatch):
    sysroot.amd_gpus()
    (sysroot.folder / "sys/class/kfd/kfd/topology/nodes/1/properties").unlink()
    monkeypatch.setenv("SLURM_JOB_GPUS", "1")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert [device.device_file for device in survey("rocm").devices] == ["/dev/dri/renderD136"]


def test_a_card_without_dev_kfd_is_refused(sysroot):
    sysroot.amd_gpus()
    (sysroot.folder / "dev/kfd").unlink()
    with pytest.raises(NotReadyError, match=r"AMD GPU at 0000:e0:00\.0, but no driver"):
        survey("rocm")


def test_the_graphics_in_a_cpu_are_used_only_on_request(sysroot):
    sysroot.amd_gpus()
    sysroot.write(FIRST, {"class": "0x030000", "mem_info_vram_total": GIB // 2})
    assert [device.index for device in survey("rocm").devices] == [1]
    assert [device.index for device in survey("rocm", ["0"]).devices] == [0]


def test_sensors_come_in_orchs_units(sysroot):
    sysroot.amd_gpus()
    line = Monitor(survey("rocm").devices).read()[0]
    del line["unix_seconds"]
    assert line == {
        "device": "0000:f0:00.0",
        "memory_used_mib": 256,
        "utilization_pct": 0,
        "power_watts": 140,
        "power_limit_watts": 750,
        "temperature_celsius": 41,
        "clock_mhz": 2100,
        "memory_clock_mhz": 1300,
        "ecc_corrected": 3,
        "ecc_uncorrected": 0,
        "link_errors": dict.fromkeys(
            ["xGMI errors", "corrected xGMI errors", "PCIe errors", "corrected PCIe errors"], 0
        ),
        "driver_events": {},
        "pcie_generation": 5,
        "pcie_max_generation": 5,
        "pcie_width": 16,
        "pcie_max_width": 16,
    }


def test_a_broken_sensor_is_absent_and_a_vanished_card_is_lost(sysroot):
    sysroot.amd_gpus()
    monitor = Monitor(survey("rocm").devices)
    sysroot.write(FIRST, {"hwmon/hwmon4/power1_input": "N/A", "gpu_metrics": ""})
    shutil.rmtree(sysroot.folder / "sys/bus/pci/devices/0000:e0:00.0")
    first, second, _ = monitor.read()
    assert "power_watts" not in first
    assert first["clock_mhz"] == 2100
    assert second["lost"]


@pytest.mark.parametrize(
    ("minor", "layout", "expected"),
    [
        (6, "12xQ8x6I", {"energy_joules": 1500, "throttle": ["power cap", "thermal"]}),
        (8, "20xQ8x6I", {"energy_joules": 1500, "throttle": ["power cap", "thermal"]}),
        (10, "20xQ8x6I", {}),
    ],
)
def test_the_metrics_table_gives_energy_and_throttling_in_known_versions(sysroot, minor, layout, expected):
    def reading(joules, *residencies):
        table = struct.pack(f"<HBB{layout}200x", 0, 1, minor, joules << 16, *residencies)
        (sysroot.folder / FIRST[1:] / "gpu_metrics").write_bytes(table)
        return {
            name: value for name, value in monitor.read()[0].items() if name in ("energy_joules", "throttle")
        }

    monitor = Monitor(sysroot.amd_gpus(1) and survey("rocm").devices)
    assert "throttle" not in reading(1000, 5000, 40, 0, 0, 0, 0)
    assert reading(1500, 6000, 41, 900, 0, 0, 640) == expected


def table_1_9(joules, residencies, links=(1,) * 7, replays=0):
    """Pack a table as the kernel does: a code of unit, type, id and count, then the values, with no padding."""
    attributes = [
        ("H", 0, [45]),
        ("B", 40, [1, 2, 3]),
        ("Q", 7, [joules << 16]),
        *(("Q", 9 + position, [count]) for position, count in enumerate(residencies)),
        ("Q", 25, [replays]),
        ("H", 31, [*links, 0xFFFF]),
    ]
    body = b"".join(
        struct.pack(f"<Q{len(values)}{form}", 3 << 24 | "BbHhIiQq".index(form) << 20 | key << 10 | len(values), *values)
        for form, key, values in attributes
    )  # fmt: skip
    return struct.pack("<HBBi", 8 + len(body), 1, 9, len(attributes)) + body


def test_the_self_describing_table_gives_energy_throttling_links_and_replays(sysroot):
    file = sysroot.amd_gpus(1).folder / FIRST[1:] / "gpu_metrics"
    file.write_bytes(table_1_9(1000, [5000, 40, 0, 0, 0, 0], links=[1, 1, 1, 0, 1, 1, 1]))
    [device] = survey("rocm").devices
    monitor = Monitor([device])
    assert (device.peer_links, monitor.read()[0]["energy_joules"]) == (6, 1000)
    file.write_bytes(table_1_9(1500, [6000, 41, 900, 0, 0, 640], replays=12))
    line = monitor.read()[0]
    assert (line["energy_joules"], line["throttle"]) == (1500, ["power cap", "thermal"])
    assert line["link_errors"]["corrected PCIe errors"] == 12
    file.write_bytes(table_1_9(1600, [7000, 2**64 - 1, 900, 0, 0, 640]))
    assert "throttle" not in monitor.read()[0]


def test_a_table_that_is_cut_short_anywhere_gives_no_wrong_reading(tmp_path):
    table = table_1_9(1000, [5000, 40, 0, 0, 0, 0])
    for length in range(len(table)):
        (tmp_path / "gpu_metrics").write_bytes(table[:length])
        assert Metrics(tmp_path).read().get("energy_joules") in (None, 1000)


def test_table_1_8_gives_links_and_replays(tmp_path):
    (tmp_path / "gpu_metrics").write_bytes(struct.pack("<HBB108xQ144x8H", 0, 1, 8, 9, 0xFFFF, 0, *[1] * 6))
    assert (Metrics(tmp_path).pcie_replays(), Metrics(tmp_path).xgmi_links()) == (9, 6)


@pytest.mark.parametrize("name", ["aca_umc", "umc_err_count"])
def test_deferred_errors_and_those_of_caches_count_as_uncorrected_in_either_file(sysroot, name):
    (sysroot.amd_gpus(1).folder / FIRST[1:] / "ras/aca_umc").unlink()
    counts = {name: "ue: 1\nce: 4\nde: 2", "aca_gfx": "ue: 1\nce: 0\nde: 0", "aca_xgmi_wafl": "ue: 5\nce: 0"}
    sysroot.write(f"{FIRST}/ras", counts)
    line = Monitor(survey("rocm").devices).read()[0]
    assert (line["ecc_uncorrected"], line["ecc_corrected"], line["link_errors"]["xGMI errors"]) == (4, 4, 5)


def test_bad_pages_are_wear(sysroot):
    pages = "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : P\n0x00000003 : 0x00001000 : R"
    sysroot.amd_gpus().write(FIRST, {"ras/gpu_vram_bad_pages": pages})
    worn, sound = (device.wear.faults for device in survey("rocm").devices)
    assert (worn, sound) == (["a pending remapping or retirement", "2 retired pages"], [])


def test_a_new_crash_dump_is_a_driver_event(sysroot):
    monitor = Monitor(sysroot.amd_gpus(1) and survey("rocm").devices)
    assert monitor.read()[0]["driver_events"] == {}
    (link := sysroot.folder / FIRST[1:] / "devcoredump").symlink_to("../../virtual/devcoredump/devcd1")
    monitor.read()
    link.unlink()
    assert monitor.read()[0]["driver_events"] == {"GPU hang": 1}


@pytest.mark.parametrize(("switch", "width"), [("0x1002", 8), ("0x1022", 8), ("0x1000", 16)])
def test_the_link_of_a_card_with_a_switch_on_board_is_that_of_the_switch(sysroot, switch, width):
    slot = {"vendor": "0x1022", "max_link_speed": "16.0 GT/s PCIe"}
    edge = {
        "vendor": switch,
        "current_link_width": 8,
        "max_link_width": 16,
        "max_link_speed": "32.0 GT/s PCIe",
    }
    sysroot.amd_gpus(1).behind("0000:f0:00.0", slot, edge, {"vendor": switch})
    [device] = survey("rocm").devices
    assert (device.pcie_width, device.pcie_generation) == (width, 4 if width == 8 else 5)
    assert Monitor([device]).read()[0]["pcie_width"] == width


def test_a_card_that_kfd_lacks_is_lost(sysroot):
    shutil.rmtree(sysroot.amd_gpus().folder / "sys/class/kfd/kfd/topology/nodes/2")
    with pytest.raises(NotReadyError, match=r"AMD GPU at 0000:e0:00\.0 is lost"):
        survey("rocm")


@pytest.mark.parametrize(
    ("own", "env", "expected"),
    [
        ([4, 5, 6, 7], {"ROCR_VISIBLE_DEVICES": "4,5,6,7"}, [4, 5, 6, 7]),
        ([4, 5, 6, 7], {"ROCR_VISIBLE_DEVICES": "0,1,2,3"}, [4, 5, 6, 7]),
        ([2, 3, 4, 5], {"ROCR_VISIBLE_DEVICES": "2,3,4,5", "HIP_VISIBLE_DEVICES": "2,3,4,5"}, [2, 3, 4, 5]),
        ([4, 5, 6, 7], {"ROCR_VISIBLE_DEVICES": "5,7", "SLURM_JOB_GPUS": "4,5,6,7"}, [5, 7]),
    ],
)
def test_under_a_device_cgroup_the_variables_may_count_the_nodes_gpus(
    sysroot, monkeypatch, own, env, expected
):
    sysroot.amd_gpus(8)
    for index in set(range(8)) - set(own):  # the kernel refuses both of these
        (sysroot.folder / f"sys/class/kfd/kfd/topology/nodes/{index + 1}/properties").unlink()
        (sysroot.folder / f"dev/dri/renderD{128 + 8 * index}").unlink()
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    machine = survey("rocm")
    assert [device.device_file for device in machine.devices] == [
        f"/dev/dri/renderD{128 + 8 * i}" for i in expected
    ]
    assert machine.unused_cards == ()


def test_without_a_cgroup_numbers_past_the_last_gpu_are_a_mistake(sysroot, monkeypatch):
    sysroot.amd_gpus(4)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5,6,7")
    with pytest.raises(NotReadyError, match="no AMD GPU of the 4 here is left"):
        survey("rocm")


def test_only_a_gpu_that_xgmi_links_lead_straight_to_is_a_peer(sysroot):
    sysroot.amd_gpus(count=3)
    link = "type {}\nnode_to {}\nweight {}\nmin_bandwidth 50000\nmax_bandwidth {}".format
    links = [link(2, 0, 20, 50000), link(11, 0, 13, 50000), link(11, 2, 15, 200000), link(11, 3, 30, 0)]
    files = {f"{number}/properties": text for number, text in enumerate(links)}
    sysroot.write("/sys/class/kfd/kfd/topology/nodes/1/io_links", files)

    assert survey("rocm").devices[0].peers == (("0000:e0:00.0", 4),)
