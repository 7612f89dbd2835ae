import subprocess
import sys

import pytest

from orchestrator.errors import NotReadyError
from orchestrator.hardware.discovery import passthrough, survey
from orchestrator.hardware.monitor import Monitor
from tests.support import ROOT, program, recorded

HL_SMI = """
import sys
columns = "index,uuid,name,driver_version,memory.total,memory.used,memory.free,power.draw,power.max,"
columns += "temperature.aip,utilization.aip,module_id,bus_id"
for line, more in reversed(list(zip(open(sys.argv[1]), (", 6, 0000:9A:00.0", ", 2, 0000:19:00.0")))):
    row = dict(zip(columns.split(","), (line.strip() + more).split(", ")))
    print(", ".join(row[field] for field in sys.argv[3].split(",")))
"""


@pytest.fixture
def gaudis(sysroot):
    """Have hl-smi answer from a recording, last row first. The module ids and addresses are synthetic."""
    sysroot.write("/", {"hl_smi.py": HL_SMI})
    recording = recorded("vendor-samples/gaudi/hl-smi_gaudi3_noheader.csv")
    sysroot.program("hl-smi", f'exec {sys.executable} -S {sysroot.folder}/hl_smi.py {recording} "$@"')
    return sysroot


def test_rows_are_sorted_and_each_numbering_goes_to_its_own_variable(gaudis):
    machine = survey("hpu")
    assert machine.driver == "1.22.1-97ec1a4"
    assert [(device.label, device.id, device.memory_mib) for device in machine.devices] == [
        ("HPU 0", "0000:9a:00.0", 131072),
        ("HPU 1", "0000:19:00.0", 131072),
    ]
    given = passthrough(machine.devices[1:])
    assert given.oci_runtime == "habana"
    assert (
        given.container_env.items() >= {"HABANA_VISIBLE_DEVICES": "1", "HABANA_VISIBLE_MODULES": "2"}.items()
    )
    assert given.process_env["HABANA_VISIBLE_MODULES"] == "2"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("HABANA_VISIBLE_DEVICES", "all", [0, 1]),
        ("HABANA_VISIBLE_DEVICES", "1", [1]),
        ("HABANA_VISIBLE_MODULES", "6", [0]),
    ],
)
def test_the_hosts_variables_choose_by_index_or_module(gaudis, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert [device.index for device in survey("hpu").devices] == expected


def test_readings_come_from_hl_smi_which_is_not_started_every_second(gaudis):
    monitor = Monitor(survey("hpu").devices)
    line = monitor.read()[1]
    assert (line["power_watts"], line["memory_used_mib"], line["temperature_celsius"]) == (230, 672, 39)
    assert [line["device"] for line in monitor.read(brief=True)] == ["host"]


def test_without_hl_smi_the_cards_come_from_sysfs(sysroot):
    sysroot.write("/sys/class/accel/accel3/device", {"pci_addr": "0000:19:00.0", "device_type": "GAUDI2"})
    sysroot.write("/sys/class/accel/accel4/device", {"vendor": "a laptop's NPU"})
    assert [(device.index, device.name) for device in survey("hpu").devices] == [(3, "GAUDI2")]


def test_serial_firmware_and_power_limit_are_recorded(sysroot):
    sysroot.write("/sys/class/accel/accel0/device", {"pci_addr": "0000:19:00.0"})
    sysroot.card("0000:19:00.0", "1da3", {"cpucp_ver": "fw-61.3.0", "max_power": 600_000}, kind="0x120000")
    sysroot.program("hl-smi", '[ "$2" = bus_id,serial ] && echo "0000:19:00.0, AO00000001"')
    [device] = survey("hpu").devices
    assert (device.serial, device.firmware, device.power_limit_watts) == ("AO00000001", "fw-61.3.0", 600)


def test_a_card_without_a_driver_is_refused(sysroot):
    sysroot.card("0000:19:00.0", "1da3", kind="0x120000")
    with pytest.raises(NotReadyError, match="Install or load habanalabs"):
        survey("hpu")


def test_ecc_throttling_and_replaced_rows_come_from_the_drivers_library(sysroot):
    sysroot.write("/sys/class/accel/accel0/device", {"pci_addr": "0000:19:00.0"})
    sysroot.card("0000:19:00.0", "1da3", {"hard_reset_cnt": 1}, kind="0x120000")
    (library := sysroot.folder / "usr/lib/habanalabs/libhlml.so").parent.mkdir(parents=True)
    subprocess.run(
        [program("gcc"), "-shared", "-fPIC", "-o", library, ROOT / "tests/standins/hlml.c"], check=True
    )
    [device] = survey("hpu").devices
    assert (device.ecc_mode, device.wear.faults) == ("on", ["9 uncorrected errors", "1 remapped row"])
    assert (
        Monitor([device]).read()[0].items()
        >= {
            "ecc_corrected": 4,
            "ecc_uncorrected": 2,
            "throttle": ["thermal"],
            "link_errors": {"corrected PCIe errors": 3},
            "driver_events": {"hard reset": 1},
        }.items()
    )


def test_a_card_that_hl_smi_does_not_list_is_lost(gaudis):
    for bus in ("19", "33", "9a"):
        gaudis.card(f"0000:{bus}:00.0", "1da3", kind="0x120000", driver="habanalabs")
    with pytest.raises(NotReadyError, match=r"0000:33:00\.0 is lost: its driver does not offer it"):
        survey("hpu")
