"""Test NVIDIA GPUs through unmodified pynvml, in a child process that loads the stand-in library."""

import json
import os
import subprocess
import sys

import pytest

from tests.standins import nvidia
from tests.standins.nvidia import NvidiaMachine

PRELUDE = """
import dataclasses, json, pathlib, sys, time
from orchestrator.errors import OrchError
from orchestrator.hardware import monitor as monitoring
from orchestrator.hardware.monitor import Monitor
from orchestrator.hardware.discovery import passthrough, survey
try:
    answer = {expression}
except OrchError as error:
    answer = {{"error": str(error), "exit_code": error.exit_code}}
print(json.dumps(answer, default=dataclasses.asdict))
"""


@pytest.fixture
def gpus(tmp_path):
    return NvidiaMachine(tmp_path / "gpus")


def ask(gpus, expression, **env):
    command = [sys.executable, "-c", PRELUDE.format(expression=expression)]
    return json.loads(subprocess.check_output(command, env=os.environ | gpus.env | env))


def indices(gpus, words=(), **env):
    return ask(gpus, f"[device.index for device in survey(None, {words}).devices]", **env)


def test_eight_gpus_are_found_by_uuid_and_pci_address(gpus):
    machine = ask(gpus, "survey()")
    assert (machine["arch"], machine["driver"]) == ("cuda", "580.65.06")
    assert [device["id"] for device in machine["devices"]] == gpus.uuids
    second = machine["devices"][1]
    assert (second["pci_address"], second["pci_id"]) == ("0000:2a:00.0", "10de:2330")
    assert (second["generation"], second["memory_mib"], second["lacks"]) == ("sm_90", 81559, ["mxfp8", "fp4"])
    assert all(device["cpus"] for device in machine["devices"])


def test_serial_firmware_and_power_limit_are_recorded_or_null(gpus):
    gpus.set(1, serial=None, vbios=None, power_limit_mw=None)
    gpus.set(2, serial="0000000000000")
    gpus.slice(3, [0])
    devices = ask(gpus, "survey().devices[:4]")
    assert [(each["serial"], each["firmware"], each["power_limit_watts"]) for each in devices] == [
        ("1650000000000", "96.00.99.00.01", 700),
        (None, None, None),
        (None, "96.00.99.00.01", 700),
        ("1650000000003", "96.00.99.00.01", 700),
    ]


def test_what_a_gpu_lacks_follows_from_its_generation(gpus):
    gpus.set(0, capability=70)
    gpus.set(1, capability=80)
    gpus.set(2, capability=None, name="NVIDIA Of Next Year")
    gpus.set(3, capability=100)
    lacks = [device["lacks"] for device in ask(gpus, "survey().devices[:4]")]
    assert lacks == [["tf32", "bf16", "fp8", "mxfp8", "fp4"], ["fp8", "mxfp8", "fp4"], [], []]


def test_a_gpu_lacks_ecc_only_if_it_has_no_such_mode_and_need_not(gpus):
    gpus.set(0, capability=89, ecc_mode=None)
    gpus.set(1, capability=89, ecc_mode=0)
    gpus.set(2, ecc_mode=None)
    assert ["ecc" in device["lacks"] for device in ask(gpus, "survey().devices[:3]")] == [True, False, False]


def test_a_gpu_that_shares_the_hosts_memory_has_the_hosts(gpus):
    gpus.set(0, memory_mib=None)
    machine = ask(gpus, "survey()")
    assert machine["devices"][0]["memory_mib"] == machine["memory_mib"]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"CUDA_VISIBLE_DEVICES": "5,2"}, [2, 5]),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,2"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-d0c1"}, [3]),
        ({"SLURM_JOB_GPUS": "1"}, [1]),
        ({"SLURM_JOB_GPUS": "1", "CUDA_VISIBLE_DEVICES": "1"}, [1]),
        ({"SLURM_JOB_GPUS": "1,2", "CUDA_VISIBLE_DEVICES": "0,1"}, [1, 2]),
        ({"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": "3"}, [3]),
        ({"SLURM_JOB_GPUS": "2,3", "SLURM_STEP_GPUS": "3"}, [3]),
    ],
)
def test_variables_and_the_allocation_choose_the_gpus(gpus, env, expected):
    assert indices(gpus, **env) == expected


def test_under_a_device_cgroup_the_jobs_gpu_0_is_the_nodes_gpu_1(tmp_path):
    gpus = NvidiaMachine(tmp_path, count=2)
    gpus.set(0, error=nvidia.NO_PERMISSION)
    given = ask(gpus, "passthrough(survey().devices)", SLURM_JOB_GPUS="1", CUDA_VISIBLE_DEVICES="0")
    assert given["nvidia_ids"] == [gpus.uuids[1]]
    assert given["process_env"] == {"CUDA_VISIBLE_DEVICES": gpus.uuids[1]}
    assert not any("VISIBLE" in name for name in given["container_env"])


def test_hiding_every_gpu_does_not_make_a_cpu_run(gpus):
    refusal = ask(gpus, "survey()", CUDA_VISIBLE_DEVICES="")
    assert refusal["exit_code"] == 3
    assert "CUDA_VISIBLE_DEVICES=''" in refusal["error"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [(nvidia.DRIVER_NOT_LOADED, "no driver answers"), (nvidia.VERSION_MISMATCH, "reboot")],
)
def test_a_gpu_without_a_working_driver_is_refused_unless_the_cpu_is_asked_for(gpus, code, expected):
    gpus.fail(code)
    refusal = ask(gpus, "survey()")
    assert refusal["exit_code"] == 3
    assert expected in refusal["error"]
    assert "--arch cpu" in refusal["error"]
    assert ask(gpus, "survey('cpu').arch") == "cpu"


def test_a_gpu_without_the_drivers_library_is_refused(gpus):
    (gpus.folder / "libnvidia-ml.so.1").write_bytes(b"")
    assert "NVIDIA GPU at 0000:1a:00.0, but no driver" in ask(gpus, "survey()")["error"]


def test_a_dead_gpu_is_not_passed_over_but_its_siblings_can_be_named(gpus):
    gpus.set(2, error=nvidia.LOST)
    assert "GPU 2 does not answer" in ask(gpus, "survey()")["error"]
    assert indices(gpus, ["1", "3"]) == [1, 3]
    assert indices(gpus, CUDA_VISIBLE_DEVICES="3") == [3]


def test_mig_slices_stand_in_place_of_their_gpu(tmp_path):
    gpus = NvidiaMachine(tmp_path, count=2)
    slices = gpus.slice(0, [0, 3])
    devices = ask(gpus, "survey().devices")
    assert [(device["index"], device["id"]) for device in devices] == list(
        enumerate([*slices, gpus.uuids[1]])
    )
    assert (devices[0]["part_of"], devices[0]["memory_mib"]) == (gpus.uuids[0], 9984)
    assert indices(gpus, CUDA_VISIBLE_DEVICES=slices[1]) == [1]
    assert indices(gpus, CUDA_VISIBLE_DEVICES="1") == [2]
    line = ask(gpus, "Monitor(survey().devices).read()")[0]
    assert (line["device"], line["power_watts"]) == (slices[0], 600)
    assert "utilization_pct" not in line


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_cdi_is_offered_only_where_a_specification_lists_every_gpu(gpus, form):
    listed = ["0", "1", gpus.uuids[0], "all"]
    text = {
        "yaml": "devices:\n" + "".join(f'  - name: "{name}"\n' for name in listed) + "kind: nvidia.com/gpu",
        "json": json.dumps({"kind": "nvidia.com/gpu", "devices": [{"name": name} for name in listed]}),
    }
    gpus.sysroot.write("/etc/cdi", {f"nvidia.{form}": text[form]})
    one, two = ask(gpus, "[passthrough(survey().devices[:n]).cdi_names for n in (1, 2)]")
    assert (one, two) == ([f"nvidia.com/gpu={gpus.uuids[0]}"], [])


def test_telemetry_has_units_and_leaves_out_what_is_unsupported(gpus):
    gpus.set(1, throttle=nvidia.HARDWARE_THERMAL | nvidia.POWER_CAP, power_mw=None, ecc_uncorrected=None)
    gpus.set(2, processes=2)
    healthy, hot, busy, *_, host = ask(gpus, "Monitor(survey().devices).read()")
    expected = {"power_watts": 600, "power_limit_watts": 700, "temperature_celsius": 60, "clock_mhz": 1980}
    assert healthy.items() >= {**expected, "throttle": [], "ecc_uncorrected": 0, "processes": 0}.items()
    assert hot["throttle"] == ["thermal", "hardware", "power cap"]
    assert not {"power_watts", "ecc_uncorrected"} & hot.keys()
    assert busy["processes"] == 2
    assert host["device"] == "host"
    assert host["memory_used_mib"] > 0


def test_a_gpu_that_is_lost_costs_only_its_own_readings(gpus):
    lose = f"pathlib.Path({str(gpus.folder / 'gpu3/error')!r}).write_text('{nvidia.LOST}')"
    _, _, lines = ask(gpus, f"[(monitor := Monitor(survey().devices)).read(), {lose}, monitor.read()]")
    assert [line["device"] for line in lines if line.get("lost")] == [gpus.uuids[3]]
    assert sum("power_watts" in line for line in lines) == 7


def test_a_driver_that_hangs_stalls_neither_the_readings_nor_the_exit(gpus):
    hang = f"pathlib.Path({str(gpus.folder / 'gpu0/delay_ms')!r}).write_text('4000000')"
    hurry = "setattr(monitoring, 'TIMEOUT_SECONDS', 0.2)"
    readings = f"[(m := Monitor(survey().devices)).read(), {hang}, {hurry}, m.read(brief=True), m.read()][3:]"
    assert [[line["device"] for line in lines] for lines in ask(gpus, readings)] == [["host"], ["host"]]


@pytest.fixture
def three(tmp_path):
    return NvidiaMachine(tmp_path / "gpus", count=3)


@pytest.mark.parametrize(
    ("driver", "config", "why"),
    [
        ("nvidia", b"\xde\x10" * 32, "its driver does not offer it"),
        ("nvidia", b"\xff" * 64, "it has fallen off the bus"),
        ("nouveau", b"", "it is bound to nouveau"),
        (None, b"", "no driver is bound to it"),
    ],
)
def test_a_fourth_card_on_the_bus_that_nvml_lacks_stops_the_run(three, driver, config, why):
    (three.plug_in(3, driver) / "config").write_bytes(config)
    refusal = ask(three, "survey()")
    assert refusal["exit_code"] == 3
    assert f"The NVIDIA GPU at 0000:4a:00.0 is lost: {why}." in refusal["error"]


@pytest.mark.parametrize(
    ("words", "env", "runs"),
    [
        (["0-2"], {}, True),
        ([], {"CUDA_VISIBLE_DEVICES": "0,1,2"}, True),
        ([], {"SLURM_JOB_GPUS": "1"}, True),
        (["all"], {}, False),
        ([], {"SLURM_JOB_GPUS": "0,1,2,3", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, False),
    ],
)
def test_a_run_that_did_not_ask_for_the_lost_card_goes_on_and_records_it(three, words, env, runs):
    three.plug_in(3)
    machine = ask(three, f"survey(None, {words})", **env)
    lost = [card["pci_address"] for card in machine.get("unused_cards", ()) if card["lost"]]
    assert (lost, "error" in machine) == ((["0000:4a:00.0"], False) if runs else ([], True))


@pytest.mark.parametrize("how", ["cgroup", "container toolkit", "excluded", "vfio-pci"])
def test_a_card_that_somebody_hid_is_not_missed(three, how):
    three.plug_in(3, "vfio-pci" if how == "vfio-pci" else "nvidia")
    information = three.sysroot.folder / "proc/driver/nvidia/gpus/0000:4a:00.0/information"
    if how == "cgroup":  # to access(2), a file that is denied is as one that is absent
        (three.sysroot.folder / "dev/nvidia3").unlink()
    elif how == "container toolkit":
        information.unlink()
    elif how == "excluded":
        information.write_text("Device Minor: \t 3\nGPU Excluded:\t Yes\n")
    assert ask(three, "survey().unused_cards") == []


@pytest.mark.parametrize(
    ("config", "whole_node", "why"),
    [
        (b"\xff" * 64, False, "it has fallen off the bus"),
        (b"\xde\x10" * 32, True, "it is not among the cards that the node offers"),
    ],
)
def test_a_pod_misses_a_card_that_is_dead_or_that_it_should_have_been_given(three, config, whole_node, why):
    (three.plug_in(3) / "config").write_bytes(config)
    (three.sysroot.folder / "proc/driver/nvidia/gpus/0000:4a:00.0/information").unlink()
    assert f"0000:4a:00.0 is lost: {why}." in ask(three, f"survey(whole_node={whole_node})")["error"]
    named = ask(three, f"survey(None, ['0-2'], whole_node={whole_node})")
    assert [card["lost"] for card in named["unused_cards"]] == [True]


def test_a_gpu_whose_address_nvml_withholds_is_not_taken_for_a_lost_one(three):
    three.set(1, bus_id=None)
    assert ask(three, "survey().unused_cards") == []


def test_cards_that_cannot_be_measured_but_are_no_fault_are_named(three):
    three.slice(0, [])
    three.sysroot.card("0000:01:00.0", "10de", {"device": "0x128b"}, kind="0x030000", driver="nouveau")
    three.sysroot.card("0000:02:00.0", "1002", kind="0x120000", driver="amdgpu")
    assert ask(three, "list(map(str, survey().unused_cards))") == [
        "The NVIDIA GPU at 0000:1a:00.0 is not benchmarked: it is in MIG mode, with no slice",
        "The NVIDIA GPU at 0000:01:00.0 is not benchmarked: it is bound to nouveau",
        "The AMD GPU at 0000:02:00.0 is not benchmarked: a run uses one vendor's devices",
    ]


def test_the_nodes_numbers_under_a_device_cgroup_are_the_jobs_gpus(tmp_path):
    gpus = NvidiaMachine(tmp_path, count=3)
    gpus.set(0, error=nvidia.NO_PERMISSION)
    assert indices(gpus, CUDA_VISIBLE_DEVICES="1,2") == [1, 2]


def test_each_sign_of_worn_memory_is_recorded(gpus):
    gpus.set(1, remap_failed=1, lifetime_uncorrected=9)
    gpus.set(2, remap_pending=1, rows_uncorrected=1)
    gpus.set(3, rows_uncorrected=None, field_29=2, field_30=3, field_31=1)
    gpus.set(4, rows_corrected=2, ecc_corrected=40)
    gpus.set(5, lifetime_uncorrected=None, ecc_uncorrected=2)
    assert ask(gpus, "[device.wear.faults for device in survey().devices[:6]]") == [
        [],
        ["a failed remapping or retirement", "9 uncorrected errors"],
        ["a pending remapping or retirement", "1 remapped row"],
        ["a pending remapping or retirement", "5 retired pages"],
        [],
        ["2 uncorrected errors"],
    ]


def test_settings_and_links_are_recorded(three):
    three.set(1, ecc_mode=0, nvlinks=2**18 - 2, pcie_max_generation=3, pcie_width=8)
    three.set(2, nvlinks=None, field_91=0)
    keys = ("ecc_mode", "partition_mode", "peer_links", "pcie_generation", "pcie_width", "max_clock_mhz")
    assert [[device[key] for key in keys] for device in ask(three, "survey().devices")] == [
        ["on", "MIG off", 18, 5, 16, 1980],
        ["off", "MIG off", 17, 3, 8, 1980],
        ["on", "MIG off", 0, 5, 16, 1980],
    ]


@pytest.mark.parametrize("fields", [{"memory_mib": None}, {"c2c": 1}])
def test_a_gpu_that_is_not_on_pcie_has_no_pcie_reading(tmp_path, fields):
    gpus = NvidiaMachine(tmp_path, count=1, pcie_generation=1, pcie_width=1, **fields)
    device, line = ask(gpus, "[(found := survey().devices)[0], Monitor(found).read()[0]]")
    assert (device["pcie_generation"], device["pcie_width"], device["lacks"][-1]) == (None, None, "pcie")
    assert not [name for name in (*line, *line["link_errors"]) if "pcie" in name.lower()]


def test_link_errors_are_read_in_each_generations_fields(three):
    three.set(0, field_161_4=3, field_162_17=1, pcie_replays=7)
    three.set(1, field_161=None, field_162=None, field_208=0, field_221_2=5)
    three.set(2, field_161=None, field_162=None, field_52=2, field_59=0)
    assert [line["link_errors"] for line in ask(three, "Monitor(survey().devices).read()[:3]")] == [
        {"NVLink errors": 4, "corrected PCIe errors": 7},
        {"NVLink errors": 5, "corrected PCIe errors": 0},
        {"NVLink errors": 2, "corrected PCIe errors": 0},
    ]


def test_xids_are_counted_unless_a_program_causes_them(three):
    three.set(2, no_events=1)
    xids = f"pathlib.Path({str(three.folder / 'gpu1/xids')!r}).write_bytes(bytes([13, 74, 45, 74, 119]))"
    lines = ask(three, f"[(monitor := Monitor(survey().devices)).read(), {xids}, monitor.read()][2][:3]")
    assert [line.get("driver_events") for line in lines] == [{}, {"Xid 74": 2, "Xid 119": 1}, None]


def test_a_launch_gets_the_imex_channels(three):
    three.sysroot.device_node(channel := "/dev/nvidia-caps-imex-channels/channel0")
    assert list(ask(three, "passthrough(survey().devices).device_files").values()) == [channel]


def test_each_gpu_knows_where_its_nvlinks_lead_and_what_lies_above_it(gpus):
    gpus.set(0, nvlinks=0b1011, **{f"peer_{link}": "00000000:2A:00.0" for link in range(4)})
    gpus.sysroot.write("/sys/bus/pci/devices/0000:1a:00.0", {"numa_node": 1})
    gpus.sysroot.write("/sys/devices/system/node/node1", {"distance": "21 10"})
    gpus.sysroot.behind("0000:1a:00.0", {"vendor": "0x8086"}, {"vendor": "0x1000"})

    bridged, switched, *_ = ask(gpus, "survey().devices")

    assert (bridged["peers"], switched["peers"]) == ([["0000:2a:00.0", 3]], [["switch", 18]])
    assert (bridged["pci_path"], bridged["numa_distances"]) == (
        "pci0000:00/0000:00:01.0/0000:01:01.0",
        [21, 10],
    )
