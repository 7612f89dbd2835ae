"""Test that a score is for one node at any number of nodes, and that every common machine gets one."""

import gc
import json
import math

import pytest

from orchestrator import load_run
from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.selection import Selection
from orchestrator.errors import InputError
from orchestrator.execution.planning import make_experiment, make_plan
from orchestrator.hardware.machine import Device, Machine
from orchestrator.results.archive import pack
from orchestrator.results.forecast import forecast_scores, forecast_time
from orchestrator.schema.environment import Target
from orchestrator.schema.plan import PlannedScore
from tests import support
from tests.options import grouped, selected
from tests.results.runs import Bench, write_run

CATALOG = Catalog.load()
H100_MIB, L40S_MIB, RTX_5090_MIB, A10G_MIB = 81559, 46068, 32607, 22731


def cluster(path, nodes, rate_per_node=100, unit="images/s", **options):
    size = options.get("nodes_per_job") or nodes
    benches = [Bench("ddp-nodes", rate_per_node * size, unit, layout="multi-node")]
    names = tuple(f"n{n}" for n in range(nodes))
    return load_run(write_run(path, benches, nodes=names, power_watts=None, published=False, **options))


def test_many_nodes_on_a_poor_fabric_score_less_than_two_sound_ones_and_in_another_set(tmp_path):
    poor, sound = cluster(tmp_path / "poor", 32, 10).summary, cluster(tmp_path / "sound", 2).summary
    assert (poor.score, sound.score) == pytest.approx((10, 100))
    assert poor.benchmarks[0].perf == pytest.approx(320)
    assert (poor.benchmarks[0].nodes_per_job, sound.benchmarks[0].nodes_per_job) == (32, 2)
    assert poor.score_set != sound.score_set


def test_a_delivery_in_groups_of_the_bids_size_has_the_bids_score_and_set(tmp_path):
    bid = cluster(tmp_path / "bid", 2).summary
    delivery = cluster(tmp_path / "delivery", 7, nodes_per_job=2, repeats=2).summary
    assert (delivery.score, delivery.score_set) == (pytest.approx(bid.score), bid.score_set)
    [benchmark] = delivery.benchmarks
    assert [group.nodes for group in benchmark.groups] == [
        ("n0", "n1"), ("n2", "n3"), ("n4", "n5"), ("n6", "n0"),
    ]  # fmt: skip
    assert [trial.repeat for trial in benchmark.trials] == [1, 2]
    assert benchmark.n == 16


def test_a_slow_group_has_its_own_figure_and_is_named(tmp_path):
    [benchmark] = cluster(tmp_path / "run", 8, nodes_per_job=2, speed={"n5": 0.5}).summary.benchmarks
    assert [group.score for group in benchmark.groups] == pytest.approx([100, 100, 50, 100])
    assert [group.outlier for group in benchmark.groups] == [False, False, True, False]
    assert benchmark.score == pytest.approx(87.5)
    assert "The job on n4, n5 is 50% under the median" in benchmark.warnings[0].evidence


@pytest.mark.parametrize(("retries", "status"), [(0, "failed"), (1, "ok")])
def test_each_group_fails_and_is_retried_by_itself(retries, status, tmp_path):
    def crash_once(draft):
        if draft.node == "n3" and draft.attempt == 1:
            draft.fail()

    run = cluster(tmp_path / "run", 4, nodes_per_job=2, retries=retries, tamper=crash_once)
    [benchmark] = run.summary.benchmarks
    assert (benchmark.status, [group.status for group in benchmark.groups]) == (status, ["ok", status])
    assert not run.problems


def test_a_bus_bandwidth_is_not_divided_among_the_nodes(tmp_path):
    assert cluster(tmp_path / "run", 4, 100, "GB/s").summary.score == pytest.approx(400)


def test_a_run_of_the_first_scoring_keeps_its_figures_and_can_be_scored_anew(tmp_path):
    old, new = cluster(tmp_path / "old", 4, scoring=1), cluster(tmp_path / "new", 4).summary
    assert old.summary.score == pytest.approx(400)
    assert old.summary.score_set == cluster(tmp_path / "two", 2, scoring=1).summary.score_set
    rescored = old.rescored().summary
    assert (rescored.score, rescored.score_set) == (pytest.approx(100), new.score_set)


def test_a_rescored_archive_stays_unpacked(tmp_path):
    pack(cluster(tmp_path / "old", 2, scoring=1).folder, tmp_path / "old.tar.gz")
    run = load_run(tmp_path / "old.tar.gz").rescored()
    gc.collect()
    assert run.samples(run.counted[0]).measured


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda plan: plan["trials"][0]["launches"].pop(), "not every job of ddp-nodes has 4 nodes"),
        (lambda plan: plan["benchmarks"][0].update(nodes_per_job=2), "not every job of ddp-nodes has 2"),
        (lambda plan: plan.update(scoring=99), "Upgrade orch"),
    ],
)
def test_a_plan_whose_job_size_or_scoring_makes_no_sense_is_refused(edit, complaint, tmp_path):
    path = cluster(tmp_path / "run", 4).folder / "plan.json"
    edit(plan := json.loads(path.read_text()))
    path.write_text(json.dumps(plan))
    with pytest.raises(InputError, match=complaint):
        assert load_run(path.parent).rescored().summary


def named(path, **options):
    benches = [Bench("a", 100), Bench("b", 1600, weight=0), Bench("big", skipped="It needs more memory.")]
    scores = (
        PlannedScore(name="device", per="device", weights={"a": 3, "b": 1}),
        PlannedScore(name="node", weights={"a": 3, "b": 1}),
        PlannedScore(name="large", weights={"a": 1, "big": 1, "unselected": 1}),
    )
    return load_run(write_run(path, benches, scores=scores, published=False, **options)).summary


def test_a_named_score_has_its_own_weights_and_is_of_one_device_or_one_node(tmp_path):
    one, four = named(tmp_path / "one"), named(tmp_path / "four", devices=4, repeats=2, trial_noise=1e-5)
    assert [score.score for score in four.scores] == [
        pytest.approx(200, 1e-3),
        pytest.approx(800, 1e-3),
        None,
    ]
    device, node, _ = four.scores
    assert device.score_ci95[0] < device.score < device.score_ci95[1] < 201
    assert one.named_score("device").score == pytest.approx(200)
    assert one.named_score("device").score_set == device.score_set != node.score_set


def test_a_named_score_is_whole_or_absent(tmp_path):
    summary = named(tmp_path / "run", tamper=lambda draft: draft.benchmark == "b" and draft.fail())
    assert [(score.score, score.score_set, score.missing) for score in summary.scores] == [
        (None, None, ("b",)), (None, None, ("b",)), (None, None, ("big", "unselected")),
    ]  # fmt: skip


def planned(config, devices, memory_mib, nodes=1, arch="cuda", select=(), lacks=(), **request):
    cards = tuple(
        Device(arch=arch, index=n, id=f"GPU-{n}", name="Card", memory_mib=memory_mib, lacks=lacks)
        for n in range(devices)
    )
    machine = Machine(
        hostname="h", arch=arch, platform="linux/amd64", os="", kernel="", cpu="", cpus=(0,), memory_mib=1,
        devices=cards,
    )  # fmt: skip
    choice = config if isinstance(config, Selection) else selected(CATALOG, config, select)
    machines = {f"n{n}": machine for n in range(nodes)}
    target, entries = Target(arch=arch), {entry.name: entry for entry in choice.entries}
    _, measure, where = grouped(**request)
    experiment = make_experiment(choice, measure, target).with_options(where)
    return make_plan(experiment, entries, machines, target, "docker", run_id="r", created_unix_seconds=0)


H100_NVL_MIB = 95830
DEVICE = ["device-24gb", "device-32gb", "device-48gb", "device-80gb"]
NODE = ["node-24gb", "node-32gb", "node-80gb"]
TENDER = ["score", "serving", "training", "node-bf16", "node-dense", "device", "device-bf16"]


@pytest.mark.parametrize(
    ("config", "machine", "expected"),
    [
        ("standard", (1, A10G_MIB), DEVICE[:1]),
        ("standard", (2, A10G_MIB), [DEVICE[0], NODE[0]]),
        ("standard", (2, RTX_5090_MIB), [*DEVICE[:2], *NODE[:2]]),
        ("standard", (8, L40S_MIB), [*DEVICE[:3], *NODE[:2]]),
        ("standard", (1, H100_MIB), DEVICE),
        ("standard", (4, H100_MIB), [*DEVICE, *NODE]),
        ("standard", (4, H100_MIB, 1, "xpu"), [*DEVICE, *NODE]),
        ("standard", (8, H100_MIB), ["score", *DEVICE, *NODE]),
        ("standard", (8, L40S_MIB, 2), [*DEVICE[:3], *NODE[:2], "cluster-32gb"]),
        ("standard", (8, H100_MIB, 2), ["score", *DEVICE, *NODE, "cluster-32gb", "cluster-80gb"]),
        ("tender", (1, A10G_MIB), TENDER[-2:]),
        ("tender", (2, H100_MIB), ["serving", *TENDER[-2:]]),
        ("tender", (4, H100_NVL_MIB), ["serving", *TENDER[-3:]]),
        ("tender", (8, H100_MIB), TENDER),
        ("tender", (8, H100_MIB, 2), [*TENDER, "cluster"]),
        ("quick", (1, A10G_MIB), ["score", "device"]),
    ],
)
def test_every_common_machine_gets_a_score(config, machine, expected):
    assert [each.name for each in forecast_scores(planned(config, *machine)) if not each.obstacle] == expected


def test_devices_without_fp8_get_the_tenders_scores_in_bf16():
    forecasts = forecast_scores(planned("tender", 8, H100_MIB, lacks=("fp8",)))
    assert [each.name for each in forecasts if not each.obstacle] == ["training", "node-bf16", "device-bf16"]


def test_the_forecast_says_why_a_score_will_be_absent():
    obstacles = {each.name: each.obstacle for each in forecast_scores(planned("standard", 8, L40S_MIB))}
    assert obstacles["device-80gb"] == (
        "diffusion-single and 2 more are skipped "
        "(at size standard it needs 60 GiB on each device, and has 45.0 GiB)."
    )
    assert obstacles["cluster-32gb"] == "llm-lora-ddp-nodes is skipped (it needs two or more nodes)."
    narrowed = forecast_scores(planned("quick", 1, H100_MIB, select=["bert*", "ll*"]))
    assert [each.obstacle for each in narrowed] == [None, "resnet50 is not selected."]


def test_the_likely_time_follows_the_duration_and_the_repeats_and_is_under_the_worst_case():
    def forecast(**request):
        plan = planned(None, 8, H100_MIB, select=["name:bf16"], **request)
        return forecast_time(plan, plan.trials)

    once, burn_in = forecast(duration_seconds=100), forecast(duration_seconds=1100, repeats=2)
    assert math.isclose(burn_in.likely_seconds, 2 * (once.likely_seconds + 1000))
    assert 30 < forecast().likely_seconds < forecast().worst_seconds == forecast(retries=1).worst_seconds / 2


SWEEP = """
stack: python
benchmarks:
  plain: {}
  sweep:
    args: {loads: [1, 2, 4], seconds: 20}
    likely: {standard: {startup_seconds: 145, compile_seconds: 60, cases: loads, case_seconds: seconds}}
"""


def test_the_likely_time_counts_a_declared_start_up_and_compilation_and_every_point_of_a_sweep(tmp_path):
    folder = support.write_files(tmp_path / "sweeps", {"workload.yaml": SWEEP})

    def seconds(name, *overrides):
        choice = selected(Catalog.load([folder]), select=[f"name:{name}"], overrides=overrides)
        plan = planned(choice, 1, H100_MIB)
        return forecast_time(plan, plan.trials).likely_seconds

    assert seconds("sweep") - seconds("plain") == pytest.approx((145 + 60 + 3 * 20) - (45 + 45))
    assert seconds("sweep", "sweep.loads=[1,2,4,8,16]") - seconds("sweep") == pytest.approx(2 * 20)
    (folder / "workload.yaml").write_text(SWEEP.replace("cases: loads", "cases: load"))
    with pytest.raises(InputError, match=r"'load', which is no argument\. Did you mean loads"):
        Catalog.load([folder])


@pytest.mark.parametrize(
    ("score", "complaint"),
    [
        ("{weights: {resnet5: 1}}", r"(?s)suite.yaml:3.*no benchmark in this suite 'resnet5'.*resnet50"),
        ("{per: device, weights: {lightning-gpus: 1}}", "lightning-gpus is all-devices"),
        ("{weights: {resnet50: 0}}", "suite.yaml:3"),
        ("{}", "weights"),
    ],
)
def test_a_named_score_that_could_never_be_given_is_refused(score, complaint, tmp_path):
    (path := tmp_path / "suite.yaml").write_text(f"include: standard\nscores:\n  mine: {score}\n")
    with pytest.raises(InputError, match=complaint):
        selected(CATALOG, str(path))
