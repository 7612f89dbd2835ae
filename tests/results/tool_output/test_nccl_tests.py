"""Test the parser of nccl-tests and rccl-tests, on tables that follow the format strings in their source."""

import pytest

READER = "reader: nccl-tests"
END = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 87.5 \n#\n"
LAYOUTS = {
    "2017, in milliseconds": """
#                                                  out-of-place                    in-place
#      bytes             N    type      op     time  algbw  busbw      res     time  algbw  busbw      res
        1024           256   float     sum    0.020   0.05   0.09    1e-07    0.021   0.05   0.09    1e-07
  1073741824     268435456   float     sum   10.737  100.00  175.00    2e-07   10.631  101.00  176.75    2e-07
 Out of bounds values : 0 OK
""",
    "2.0, with an error and no root": """
#                                                     out-of-place                       in-place
#       size         count    type   redop     time   algbw   busbw  error     time   algbw   busbw  error
#        (B)    (elements)                     (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
        1024           256   float     sum    20.00    0.05    0.09  1e-07    21.00    0.05    0.09  1e-07
  1073741824     268435456   float     sum    10737  100.00  175.00  2e-07    10631  101.00  176.75  2e-07
""",
    "2.0's broadcast, with a root and no operation": """
#       size         count    type    root     time   algbw   busbw  error     time   algbw   busbw  error
        1024           256   float       0    20.00    0.05    0.09  0e+00    21.00    0.05    0.09  0e+00
  1073741824     268435456   float       0    10737  100.00  175.00  0e+00    10631  101.00  176.75  0e+00
""",
    "2.13, with a blank operation and a size too small to divide": """
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
           0             0     float              -1     0.20    0.00    0.00      0     0.20    0.00    0.00    N/A
        1024           256     float              -1    20.00    0.05    0.09      0    21.00    0.05    0.09    N/A
  1073741824     268435456     float              -1    10737  100.00  175.00      0    10631  101.00  176.75    N/A
""",
    "2.17, with timestamps": """
# nccl-tests version 2.17.6 nccl-headers=22803 nccl-library=22803
# size count type redop root cputime algbw busbw #wrong cputime algbw busbw #wrong timestamp
1024 256 float sum -1 20.00 0.05 0.09 0 21.00 0.05 0.09 0  2026-01-02 03:04:05
1073741824 268435456 float sum -1 10737.0 100.00 175.00 0 10631.0 101.00 176.75 0  2026-01-02 03:04:06
""",
    "with the columns of each iteration": """
# size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv% time algbw busbw #wrong i_min i_max i_p99 i_cv%
1024 256 float sum -1 20.00 0.05 0.09 0 19.0 22.0 22.0 3.10 21.00 0.05 0.09 0 19.0 23.0 23.0 3.20
1073741824 268435456 float sum -1 10737.0 100.00 175.00 0 1.1e+04 1.1e+04 1.1e+04 0.2 10631.0 101.00 176.75 0 1 2 2 0.3
""",  # noqa: E501
    "NCCL_DEBUG=INFO, which lands inside rows": """
#  Rank  0 Group  0 Pid   4242 on    7node01 device  0 [0000:18:00] Example X100
7node01:4242:4242 [0] NCCL INFO cudaDriverVersion 12080
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
        1024           256     float     sum      -17node01:4242:4250 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1]
7node01:4242:4251 [1] NCCL INFO Connected all rings
    20.00    0.05    0.09      07node01:4242:4242 [0] NCCL INFO 1024 Bytes -> Algo 1 proto 0
    21.00    0.05    0.09      0
  1073741824     268435456     float     sum      -1    10737  100.00  175.00      0    10631  101.00  176.75      0
""",
}
TABLE = LAYOUTS["2.17, with timestamps"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_curve_and_scores_the_largest_message(judged, layout):
    result = judged(f"{{{READER}, metrics: [busbw, algbw, time, in_place_busbw]}}", LAYOUTS[layout] + END)
    curves = {
        name: {size: each.value for size, each in estimate.cases.items()}
        for name, estimate in result.measurement.estimates.items()
    }
    assert curves == {
        "busbw": {"1024": 0.09, "1073741824": 175},
        "algbw": {"1024": 0.05, "1073741824": 100},
        "time": {"1024": 20, "1073741824": pytest.approx(10737)},
        "in_place_busbw": {"1024": 0.09, "1073741824": 176.75},
    }
    assert (result.perf, result.flags) == (175, ())


def test_rccl_tests_with_one_placement(judged):
    table = """rccl-tests: Version develop:abc1234
# size count type redop root time algbw busbw #wrong
1048576 262144 half sum -1 40.00 26.21 45.88 0
"""
    result = judged("reader: RCCL-tests", table + END)
    assert (result.perf, result.facts.versions) == (45.88, {"rccl-tests": "develop:abc1234"})


def test_several_types_are_never_averaged_into_one_case(judged):
    table = TABLE + "1073741824 536870912 half sum -1 21474 50.00 87.50 0 21474 50.00 87.50 0\n" + END
    result = judged(f"{{{READER}, cases: {{primary: 1073741824 half sum -1}}}}", table)
    assert result.perf == 87.5
    assert result.measurement.estimates["busbw"].cases["1073741824 float sum -1"].value == 175


@pytest.mark.parametrize(
    ("stdout", "exit_code", "status", "reason"),
    [
        (TABLE.replace("175.00 0", "175.00 12") + END, 0, "invalid", "wrong values at 1073741824 bytes"),
        (TABLE + END.replace("0 OK", "3 FAILED"), 1, "invalid", "out of bounds values: 3"),
        (TABLE, 0, "failed", "incomplete"),
        (TABLE.replace("10631.0 101.00 176.75 0", "") + END, 0, "failed", "cut short or garbled"),
        (TABLE.replace("175.00", "nan") + END, 0, "failed", "not a finite number"),
        (TABLE.replace("175.00", "0.00") + END, 0, "failed", "only a positive one"),
        ("Test NCCL failure common.cu:1005\n", 0, "failed", "no table"),
        ("Test NCCL failure common.cu:1005\n", 3, "failed", "It crashed"),
    ],
)
def test_a_wrong_or_broken_run_gets_no_figure(judged, stdout, exit_code, status, reason):
    result = judged(READER, stdout, exit_code=exit_code)
    assert (result.status, result.measurement) == (status, None)
    assert reason in result.reason


def test_the_ok_of_a_run_that_checked_nothing_is_no_check(judged):
    result = judged(READER, TABLE.replace(" 0 ", " N/A ") + END)
    assert [flag.kind for flag in result.flags] == ["unchecked"]
