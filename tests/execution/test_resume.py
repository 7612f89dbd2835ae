import json
import shutil
import signal

import pytest


@pytest.fixture
def editable(on_host, tmp_path):
    on_host.workloads = shutil.copytree(on_host.workloads, tmp_path / "workloads")
    return on_host


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_resume_runs_only_what_is_missing_and_keeps_every_attempt(runs, number):
    process = runs.start("steady second flood", "--set", "second.samples=100", until="second/*/samples.jsonl")
    process.send_signal(number)
    process.communicate()
    finished = runs.results("steady")

    runs.orch("run", "--resume", runs.folder)

    assert runs.results("steady") == finished
    assert [result["status"] for result in runs.results("second")] == ["interrupted", "ok"]
    assert runs.read("summary.json")["verdict"] == "PASS"
    assert not runs.leftovers()
    runs.orch("verify", runs.folder)


@pytest.mark.slow
def test_failures_run_again_only_on_request(on_host):
    on_host("flaky", code=1)

    on_host.orch("run", "--resume", on_host.folder, code=1)
    assert len(on_host.results("flaky")) == 1
    on_host.orch("run", "--resume", on_host.folder, "--retry-failed")
    assert [result["status"] for result in on_host.results("flaky")] == ["failed", "ok"]


@pytest.mark.slow
def test_a_live_run_cannot_be_resumed(on_host):
    process = on_host.start("hang", until="hang/*/output.log")

    refusal = on_host.orch("run", "--resume", on_host.folder, code=2)
    process.terminate()
    process.communicate()

    assert "still running" in refusal.stderr


@pytest.mark.parametrize("option", ["--resume", "--like"])
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("main.py", "nothing to report", "no news", "main.py changed"),
        ("workload.yaml", "pause: 0.02", "pause: 0.03", "pause was 0.02"),
    ],
)
@pytest.mark.slow
def test_a_changed_workload_is_refused_with_the_reason(editable, option, file, old, new, cause):
    editable("steady")
    edit(editable.workloads / "scripted" / file, old, new)

    where = ("--workloads", editable.workloads) if option == "--like" else ()
    assert cause in editable.orch("run", option, editable.folder, *where, code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda env: env["nodes"][0]["machine"].update(driver="1.0"), "driver was 1.0"),
        (lambda env: env["nodes"][0]["machine"]["devices"][0].update(name="Other"), "devices were 1 x Other"),
        (lambda env: env["environments"]["scripted"].update(content_hash="0"), "images changed"),
    ],
)
def test_resume_refuses_another_driver_device_or_image(on_host, change, cause):
    on_host("flaky", code=1)
    change(env := on_host.read("env.json"))
    (on_host.folder / "env.json").write_text(json.dumps(env))

    assert cause in on_host.orch("run", "--resume", on_host.folder, "--retry-failed", code=2).stderr
    assert len(on_host.results("flaky")) == 1


def test_resume_takes_no_other_settings(on_host):
    assert "Leave out --seed" in on_host.orch("run", "--resume", on_host.folder, "--seed", 3, code=2).stderr


@pytest.mark.slow
def test_like_repeats_a_plan_on_other_devices(on_host, tmp_path):
    on_host("steady", "--seed", 5, "--repeat", 2, "--set", "steady.samples=4", "--set", "steady.weight=3")
    first, archive = on_host.read("plan.json"), shutil.make_archive(tmp_path / "sent", "zip", on_host.folder)
    on_host.folder = tmp_path / "again"

    here = (
        "--workloads",
        on_host.workloads,
        "--runtime",
        "host",
        "--cpu-devices",
        2,
        "--outdir",
        on_host.folder,
    )
    on_host.orch("run", "--like", archive, *here)

    second = on_host.read("plan.json")
    assert (second["seed"], second["benchmarks"]) == (5, first["benchmarks"])
    assert second["run_id"] != first["run_id"]
    assert on_host.benchmark("steady")["n"] == 4


def test_like_never_takes_variables_from_a_strangers_run(on_host):
    on_host("steady", "--env", "LD_BIND_NOW=1")

    refusal = on_host.orch("run", "--like", on_host.folder, "--workloads", on_host.workloads, code=2)

    assert "LD_BIND_NOW=1" in refusal.stderr


@pytest.mark.slow
def test_an_invalid_result_is_never_run_again(on_host):
    on_host("liar", "--retries", 1, code=1)
    on_host.orch("run", "--resume", on_host.folder, "--retry-failed", code=1)

    assert [result["status"] for result in on_host.results("liar")] == ["invalid"]


@pytest.mark.slow
def test_resume_refuses_a_variable_that_the_run_did_not_have(on_host):
    on_host("flaky", code=1)

    assert (
        "NCCL_ALGO"
        in on_host.orch("run", "--resume", on_host.folder, "--env", "NCCL_ALGO=Ring", code=2).stderr
    )


def test_a_run_inside_its_own_workload_is_refused(editable):
    editable.folder = editable.workloads / "scripted" / "run"

    assert "inside the workload scripted" in editable("steady", code=2).stderr
