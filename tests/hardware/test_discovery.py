import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError, NotReadyError
from orchestrator.hardware import affinity, nvidia
from orchestrator.hardware.discovery import passthrough, survey
from orchestrator.hardware.machine import Device
from orchestrator.hardware.monitor import Monitor
from orchestrator.hardware.vendor import Discovery
from tests.support import ROOT


@pytest.fixture
def sixteen_threads(sysroot, monkeypatch):
    """Provide two NUMA nodes of four cores, each core with two threads."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for cpu in range(16):
        siblings = {"thread_siblings_list": f"{cpu % 8},{cpu % 8 + 8}"}
        sysroot.write(f"/sys/devices/system/cpu/cpu{cpu}/topology", siblings)
    sysroot.write("/sys/devices/system/node", {"node0/cpulist": "0-3,8-11", "node1/cpulist": "4-7,12-15"})
    return sysroot


@pytest.fixture
def no_nvidia(monkeypatch):
    """Hide any real NVIDIA GPU. NVML is a library, so one would show through the stand-in /sys."""
    monkeypatch.setattr(nvidia, "discover", Discovery)


def test_cpu_devices_get_equal_shares_of_whole_cores(sixteen_threads):
    machine = survey(None, (), 3)
    assert [device.cpus for device in machine.devices] == [(0, 1, 8, 9), (2, 3, 10, 11), (4, 5, 12, 13)]
    assert machine.devices[0].memory_mib == machine.memory_mib // 3


@given(cores=st.integers(1, 40), threads=st.integers(1, 2), count=st.integers(1, 100))
def test_every_device_gets_as_many_cpus_and_none_is_shared_needlessly(cores, threads, count):
    shares = affinity.split([tuple(range(core, cores * threads, cores)) for core in range(cores)], count)
    assert len(shares) == count
    assert len({len(share) for share in shares}) == 1
    dealt = [cpu for share in shares for cpu in share]
    assert len(set(dealt)) == min(len(dealt), cores * threads) > 0


def test_each_gpu_gets_cores_of_its_own_numa_node(sixteen_threads):
    sixteen_threads.amd_gpus(3)
    for bus, node in {"f0": 1, "e0": 0, "d0": 1}.items():
        sixteen_threads.write(f"/sys/bus/pci/devices/0000:{bus}:00.0", {"numa_node": node})
    cpus = [device.cpus for device in survey("rocm").devices]
    assert cpus == [(4, 5, 12, 13), (0, 1, 2, 3, 8, 9, 10, 11), (6, 7, 14, 15)]


def test_a_job_whose_cores_are_all_far_from_a_gpu_shares_out_what_it_has():
    devices = [Device(arch="cuda", index=n, id=str(n), name="GPU", numa_node=n) for n in (0, 1)]
    pinned = affinity.pin(devices, [(0,), (1,), (2,), (3,)], {0: {0, 1, 2, 3}, 1: {4, 5, 6, 7}})
    assert [device.cpus for device in pinned] == [(0, 1), (2, 3)]


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": 2**30, "job/step/memory.max": "max", "job/cpu.max": "250000 100000"},
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": 2**30,
                "cpu/cpu.cfs_quota_us": 300,
                "cpu/cpu.cfs_period_us": 100,
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_every_enclosing_control_group_hold(sixteen_threads, groups, files):
    sixteen_threads.write("/proc/self", {"cgroup": groups})
    sixteen_threads.write("/sys/fs/cgroup", files)
    machine = survey("cpu")
    assert (machine.memory_mib, machine.cpus) == (1024, (0, 1, 2))


def test_a_system_without_affinity_or_sysfs_still_has_a_cpu(sysroot, no_nvidia, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    machine = survey()
    assert (machine.arch, len(machine.cpus)) == ("cpu", os.cpu_count())
    assert [line["device"] for line in Monitor(machine.devices).read()] == ["cpu0", "host"]


def test_a_cpu_launch_is_kept_off_the_gpus():
    given = passthrough(survey("cpu").devices)
    assert (given.container_env["NVIDIA_VISIBLE_DEVICES"], given.process_env["CUDA_VISIBLE_DEVICES"]) == (
        "void",
        "",
    )


def test_the_scheduler_and_its_job_are_recorded(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    machine = survey("cpu")
    assert (machine.scheduler, machine.job_id) == ("slurm", "4711")


def test_a_laptops_graphics_leave_it_a_cpu_machine(sysroot, no_nvidia):
    sysroot.intel_gpu("0000:00:02.0", 128)
    assert survey().arch == "cpu"
    assert [device.id for device in survey("xpu").devices] == ["0000:00:02.0"]


def test_a_card_without_a_driver_gives_way_to_a_working_one_but_not_to_the_cpu(sysroot, no_nvidia):
    sysroot.card("0000:19:00.0", "1002", kind="0x120000")
    with pytest.raises(NotReadyError, match="give --arch cpu"):
        survey()
    sysroot.intel_gpu("0000:4d:00.0", 128)
    assert survey().arch == "xpu"


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["2", "0"], [0, 2]), (["1-3"], [1, 2, 3]), (["0000:E0:00.0", "1"], [1]), (["all"], [0, 1, 2, 3])],
)
def test_devices_are_named_by_number_range_or_address(sysroot, words, expected):
    sysroot.amd_gpus(4)
    assert [device.index for device in survey("rocm", words).devices] == expected


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("4", "names no device"),
        ("2-9", "names no device"),
        ("x", "names no device"),
        ("0", "GPU 0 is another job's"),
    ],
)
def test_a_wrong_device_is_refused_with_the_choices(sysroot, monkeypatch, word, complaint):
    sysroot.amd_gpus(4)
    monkeypatch.setenv("SLURM_JOB_GPUS", "2,3")
    with pytest.raises(InputError, match=f"{complaint}.*The choices are 2, 3"):
        survey("rocm", [word])


def test_an_arch_that_the_machine_lacks_is_refused(sysroot):
    with pytest.raises(NotReadyError, match="has no AMD GPU"):
        survey("rocm")
    with pytest.raises(InputError, match="--cpu-devices"):
        survey("cuda", (), 2)


def test_discovery_and_telemetry_need_only_the_standard_library():
    program = """if True:
        from orchestrator.hardware import discovery, monitor
        print(monitor.Monitor(discovery.survey("cpu").devices).read())"""
    assert "'host'" in subprocess.check_output([sys.executable, "-S", "-c", program], cwd=ROOT, text=True)
