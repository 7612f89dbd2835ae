import csv

import pytest

from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.suite import shipped_suites
from tests import support
from tests.options import selected

CATALOG = Catalog.load()


def test_the_standard_suite_has_the_published_rows_and_weights_and_0_for_the_rest():
    with support.recorded("milabench/a100-published-table.csv").open() as table:
        published = {row["bench"]: float(row["weight"]) for row in csv.DictReader(table)}

    weights = {entry.name: entry.benchmark.weight for entry in selected(CATALOG).entries}

    assert len(published) == 42
    assert weights == dict.fromkeys(weights, 0) | published


def test_newer_benchmarks_swell_neither_the_standard_suite_nor_the_selection_llm():
    """A new benchmark gets the tag `extended`, and not `llm`."""
    standard = {entry.name for entry in selected(CATALOG).entries}
    llm = {entry.name for entry in selected(CATALOG, select=["llm"]).entries}

    assert len(standard) == 64
    assert llm <= standard


@pytest.mark.parametrize("suite", shipped_suites())
def test_every_suite_picks_benchmarks(suite):
    assert selected(CATALOG, suite).entries


@pytest.mark.parametrize("entry", CATALOG.entries.values(), ids=CATALOG.entries)
def test_every_benchmark_keeps_the_catalogs_rules(entry):
    benchmark = entry.benchmark
    layout_tag = {"per-device": "monogpu", "all-devices": "multigpu", "multi-node": "multinode"}

    assert benchmark.description
    expected = (
        set() if entry.workload.name in ("dataloader", "host") else {layout_tag[benchmark.layout]}
    )  # it uses no GPU
    assert set(benchmark.tags) & set(layout_tag.values()) == expected
    assert all(entry.size_for(size) in benchmark.sizes for size in ("debug", "small", "standard"))
    declared = {"debug", *benchmark.memory_gib, *benchmark.sharded_memory_gib}
    assert set(benchmark.sizes) <= declared


def test_ezpzs_habits_work(orch):
    arguments = (
        "run",
        "--examples",
        "test",
        "fsdp",
        "vit",
        "--model",
        "xl",
        "--runtime",
        "host",
        "--dry-run",
    )

    rows = [line.split()[:2] for line in orch(*arguments).stdout.splitlines()[3:6]]

    assert rows == [["mlp-ddp", "xl"], ["cnn-fsdp", "xl"], ["vit-fsdp", "xl"]]
    assert "Did you mean vit" in orch("run", "--examples", "vitt", code=2).stderr
    assert "empty" in orch("run", "--examples", code=2).stderr
