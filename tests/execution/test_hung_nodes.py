import pytest

from benchmarks.scale import BENCHMARKS, simulate
from orchestrator.analysis.verify.verify import audit_run
from orchestrator.results.bad_hosts import bad_hosts


@pytest.mark.slow
def test_a_node_that_keeps_hanging_is_given_up_and_the_others_keep_their_results(tmp_path):
    more = "  later: {layout: all-devices}\n  pairs: {layout: multi-node, paired: true}\n"
    run = simulate(tmp_path, 4, seconds=0, hung={"n2"}, benchmarks=BENCHMARKS + more)

    assert [node.node for node in run.summary.benchmark("later").nodes if node.score] == ["n1", "n3", "n4"]
    assert "n2 timed out in 2 trials in a row" in run.summary.benchmark("later").reason
    assert [fault.nodes for fault in run.summary.benchmark("pairs").fabric_faults] == [("n2",)]
    assert run.summary.verdict == "FAIL" and list(bad_hosts(run)) == ["n2"]


@pytest.mark.slow
@pytest.mark.parametrize("hung", ["n1", "n3"])
def test_a_job_goes_on_without_a_lost_node_also_one_that_had_failed_before_it_was_found(tmp_path, hung):
    layouts = {"first": "multi-node", "a": "all-devices", "b": "all-devices", "last": "multi-node"}
    workload = "".join(f"  {name}: {{layout: {layout}}}\n" for name, layout in layouts.items())
    run = simulate(tmp_path, 4, seconds=0, hung={hung}, benchmarks=workload)

    for name in ("first", "last"):
        job = run.summary.benchmark(name)
        assert [r.node for r in run.counted if r.benchmark == name and r.status != "ok"] == [hung]
        assert job.score is None
        assert any(f"without {hung}, the other 3 nodes gave" in flag.evidence for flag in job.warnings)
    assert list(bad_hosts(run)) == [hung]
    assert all(audit.passed for audit in audit_run(run).verification.audits)
