"""The host's memory and storage benchmarks, on real file systems."""

import json
import os
import resource
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from orchestrator.harness.facts import read_facts

STORAGE = ["checkpoint-write", "checkpoint-restore", "dataset-read"]
SMALL = {"total_mib": 1, "file_kib": 256, "block_kib": 128}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def host(workload):
    return workload("host")


@pytest.fixture
def disk():
    """A folder on a disk, as /tmp may be in memory."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def run(host, disk, tmp_path, monkeypatch):
    """Some steps in this process. Gives their bytes, and the failed checks' details by name."""
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))

    def run(benchmark, folder=disk, steps=24, **args):
        fields = {"folders": {"storage": str(folder)}, "device_ids": ("a", "b")}
        host.module().main(host.job(benchmark, steps=steps, args=SMALL | args, **fields))
        samples = tmp_path / "samples.jsonl"
        units = sum(json.loads(line)["units"] for line in samples.open()) if samples.exists() else 0
        checks = read_facts(tmp_path)["checks"]
        return round(1e9 * units), {check["name"]: check["detail"] for check in checks if not check["passed"]}

    return run


def test_memory_counts_three_arrays_a_step(run):
    assert run("host-memory-bandwidth", steps=4, mib_per_cpu=3) == (4 * 3 * 2**20, {})


def test_one_wrong_sum_fails_the_check(run, monkeypatch):
    def add(left, right, out, add=np.add):
        add(left, right, out=out)[-1] += 1

    monkeypatch.setattr(np, "add", add)

    assert list(run("host-memory-bandwidth", steps=2)[1]) == ["sums"]


@pytest.mark.parametrize(("benchmark", "step_kib"), [*zip(STORAGE, [128, 128, 512], strict=True)])
def test_every_byte_that_counts_reaches_the_block_device_though_the_files_fit_in_memory(
    run, disk, benchmark, step_kib
):
    """The steps go over the files three times or more, and the kernel counts what passes its cache."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)

    moved, failed = run(benchmark)

    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    blocks = (
        after.ru_oublock - before.ru_oublock if "write" in benchmark else after.ru_inblock - before.ru_inblock
    )
    assert (moved, failed) == (24 * step_kib * 1024, {})
    assert 512 * blocks >= moved
    assert [path for path in disk.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("benchmark", STORAGE)
def test_a_file_system_that_ignores_direct_io_gets_no_result(run, monkeypatch, benchmark):
    monkeypatch.setattr(os, "O_DIRECT", 0)

    assert "of the files' pages are in this node's memory" in run(benchmark)[1]["uncached"]


def test_a_folder_in_memory_gets_no_result(run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        try:
            assert list(run("checkpoint-restore", folder)[1]) == ["uncached"]
        except SystemExit as refusal:  # before Linux 6.6
            assert "refuses O_DIRECT" in str(refusal)


def test_a_zfs_that_would_answer_from_its_own_cache_gets_no_result(run, host, disk, tmp_path, monkeypatch):
    device, files = disk.stat().st_dev, host.module("direct_files")
    (tmp_path / "mounts").write_text(
        f"9 1 {os.major(device)}:{os.minor(device)} / /tank rw shared:1 - zfs tank rw"
    )
    monkeypatch.setattr(files, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(files, "ZFS_HONOURS_DIRECT", tmp_path / "absent")

    assert "ZFS" in run("dataset-read")[1]["uncached"]


def flip_a_bit(data):
    data[-1] ^= 1


def swap_two_pages(data):
    data[:8192] = bytes(data[4096:8192]) + bytes(data[:4096])


def lose_the_write(data):
    data[:] = bytes(len(data))


@pytest.mark.parametrize(
    ("benchmark", "damage"), [*zip(STORAGE, [lose_the_write, flip_a_bit, swap_two_pages], strict=True)]
)
def test_data_that_comes_back_wrong_fails_the_check(run, monkeypatch, benchmark, damage):
    def readv(descriptor, buffers, readv=os.readv):
        count = readv(descriptor, buffers)
        damage(buffers[0])
        return count

    monkeypatch.setattr(os, "readv", readv)

    assert "is not as it was written" in run(benchmark)[1]["data-intact"]


def test_a_file_that_is_stale_or_cut_short_fails_the_check_and_none_compresses(host, disk):
    module, path = host.module("direct_files"), disk / "file"
    files = module.DirectFiles(8192, seed=0, checks=True)
    list(files.write(path, 2, "old"))

    assert len(zlib.compress(path.read_bytes())) >= 2 * 8192
    with pytest.raises(module.CheckFailedError, match="Block 0"):
        list(files.read(path, 2, "new"))
    with pytest.raises(module.CheckFailedError, match="shorter"):
        list(files.read(path, 3, "old"))


def test_nothing_is_written_that_would_fill_the_file_system(run, disk):
    with pytest.raises(SystemExit, match="too little to write"):
        run("checkpoint-write", total_mib=shutil.disk_usage(disk).free // 2**20 - 8)

    assert list(disk.iterdir()) == []


@pytest.mark.slow
def test_a_run_leaves_the_users_folder_as_it_was_even_if_a_launch_is_stopped(orch, disk, tmp_path):
    (disk / "thesis.txt").write_text("mine")
    options = ["--select", "checkpoint-write", "--runtime", "host", "--size", "debug"]

    orch("run", *options, "--folder", f"storage={disk}", "--outdir", tmp_path / "b")
    stopped = ["--set", "checkpoint-write.total_mib=64", "--timeout", "0.7", "--outdir", tmp_path / "c"]
    orch("run", *options, "--folder", f"storage={disk}", *stopped, code=1)

    assert {path.name: path.read_text() for path in disk.iterdir()} == {"thesis.txt": "mine"}
