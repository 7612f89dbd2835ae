import csv
import dataclasses
import itertools
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from orchestrator.dataloader import (
    BenchmarkConfig,
    benchmark_dataloaders_with_configs,
    benchmark_single_dataloader,
    print_comparison,
    run_benchmark,
)

pytestmark = pytest.mark.slow

MIB = 2**20
BATCHES = [[0] * 8] * 20


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows():
    with Path("consolidated_benchmark_results_detailed_breakdown.csv").open() as file:
        return list(csv.DictReader(file))


def hold(mib):
    return b"x" * (mib * MIB)


class Sleepy:
    """It keeps its own account of its sleeps, which a busy machine lengthens."""

    def __init__(self, seconds, count=20, start_seconds=0):
        self.sleeps = [start_seconds + seconds] + [seconds] * (count - 1)
        self.slept = []

    def __iter__(self):
        for seconds in self.sleeps:
            start = time.perf_counter()
            time.sleep(seconds)
            self.slept.append(time.perf_counter() - start)
            yield [0] * 8


class Hoarders:
    """Two workers that hold 60 MiB each."""

    num_workers = 2

    def __iter__(self):
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(3)
        workers = [
            context.Process(target=lambda: (hold(60), barrier.wait(), signal.pause())) for _ in range(2)
        ]
        try:
            for worker in workers:
                worker.start()
            barrier.wait()
            yield from itertools.repeat([0])
        finally:
            for worker in workers:
                worker.kill()
                worker.join()


def test_a_loader_that_sleeps_a_known_time_gets_the_right_rate_and_its_start_is_apart():
    loader = Sleepy(0.02, start_seconds=0.3)
    result = benchmark_single_dataloader(lambda: loader, None)
    assert result.samples_per_second == pytest.approx(15 * 8 / sum(loader.slept[5:]), rel=0.15)
    assert result.samples_per_second <= 400
    assert result.samples_per_second_ci95[0] <= result.samples_per_second <= result.samples_per_second_ci95[1]
    assert 0.32 <= result.time_to_first_batch_seconds < float(rows()[0]["Warmup_Time_s"])


@pytest.mark.parametrize("warmup", [0, 5, 15])
def test_warm_up_takes_the_batches_asked_for_and_from_the_first_epoch_alone(warmup):
    result = run_benchmark(BATCHES, BenchmarkConfig(num_epochs=2, warmup_batches=warmup))
    assert [(epoch["warmup_batches"], epoch["batches"]) for epoch in result.epoch_results] == [
        (warmup, 20 - warmup),
        (0, 20),
    ]


def test_warm_up_by_time_overrides_batches_and_a_config_can_be_used_again():
    config = BenchmarkConfig(num_epochs=2, max_batches=2, warmup_batches=10**6, warmup_time_seconds=0.1)
    for _ in range(2):
        result = run_benchmark(Sleepy(0.01), config, "again")
        assert (result.name, result.total_batches, result.warmup_time_seconds >= 0.1) == ("again", 4, True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.warmup_time_seconds = 0


def test_any_iterable_works_and_limits_hold_for_each_epoch_after_warm_up():
    endless = itertools.repeat((list(range(8)), list(range(8))))
    by_count = run_benchmark(endless, BenchmarkConfig(num_epochs=2, max_batches=3, warmup_batches=4))
    assert (by_count.total_samples, by_count.num_workers) == (48, 0)
    by_time = run_benchmark(endless, BenchmarkConfig(num_epochs=2, max_batches=10**9, max_time_seconds=0.05))
    assert all(0.05 <= epoch["elapsed"] < 5 for epoch in by_time.epoch_results)


@pytest.mark.parametrize(
    "bad",
    [
        {"max_batches": 0},
        {"num_runs": None},
        {"num_epochs": 1.5},
        {"max_time_seconds": -1},
        {"data_path": None},
    ],
)
def test_a_bad_config_is_refused_by_the_name_of_its_key(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        BenchmarkConfig(**{"cold_cache": True, "data_path": ".", **bad})


def test_a_config_without_a_factory_is_refused_before_any_work():
    configs = [{"dataloader_factory": pytest.fail}, {"name": "second"}]
    with pytest.raises(ValueError, match=r"index 1 \('second'\)"):
        benchmark_dataloaders_with_configs(configs, pytest.fail)


def test_a_mistyped_key_is_pointed_out():
    with pytest.warns(RuntimeWarning, match="Did you mean max_batches"):
        benchmark_dataloaders_with_configs([{"dataloader_factory": lambda: BATCHES, "max_batchs": 1}])


def test_each_run_of_a_listed_config_builds_its_own_loader_once_the_last_is_gone():
    alive = [0]

    class Loader(list):
        def __init__(self):
            alive.append(alive[-1] + 1)
            super().__init__(BATCHES)

        def __del__(self):
            alive.append(alive[-1] - 1)

    results = benchmark_dataloaders_with_configs([{"name": "a", "dataloader_factory": Loader, "num_runs": 3}])
    assert [result.name for result in results] == ["a_run_1", "a_run_2", "a_run_3"]
    assert alive[:6] == [0, 1, 0, 1, 0, 1]
    assert len({result.dataloader_instantiation_time_seconds for result in results}) == 3
    assert [(row["Run_Number"], row["Dataset_Path"]) for row in rows()] == [("1", ""), ("2", ""), ("3", "")]


def test_a_shared_data_set_is_built_once_and_a_configs_own_takes_its_place_and_keeps_its_time():
    built = []
    own = {"dataloader_factory": list, "dataset_factory": lambda: time.sleep(0.2) or BATCHES[:10]}
    configs = [{"dataloader_factory": list, "num_runs": 2}, own, {"dataloader_factory": list}]
    results = benchmark_dataloaders_with_configs(configs, lambda: built.append(1) or BATCHES)
    assert (built, [result.total_batches for result in results]) == ([1], [15, 15, 5, 15])
    assert (
        results[2].dataset_instantiation_time_seconds
        >= 0.2
        > results[2].dataloader_instantiation_time_seconds
    )
    assert results[0].dataset_instantiation_time_seconds == results[3].dataset_instantiation_time_seconds > 0


def test_times_do_not_include_waiting_for_the_memory_sampler():
    results = benchmark_single_dataloader(lambda: [[0]], None, warmup_batches=0, num_runs=3)
    assert min(result.dataloader_instantiation_time_seconds for result in results) < 0.001
    assert min(result.epoch_results[0]["iteration_time"] for result in results) < 0.001


@pytest.mark.parametrize("fresh_process", [False, True])
def test_what_workers_hold_is_counted_and_what_they_share_is_not(fresh_process):
    inherited = hold(200)
    result = benchmark_single_dataloader(Hoarders, None, max_batches=5, fresh_process=fresh_process)
    assert 115 < result.peak_memory_mb < len(inherited) / MIB
    assert result.num_workers == 2


def test_workers_that_construction_starts_count_towards_it():
    def factory():
        batches = iter(Hoarders())
        next(batches)
        return batches

    result = benchmark_single_dataloader(factory, None, max_batches=1)
    assert 115 < result.peak_memory_during_instantiation_mb - result.memory_before_instantiation_mb < 200


def test_memory_does_not_depend_on_the_order_of_configs():
    leaked = []
    small = {"dataloader_factory": lambda data: BATCHES}
    large = {"dataloader_factory": lambda data: leaked.append(hold(100)) or BATCHES}
    results = benchmark_dataloaders_with_configs([small, large, small], lambda: hold(50))
    assert [result.peak_memory_mb for result in results] == pytest.approx([50, 150, 50], abs=20)


def test_a_fresh_process_takes_closures_and_leaves_nothing_behind():
    calls = []
    result = benchmark_single_dataloader(lambda: calls.append(1) or BATCHES, None, fresh_process=True)
    assert (result.total_batches, calls) == (15, [])
    with pytest.raises(RuntimeError, match=r"signal 9\. It may have run out of memory"):
        benchmark_single_dataloader(lambda: os.kill(os.getpid(), signal.SIGKILL), None, fresh_process=True)


def test_a_fresh_process_can_use_torchs_threads_after_its_parent_has():
    program = """if True:
        import torch
        from orchestrator.dataloader import benchmark_single_dataloader
        torch.set_num_threads(2)
        data = torch.ones(10**6) * 2
        loader = lambda: (data * 2 for _ in range(9))
        print(benchmark_single_dataloader(loader, None, fresh_process=True).total_batches)
        """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120, text=True) == "4\n"


def test_the_csv_has_its_21_columns_and_one_header_and_the_rest_is_kept_beside_it(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "file").write_bytes(hold(2))
    (tmp_path / "data" / "alias").hardlink_to(tmp_path / "data" / "file")
    loader = type("Loader", (list,), {"madvise_interval": 7, "num_workers": 3})
    for name in ("=cmd()", "b"):
        benchmark_single_dataloader(partial(loader, BATCHES), "data", name, num_epochs=2)
    assert ",".join(rows()[0]) == (
        "Run_Name,Run_Number,Epoch,Batches,Samples,Samples_per_sec,Peak_Memory_MB,Average_Memory_MB,Total_Time_s,"
        "Warmup_Time_s,Warmup_Samples,Warmup_Batches,Total_Speed_With_Warmup_Samples_per_sec,Dataset_Path,"
        "Madvise_Interval,Max_Time_Seconds,Shuffle,Dataset_Instantiation_Time_s,Dataloader_Instantiation_Time_s,"
        "Peak_Instantiation_Memory_MB,Batches_per_sec"
    )
    shown = [(row["Run_Name"], row["Samples"], row["Madvise_Interval"]) for row in rows()]
    assert shown == [("'=cmd()", "120", "7"), ("'=cmd()", "160", "7"), ("b", "120", "7"), ("b", "160", "7")]
    first, second = map(
        json.loads, Path("consolidated_benchmark_results_runs.jsonl").read_text().splitlines()
    )
    assert (first["disk_size_mb"], first["num_workers"]) == (2, 3)
    assert first["run_id"] != second["run_id"]
    assert time.time() - 600 < first["started_unix_seconds"] < second["started_unix_seconds"]


def test_shuffle_reaches_a_factory_that_takes_it_and_a_torch_loader_is_recorded_as_it_is():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    data = TensorDataset(*[torch.zeros(43, 3)] * 2)
    obeying = benchmark_single_dataloader(lambda shuffle: DataLoader(data, 4, shuffle), None, shuffle=True)
    ignoring = benchmark_single_dataloader(lambda: DataLoader(data, 4), None, shuffle=True)
    assert (obeying.shuffle, ignoring.shuffle, obeying.total_samples) == (True, False, 23)


def test_a_cold_run_evicts_the_datas_files_before_every_run_and_no_others(tmp_path):
    if subprocess.check_output(["stat", "-fc%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("files in memory can't be evicted")
    for name in ("data", "other"):
        (tmp_path / name).write_bytes(hold(4))

    def states(name, **options):
        def factory():
            return [(tmp_path / name).read_bytes()]

        results = benchmark_single_dataloader(factory, name, warmup_batches=0, num_runs=2, **options)
        return [result.cache_state for result in results]

    assert states("data", cold_cache=True) == ["cold", "cold"]
    assert states("other") == ["warm", "warm"]


def test_a_stuck_loader_fails_even_if_it_catches_errors_and_the_callers_alarm_survives():
    def stuck():
        yield [0]
        while True:
            try:
                time.sleep(60)
            except Exception:  # noqa: BLE001 (the bad habit under test)
                continue

    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(RuntimeError, match="stalled after 1 batches"):
        run_benchmark(stuck(), BenchmarkConfig(stall_timeout_seconds=0.3))
    assert signal.getsignal(signal.SIGALRM) == handler
    assert BenchmarkConfig(max_time_seconds=1).patience_seconds == 10


def test_no_samples_is_a_failure_and_too_few_for_the_warm_up_is_no_rate():
    with pytest.raises(RuntimeError, match="gave no samples"):
        run_benchmark([], BenchmarkConfig())
    with pytest.warns(RuntimeWarning, match="No samples processed after warmup"):
        assert benchmark_single_dataloader(lambda: BATCHES[:3], None).samples_per_second is None
    assert rows()[0]["Samples_per_sec"] == ""


def test_the_users_own_count_and_use_of_a_batch_are_honoured_and_timed():
    config = BenchmarkConfig(samples_per_batch=lambda batch: 3, on_batch=lambda batch: time.sleep(0.005))
    result = run_benchmark(BATCHES, config)
    assert (result.total_samples, result.total_time_seconds >= 0.1) == (60, True)


def test_the_comparison_spans_runs_and_names_only_clear_winners(capsys):
    def heavy():
        time.sleep(0.05)
        return (batch for batch, _ in zip(BATCHES, itertools.repeat(hold(80))))

    configs = [
        {"name": "heavy", "dataloader_factory": heavy, "num_runs": 5},
        {"name": "slow", "dataloader_factory": lambda: Sleepy(0.05, count=8)},
    ]
    results = benchmark_dataloaders_with_configs(configs)
    assert "heavy_run_2" in capsys.readouterr().out
    print_comparison(results)
    text = " ".join(capsys.readouterr().out.split())
    assert "95% interval" in text
    assert "Leanest: slow" in text and "Fastest: slow" not in text  # so few runs may not tell the rest


def test_a_listed_config_needs_no_data_path():
    [result] = benchmark_dataloaders_with_configs([{"dataloader_factory": lambda: BATCHES}])
    assert (result.total_batches, result.disk_size_mb, result.cache_state) == (15, None, "unknown")


def test_a_terminal_shows_a_bar_that_moves_every_10_batches(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    run_benchmark(BATCHES * 2, BenchmarkConfig())
    assert re.findall(r"\[#+ *\] (\d+)%", capsys.readouterr().err) == ["25", "50", "75", "100"]


def test_it_needs_no_torch():
    program = "import sys, orchestrator.dataloader; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
