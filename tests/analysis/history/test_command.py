"""Test `orch history` on run folders, and on real runs."""

import csv
import io
import json
import re
import shutil
import subprocess
import tarfile

import jsonschema
import pytest
from click.testing import CliRunner

from orchestrator.analysis.history import index, prometheus
from orchestrator.cli.history import command
from orchestrator.errors import InputError
from orchestrator.schema.metric import Cases, Metric
from tests import support
from tests.analysis.history.fleets import DAY, FIRST_NIGHT
from tests.results.runs import Bench, write_run
from tests.results.tampers import latencies, sweep

WAIT = Metric(name="wait", unit="ms", better="lower", statistic="p50")


def write_night(folder, night, benches=None, edit=lambda plan: None, **options):
    path = write_run(folder / f"n{night}", benches, run_id=f"n{night}", steps=8, **options)
    plan = json.loads((path / "plan.json").read_text()) | {"created_unix_seconds": FIRST_NIGHT + DAY * night}
    edit(plan)
    (path / "plan.json").write_text(json.dumps(plan))
    return path


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "base" / "runs"


@pytest.fixture
def history(tmp_path):
    def call(*args, code=0):
        words = ["--base", str(tmp_path / "base"), *map(str, args)]
        result = CliRunner().invoke(command, words, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stdout

    return call


@pytest.fixture
def slowed(runs):
    """Write two nights of a sound node, and a third on which a new driver slows it."""
    write_night(runs, 0, devices=2)
    write_night(runs, 1, devices=2)
    write_night(runs, 2, devices=2, driver="590.1", speed={"node1": 0.9})


@pytest.mark.parametrize("earlier", [0, 3])
def test_a_node_that_a_run_could_not_use_is_missing_at_once_and_until_it_is_back(runs, history, earlier):
    for night in range(earlier):
        write_night(runs, night, nodes=("node1", "node2"))
    env = write_night(runs, earlier) / "env.json"
    env.write_text(json.dumps(json.loads(env.read_text()) | {"absent_nodes": {"node2": "No route."}}))
    text = history(code=1)
    assert text.startswith("1 finding stands") and "missing: node2" in text and "No route." in text
    assert 'orch_node_findings_standing{node="node2"} 1' in history("--format", "prometheus", code=1)
    assert "No route." in history("--format", "html", code=1)
    write_night(runs, earlier + 1, nodes=("node1", "node2"))
    history(code=0)


def test_the_text_leads_with_the_finding_its_date_and_its_cause(slowed, history):
    text = history(code=1)
    assert text.startswith("1 finding stands.\n3 runs of 2 devices in 1 node")
    assert "step: node1, since 2026-09-03 02:00\n    resnet50: 1000.00 -> 900.00 images/s (-10.0%)\n" in text
    assert "Changed at that time: driver 580.1 -> 590.1." in text


def test_json_and_csv_hold_the_same_long_table(slowed, history):
    report = json.loads(history("--json", code=1))
    jsonschema.validate(report, json.loads((support.ROOT / "docs/schemas/history.schema.json").read_text()))
    table = list(csv.DictReader(io.StringIO(history("--format", "csv", code=1))))
    assert table == [{k: "" if v is None else str(v) for k, v in row.items()} for row in report["rows"]]
    assert [(row["run"], round(float(row["value"])), row["driver"]) for row in table[::2]] == [
        ("n0", 1000, "580.1"),
        ("n1", 1000, "580.1"),
        ("n2", 900, "590.1"),
    ]


def test_an_acknowledgement_clears_the_exit_code_and_outlasts_the_index(slowed, history, tmp_path):
    (finding,) = json.loads(history("--json", code=1))["findings"]
    with pytest.raises(InputError, match=f"Those that stand are {finding['id']}"):
        history("--acknowledge", "nope")
    history("--acknowledge", finding["id"], "--note", "a security fix")
    shutil.rmtree(tmp_path / "base" / "cache")
    assert "Note: a security fix" in history()
    history("--acknowledgements", tmp_path / "other.json", code=1)


def test_a_threshold_above_the_step_lets_it_pass(slowed, history):
    assert history("--threshold", "25").startswith("No regression stands.")


def test_a_run_is_read_once_until_it_changes_and_a_damaged_index_is_made_again(
    slowed, runs, history, tmp_path, monkeypatch
):
    first, read, original = history(code=1), [], index.read_run
    monkeypatch.setattr(index, "read_run", lambda folder: read.append(folder.name) or original(folder))
    assert (history(code=1), read) == (first, [])
    for file in (tmp_path / "base/cache/history").rglob("*.json"):
        file.write_text("{")
    assert (history(code=1), read) == (first, ["n0", "n1", "n2"])
    shutil.rmtree(runs / "n2")
    write_night(runs, 2, devices=2)
    history()
    assert read[3:] == ["n2"]


def test_a_run_that_is_both_in_a_folder_and_in_an_archive_counts_once(slowed, runs, history, tmp_path):
    with tarfile.open(tmp_path / "old.tar.gz", "w:gz") as archive:
        for name in ("n0", "n1"):
            archive.add(runs / name, f"runs/{name}")
    shutil.rmtree(runs / "n0")
    assert "3 runs of" in history(runs, tmp_path / "old.tar.gz", code=1)


def test_unreadable_and_unfinished_runs_are_named_and_passed_over(runs, history):
    write_night(runs, 0)
    write_night(runs, 1, speed={0: 0.5}, published=False)
    (write_night(runs, 2, speed={0: 0.5}) / "plan.json").write_text("{")
    (runs / "cut.tar.gz").write_bytes(b"\x1f\x8b")
    reasons = {each["path"]: each["reason"] for each in json.loads(history("--json"))["passed_over"]}
    assert "unfinished" in reasons[str(runs / "n1")]
    assert "plan.json is damaged" in reasons[str(runs / "n2")]
    assert "unreadable" in reasons[str(runs / "cut.tar.gz")]
    assert all(path in history() for path in reasons)


def test_no_run_is_an_error_and_never_a_clean_bill(runs, history, tmp_path):
    with pytest.raises(InputError, match="There is no run under"):
        history()
    with pytest.raises(InputError, match=r"There is no .*nowhere"):
        history(tmp_path / "nowhere")
    write_night(runs, 0, published=False)
    with pytest.raises(InputError, match="n0: It is unfinished"):
        history()


def test_a_failure_has_its_reason_and_no_stale_figure(runs, history):
    write_night(runs, 0)
    write_night(runs, 1, tamper=lambda draft: draft.fail("oom", "Out of memory."))
    assert "resnet50: oom: Out of memory." in history(code=1)
    samples = history("--format", "prometheus", code=1).splitlines()
    assert [line[-1] for line in samples if line.startswith("orch_benchmark_")] == ["1"]


@pytest.mark.parametrize(("wait_ms", "kind"), [(30, "step"), (10, "improvement")])
def test_a_latency_is_followed_in_its_own_direction(runs, history, wait_ms, kind):
    for night, typical in enumerate([20, 20, wait_ms]):
        write_night(runs, night, [Bench("serve", metrics=(WAIT,), primary="wait")], tamper=latencies(typical))
    (found,) = json.loads(history("--json", code=int(kind == "step")))["findings"]
    assert (found["kind"], [effect["metric"] for effect in found["effects"]]) == (kind, ["wait"])


def test_one_slow_case_is_found_though_another_case_is_scored(runs, history):
    def slow_case(draft):
        sweep()(draft)
        for sample in draft.samples:
            sample["units"] *= 0.5 if sample["case"] == 8 else 1

    bench = Bench("copy", metrics=(WAIT,), cases=Cases(name="size", primary="64"))
    for night, tamper in enumerate([sweep(), sweep(), slow_case]):
        write_night(runs, night, [bench], tamper=tamper)
    assert "    copy size=8: 80.00 -> 40.00 images/s (-50.0%)\n    Nothing" in history(code=1)


def test_each_group_of_nodes_is_followed_by_itself(runs, history):
    bench, cluster = Bench("ring", layout="multi-node"), {"nodes": tuple("abcd"), "nodes_per_job": 2}
    for night, speed in enumerate([1, 1, 0.8]):
        write_night(runs, night, [bench], speed={"d": speed}, **cluster)
    assert [each["nodes"] for each in json.loads(history("--json", code=1))["findings"]] == [["c", "d"]]


@pytest.mark.parametrize("kind", ["step", "failure"])
def test_a_benchmark_on_pairs_blames_the_bad_node_and_not_its_partners(runs, history, kind):
    bench, nodes = Bench("links", layout="multi-node", paired=True), tuple("abcde")
    faults = {"step": {"speed": {"d": 0.7}}, "failure": {"tamper": lambda d: d.node == "d" and d.fail()}}
    for night, fault in enumerate([{}, {}, faults[kind]]):
        write_night(runs, night, [bench], nodes=nodes, **fault)
    report = json.loads(history("--json", code=1))
    assert [(each["kind"], each["nodes"]) for each in report["findings"]] == [(kind, ["d"])]
    assert len(report["rows"]) == 3 * len(nodes)


def test_a_device_that_ran_alone_sets_no_standard_for_the_whole_node(runs, history):
    for night in range(3):
        write_night(runs, night, speed={0: 1.2}, edit=lambda plan: plan["request"].update(devices=["0"]))
    write_night(runs, 3, devices=2)
    assert "break: setting standard devices=1 -> standard" in history()


def test_a_break_names_the_file_that_changed(runs, history):
    for night, code in enumerate("ab"):
        parts = {"fingerprint_parts": {"main.py": code, "lock": "same"}}
        bench = Bench("resnet50", rate=1000 - 500 * night, fingerprint=code)
        write_night(runs, night, [bench], edit=lambda plan, parts=parts: plan["benchmarks"][0].update(parts))
    assert "break: new fingerprint (main.py changed)" in history()


def test_a_secret_that_an_earlier_release_stored_is_not_shown_or_cached(runs, history, tmp_path):
    for night in range(2):
        env = {"HF_TOKEN": f"hunter{night}", "NCCL_ALGO": ["Ring", "Tree"][night]}
        write_night(runs, night, edit=lambda plan, env=env: plan["request"].update(env=env))
    kept = history() + "".join(file.read_text() for file in (tmp_path / "base/cache").rglob("*.json"))
    assert "NCCL_ALGO=Tree" in kept and "hunter" not in kept


def test_the_runs_of_the_first_release_are_read(history):
    report = json.loads(history(support.ROOT / "tests/golden/format-1/finished.tar.gz", "--json"))
    assert report["rows"] and not report["passed_over"]


def promtool(text):
    checked = subprocess.run(
        [support.program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.engine
def test_odd_names_stay_text_in_every_format(runs, history):
    odd = '=<b>"x"\\\n{é}\x1b[31m'
    for night in range(3):
        write_night(runs, night, model=odd, driver=f"{odd}{night // 2}", speed={0: 1 - 0.5 * (night // 2)})
    promtool(history("--format", "prometheus", code=1))
    assert '<b>"x"' not in history("--format", "html", code=1)
    assert "\x1b" not in history(code=1)
    assert next(csv.DictReader(io.StringIO(history("--format", "csv", code=1))))["model"].startswith("'=")


@pytest.mark.engine
def test_real_runs_that_are_slowed_halfway_give_the_right_finding(orch, tmp_path):
    program = """
        import os, time
        from orchestrator.harness import Job

        job = Job.load()
        with job.meter() as meter:
            while meter.running:
                time.sleep(float(os.environ["PAUSE"]))
                meter.step(units=1)
        """
    manifest = "stack: python\nbenchmarks:\n  naps: {unit: naps/s}\n"
    support.write_files(tmp_path, {"naps/main.py": program, "naps/workload.yaml": manifest})
    options = [
        "--workloads",
        ".",
        "--select",
        "naps",
        "--size",
        "debug",
        "--runtime",
        "host",
        "--arch",
        "cpu",
    ]
    for pause in [0.02] * 3 + [0.05] * 3:
        orch("run", *options, "--public-env", f"PAUSE={pause}")

    printed = orch("history", "-o", "h.json", "-o", "h.prom", "-o", "h.html", code=1).stdout
    report = json.loads((tmp_path / "h.json").read_text())
    # On a busy machine a run may really be slower than the last. No such step is as large as this one.
    found = min(report["findings"], key=lambda each: each["effects"][0]["change"])
    assert (found["kind"], found["state"], found["run"]) == ("step", "standing", report["rows"][3]["run"])
    assert found["effects"][0]["change"] == pytest.approx(-0.6, abs=0.1)
    assert "--env PAUSE=0.02 -> PAUSE=0.05" in printed
    metrics = (tmp_path / "h.prom").read_text()
    promtool(metrics)
    (sample,) = (line for line in metrics.splitlines() if line.startswith("orch_benchmark_value"))
    assert float(sample.split()[-1]) == pytest.approx(report["rows"][-1]["value"])
    assert 'orch_findings_standing{kind="step"} 0' not in metrics


@pytest.mark.engine
def test_prometheus_accepts_the_alert_rules_of_the_guide(tmp_path):
    guide = (support.ROOT / "docs/guides/watch-a-fleet.md").read_text()
    (rules,) = re.findall(r"```yaml\n(groups:.*?)```", guide, re.DOTALL)
    (tmp_path / "rules.yaml").write_text(rules)
    subprocess.run([support.program("promtool"), "check", "rules", tmp_path / "rules.yaml"], check=True)
    assert set(re.findall(r"orch_\w+", rules)) <= set(prometheus.HELP)
