"""Test that a report leads with a failed audit, the worst results, and a score for any machine."""

import json
import re
from xml.etree import ElementTree

import pytest

from orchestrator.report import FORMATS, render, tables
from orchestrator.results.reader import load_run
from orchestrator.schema.plan import PlannedScore
from tests.report.runs import MARKUP, mixed_run
from tests.report.test_formats import records
from tests.results.runs import Bench, write_run

NODES = tuple(f"n{number}" for number in range(8))


def simulated(path, benches=None, **options):
    return load_run(write_run(path, benches, published=False, power_watts=None, **options))


def verdict_tile(run):
    return re.search(r'class="tile (\w*)"><h2>Verdict</h2><p class="big">(\w+)', render(run, "html")).groups()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("attention") / "sound", devices=2)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    benches = [Bench("single"), Bench("node", layout="all-devices"), Bench("across", layout="multi-node")]
    speed = {"n5": 0.5, "n2": 0.8, ("n7", 1): 0.9}
    path = tmp_path_factory.mktemp("attention") / "fleet"
    return simulated(path, benches, nodes=NODES, devices=2, nodes_per_job=2, speed=speed)


@pytest.mark.parametrize("format", ["text", "md", "html"])
def test_the_worst_benchmarks_come_first(format, tmp_path):
    found = records(format, render(load_run(mixed_run(tmp_path / "run")), format))
    assert [each["status"] for each in found] == ["failed", "invalid", "interrupted", *["ok"] * 3, "skipped"]
    assert found[-2]["name"] == "slow"  # the only one with no outlier


def test_the_worst_nodes_groups_and_devices_come_first(fleet):
    def first(table, columns, rows):
        return [" ".join(cell.text for cell in row[:columns]) for row in table.rows[:rows]]

    assert first(tables.nodes_table(fleet.summary), 1, 3) == ["n5", "n2", "n7"]
    assert first(tables.groups_table(fleet, 9), 2, 2) == ["across n4, n5", "across n2, n3"]
    assert first(tables.devices_table(fleet.summary, "cuda", 5), 2, 9) == [
        "n5 GPU 0", "n5 GPU 1", "n2 GPU 0", "n2 GPU 1", "n7 GPU 1",
    ]  # fmt: skip


def test_a_report_with_an_outlier_names_it_above_a_verdict_that_is_not_green(sound, fleet):
    assert (verdict_tile(sound), verdict_tile(fleet)) == (("good", "PASS"), ("warn", "PASS"))
    notice = "nodes have outliers: node n5 is 50% under the median in single."
    for format in ("md", "html"):
        page = render(fleet, format)
        assert page.index(notice) < page.index("Verdict")
    assert render(fleet, "text").rstrip().endswith(notice)


def test_a_hardware_warning_is_not_green_either(tmp_path):
    run = load_run(write_run(tmp_path / "run", ecc_uncorrected=2, published=False))
    assert verdict_tile(run) == ("warn", "PASS")


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_that_fails_its_audit_says_so_first_and_does_not_pass(sound, format):
    text = render(sound.with_audit_failures(["A rate was edited"]), format)
    assert "A rate was edited" in text and "PASS" not in text
    if format == "json":
        assert next(iter(json.loads(text).items())) == ("audit_failures", ["A rate was edited"])
    elif format == "junit":
        suite = ElementTree.fromstring(text).find("testsuite")
        assert (suite.get("failures"), suite.find("testcase").get("name")) == ("1", "audit")
    else:
        shown = re.sub(r"<[^>]*>", "", text.partition("<body>")[2]) if format == "html" else text
        start = shown.splitlines()[1] if format == "csv" else shown
        assert start.lstrip('\n>* "').startswith("This run fails its audit")
    assert "fails its audit" not in render(sound.with_audit_failures([]), format)


@pytest.mark.parametrize("format", ["text", "md", "html"])
def test_a_strangers_text_in_an_audit_failure_stays_text(sound, format):
    text = render(sound.with_audit_failures([MARKUP]), format)
    assert "\x1b" not in text and (format == "text" or "<img" not in text)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_named_scores(format, tmp_path):
    scores = (
        PlannedScore(name="small", per="device", weights={"a": 1, "b": 1}),
        PlannedScore(name="large", weights={"a": 1, "big": 1}),
    )
    benches = [Bench("a", 81), Bench("b", 729), Bench("big", skipped="It needs 60 GiB. Try less.")]
    text = render(simulated(tmp_path / "run", benches, devices=2, scores=scores), format)
    assert "small" in text and re.search(r"243\.0|242\.99", text)
    if format in ("text", "md", "html"):
        assert "Score small" in text and "big is skipped (it needs 60 GiB)." in text
