import csv
import json
import os
import pty

import pytest

from tests import support


def test_a_plain_script_gets_the_right_rate_and_a_whole_run_folder(runs):
    done = runs("steady")

    assert runs.benchmark("steady")["perf"] == pytest.approx(500)
    expected = {
        "plan.json",
        "env.json",
        "timings.csv",
        "summary.json",
        "report.md",
        "report.html",
        "SHA256SUMS",
        "debug.log",
    }
    assert {path.name for path in runs.folder.iterdir()} == {*expected, "steady"}
    [launch] = (runs.folder / "steady").iterdir()
    assert {p.name for p in launch.iterdir()} == {
        *("job.json", "samples.jsonl", "telemetry.jsonl", "output.log", "result.json")
    }
    assert f"[1/1] steady: log in {launch / 'output.log'}" in done.stderr
    assert "1 of 1 passed" in done.stdout
    assert str(runs.folder / "report.html") in done.stdout
    assert not runs.leftovers()
    runs.orch("verify", runs.folder)


@pytest.mark.slow
def test_it_goes_on_after_a_failure_and_exits_1(runs):
    done = runs("silent crash daemon", code=1)

    assert runs.benchmark("silent")["status"] == "failed"
    assert "RuntimeError: the model is wrong" in runs.benchmark("crash")["reason"]
    assert runs.benchmark("daemon")["status"] == "ok"
    rows = list(csv.reader((runs.folder / "timings.csv").open()))
    assert [row[:2] for row in rows] == [
        ["name", "exit_code"],
        ["silent", "0"],
        ["crash", "1"],
        ["daemon", "0"],
    ]
    assert "1 of 3 passed" in done.stdout
    assert not runs.leftovers()


def test_both_layouts_run_on_two_cpu_devices(runs):
    runs("steady whole", "--cpu-devices", 2)

    per_device, whole = runs.benchmark("steady"), runs.benchmark("whole")
    assert (per_device["n"], per_device["ngpu"], per_device["score"]) == (2, 1, pytest.approx(1000))
    assert (whole["n"], whole["ngpu"], whole["score"]) == (1, 2, pytest.approx(500))


@pytest.mark.slow
def test_copies_measure_together_though_one_starts_late(runs):
    runs("metered", "--cpu-devices", 2, "--set", "metered.late=3")

    windows = [result["measurement"]["window_unix_seconds"] for result in runs.results("metered")]
    assert max(start for start, _ in windows) < min(end for _, end in windows)


@pytest.mark.slow
def test_repeats_are_separate_launches_and_interleaved(on_host):
    on_host("steady second", "--repeat", 2)

    rows = list(csv.DictReader((on_host.folder / "timings.csv").open()))
    assert [row["name"] for row in rows] == ["steady", "second", "steady", "second"]
    assert on_host.benchmark("steady")["interval"] == "trials"


def test_a_retry_counts_and_the_failed_attempt_stays_on_record(on_host):
    on_host("flaky", "--retries", 2)

    assert [result["status"] for result in on_host.results("flaky")] == ["failed", "ok"]
    assert "retried" in on_host.benchmark("flaky")["flags"]


@pytest.mark.engine
def test_a_container_is_offline_pinned_and_has_an_init_and_room_in_shm(in_docker):
    in_docker("look", "--cpu-devices", 2, "--env", "GREETING=hello", env={"CUDA_VISIBLE_DEVICES": "3"})

    first, second = (in_docker.read(f"look/r1-d{n}/seen.json") for n in (0, 1))
    assert (first["uid"], first["home_is_writable"], first["interfaces"]) == (os.getuid(), True, ["lo"])
    assert first["init"] == "docker-init"
    assert first["shm_mib"] >= 1024
    assert "GREETING" in first["env"]
    assert "CUDA_VISIBLE_DEVICES" not in first["env"]
    assert len(os.sched_getaffinity(0)) == 1 or not set(first["cpus"]) & set(second["cpus"])


def test_paths_may_hold_spaces_colons_commas_and_other_scripts(runs, tmp_path):
    odd = tmp_path / 'a b:c,d="e" 测试'
    runs.folder, runs.orch.base = odd / "run", odd / "base"

    runs("reader")

    assert runs.benchmark("reader")["status"] == "ok"


@pytest.mark.slow
def test_a_used_outdir_is_never_overwritten(on_host):
    on_host("steady")
    before = (on_host.folder / "summary.json").read_bytes()

    assert "already in use" in on_host("second", code=2).stderr
    assert (on_host.folder / "summary.json").read_bytes() == before


def test_a_dry_run_prints_the_plan_and_writes_nothing(on_host):
    shown = on_host("steady", "--dry-run", "--timeout", "90", "--repeat", 2).stdout

    assert "2 trials" in shown
    assert "runs to its limit: 3 min 00 s" in shown
    assert not on_host.folder.exists()


def test_it_exits_3_when_everything_is_skipped(orch):
    done = orch("run", "--select", "all-reduce-nodes", "--runtime", "host", "--arch", "cpu", code=3)

    assert "two or more nodes" in done.stdout


def test_a_command_that_does_not_exist_is_named(orch, tmp_path):
    definition = "{stack: python, command: [no-such-program], benchmarks: {lost: }}"
    support.write_files(tmp_path, {"w/lost/workload.yaml": definition})

    done = orch("run", "--workloads", tmp_path / "w", "--select", "lost", "--runtime", "host", code=1)

    assert "Can't start no-such-program" in done.stdout


@pytest.mark.slow
def test_data_is_generated_once_for_a_seed_and_again_if_it_is_altered(runs, tmp_path):
    def numbers_read(name, *more):
        runs.folder = tmp_path / name
        generated = "Generating the data set" in runs("reader", *more).stderr
        return generated, runs.read("reader/r1-d0/seen.json")

    generated, first = numbers_read("first")
    assert generated
    assert runs.runtime == "host" or not first["writable"]
    assert numbers_read("second") == (False, first)
    next(runs.orch.base.glob("data/*/numbers.json")).write_text("[1]")
    assert numbers_read("third") == (True, first)
    assert numbers_read("fourth", "--seed", 7)[1] != first


@pytest.mark.slow
def test_prepare_generates_what_a_run_then_uses(on_host):
    shown = on_host.orch(
        "prepare", "--workloads", on_host.workloads, "--select", "reader", "--runtime", "host"
    )

    assert str(on_host.orch.base / "data") in shown.stdout
    assert "Generating" not in on_host("reader").stderr


@pytest.mark.slow
def test_a_terminal_gets_a_live_rate_and_loss(on_host):
    ours, theirs = pty.openpty()
    arguments = on_host.arguments("steady second", "--set", "*.samples=70")
    process = on_host.orch.start(*arguments, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "200"})
    process.communicate()
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)

    assert "\r\x1b[K[1/2] steady: 500 units/s, loss 0.5" in shown
    assert "ETA" in shown


def test_env_json_records_the_machine(on_host):
    on_host("steady", env={"SLURM_JOB_ID": "77"})

    env = on_host.read("env.json")
    machine = env["nodes"][0]["machine"]
    assert (machine["scheduler"].lower(), machine["job_id"], machine["kernel"]) == (
        "slurm",
        "77",
        os.uname().release,
    )
    assert machine["memory_mib"] > 0
    assert "scripted" in env["environments"]
    assert json.dumps(env, allow_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("stack", ["python", "torch"])
def test_a_new_workload_runs_as_it_is_with_the_command_that_was_printed(orch, stack):
    command = orch("new", "mine", "--stack", stack).stdout.split("orch ")[-1].split()

    assert "1 of 1 passed" in orch(*command, "--runtime", "host", "--arch", "cpu").stdout
    assert "already exists" in orch("new", "mine", code=2).stderr


@pytest.mark.slow
def test_a_time_budget_puts_weighted_benchmarks_first_and_drops_the_repeats_that_do_not_fit(on_host):
    slow = ("--set", "steady.weight=0", "--set", "second.samples=1", "--set", "second.pause=8")

    on_host("steady second", *slow, "--repeat", 2, "--time-budget", 16)

    assert [row["name"] for row in csv.DictReader((on_host.folder / "timings.csv").open())] == [
        "second",
        "steady",
    ]
    assert on_host.read("summary.json")["score"] == pytest.approx(500)
    on_host.orch("verify", on_host.folder)
    on_host.orch("run", "--resume", on_host.folder)
    assert (on_host.read("summary.json")["repeats"], on_host.benchmark("second")["n"]) == (2, 2)


@pytest.mark.slow
def test_a_spent_budget_stops_the_launch_and_leaves_a_run_to_resume(on_host):
    done = on_host("endless", "--time-budget", 4, code=1)

    assert on_host.benchmark("endless")["status"] == "interrupted"
    assert "orch run --resume" in done.stdout


@pytest.mark.slow
def test_a_budget_that_ends_within_a_repeat_leaves_the_earlier_ones_as_a_whole_run(on_host):
    on_host("steady fickle", "--repeat", 3, "--time-budget", 10)

    assert (on_host.read("summary.json")["repeats"], on_host.benchmark("steady")["n"]) == (1, 1)
    on_host.orch("verify", on_host.folder)

    stopped = on_host.orch.start("run", "--resume", on_host.folder)
    on_host.wait((on_host.folder / "fickle/r2-d0-a2/output.log").exists)
    stopped.terminate()
    assert "orch run --resume" in stopped.communicate()[0]
    assert on_host.read("summary.json")["score"] == pytest.approx(500), (
        "a resume that is stopped loses nothing"
    )

    on_host.orch("run", "--resume", on_host.folder)
    assert [result["status"] for result in on_host.results("steady")] == ["ok"] * 3
    assert on_host.benchmark("fickle")["n"] == 3


@pytest.mark.slow
def test_a_repeat_in_which_copies_disagreed_is_never_dropped(on_host):
    on_host("astray fickle", "--cpu-devices", 2, "--repeat", 2, "--time-budget", 10, code=1)

    assert on_host.benchmark("astray")["status"] == "invalid"
