"""Test the flag `host-bound` in results, reports and comparisons."""

import itertools
import json
import random
import zipfile

import pytest
from click.testing import CliRunner

from orchestrator.analysis import text
from orchestrator.analysis.compare import page
from orchestrator.analysis.compare.loading import load_bid
from orchestrator.analysis.compare.rank import compare
from orchestrator.catalog.catalog import Catalog
from orchestrator.cli.main import orch
from orchestrator.report import severity
from orchestrator.report import text as report
from orchestrator.results.reader import read_run
from tests.analysis.runs import change_devices, edit, finished, refresh
from tests.results.runs import Bench
from tests.support import recorded

EMULATED = Bench("atari", host_bound="its emulators run on the CPU")


def busy(*percents, device=0):
    """Return a `tamper` that repeats these readings of utilization on one device, once the work has begun."""

    def tamper(draft):
        values = itertools.cycle(percents)
        for line in draft.telemetry:
            if line["utilization_pct"] and line["device"] == draft.facts["devices"][device]["id"]:
                line["utilization_pct"] = next(values)

    return tamper


def waiting(seconds, steps=slice(None)):
    def tamper(draft):
        for sample in draft.samples[steps]:
            sample["metrics"] = {"loader_wait_seconds": seconds}
        for sample in draft.samples:
            sample.setdefault("metrics", {"loader_wait_seconds": 0})

    return tamper


@pytest.fixture
def run(tmp_path):
    def run(tamper=None, bench=None, name="run", **options):
        options = {"repeats": 1, "steps": 30, "tamper": tamper} | options
        return finished(tmp_path / name, bench and [bench], **options)

    return run


def flag(folder):
    [benchmark] = read_run(folder).summary.benchmarks
    assert benchmark.status == "ok"
    return next((str(each) for each in benchmark.warnings if each.kind == "host-bound"), None)


def test_an_idle_device_is_named_with_its_readings(run):
    found = flag(run(busy(60, 64, device=2), Bench("ddp", layout="all-devices"), devices=4))
    assert found.startswith(
        "GPU 2 was busy for 62% of the time over 30 readings. The figure measures the host"
    )


@pytest.mark.parametrize("arch", ["cuda", "rocm", "xpu", "hpu"])
def test_a_wait_for_the_loader_is_flagged_on_every_vendor_without_sensors(run, arch):
    folder = change_devices(run(waiting(0.3), power_watts=None), arch=arch)
    assert flag(folder).startswith("the device waited for the loader for 30% of the time. Give it more cores")


def untimed_gaps(draft):
    busy(50)(draft)
    for sample in draft.samples:
        sample["seconds"] /= 2


@pytest.mark.parametrize(
    "tamper",
    [None, busy(91), busy(*[100] * 7, 0), busy(0), waiting(0.05), waiting(3.5, slice(1)), untimed_gaps],
    ids=[
        "busy",
        "nearly",
        "chance readings",
        "dead sensor",
        "short waits",
        "wait in warm-up",
        "untimed gaps",
    ],
)
def test_a_sound_launch_is_not_flagged(run, tamper):
    assert flag(run(tamper)) is None


def test_a_sensor_that_samples_instants_raises_no_false_alarm(run):
    chance = random.Random(0)

    def tamper(draft):
        busy(*(100 * (chance.random() < 0.95) for _ in range(12)))(draft)

    assert flag(run(tamper, devices=20, steps=8)) is None


@pytest.mark.parametrize(
    "changes", [{"arch": "xpu"}, {"part_of": "card", "parts": 2}, {"arch": "cpu"}], ids=str
)
def test_utilization_that_is_not_the_devices_own_busy_time_is_no_evidence(run, changes):
    folder = run(busy(40))
    assert flag(folder)
    assert flag(change_devices(folder, **changes)) is None


def test_a_plan_from_before_the_flag_earns_none(run):
    folder = run(busy(40))
    edit(folder / "plan.json", lambda plan: plan["benchmarks"][0].pop("runs_kernels"))
    assert flag(refresh(folder)) is None


def test_copies_are_not_expected_to_keep_a_device_busy():
    entries = Catalog.load().entries
    exempt = {name for name, entry in entries.items() if entry.benchmark.runs_kernels is False}
    assert exempt == {"host-to-device", "device-to-host", "device-to-device"}


@pytest.mark.parametrize(
    ("name", "flagged"), [("fp32.D0", False), ("llama.D0", False), ("brax.0", False), ("rlhf-gpus.0", True)]
)
def test_the_readings_of_a_recorded_l40s(run, name, flagged):
    with zipfile.ZipFile(recorded("milabench/l40s-run.zip")) as archive:
        [member] = [each for each in archive.namelist() if each.endswith(f"/{name}.data")]
        events = [json.loads(line).get("data") for line in archive.read(member).splitlines()]
    events = [each for each in events if isinstance(each, dict)]
    rates = [number for number, each in enumerate(events) if "rate" in each]
    loads = [100 * each["gpudata"]["0"]["load"] for each in events[rates[1] : rates[-1]] if "gpudata" in each]
    assert bool(flag(run(busy(*loads), steps=len(loads)))) == flagged


def test_the_flag_is_a_warning_unless_the_model_is_tiny(run):
    for size, tone in (("standard", "warn"), ("debug", "good")):
        assert severity.verdict_tone(read_run(run(busy(40), name=size, size=size))) == tone


@pytest.mark.parametrize(("tamper", "measured"), [(None, "Such"), (busy(20), "Here, GPU 0 was busy for 20%")])
def test_the_report_says_what_is_host_bound_by_nature_and_takes_it_for_no_fault(run, tamper, measured):
    found = read_run(run(tamper, EMULATED))
    said = " ".join(report.render(found).split())
    assert f"host-bound atari: by its nature, since its emulators run on the CPU. {measured}" in said
    assert severity.verdict_tone(found) == "good"


def test_the_list_of_benchmarks_says_so_too():
    lines = CliRunner().invoke(orch, ["list", "--select", "graph"]).stdout.splitlines()
    assert {line.split()[0] for line in lines if "(host-bound)" in line} == {"dimenet", "recursiongfn"}


def test_a_comparison_shows_it_beside_the_ratio(tmp_path):
    def starve(draft):
        if draft.benchmark == "resnet":
            busy(55)(draft)

    benches = [Bench("resnet", weight=2), Bench("bert"), EMULATED]
    runs = {"acme": None, "zenith": starve}
    comparison = compare([load_bid(n, finished(tmp_path / n, benches, tamper=t)) for n, t in runs.items()])

    said = text.of_comparison(comparison)
    rows = {line.split()[0]: line.strip() for line in reversed(said.splitlines()) if line.strip()}
    assert rows["resnet"].endswith("in zenith")
    assert rows["atari"].endswith("by nature")
    assert rows["bert"].endswith("-")
    assert "with 3 of the score's 4 weight points" in said
    assert all(words in page.render(comparison) for words in ("in zenith", "by nature", "4 weight points"))
    resnet = next(each for each in comparison.benchmarks if each.name == "resnet")
    assert [each.host_bound and each.host_bound[:22] for each in resnet.runs] == [
        None,
        "GPU 0 was busy for 55%",
    ]
