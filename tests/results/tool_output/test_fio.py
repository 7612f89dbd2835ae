import json
import subprocess

import pytest

from tests.support import program


@pytest.fixture(scope="module")
def report():
    """Return what the real fio prints for a mixed job. Its null engine touches no disk."""
    options = "--name=mixed --ioengine=null --rw=randrw --size=400M --output-format=json"
    return subprocess.check_output([program("fio"), *options.split()], text=True)


def changed(report, *changes):
    """Return the report with a copy of its job for each change, which applies to the job or to its reads."""
    whole = json.loads(report)
    [job] = whole["jobs"]
    idle = job | {"write": job["trim"]}
    jobs = [idle | change | {"read": job["read"] | change.get("read", {})} for change in changes]
    return json.dumps(whole | {"jobs": jobs}, indent=2)


def test_the_figures_are_fios_own(judged, report):
    names = "[iops, bandwidth, read_bandwidth, write_iops, read_latency, latency_p99]"
    result = judged(
        f"{{reader: fio, metrics: {names}}}", f"note: both iodepth >= 1 and a sync engine\n{report}"
    )
    [job] = json.loads(report)["jobs"]
    read, write = job["read"], job["write"]
    assert {name: each.value for name, each in result.measurement.estimates.items()} == pytest.approx(
        {
            "iops": read["iops"] + write["iops"],
            "bandwidth": (read["bw_bytes"] + write["bw_bytes"]) / 1e6,
            "read_bandwidth": read["bw_bytes"] / 1e6,
            "write_iops": write["iops"],
            "read_latency": read["lat_ns"]["mean"] / 1000,
            "latency_p99": max(way["clat_ns"]["percentile"]["99.000000"] for way in (read, write)) / 1000,
        }
    )
    assert result.perf == result.measurement.estimates["iops"].value
    assert result.facts.versions["fio"].startswith("3.")


def test_a_job_that_ends_early_does_not_raise_the_bandwidth(judged, report):
    jobs = ({"read": {"io_bytes": 100e6, "runtime": runtime}} for runtime in (100, 1000))
    assert judged("reader: fio", changed(report, *jobs)).perf == 200


def test_groups_that_run_in_turn_are_cases_and_are_not_added(judged, report):
    groups = (
        {"groupid": n, "jobname": name, "read": {"io_bytes": size, "runtime": 1000}}
        for n, (name, size) in enumerate({"random": 10e6, "sequential": 1000e6}.items())
    )
    result = judged("reader: fio", changed(report, *groups))
    assert (result.perf, result.measurement.cases) == (pytest.approx(100), ["random", "sequential"])


def test_a_p99_of_few_operations_is_withheld(judged, report):
    result = judged("reader: fio", changed(report, {"read": {"total_ios": 458}}))
    assert (result.status, result.measurement.estimates["latency_p99"].value) == ("ok", None)


def test_what_fio_did_not_measure_is_never_a_zero(judged, report):
    for definition, stdout, status, reason in [
        ("{reader: fio, metrics: [write_bandwidth]}", changed(report, {}), "failed", "no write_bandwidth"),
        ("reader: fio", changed(report, {"error": 5}), "invalid", "met the error 5"),
        ("reader: fio", changed(report, {"total_err": 9, "first_error": 84}), "invalid", "error 84"),
        ("reader: fio", "READ: bw=10MiB/s\n", "failed", "Add --output-format=json"),
        ("reader: fio", report[:-500], "failed", "no report"),
        ("reader: fio", changed(report, {"read": {"lat_ns": 3}}), "failed", "not in the format of fio 3"),
    ]:
        result = judged(definition, stdout)
        assert (result.status, result.measurement) == (status, None)
        assert reason in result.reason
