import pytest

from orchestrator import load_run
from orchestrator.catalog.catalog import Catalog, load_workload
from orchestrator.catalog.fingerprint import fingerprint
from orchestrator.errors import InputError
from orchestrator.schema.metric import is_time
from orchestrator.schema.plan import PlannedBenchmark
from tests.golden.test_format_1 import GOLDEN


def workload(tmp_path, benchmark):
    (folder := tmp_path / "mine").mkdir(exist_ok=True)
    (folder / "main.py").touch()
    (folder / "workload.yaml").write_text(f"stack: python\nbenchmarks:\n  mine: {benchmark}\n")
    return folder


@pytest.mark.parametrize(
    "unit", ["ms", "S", "µs", "usec", "seconds", "ms/token", "s per step", "latency (ms)", "min"]
)
def test_a_time_is_known_however_it_is_written(unit):
    assert is_time(unit)


@pytest.mark.parametrize(
    "unit", ["MB/s", "ns/day", "audio s/s", "tokens per second", "img/sec/gpu", "s^-1", "IOPS", "m"]
)
def test_a_rate_is_not_taken_for_a_time(unit):
    assert not is_time(unit)


def test_a_time_is_refused_as_a_rate_with_lines_that_work_in_its_place(tmp_path, orch):
    folder = workload(tmp_path, "\n    unit: ms")
    said = orch("run", "--workloads", folder, "--select=mine", "--runtime=host", code=2).stderr
    lines = [line for line in said.splitlines() if line.startswith("    ")]
    mended = load_workload(workload(tmp_path, "\n" + "\n".join(lines))).benchmarks["mine"]
    assert (mended.metrics[mended.primary].unit, mended.metrics[mended.primary].better) == ("ms", "lower")


@pytest.mark.parametrize(
    "benchmark, said",
    [
        ("{metrics: {wait: {better: lower}}, primary: wiat}", "wait"),
        ("{metrics: {wait: {unit: ms}}, primary: wait}", "has no direction"),
        ("{layout: multi-node, scales_from: other}", "which is no benchmark"),
        ("{metrics: {rate: {unit: ms}}}", "is taken"),
        ("{metrics: {wait: {better: lower, across_devices: sum}}}", "can be summed"),
        ("{metrics: {wait: {statistic: p42}}}", "p99"),
    ],
)
def test_a_metric_that_makes_no_sense_is_refused(tmp_path, benchmark, said):
    with pytest.raises(InputError, match=said):
        load_workload(workload(tmp_path, benchmark))


def test_the_fingerprint_covers_what_is_scored_and_no_further_metric(tmp_path):
    definitions = [
        "{}",
        "{metrics: {wait: {unit: ms, better: lower}}}",
        "{metrics: {wait: {unit: ms, better: lower}}, primary: wait}",
        "{metrics: {wait: {unit: ms, better: higher}}, primary: wait}",
        "{metrics: {wait: {unit: ms, better: lower, statistic: p99}}, primary: wait}",
        "{cases: {primary: 8}}",
    ]
    entries = (Catalog.load([workload(tmp_path, each)]).entries["mine"] for each in definitions)
    plain, with_further, *others = (fingerprint(entry, "debug", ()) for entry in entries)
    assert plain == with_further and len({plain, *others}) == 5


def test_nothing_is_read_into_a_name_or_a_unit_but_a_stored_plan_means_what_it_did(tmp_path):
    fields = load_workload(workload(tmp_path, "{unit: GB/s, layout: multi-node}")).benchmarks["mine"]
    stored = load_run(GOLDEN / "bid.tar.gz").plan.benchmark("llm-nodes").model_dump() | {"unit": "GB/s"}
    today = PlannedBenchmark(**stored | fields.planned_metrics)
    assert (today.across_devices, today.scales_from) == ("sum", None)
    del stored["across_devices"], stored["scales_from"]
    old = PlannedBenchmark(**stored)
    assert (old.across_devices, old.scales_from) == ("mean", "llm-gpus")


def test_the_built_in_benchmarks_declare_what_their_names_used_to_imply():
    entries = Catalog.load().entries
    for name, entry in entries.items():
        benchmark, on_one_node = entry.benchmark, name.removesuffix("-nodes") + "-gpus"
        assert benchmark.scales_from == (on_one_node if name.endswith("-nodes") else None)
        assert benchmark.scales_from in (None, *entries)
        assert (benchmark.across_devices == "mean") == ("communication" in benchmark.tags)
