"""The `tender` suite: what it weighs, how long it takes, and that the former one can still be had."""

import re
from pathlib import Path

import pytest

from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.likely import LikelyDefinition
from orchestrator.paths import shipped
from orchestrator.schema.contract import Contract
from orchestrator.schema.yaml_file import read_model
from tests.options import selected
from tests.standins.nvidia import NvidiaMachine

ROOT = Path(__file__).parents[2]
CATALOG = Catalog.load()
TENDER = selected(CATALOG, "tender")
WEIGHTED = {entry.name: entry.benchmark for entry in TENDER.entries if entry.benchmark.weight}


@pytest.fixture
def dry_run(orch, tmp_path):
    """On eight H100s. Gives the text, and the names of the benchmarks that have launches."""
    machine = NvidiaMachine(tmp_path / "gpus", count=8)

    def run(*options):
        text = orch("run", *options, "--runtime", "host", "--dry-run", env=machine.env).stdout
        assert "at size standard on 8 x NVIDIA H100" in text
        return text, set(re.findall(r"^(\S+) +standard +\S+ +\d+ +[1-9]", text, re.MULTILINE))

    return run


def test_three_repeats_of_eight_weighted_benchmarks_take_two_hours_at_most_on_eight_h100s(dry_run):
    text, running = dry_run("--config", "tender")

    hours, minutes = re.search(r"Likely time, after building: (?:(\d+) h )?(\d+) min", text).groups("0")
    assert running == set(WEIGHTED) and len(running) >= 8
    assert text.startswith(f"{3 * len(running)} trials")
    assert "Scores that it will get: score," in text
    assert 60 * int(hours) + int(minutes) <= 120


def test_a_sweeps_time_limit_allows_for_the_duration_of_every_case(dry_run, orch):
    sweep = ("--select", "all-reduce-sweep-gpus", "--duration", "240")

    hours = re.search(r"all-devices +8 +1 +(\d+) h", dry_run(*sweep)[0])[1]

    assert int(hours) >= 2  # 30 sizes of four minutes each
    with pytest.raises(AssertionError, match="before its 7200 s of measuring"):
        dry_run(*sweep, "--timeout", "3600")


@pytest.mark.parametrize("name", WEIGHTED)
def test_each_is_bound_by_the_device_and_declares_its_compilation_and_its_sweep(name):
    benchmark = WEIGHTED[name]
    likely = benchmark.likely.get("standard", LikelyDefinition()).planned(
        args := benchmark.args_at("standard")
    )

    assert not benchmark.host_bound
    assert bool(likely.compile_seconds) >= bool(args.get("compile"))
    assert (likely.cases > 1) == bool(benchmark.cases)
    assert likely.cases >= args.get("max_points", 1)


def test_serving_and_training_count_half_each():
    scores = {score.name: score.weights for score in TENDER.scores}

    assert scores["serving"] | scores["training"] == {name: each.weight for name, each in WEIGHTED.items()}
    for name in ("node-bf16", "node-dense"):
        serving = sum(weight for each, weight in scores[name].items() if each in scores["serving"])
        assert 2 * serving == sum(scores[name].values())
    assert sum(scores["serving"].values()) == sum(scores["training"].values())


def test_the_example_contract_has_the_suites_weights_and_makes_it_no_longer(dry_run):
    path = shipped("configs") / "contracts/tender.yaml"
    terms = read_model(path, Contract).benchmarks

    assert {name: each.weight for name, each in terms.items()} == {n: b.weight for n, b in WEIGHTED.items()}
    texts = (dry_run(*options)[0] for options in (["--contract", path], ["--config", "tender"]))
    assert len({re.search(r"Likely time[^.]*", text)[0] for text in texts}) == 1


def test_the_example_contract_of_0_1_0_still_runs(dry_run):
    path = ROOT / "tests/golden/tender-0.1.0.yaml"

    text, running = dry_run("--contract", path)

    assert running == set(read_model(path, Contract).benchmarks) and "llama" in running
    assert text.startswith("18 trials")


def test_the_changelog_gives_the_former_suite(tmp_path):
    changelog = (ROOT / "CHANGELOG.md").read_text()
    (path := tmp_path / "old-tender.yaml").write_text(
        re.search(r"(?s)# old-tender\.yaml\n(.*?)```", changelog)[1]
    )

    old, standard = selected(CATALOG, str(path)), selected(CATALOG, "standard")

    across_nodes = dict.fromkeys(["diffusion-nodes", "llm-lora-ddp-nodes", "llm-full-mp-nodes"], 1)
    weights = {entry.name: entry.benchmark.weight for entry in old.entries}
    assert weights == {entry.name: entry.benchmark.weight for entry in standard.entries} | across_nodes
    assert old.defaults.repeats == 3
    assert len(old.scores) == 9 and all(score.weights.items() <= weights.items() for score in old.scores)
