"""`orch run --contract`: what it selects, what it says beforehand, and its verdict."""

import shlex
import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from benchmarks.scale import Fleet, SimulatedNode, simulate
from orchestrator.analysis.check.requirements import requirements
from orchestrator.backends.cluster import connect
from orchestrator.catalog.selection import load_selection
from orchestrator.cli.run import command, print_plan
from orchestrator.cli.run_contract import RunContract
from orchestrator.context import Context
from orchestrator.errors import InputError
from orchestrator.execution.contract_run import ContractRun
from orchestrator.execution.run import dry_run
from orchestrator.hardware.machine import Device
from orchestrator.paths import Workspace
from orchestrator.schema.contract import Contract
from orchestrator.schema.options import SelectOptions
from orchestrator.terminal import Progress
from tests.options import grouped
from tests.support import ROOT


@pytest.fixture
def planned(tmp_path):
    def plan(terms, **options):
        groups = grouped(arch="cpu", runtime="host", **options)
        source = ContractRun.meeting(requirements(Contract.model_validate(terms)), *groups, {})
        return dry_run(source, Context(Workspace(tmp_path), Progress())).plan

    return plan


def test_it_runs_the_named_benchmarks_with_the_contracts_settings_and_for_long_enough(planned):
    terms = {"benchmarks": {"llama": {"min_rate": 5}, "t5": {"min_duration_seconds": 60}}, "seed": 9}

    plan = planned(terms | {"size": "small"})

    assert ({b.name for b in plan.benchmarks}, plan.seed, plan.size, plan.repeats) == (
        {"llama", "t5"},
        9,
        "small",
        3,
    )
    assert plan.benchmark("llama").measure.duration_seconds is None
    assert 60 < plan.benchmark("t5").measure.duration_seconds < plan.benchmark("t5").limits.total_seconds
    assert planned(terms, seed=1, repeats=5).model_dump(include={"seed", "repeats"}) == {
        "seed": 1,
        "repeats": 5,
    }


def test_a_named_score_selects_its_benchmarks(planned):
    plan = planned({"score": "device-24gb"})

    [score] = [each for each in plan.scores if each.name == "device-24gb"]
    assert {b.name for b in plan.benchmarks} == set(score.weights)
    with pytest.raises(InputError, match="Did you mean device-24gb"):
        planned({"score": "devise-24gb"})


@pytest.mark.parametrize("terms", [{}, {"score": "device-24gb"}, {"benchmarks": ["llama"]}])
def test_no_slow_links_adds_the_pair_tests_to_whatever_else_is_run(planned, terms):
    plan = planned(terms | {"no_slow_links": True})

    assert [b.name for b in plan.benchmarks if b.paired] == ["all-reduce-pairs"] and plan.benchmark("llama")


def test_a_dry_run_says_which_clauses_this_machine_cannot_meet_and_how_long_it_takes(orch, tmp_path):
    (tmp_path / "c.yaml").write_text("benchmarks: [llama]\nmax_device_spread_pct: 12\ndevices: {count: 8}\n")

    said = orch("run", "--contract", "c.yaml", "--arch", "cpu", "--runtime", "host", "--dry-run").stdout

    for words in ("Will fail: devices", "Does not apply: max_device_spread_pct", "Likely time", "Worst case"):
        assert words in said


def test_the_forecast_counts_nodes_that_share_a_hostname(tmp_path):
    contract = RunContract(Contract(benchmarks={"llama": {}}, devices={"nodes": 2}), None)
    source = ContractRun.meeting(contract.needs, *grouped(arch="cpu", runtime="host"), {})
    schedule = dry_run(source, Context(Workspace(tmp_path), Progress()))
    [machine] = schedule.machines.values()

    assert "Will fail: devices.nodes" in contract.forecast(schedule)
    assert "Will fail" not in contract.forecast(schedule._replace(machines={"a": machine, "b": machine}))


def test_the_forecast_says_that_a_node_which_cannot_be_used_will_fail_the_contract(tmp_path):
    contract = RunContract(Contract(benchmarks={"llama": {}}), None)
    source = ContractRun.meeting(contract.needs, *grouped(arch="cpu", runtime="host"), {})
    with connect(source.cluster_options, Context(Workspace(tmp_path), Progress())) as cluster:
        whole, short = (
            source.schedule(cluster),
            source.schedule(replace(cluster, absent={"n7": "It is down."})),
        )

    assert "Will fail" not in contract.forecast(whole)
    assert contract.forecast(short) == "Will fail: nodes: The run leaves out n7."


@pytest.mark.slow
def test_a_delivery_repeats_its_baseline_and_ends_with_the_verdict(on_host, tmp_path):
    on_host("steady", "--set", "steady.samples=4", "--seed", 5, "--repeat", 3, "--env", "NCCL_ALGO=Ring")
    (tmp_path / "share.yaml").write_text("min_baseline_pct: 95\n")
    (tmp_path / "floor.yaml").write_text("min_baseline_pct: 95\nbenchmarks: {second: {min_rate: 600}}\n")
    here = (
        "--baseline",
        on_host.folder,
        "--workloads",
        on_host.workloads,
        "--arch",
        "cpu",
        "--runtime",
        "host",
    )
    on_host.folder = tmp_path / "delivered"

    done = on_host.orch("run", "--contract", "share.yaml", *here, "--outdir", on_host.folder)

    plan = on_host.read("plan.json")
    assert (plan["seed"], plan["repeats"], plan["request"]["env"]) == (5, 3, {})
    assert [(b["name"], b["args"]["samples"]) for b in plan["benchmarks"]] == [("steady", 4)]
    assert "The baseline set NCCL_ALGO=Ring" in done.stderr and "min_baseline_pct" in done.stdout
    assert "min_rate" in on_host.orch("run", "--contract", "floor.yaml", *here, code=1).stdout
    assert (
        "Leave out --size"
        in on_host.orch("run", "--contract", "share.yaml", *here, "--size", "small", code=2).stderr
    )


def test_a_suite_that_the_user_names_runs_whole_unless_it_only_defines_the_contracts_score(planned):
    suite = {entry.name for entry in load_selection(SelectOptions(config="standard")).entries}

    def names(terms, **options):
        return {b.name for b in planned(terms, config="standard", **options).benchmarks}

    assert names({"benchmarks": ["llama"]}) == suite
    assert names({"benchmarks": ["llama"]}, exclude=("name:t5",)) == suite - {"t5"}
    assert names({"benchmarks": ["llama"]}, select=("name:t5",)) == {"t5"}
    assert names({"score": "device-24gb"}) < suite
    with pytest.raises(InputError, match="Nothing in the suite standard matches 'name:dataset-read'"):
        names({"benchmarks": ["dataset-read"]})


class GpuNode(SimulatedNode):
    def survey(self, *options):
        cards = (
            Device(arch="cuda", index=n, id=f"GPU-{self.name}-{n}", name="H100", memory_mib=81559)
            for n in range(8)
        )
        return replace(super().survey(), arch="cuda", driver="580.65.06", devices=tuple(cards))


@pytest.fixture
def from_the_guide(monkeypatch, tmp_path):
    """Dry-run the guide's first command that has these words, on simulated nodes."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "configs/contracts/acceptance.yaml", tmp_path)
    guide = (ROOT / "docs/guides/accepting-a-cluster.md").read_text().splitlines()

    def plan(words, node, *more):
        line = next(each for each in guide if each.startswith(f"orch run {words}"))
        monkeypatch.setattr(
            "orchestrator.backends.nodes.remote.RemoteNode",
            lambda route, _, ours: node(route, ours, Fleet(0, ())),
        )
        options = [*shlex.split(line)[2:], "--dry-run", "--runtime", "host", "--base", "base", *more]
        with patch("orchestrator.cli.run.print_plan", wraps=print_plan) as printed:
            done = CliRunner().invoke(command, options, catch_exceptions=False)
        assert done.exit_code == 0 and "Will fail" not in done.output
        return printed.call_args.args

    return plan


@pytest.mark.parametrize("folder", [(), ("--folder", "storage=/scratch")])
def test_the_guides_one_command_plans_the_whole_acceptance_suite(from_the_guide, folder):
    contract, schedule = from_the_guide("--config acceptance", GpuNode, *folder)

    suite = {entry.name for entry in load_selection(SelectOptions(config="acceptance")).entries}
    storage = {"checkpoint-write", "checkpoint-restore", "dataset-read"}
    assert {b.name for b in schedule.benchmarks} == (suite if folder else suite - storage)
    assert {*contract.terms.benchmarks} == suite - storage - {"all-reduce-pairs"}
    assert schedule.plan.nodes_per_job("all-to-all-sweep-nodes") == 32


@pytest.mark.slow
def test_the_guides_command_for_repaired_nodes_keeps_the_jobs_that_spanned_the_cluster(
    from_the_guide, tmp_path
):
    simulate(tmp_path, 5, seconds=0, benchmarks="  job: {layout: multi-node}\n").folder.rename("arrived")

    _, schedule = from_the_guide("--like arrived", SimulatedNode, "--workloads", "simulated")

    assert [len(trial.launches) for trial in schedule.trials] == [4]
