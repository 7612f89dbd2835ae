import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def dataloader(workload):
    return workload("dataloader")


@pytest.mark.parametrize("name", ["dataloader-jpeg", "dataloader-sparse"])
def test_samples_are_counted_and_come_from_storage_unless_the_cache_is_allowed(dataloader, name):
    def read_kib(launched):
        return sum(sample["metrics"]["storage_kib_per_sample"] for sample in launched.samples[100:])

    job = dataloader.job(name, steps=300, args={"workers": 1})
    launched = dataloader.launch(job)
    assert launched.units == 300 * job.args["batch_size"]
    assert launched.facts["checks"] == [{"name": "data-intact", "passed": True, "detail": ""}]
    if subprocess.check_output(["stat", "-fc%T", job.data_dir]).strip() != b"tmpfs":
        cached = dataloader.launch(dataloader.job(name, steps=300, args={"workers": 1, "evict": False}))
        assert read_kib(launched) > 10 * read_kib(cached)


@pytest.mark.parametrize(("name", "files"), [("dataloader-jpeg", "*/*.jpg"), ("dataloader-sparse", "*.bin")])
def test_damaged_data_fails_the_check(dataloader, tmp_path, name, files):
    job = dataloader.job(name, steps=300, args={"workers": 1})
    copy = Path(shutil.copytree(job.data_dir, tmp_path / "data"))
    with next(copy.glob(files)).open("r+b") as file:
        file.write(b"\xaa")
    (check,) = dataloader.launch(dataclasses.replace(job, data_dir=str(copy))).facts["checks"]
    assert (check["name"], check["passed"]) == ("data-intact", False)


def test_a_pass_gives_each_row_once_with_sorted_columns(dataloader):
    sparse, job = dataloader.module("sparse"), dataloader.job("dataloader-sparse")
    rows = []
    for index in range(2):
        batches = sparse.batches(sparse.Shard(job, index, 2))
        for offsets, entries in (next(batches) for _ in range(16)):
            rows += np.split(entries, offsets[1:-1])
    assert len({row.tobytes() for row in rows}) == 256
    assert all((np.diff(row["column"].astype(int)) > 0).all() and row["column"][-1] < 2000 for row in rows)
