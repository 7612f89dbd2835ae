import itertools
from types import SimpleNamespace

import pytest

from orchestrator.harness import Job, Measure
from orchestrator.harness.meter import Meter
from orchestrator.harness.pytorch import loader_wait
from orchestrator.harness.sample import LOADER_WAIT
from orchestrator.harness.torch_clock import EventClock
from orchestrator.results.samples import read_samples
from tests.harness.test_meter import Accelerator


@pytest.mark.parametrize(
    ("loading_seconds", "queued_by_loader", "synchronizes", "share"),
    [(0.4, 0, False, 0.75), (0.09, 0, False, 0), (0.1, 0, True, 0.5), (0, 0.1, False, 0)],
    ids=["slow loader", "wait hidden by queued work", "queue drained each step", "loader on the device"],
)
def test_only_the_time_that_the_device_is_idle_counts(
    results, monkeypatch, loading_seconds, queued_by_loader, synchronizes, share
):
    """A step takes the device 0.1 s."""
    device, wait = Accelerator(), loader_wait.LoaderWait()
    monkeypatch.setattr(loader_wait, "time", SimpleNamespace(perf_counter=lambda: device.now))

    def loader():
        for batch in itertools.count():
            device.now += loading_seconds
            device.launch(queued_by_loader)
            yield batch

    wait.start(device)
    job = Job(benchmark="b", args={}, seed=0, measure=Measure(steps=40))
    with Meter(job, EventClock(device, "cuda")) as meter:
        for _ in itertools.islice(wait.timed(loader()), 40):
            device.launch(0.1)
            device.now = device.free_at if synchronizes else device.now
            meter.step(units=1, metrics=wait.metrics())

    steady = read_samples(results / "samples.jsonl").all[5:]
    waited = sum(sample.metrics[LOADER_WAIT] * sample.steps for sample in steady)
    assert waited / sum(sample.seconds for sample in steady) == pytest.approx(share, abs=1e-6)
