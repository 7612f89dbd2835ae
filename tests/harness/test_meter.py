import json
import math
import os
import subprocess
import sys
import time
from array import array
from dataclasses import asdict
from itertools import groupby

import pytest

from orchestrator.harness import Job, Measure, observations
from orchestrator.harness.clock import Clock
from orchestrator.harness.meter import Meter
from orchestrator.harness.sample_checks import flags
from orchestrator.harness.statistics import Sample, estimate
from orchestrator.results.metrics import series_of
from orchestrator.results.samples import read_samples
from tests.support import write_files

DEBUG = Measure.for_size("debug", accelerator=False)


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    return tmp_path


def job(measure=DEBUG, **fields):
    return Job(benchmark="b", args={}, seed=0, measure=measure, **fields)


def lines(folder):
    text = (folder / "samples.jsonl").read_text()
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def samples(folder):
    return [Sample(line["units"], line["seconds"], line["steps"], line["phase"]) for line in lines(folder)]


def facts(folder):
    return json.loads((folder / "facts.json").read_text())


def run_program(folder, source, launcher=(), measure=DEBUG):
    write_files(folder, {"main.py": source, "job.json": json.dumps(asdict(job(measure)))})
    command = [sys.executable, *launcher, folder / "main.py"]
    return subprocess.check_output(
        command, env={**os.environ, "ORCH_JOB": str(folder / "job.json")}, text=True
    )


class Accelerator:
    """Stands in for torch.cuda: a queue that runs behind the host, in simulated time."""

    def __init__(self):
        self.now = self.free_at = 0.0
        self.peaks = {0: 0, 1: 3 * 2**20}

    def launch(self, seconds):
        self.free_at = max(self.now, self.free_at) + seconds

    def Event(self, enable_timing):
        return Event(self)

    def device_count(self):
        return len(self.peaks)

    def max_memory_allocated(self, index):
        return self.peaks[index]

    def get_device_name(self, index):
        return "Stand-in"

    def get_device_properties(self, index):
        return type("Card", (), {"uuid": "u1", "pci_domain_id": 0, "pci_bus_id": 59, "pci_device_id": 0})


class Event:
    def __init__(self, device):
        self.device = device

    def record(self):
        self.time = max(self.device.now, self.device.free_at)

    def query(self):
        return self.device.now >= self.time

    def synchronize(self):
        self.device.now = max(self.device.now, self.time)

    def elapsed_time(self, later):
        assert later.query()
        return (later.time - self.time) * 1000


@pytest.fixture
def device():
    return Accelerator()


@pytest.fixture
def event_meter(device):
    from orchestrator.harness.torch_clock import EventClock

    return lambda *args, **fields: Meter(job(*args, **fields), EventClock(device, "cuda"))


@pytest.mark.slow
def test_a_plain_program_is_timed_without_a_gap_and_without_a_framework(results):
    output = run_program(
        results,
        """
        import sys, time
        from orchestrator.harness import Job
        with Job.load().meter() as meter:
            start = time.perf_counter()
            while meter.running:
                time.sleep(0.002)
                meter.step(units=4)
            print(meter.steps, time.perf_counter() - start, int("torch" in sys.modules))
        """,
    )
    steps, seconds, imported_torch = map(float, output.split())
    written = lines(results)
    assert sum(line["units"] for line in written) == 4 * steps
    assert sum(line["seconds"] for line in written) == pytest.approx(seconds, rel=0.2)
    assert time.time() - 60 < written[-1]["end_unix_seconds"] < time.time()
    assert len(written) < steps
    assert not imported_torch
    assert 0 < facts(results)["startup_seconds"] < 60
    assert 5 < facts(results)["peak_memory_mib"] < 100


def test_a_probe_runs_exactly_its_steps_and_each_is_on_disk_at_once(results):
    with Meter(job(Measure(steps=3)), Clock()) as meter:
        while meter.running:
            meter.step(units=2, loss=1.5, metrics={"loss": 7, "reward": math.nan})
            assert len(lines(results)) == meter.steps
    assert [(line["loss"], line["metrics"]) for line in lines(results)] == [
        (1.5, {"loss": 7, "reward": None})
    ] * 3


def test_a_loop_that_ends_by_itself_loses_no_step_and_releases_its_siblings(results):
    with Meter(job(handshake=True), Clock()) as meter:
        for _ in range(5):
            meter.step(units=6, steps=3)
    assert sum(line["steps"] for line in lines(results)) == 15
    assert (results / "enough").exists()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_one_bad_loss_within_a_group_stops_the_launch_and_reaches_the_host(results, device, event_meter, bad):
    import torch

    with event_meter(Measure()) as meter:
        while meter.running:
            device.launch(0.001)
            meter.step(units=1, loss=torch.tensor(bad if meter.steps == 700 else 2.0))
    assert meter.steps < 1500
    assert str(bad) in [line["loss"] for line in lines(results)]
    assert facts(results)["first_loss"] == 2
    assert [(check["name"], check["passed"]) for check in facts(results)["checks"]] == [
        ("finite-loss", False)
    ]


def test_events_time_the_device_and_not_the_launches_and_the_queue_never_drains(results, device, event_meter):
    with event_meter(Measure()) as meter:
        while meter.running:
            assert meter.steps == 0 or device.free_at > device.now
            device.launch(9 if meter.steps == 0 else 0.02)
            device.now += 0.0001
            meter.step(units=8)
    assert estimate(samples(results)).rate == pytest.approx(400)
    assert facts(results)["compile_seconds"] == pytest.approx(8.98)


def test_waiting_for_data_counts(results, device, event_meter):
    with event_meter(Measure()) as meter:
        while meter.running:
            device.now += 0.05
            device.launch(0.02)
            meter.step(units=1)
    assert estimate(samples(results)).rate == pytest.approx(20)


def test_the_host_derives_the_very_figure_that_the_meter_stopped_on(
    results, device, event_meter, monkeypatch
):
    looks = []
    monkeypatch.setattr(
        "orchestrator.harness.stopping.flags", lambda *seen: looks.append(seen[0]) or flags(*seen)
    )
    with event_meter(Measure.for_size("standard", accelerator=True)) as meter:
        while meter.running:
            device.launch(0.1 + 0.01 * math.sin(meter.steps**2))
            meter.step(units=3)
    assert estimate(samples(results)) == looks[-1]
    assert lines(results)[0]["phase"] == "heat"


@pytest.mark.parametrize(("signal", "seconds"), [("hot", 20), ("other", 60), ("warming", 300)])
def test_the_meter_heats_for_as_long_as_the_hosts_signals_ask(results, device, event_meter, signal, seconds):
    (results / signal).touch()
    with event_meter(Measure(max_heat_seconds=300, duration_seconds=1)) as meter:
        while meter.running:
            device.launch(0.08)
            meter.step(units=3)
    heated = sum(line["seconds"] for line in lines(results) if line["phase"] == "heat")
    assert heated == pytest.approx(seconds, abs=1)


def test_a_copy_meets_the_host_through_files_and_works_all_the_while(results, device, event_meter):
    with event_meter(Measure(), handshake=True) as meter:
        while meter.running:
            device.launch(1)
            meter.step(units=1)
            for step, said, answer in ((50, "ready", "go"), (150, "enough", "stop")):
                if meter.steps == step:
                    assert {"ready", "enough"} & {path.name for path in results.iterdir()} == {"ready", said}
                    (results / answer).touch()
    assert [phase for phase, _ in groupby(line["phase"] for line in lines(results))] == [
        "hold",
        "measure",
        "hold",
    ]
    assert 150 < meter.steps < 154


def test_the_devices_seen_are_those_that_held_memory(results, device, event_meter):
    with event_meter(Measure(steps=0)):
        pass
    card = {"arch": "cuda", "name": "Stand-in", "id": "u1", "pci_address": "0000:3b:00.0"}
    assert (facts(results)["devices"], facts(results)["peak_memory_mib"]) == ([card], 3)
    device.peaks[1] = 0
    with event_meter(Measure(steps=0)):
        pass
    assert [seen["arch"] for seen in facts(results)["devices"]] == ["cpu"]


def test_torch_without_the_accelerator_ends_the_launch(monkeypatch):
    import torch

    from orchestrator.harness.torch_clock import torch_clock

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="sees no rocm device"):
        torch_clock("rocm")


@pytest.mark.slow
def test_ranks_of_unequal_speed_stop_together_and_their_units_are_summed(results):
    source = """
        import time, torch
        from orchestrator.harness import Job
        job = Job.load()
        torch.distributed.init_process_group("gloo")
        with job.meter() as meter:
            while meter.running:
                time.sleep(0.001 + 0.004 * job.rank)
                loss = torch.ones((), requires_grad=True) * (1 + job.rank)
                waited = {"loader_wait_seconds": 0.004 * job.rank}
                meter.step(torch.tensor(10**job.rank), loss, waited, observations={"rank": job.rank})
        (job.results_dir / f"steps-{job.rank}").write_text(str(meter.steps))
        """
    torchrun = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run_program(results, source, [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2"])
    (steps,) = {int(path.read_text()) for path in results.glob("steps-*")}
    assert sum(line["units"] for line in lines(results)) == 11 * steps
    assert {line["loss"] for line in lines(results)} == {1.5}
    assert all(line["metrics"]["loader_wait_seconds"] == pytest.approx(0.004) for line in lines(results))
    measured = [line for line in lines(results) if line["phase"] == "measure"]
    assert all(m["observations"]["rank"] == [0] * m["steps"] + [1] * m["steps"] for m in measured)
    assert sum(line["seconds"] for line in lines(results)) >= 0.005 * steps
    assert len(facts(results)["devices"]) == 2


def test_ranks_without_a_process_group_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SystemExit, match="init_process_group"):
        Meter(job(), Clock())


@pytest.mark.slow
def test_jax_is_timed_when_its_work_ends_however_the_step_is_reported(results):
    source = """
        import dataclasses, json, time, jax, jax.numpy as jnp
        from orchestrator.harness import Job
        job = Job.load()

        def update(state):
            state = jax.lax.fori_loop(0, 40, lambda _, x: jnp.tanh(x @ x), state)
            return state, state.mean()

        step = jax.jit(update, donate_argnums=0)
        state, _ = jax.block_until_ready(step(jnp.ones((256, 256))))
        for way in ("loss", "outputs", "neither"):
            with job.meter() as meter:
                start = time.perf_counter()
                while meter.running:
                    state, loss = step(state)
                    meter.step(1, **{"loss": {"loss": loss}, "outputs": {"outputs": [state]}}.get(way, {}))
                jax.block_until_ready(state)
                print(time.perf_counter() - start)
        try:
            dataclasses.replace(job, arch="cuda").meter()
        except SystemExit as error:
            print(error)
        """
    *seconds, refusal = run_program(results, source, measure=Measure(steps=10)).splitlines()
    written = [line["seconds"] for line in lines(results)]
    assert [sum(written[start : start + 10]) for start in (0, 10, 20)] == pytest.approx(
        [float(each) for each in seconds], rel=0.3
    )
    assert "runs on cpu, and this launch is for cuda" in refusal
    assert facts(results)["devices"] == [{"arch": "cpu", "name": "cpu", "id": None}]


def test_every_observation_is_written_raw_however_it_is_given(results):
    buffer = [1, 2]
    with Meter(job(Measure(steps=2, wanted_observations={"plain": 7})), Clock()) as meter:
        meter.step(1, metrics={"plain": 0.5, "other": 1}, observations={"wait": buffer})
        buffer.clear()
        meter.step(1, observations={"wait": array("d", [3, math.inf]), "one": 4})
    assert [line["observations"] for line in lines(results)] == [
        {"plain": [0.5], "wait": [1, 2]},
        {"wait": [3, "inf"], "one": [4]},
    ]


def test_a_flood_of_observations_is_thinned_evenly(results, monkeypatch):
    monkeypatch.setattr(observations, "HALVE_AFTER", 2000)
    with Meter(job(Measure(steps=100)), Clock()) as meter:
        while meter.running:
            meter.step(1, observations={"wait": [meter.steps] * 1000})
    written = read_samples(results / "samples.jsonl").all
    assert sum(len(sample.observations["wait"]) for sample in written) < 14_000
    assert series_of(written, "wait").mean == pytest.approx(49.5, abs=2)


def test_each_case_has_a_meter_of_its_own_and_only_the_first_heats(results):
    quick = Measure(min_seconds=0, min_steps=1, max_seconds=1e-9, max_heat_seconds=1e-9)
    for case in (8.0, "large"):
        with Meter(job(quick), Clock(), case) as meter:
            while meter.running:
                meter.step(1)
    spells = [key for key, _ in groupby((line["case"], line["phase"]) for line in lines(results))]
    assert spells == [("8", "heat"), ("8", "measure"), ("large", "measure")]
