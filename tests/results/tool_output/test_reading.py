"""Test reading metrics by a pattern or by a path into JSON."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from pydantic import ValidationError

from orchestrator.catalog.benchmark import Benchmark
from orchestrator.harness.capped_log import CUT_NOTICE
from orchestrator.results.tool_output import patterns
from orchestrator.schema.tool import Tool
from tests.support import write_files

TRIAD = r"metrics: {triad: {unit: MB/s, better: higher, pattern: '^Triad:\s+(\S+)$'}}"


def at(path, more=""):
    return f"{{metrics: {{rate2: {{better: higher, json_path: '{path}'}}}}, {more}}}"


@pytest.mark.parametrize("written", ["12345.5", "12,345.5", "1.23455e+04", "12345.5.", "12345.5\r"])
def test_one_number_has_no_interval_of_its_own(judged, written):
    result = judged(TRIAD, f"Copy: 1\nTriad:   {written}\n")
    assert (result.perf, result.measurement.primary.ci95, result.rate) == (12345.5, None, None)


def wait(pattern):
    return f"metrics: {{wait: {{unit: ms, better: lower, pattern: '{pattern}'}}}}"


@pytest.mark.parametrize(
    ("pattern", "number"),
    [
        (r"took ([\d.]+)", "1.2e+03"),
        (r"took ([\d.]+)", "1,234.5"),
        (r"took (\d+)", "1.9"),
        (r"([\d.]+) ms", "1.2e+03"),
        (r"([\d.]+) ms", "1,234.5"),
        (r"([\d.]+) ms", "-1"),
        (r".*(\d+) ms", "901"),
    ],
)
def test_a_part_of_a_number_is_never_scored(judged, pattern, number):
    result = judged(wait(pattern), f"took {number} ms\n")
    assert result.status == "failed"
    assert f" of {number}. " in result.reason


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (r"^\d+,(\d+),", "4,250,7"),
        (r"^([\d.]+)", "250.0,7"),
        (r"(\d+)ms", "p99-250ms"),
        (r"p99( +\d+)", "p99 250"),
    ],
)
def test_a_separator_is_no_part_of_a_number(judged, pattern, line):
    assert judged(wait(pattern), line).perf == 250


def test_a_tool_without_checks_is_told_how_a_tool_gets_them(judged):
    (advice,) = (flag.advice for flag in judged(TRIAD, "Triad: 1").flags if flag.kind == "unchecked")
    assert "`checks`" in advice


def test_standard_error_is_searched_only_if_the_output_has_no_match(judged):
    assert judged(TRIAD, "", "Triad: 2\n").perf == 2
    assert judged(TRIAD, "Triad: 1\n", "Triad: 2\n").perf == 1


def test_many_matches_are_observations(judged):
    definition = r"""
    metrics:
      typical: {unit: ms, better: lower, statistic: p50, pattern: 'took (\S+) s', scale: 1000}
      tail: {unit: ms, better: lower, statistic: p99, of: typical}
    primary: tail"""
    seconds = np.random.default_rng(0).lognormal(size=500)
    result = judged(definition, "".join(f"took {value} s\n" for value in seconds))
    found = [result.measurement.estimates[name].value for name in ("typical", "tail")]
    assert found == pytest.approx(np.percentile(seconds * 1000, [50, 99]))


def test_the_frame_of_observations_has_a_tools_values(_template, tmp_path):
    planned = Benchmark.model_validate(yaml.safe_load(wait(r"took (\d+)"))).planned_metrics
    plan = _template.plan.model_copy(
        update={"benchmarks": (_template.plan.benchmarks[0].model_copy(update=planned),)}
    )
    output = {"stdout.txt": "took 3\ntook 5\n", "stderr.txt": ""}
    write_files(tmp_path / _template.results[0].path, output)
    frame = replace(_template, folder=tmp_path, plan=plan).observations_frame()
    assert frame[["name", "value", "warmup"]].values.tolist() == [["wait", 3, False], ["wait", 5, False]]


def test_a_named_group_makes_cases(judged):
    definition = r"""
    metrics: {speed: {better: higher, pattern: 'n=(?P<case>\d+) (\w+) (?P<value>\d+)'}}
    cases: {name: n, primary: largest}"""
    result = judged(definition, "n=100 gave 7\nn=20 gave 3\n")
    assert (result.perf, result.measurement.cases) == (7, ["100", "20"])


@pytest.mark.parametrize(
    ("path", "value"),
    [("runs[0].x", 2), ("$.runs[-1].x", 4), ("runs.1.x", 4), ("runs[*].x", 3), ('p["99.0"]', 9), ("all", 6)],
)
def test_a_path_into_json_among_other_lines(judged, path, value):
    document = {"runs": [{"x": 2}, {"x": "4"}], "p": {"99.0": 9}, "all": [5, 7]}
    stdout = f"[INFO] starting\n[12:00] {{busy}}\n{json.dumps(document, indent=1)}\ndone\n"
    assert judged(at(path), stdout).perf == value


@pytest.mark.parametrize(
    ("stdout", "prefix"),
    [
        ('{"n": 1, "x": 2}\n{"event": 0}\n{"n": 8, "x": 8}\n', ""),
        ('[{"n": 1, "x": 2}, {"n": 8, "x": 8}]', "[*]."),
    ],
)
def test_cases_in_json(judged, stdout, prefix):
    result = judged(at(f"{prefix}x", f"cases: {{json_path: '{prefix}n'}}"), stdout)
    assert (result.perf, result.measurement.cases) == (pytest.approx(4), ["1", "8"])


@pytest.mark.parametrize(
    ("definition", "stdout", "reason"),
    [
        (TRIAD, "Copy: 5\n", "no match for the pattern of triad"),
        (TRIAD, "Triad: 0.0\n", "only a positive one"),
        (TRIAD, "Triad: inf\n", "'inf' for triad, which is not a finite number"),
        (TRIAD, "Triad: 1e999\n", "not a finite number"),
        (TRIAD, "Triad: 12,5\n", "not a finite number"),
        (TRIAD, f"Triad: 1\n[orch: 9 {CUT_NOTICE}\n", "It printed over 9 MiB"),
        (at("x", "cases: {json_path: n}"), '{"n": "***", "x": 1}', "--public-env"),
        (at("x"), '{"y": 1}', "no JSON with a value of rate2 at x"),
        (at("x"), '{"x": null}', "None for rate2"),
        (at("x"), '{"x": true}', "True for rate2"),
        (at("x"), '{"x": NaN}', "not a finite number"),
        (at("x"), '{"cut": [\n{"x": 1},\n', "no JSON"),
        (at("x"), "[" * 100_000, "no JSON"),
        (at("x"), '{"x" 1\n' * 1000, "only begin like JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_output_without_a_usable_number_is_a_failure_and_never_a_zero(judged, definition, stdout, reason):
    result = judged(definition, stdout)
    assert (result.status, result.measurement) == ("failed", None)
    assert reason in result.reason


def test_a_tool_that_exits_with_0_after_a_wrong_result_is_invalid(judged):
    definition = f"{TRIAD}\nchecks: {{validates: Solution Validates}}"
    assert judged(definition, "Triad: 5\nSolution Validates\n").flags == ()
    assert judged(definition, "Triad: 5\nFailed Validation\n").failed_check == "validates"
    assert judged(definition, "", exit_code=1).reason == "It crashed."
    assert [flag.kind for flag in judged(TRIAD, "Triad: 5\n").flags] == ["unchecked"]


def test_a_pattern_that_would_never_end_is_stopped(judged, monkeypatch):
    monkeypatch.setattr(patterns, "CPU_SECONDS", 0.1)
    result = judged(r"metrics: {x: {better: higher, pattern: '(?:a+)+=(\d)'}}", "a" * 100)
    assert result.status == "failed"
    assert r"The pattern (?:a+)+=(\d) was stopped" in result.reason


@pytest.mark.parametrize(
    "stored", [{"case_path": "a." * 1000}, {"sources": {str(n): {"json_path": "x"} for n in range(65)}}]
)
def test_a_stored_plan_cannot_ask_for_unbounded_reading(stored):
    with pytest.raises(ValidationError):
        Tool.model_validate(stored)
