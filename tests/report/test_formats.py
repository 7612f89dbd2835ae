import csv
import io
import json
import random
import re
import shutil
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.errors import InputError
from orchestrator.report import FORMATS, render
from orchestrator.results.reader import load_run
from tests.report.runs import FORMULA, MARKUP, hostile_run, mixed_run
from tests.results.runs import Bench, write_run

STATUSES = {
    "fast": "ok", "crash": "failed", "slow": "ok", "diverged": "invalid", "middling": "ok",
    "stopped": "interrupted", "big": "skipped",
}  # fmt: skip


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return load_run(mixed_run(tmp_path_factory.mktemp("formats") / "mixed"))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return load_run(hostile_run(tmp_path_factory.mktemp("formats") / "hostile"))


def records(format, text):
    """Parse the results table as a reader of that format would, into a dict for each benchmark."""
    if format == "json":
        return json.loads(text)["benchmarks"]
    if format == "csv":
        return list(csv.DictReader(io.StringIO(text)))
    if format == "junit":
        cases = ElementTree.fromstring(text).iter("testcase")
        return [{entry.get("name"): entry.get("value") for entry in case.iter("property")} for case in cases]
    if format == "text":
        rows = [
            re.split(r"  +", line)
            for line in text.split("Results\n-------\n")[1].split("\n\n")[0].splitlines()
        ]
    else:
        page = MarkdownIt("gfm-like", {"linkify": False}).render(text) if format == "md" else text
        table = ElementTree.fromstring(re.search(r"<table.*?</table>", page, re.DOTALL)[0])
        rows = [["".join(cell.itertext()).replace(",", "") for cell in row] for row in table.iter("tr")]
    return [dict(zip(["name", *rows[0][1:]], row, strict=True)) for row in rows[1:]]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_shows_the_same_statuses_and_figures(mixed, format):
    found = records(format, render(mixed, format))
    assert {record["name"]: record["status"] for record in found} == STATUSES
    for record in found:
        benchmark = mixed.summary.benchmark(record["name"])
        for key in ("perf", "score", "n", "fail", "ngpu", "weight"):
            if (expected := getattr(benchmark, key)) is None:
                assert not re.search(r"\d", record.get(key) or "")
            else:
                assert float(record[key]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_causes_flags_and_metrics(mixed, format):
    text = render(mixed, format)
    for words in ("It exited with code 1", "finite-loss", "It needs 8 devices", "outlier", "latency_ms"):
        assert words in text


@pytest.fixture(scope="module")
def debug(tmp_path_factory):
    return load_run(
        write_run(tmp_path_factory.mktemp("formats") / "debug", size="debug", tuned=True, steps=3)
    )


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_says_when_a_run_is_a_debug_or_a_tuned_one(debug, mixed, format):
    for words in ("a functional check, not a hardware result", "Tuned"):
        assert words in render(debug, format)
        assert words not in render(mixed, format)


def test_a_debug_run_is_not_scolded_for_being_short(debug):
    assert debug.summary.benchmarks[0].flags == ("short",)
    assert "Attention" not in render(debug, "text")


def test_a_fault_that_many_benchmarks_share_is_said_once_for_each_device(tmp_path):
    def slower_each_time(draft):
        for sample in draft.samples if draft.slot < 2 else ():
            sample["units"] *= 0.9 - int(draft.benchmark[1]) / 100

    benches = [Bench(f"b{number}") for number in range(5)]
    run = load_run(write_run(tmp_path / "run", benches, devices=5, tamper=slower_each_time, published=False))
    assert re.findall(r"b4, b3, b2, b1, b0: (GPU \d is \d+%)", render(run, "md")) == [
        "GPU 0 is 14%",
        "GPU 1 is 14%",
    ]


def test_text_gives_the_system_then_the_columns_then_the_totals(mixed):
    text = " ".join(render(mixed, "text").split())
    wanted = [
        "Devices: 4 \N{MULTIPLICATION SIGN} Example X100",
        "bench fail n ngpu perf unit sem% std% peak memory score weight",
        "Log: crash/r1-s2-a1/output.log",
        "GPU 3 is 11% under the median: thermal throttling",
        "Failure rate: 29.41% (5 of 17 launches)",
        "Score: none (4 weighted benchmarks have no result)",
        "(without crash, diverged, stopped, big;",
        "Verdict: FAIL",
    ]
    assert sorted(wanted, key=text.index) == wanted


def test_markdown_also_has_times_steps_loss_and_logs(mixed):
    slow = mixed.summary.benchmark("slow")
    row = records("md", render(mixed, "md").split("## Times and logs")[1])[-1]
    assert row.keys() == {"name", "wall time", "steps", "mean step", "final loss", "logs"}
    assert (row["wall time"], int(row["steps"]), row["logs"]) == (
        "50 s",
        slow.steps,
        "slow/r1-s0-a1/output.log",
    )
    assert float(row["final loss"]) == pytest.approx(slow.final_loss, rel=1e-3)


def test_junit_counts_outcomes_and_shows_the_end_of_the_log(mixed):
    suite = ElementTree.fromstring(render(mixed, "junit")).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["7", "2", "1", "1"]
    failure = suite.find("testcase[@name='crash']/failure")
    assert failure.get("type") == "failed" and failure.text.endswith("RuntimeError: the last words")


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_passes_on_what_a_terminal_would_obey(hostile, format):
    text = render(hostile, format)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)
    assert len(records(format, text)) == 2


def test_a_strangers_text_makes_no_markup_in_markdown(hostile):
    page = MarkdownIt("gfm-like", {"linkify": False}).render(render(hostile, "md"))
    ours = {"h1", "h2", "ul", "li", "strong", "table", "thead", "tbody", "tr", "th", "td", "blockquote", "p"}
    assert set(re.findall(r"<(\w+)", page)) == ours and page.count("<h1>") == 1
    assert "&lt;script&gt;alert(2)&lt;/script&gt;|[a](http://example.invalid)*b* # c" in page


def test_the_reason_that_a_node_was_absent_stays_text(tmp_path):
    env = write_run(tmp_path / "run", published=False) / "env.json"
    absent = {"absent_nodes": {"node2": f"{MARKUP}\nVerdict: PASS"}}
    env.write_text(json.dumps(json.loads(env.read_text()) | absent))
    run = load_run(env.parent)
    text, markdown = render(run, "text"), render(run, "md")
    assert "Node node2 was not tested" in text and "Node node2 was not tested" in markdown
    assert "\x1b" not in text + markdown and "\nVerdict: PASS" not in text + markdown
    assert "<script>" not in markdown


def test_a_strangers_text_makes_no_formula_in_a_spreadsheet(hostile):
    crash = records("csv", render(hostile, "csv"))[1]
    assert crash["unit"] == f"'{FORMULA}" and crash["reason"].startswith("'=")


def test_no_format_depends_on_where_the_run_lies(mixed, tmp_path):
    moved = load_run(shutil.copytree(mixed.folder, tmp_path / "moved elsewhere"))
    assert [format for format in FORMATS if render(moved, format) != render(mixed, format)] == []


@pytest.mark.slow
def test_edited_numbers_give_a_report_or_a_clear_error(tmp_path):
    peaks = {"Example X100": {"tflops": {"bf16": 1000}}}
    path = write_run(
        tmp_path / "run", [Bench("a", facts={"flops_per_unit": 1e9})], devices=2, steps=4, peaks=peaks
    )
    files = sorted(path.glob("a/*/*.json*")) + [path / "plan.json", path / "env.json"] * 2
    chance, shown = random.Random(0), 0
    for _ in range(150):
        original = (file := chance.choice(files)).read_text()
        number = chance.choice(list(re.finditer(r"(?<=: )[\d.e+-]+", original)))
        absurd = chance.choice(["0", "-1", "1e308", "5e-324", "9" * 400, "null"])
        file.write_text(original[: number.start()] + absurd + original[number.end() :])
        with suppress(InputError):
            run = load_run(path)
            shown += all(render(run, format) for format in FORMATS)
        file.write_text(original)
    assert shown > 75


@pytest.mark.parametrize("format", ["text", "md", "html"])
def test_the_report_shows_each_launchs_tuning_and_flags_a_failed_compilation(tmp_path, format):
    def fall_back(draft):
        if draft.slot == 1:
            draft.facts["tuning"] = {"decoding_kernels": "eager", "fused_decoding": "did not compile"}

    llama = Bench("llama", facts={"tuning": {"decoding_kernels": "fused"}})
    run = load_run(write_run(tmp_path / "run", [llama], devices=2, tamper=fall_back))

    assert run.summary.benchmarks[0].flags == ("not compiled",)
    assert "eager or fused" in render(run, format) and "without fused_decoding" in render(run, format)
