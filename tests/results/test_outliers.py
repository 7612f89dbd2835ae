import pytest

from orchestrator.hardware.machine import device_label
from orchestrator.results.reader import load_run
from tests.results.runs import Bench, write_run

NODES = ("n1", "n2", "n3", "n4", "n5")
ONE_NODE = [Bench("resnet50", 100), Bench("lora-gpus", 360, layout="all-devices")]
ACROSS = Bench("lora-nodes", 1620, layout="multi-node", facts={"transport": "infiniband"})


def summarized(path, benches, **options):
    return load_run(write_run(path, benches, published=False, **options)).summary


def outliers(benchmark):
    return [warning.evidence for warning in benchmark.warnings if warning.kind == "outlier"]


def test_a_slow_device_is_ranked_last_and_named_with_its_cause(tmp_path):
    summary = summarized(tmp_path, ONE_NODE, devices=8, speed={3: 0.89, 5: 1.02, 6: 0.97}, throttled={3})
    (evidence,) = outliers(summary.benchmarks[0])
    assert evidence.startswith("GPU 3 is 11% under the median: thermal throttling for 100% of the window")
    assert [device.index for device in summary.devices] == [5, 0, 1, 2, 4, 7, 6, 3]
    assert [device.index for device in summary.devices if device.outlier] == [3]
    assert summary.devices[-1].relative == pytest.approx(0.89)
    assert (summary.verdict, summary.nodes) == ("PASS", ())


def test_a_gap_within_the_noise_makes_no_outlier(tmp_path):
    def unsteady(draft):
        if draft.slot == 0:
            draft.samples = [
                {**s, "units": s["units"] * (0.5, 0.9, 1.3)[draft.repeat - 1]} for s in draft.samples
            ]

    (benchmark,) = summarized(tmp_path, ONE_NODE[:1], devices=3, repeats=3, tamper=unsteady).benchmarks
    assert (benchmark.devices[0].relative, outliers(benchmark)) == (pytest.approx(0.9), [])


def test_a_node_of_a_fleet_scores_as_it_would_alone(tmp_path):
    fleet = summarized(tmp_path / "fleet", [*ONE_NODE, ACROSS], devices=4, nodes=NODES, speed={"n2": 0.8})
    alone = summarized(tmp_path / "alone", ONE_NODE, devices=4)
    first, *_, last = fleet.nodes
    assert (first.score, first.score_set) == (pytest.approx(alone.score), alone.score_set)
    assert (last.node, last.outlier, last.score) == ("n2", True, pytest.approx(0.8 * alone.score))
    assert fleet.benchmarks[0].score == pytest.approx(400 * 4.8 / 5)
    assert (
        outliers(fleet.benchmarks[0]) == outliers(fleet.benchmarks[1]) == ["Node n2 is 20% under the median"]
    )


def test_a_slow_device_in_a_fleet_is_named_with_its_node(tmp_path):
    slow = ("n3", 1)
    summary = summarized(tmp_path, ONE_NODE, devices=4, nodes=NODES, speed={slow: 0.85}, throttled={slow})
    copies, job = map(outliers, summary.benchmarks)
    assert copies[0].startswith("GPU 1 of n3 is 15% under the median: thermal")
    assert job[0].startswith("Node n3 is 15% under the median: GPU 1: thermal")
    assert "thermal" in summary.nodes[-1].cause


def test_a_dead_node_fails_the_run_and_loses_no_other_nodes_figures(tmp_path):
    def dead(draft):
        if draft.node == "n1":
            draft.fail(reason="n1 stopped answering.")

    summary = summarized(tmp_path, ONE_NODE, devices=2, nodes=NODES, tamper=dead)
    assert (summary.verdict, summary.score, summary.benchmarks[0].perf) == ("FAIL", None, None)
    assert [node.perf for node in summary.benchmarks[0].nodes] == pytest.approx([None, 100, 100, 100, 100])
    assert [node.score for node in summary.nodes] == pytest.approx([(200 * 360) ** 0.5] * 4 + [None])
    assert (summary.nodes[-1].node, summary.nodes[-1].failed) == ("n1", ("lora-gpus", "resnet50"))


def test_a_benchmark_that_fails_everywhere_blames_no_device(tmp_path):
    summary = summarized(tmp_path, ONE_NODE, devices=2, tamper=lambda draft: draft.fail())
    assert [device.failed for device in summary.devices] == [(), ()]


def test_a_multi_node_job_has_one_rate_and_a_scaling_efficiency(tmp_path):
    bandwidths = [
        Bench("ar-gpus", 400, "GB/s", layout="all-devices"),
        Bench("ar-nodes", 100, "GB/s", layout="multi-node"),
    ]
    summary = summarized(tmp_path, [*ONE_NODE, ACROSS, *bandwidths], devices=4, nodes=NODES, power_watts=None)
    across = summary.benchmark("lora-nodes")
    assert (across.n, across.ngpu, across.perf, across.score) == pytest.approx((5, 20, 1620, 324))
    assert (across.scaling.baseline, across.scaling.nodes, across.transport) == ("lora-gpus", 5, "infiniband")
    assert across.scaling.efficiency == pytest.approx(0.9)
    assert summary.benchmark("ar-nodes").scaling.efficiency == pytest.approx(0.25)


def test_the_rank_that_died_first_gives_the_reason(tmp_path):
    def tamper(draft):
        first = draft.node == "n3"
        draft.fail("oom" if first else "failed", "Out of memory." if first else "A peer was lost.")
        draft.wall_seconds = 5 if first else 30

    (benchmark,) = summarized(tmp_path, [ACROSS], nodes=NODES, tamper=tamper).benchmarks
    assert (benchmark.status, benchmark.logs[0]) == ("oom", "lora-nodes/r1-s2-a1/output.log")
    assert benchmark.reason.startswith("Out of memory") and "n3" in benchmark.reason


@pytest.mark.parametrize(
    ("arch", "label"), [("cpu", "CPU 3"), ("hpu", "HPU 3"), ("cuda", "GPU 3"), ("xpu", "GPU 3")]
)
def test_an_outlier_is_named_for_its_kind_of_device(arch, label):
    assert device_label(3, arch) == label
