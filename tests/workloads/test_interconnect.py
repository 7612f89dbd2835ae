import json
from pathlib import Path

import pytest

from orchestrator.harness import Job
from orchestrator.harness.facts import read_facts
from tests.workloads.faulty_links import FAULTS

RANKS = 3
SWEEPS = [f"{name}-sweep-gpus" for name in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all")]
BENCHMARKS = [*SWEEPS, "device-to-device"]


@pytest.fixture(scope="module")
def results(workload, tmp_path_factory):
    """Gives a launch's samples and checks. All share one start of three ranks."""
    folder, interconnect = tmp_path_factory.mktemp("links"), workload("interconnect")
    sizes = {"max_bytes": 2**21, "factor": 2**18, "mib": 0.5}
    (folder / "jobs.json").write_text(
        json.dumps({b: interconnect.job(b, args=sizes).args for b in BENCHMARKS})
    )
    command = ["python", Path(__file__).with_name("faulty_links.py"), folder / "jobs.json", folder]
    interconnect.launch(Job(benchmark="all", args={}, seed=0), RANKS, command)

    def read(benchmark, fault):
        lines = (folder / benchmark / fault / "samples.jsonl").read_text().splitlines()
        checks = read_facts(folder / benchmark / fault)["checks"]
        return [json.loads(line) for line in lines], {check["name"]: check["passed"] for check in checks}

    return read


def bytes_in_a_step(samples):
    return {sample["case"]: round(1e9 * sample["units"] / sample["steps"], 3) for sample in samples}


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_sound_links_pass_the_check_and_each_planted_fault_fails_it(results, benchmark):
    found = {fault: results(benchmark, fault)[1] for fault in FAULTS}

    assert found == {fault: {"transfer": fault == "sound"} for fault in FAULTS}


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", SWEEPS)
def test_bus_bandwidth_counts_the_bytes_that_nccl_tests_does(results, benchmark):
    """Among three ranks, it makes 2 MiB into shares of 174,760 values. A share of 8 bytes is one value."""
    shared = {"8": 2 * 4, "2097152": 2 * 174_760 * 4}
    whole = {"8": round(8 * 4 / 3, 3), "2097152": round(2**21 * 4 / 3, 3)}

    assert bytes_in_a_step(results(benchmark, "sound")[0]) == (whole if "all-reduce" in benchmark else shared)


@pytest.mark.slow
def test_each_direction_of_each_pair_is_a_case_whose_bytes_count_once(results):
    cases = ["0 to 1", "0 to 2", "1 to 0", "1 to 2", "2 to 0", "2 to 1"]

    assert bytes_in_a_step(results("device-to-device", "sound")[0]) == dict.fromkeys(cases, 2**19)


def test_the_standard_sweep_doubles_from_8_bytes_to_4_gib_in_as_many_cases_as_it_forecasts(workload):
    interconnect = workload("interconnect")
    args = interconnect.job(SWEEPS[0], "standard").args

    sizes = interconnect.module("collectives").message_sizes(
        args["min_bytes"], args["max_bytes"], args["factor"]
    )

    assert list(sizes) == [2**power for power in range(3, 33)]
    assert interconnect.definition.benchmarks[SWEEPS[0]].likely["standard"].cases == 30
