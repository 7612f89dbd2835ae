"""Discovery, passthrough and telemetry on real accelerators, against the vendor's own tool where there is one."""

import json
import shutil
import subprocess

import pytest

from orchestrator.hardware.discovery import survey
from orchestrator.hardware.monitor import Monitor
from orchestrator.results.host_bound import BUSY_TIME_ARCHS

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def machine():
    found = survey()
    assert found.arch != "cpu", "no accelerator was found"
    return found


def test_devices_are_distinct_and_have_memory_and_cores(machine):
    assert len({device.id for device in machine.devices}) == len(machine.devices)
    for device in machine.devices:
        assert device.memory_mib or device.arch == "xpu" or device.part_of
        assert device.pci_address
        assert set(device.cpus) <= set(machine.cpus)


def test_nvidia_smi_agrees(machine):
    if machine.arch != "cuda" or not shutil.which("nvidia-smi"):
        pytest.skip("this is for NVIDIA's GPUs")
    query = ["nvidia-smi", "--query-gpu=uuid,pci.bus_id,driver_version", "--format=csv,noheader"]
    listed = subprocess.check_output(query, text=True).lower()
    for device in machine.devices:
        assert f"{device.part_of or device.id}, 0000{device.pci_address}, {machine.driver}".lower() in listed


def test_every_device_has_sensors_that_read_as_a_real_ones_would(machine):
    lines = {line["device"]: line for line in Monitor(machine.devices).read()}
    for device in machine.devices:
        line = lines[device.id]
        assert not {"error", "lost"} & line.keys(), line
        assert {"power_watts", "energy_joules", "temperature_celsius"} & line.keys(), line
        for field, (least, most) in {"power_watts": (1, 2500), "temperature_celsius": (5, 115)}.items():
            assert field not in line or least <= line[field] <= most, line


def test_the_inventory_and_the_error_counters_are_read(machine):
    assert not [str(card) for card in machine.unused_cards if card.lost]
    lines = {line["device"]: line for line in Monitor(machine.devices).read()}
    for device in machine.devices:
        assert device.pcie_width or "pcie" in device.lacks, device
        assert "driver_events" in lines[device.id], lines[device.id]
        kinds = " ".join(lines[device.id].get("link_errors", ()))
        assert "PCIe" in kinds or "pcie" in device.lacks, lines[device.id]
        assert "NVLink" in kinds or "xGMI" in kinds or not device.peer_links, lines[device.id]


def test_doctor_reaches_each_device(orch, machine, runtime):
    findings = json.loads(orch("doctor", runtime, "--json").stdout)["findings"]
    assert [finding["status"] for finding in findings if finding["check"] == "passthrough"] == ["ok"]


def test_tiny_products_are_flagged_as_host_bound(measured, machine):
    if machine.arch not in BUSY_TIME_ARCHS or machine.devices[0].part_of:
        pytest.skip("this device's utilization is no evidence")
    assert "host-bound" in measured("fp32", "debug", seconds=8)["flags"]


def test_a_matrix_product_shows_in_the_telemetry(measured, machine, tmp_path):
    device = machine.devices[0]
    assert "host-bound" not in measured("fp16", "small", seconds=10)["flags"]
    [result] = tmp_path.glob("run/*/*/result.json")
    telemetry = json.loads(result.read_text())["telemetry"]
    [own] = telemetry["devices"]
    assert own["mean_utilization_pct"] is None or own["mean_utilization_pct"] > 50
    assert device.part_of or 20 < telemetry["mean_power_watts"] < 2500
    assert telemetry["share_of_peak"] is None or 0.1 < telemetry["share_of_peak"] < 1.1
