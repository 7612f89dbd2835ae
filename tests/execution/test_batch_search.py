import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.execution.batch_search import LARGEST_BATCH, largest_batch

HUNGRY = ("hungry", "--auto-batch", "--memory-limit", "400m", "--set", "hungry.mib_each=30")


@given(limit=st.integers(0, 100_000), start=st.integers(1, 4096))
def test_the_search_ends_near_the_limit_in_few_trials(limit, start):
    tried = []

    found = largest_batch(lambda batch: tried.append(batch) or batch <= limit, start)

    assert min(limit, LARGEST_BATCH) / 1.1 <= (found or 0) <= limit
    assert len(tried) == len(set(tried)) <= 21


@pytest.mark.engine
def test_it_finds_the_batch_that_fits_a_real_memory_limit_and_remembers_it(in_docker, tmp_path):
    searched = in_docker(*HUNGRY).stderr

    found = in_docker.benchmark("hungry")
    assert "a batch of 16 runs out of memory" in searched
    assert 9 <= found["batch_size"] <= 11  # 12 batches of 30 MiB fit beside Python, and there is headroom
    in_docker.folder = tmp_path / "again"
    remembered = in_docker(*HUNGRY).stderr
    assert "as found before" in remembered
    assert "fits" not in remembered
    in_docker.folder = tmp_path / "declared"
    in_docker("hungry", "--set", "hungry.mib_each=30")
    assert in_docker.benchmark("hungry")["fingerprint"] != found["fingerprint"]


@pytest.mark.engine
def test_it_backs_off_when_the_real_launch_runs_out_of_memory(in_docker):
    in_docker(*HUNGRY, "--set", "hungry.late_mib_each=15")

    assert in_docker.benchmark("hungry")["batch_size"] <= 8
    assert [result["status"] for result in in_docker.results("hungry")] == ["oom", "ok"]
    in_docker.orch("verify", in_docker.folder)


def test_it_never_exhausts_the_hosts_own_memory(on_host):
    assert "needs a container" in on_host("hungry", "--auto-batch", code=2).stderr
