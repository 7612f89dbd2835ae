import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from tests import support
from tests.daemons import lone_docker
from tests.standins.nvidia import NvidiaMachine

HANGING = "hang/*/output.log"
WITH_A_SHORT_GRACE_PERIOD = (
    "from orchestrator.backends import base; base.GRACE_SECONDS = 1.0; import orchestrator.__main__"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "phase"),
    [
        ("hang", ("--startup-timeout", 2), "start-up"),
        ("hang", ("--set", "hang.samples=2", "--stall-timeout", 1), "stalled"),
        ("endless", ("--timeout", 3, "--startup-timeout", 60), "total limit"),
    ],
)
def test_each_limit_ends_a_launch_and_names_its_phase(runs, name, options, phase):
    runs(name, *options, code=1)

    assert runs.benchmark(name)["status"] == "timeout"
    assert phase in runs.benchmark(name)["reason"]
    assert not runs.leftovers()


@pytest.mark.engine
@pytest.mark.parametrize("runs", ["on_host", "in_docker", "in_podman", "in_apptainer"], indirect=True)
def test_a_workload_that_ignores_sigterm_and_forks_is_gone_after_the_grace_period(runs):
    runs.orch.command = [sys.executable, "-c", WITH_A_SHORT_GRACE_PERIOD]
    runs("hang", "--set", "hang.stubborn=true", "--set", "hang.samples=1", "--stall-timeout", 1, code=1)

    assert runs.benchmark("hang")["status"] == "timeout"
    assert not runs.leftovers()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_running_and_a_report_of_the_finished_part(runs, number):
    process = runs.start("steady hang endless", until=HANGING)

    process.send_signal(number)
    shown = process.communicate()[0]

    assert process.returncode == 128 + number
    statuses = [runs.benchmark(name)["status"] for name in ("steady", "hang", "endless")]
    assert statuses == ["ok", "interrupted", "interrupted"]
    assert "orch run --resume" in shown
    assert not runs.leftovers()


def test_a_second_signal_does_not_wait_for_the_grace_period(runs):
    process = runs.start("hang", "--set", "hang.stubborn=true", until=HANGING)

    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    process.communicate()

    assert runs.benchmark("hang")["status"] == "interrupted"
    runs.wait(lambda: not runs.leftovers(), seconds=5)


@pytest.mark.slow
def test_closed_pipes_do_not_harm_the_run(on_host):
    process = on_host.orch.start(*on_host.arguments("steady second"))
    process.stdout.close()
    process.stderr.close()

    assert process.wait() == 0
    on_host.orch("verify", on_host.folder)


@pytest.mark.slow
def test_a_launch_ends_by_itself_when_orch_is_killed_and_clean_removes_its_container(runs):
    process = runs.start("steady hang", until=HANGING)
    runs.orch("clean")
    assert runs.leftovers(), "a live run's launch is left alone"

    process.kill()
    process.communicate()
    runs.wait(
        lambda: not runs.processes() and all(c.status != "running" for c in runs.containers()), seconds=60
    )
    runs.orch("clean")

    assert not runs.leftovers()
    assert "500" in runs.orch("report", runs.folder, code=None).stdout


@pytest.mark.engine
def test_a_container_ends_by_its_own_deadline_while_orch_is_frozen(in_docker):
    process = in_docker.start("hang", "--timeout", 4, until=HANGING)
    process.send_signal(signal.SIGSTOP)
    try:
        in_docker.wait(lambda: [c.status for c in in_docker.containers()] == ["exited"], seconds=60)
    finally:
        process.send_signal(signal.SIGCONT)
        process.communicate()

    assert in_docker.benchmark("hang")["status"] == "timeout"


def test_exit_137_that_orch_did_not_cause_is_neither_a_timeout_nor_out_of_memory(runs):
    runs("killed", code=1)

    [result] = runs.results("killed")
    assert (result["status"], result["ending"]["exit_code"]) == ("failed", 137)
    assert "which orch didn't send" in result["reason"]


@pytest.mark.engine
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_container_that_someone_else_ends_is_reported_so(in_docker, how):
    process = in_docker.start("hang", until=HANGING)

    getattr(in_docker.containers()[0], how)()
    process.communicate()

    assert in_docker.benchmark("hang")["status"] == "failed"
    assert "from outside orch" in in_docker.benchmark("hang")["reason"]


def test_children_do_not_outlive_a_supervisor_that_was_killed(on_host):
    process = on_host.start("hang", "--set", "hang.stubborn=true", until=HANGING)

    next(p for p in on_host.processes() if "orchestrator.harness.supervisor" in p.cmdline()).kill()
    process.communicate()

    assert "from outside orch" in on_host.benchmark("hang")["reason"]
    on_host.wait(lambda: not on_host.leftovers(), seconds=5)


@pytest.mark.engine
@pytest.mark.parametrize("child", [False, True], ids=["itself", "only a worker, so that it exits 0"])
def test_a_kill_for_want_of_memory_is_oom(in_docker, child):
    in_docker("hungry", "--memory-limit", "150m", "--set", f"hungry.child={child}", code=1)

    assert in_docker.benchmark("hungry")["status"] == "oom"


@pytest.mark.engine
def test_too_little_shared_memory_is_named_and_is_no_full_disk(in_docker):
    in_docker("sharer steady", "--shm-size", "1m", code=1)

    assert "--shm-size" in in_docker.benchmark("sharer")["reason"]
    assert in_docker.benchmark("steady")["status"] == "ok"


@pytest.mark.slow
def test_a_flood_keeps_the_start_and_the_end_of_the_log(runs):
    runs("flood")

    log = next(runs.folder.glob("flood/*/output.log")).read_text()
    assert len(log) < 10 << 20
    assert log.startswith("the first line\n")
    assert log.endswith("the last line\n")
    assert "bytes of output are left out" in log


@pytest.mark.slow
def test_links_and_broken_lines_hurt_neither_the_run_nor_the_host(runs, tmp_path):
    precious = tmp_path / "precious"
    precious.write_text("untouched")

    runs("vandal steady", "--cpu-devices", 2, "--set", f"vandal.target={precious}", code=None)

    assert precious.read_text() == "untouched"
    assert runs.benchmark("steady")["status"] == "ok"
    assert all(not path.is_symlink() and (path.is_dir() or path.is_file()) for path in runs.folder.rglob("*"))
    assert not any(b"untouched" in path.read_bytes() for path in runs.folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_two_runs_on_one_cpu_both_say_so(on_host, tmp_path):
    slow = on_host.start("endless", until="endless/*/samples.jsonl")
    first_folder, first_run = on_host.folder, on_host.read("plan.json")["run_id"]
    on_host.folder = tmp_path / "second"

    on_host("steady", "--set", "steady.samples=120")
    slow.terminate()
    slow.communicate()

    second_run = on_host.read("plan.json")["run_id"]
    assert first_run in on_host.results("steady")[0]["other_runs"]
    assert any("busy" in flag for flag in on_host.benchmark("steady")["flags"])
    on_host.folder = first_folder
    assert second_run in on_host.results("endless")[0]["other_runs"]


@pytest.mark.engine
def test_a_user_with_no_passwd_entry_owns_every_output(in_docker):
    if os.getuid():
        support.missing("only root can act as another user")
    uid, engine_group = 54321, Path(support.DOCKER_HOST.removeprefix("unix://")).stat().st_gid
    # It may read this checkout and its Python, wherever they are, and has no other privilege.
    # Without the secure bit, access(2) would answer as if it lacked even that.
    reading = [
        "--inh-caps=+dac_read_search",
        "--ambient-caps=+dac_read_search",
        "--securebits=+no_setuid_fixup",
    ]
    in_docker.orch.command[:0] = [
        "setpriv",
        f"--reuid={uid}",
        f"--regid={uid}",
        f"--groups={engine_group}",
        *reading,
    ]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, uid, uid)
        in_docker.folder, in_docker.orch.base = Path(home, "run"), Path(home, "base")

        in_docker("look reader", env={"HOME": home, "UV_CACHE_DIR": f"{home}/uv"})

        assert in_docker.read("look/r1-d0/seen.json")["uid"] == uid
        assert {path.lstat().st_uid for path in Path(home).rglob("*")} == {uid}


@pytest.mark.engine
def test_an_engine_that_restarts_fails_one_launch_and_the_run_goes_on(in_docker, docker):
    image = in_docker.orch("build", *in_docker.arguments("hang")[1:-2]).stdout.split()[-1]
    with lone_docker(docker) as engine:
        engine.copy_from(docker, image)
        in_docker.docker = engine.client
        process = in_docker.start("hang daemon", until=HANGING, env=engine.env)

        engine.restart()
        process.communicate()

        assert in_docker.benchmark("hang")["status"] == "failed"
        assert "engine" in in_docker.benchmark("hang")["reason"]
        assert in_docker.benchmark("daemon")["status"] == "ok"
        assert not in_docker.leftovers()


@pytest.mark.slow
def test_a_copy_that_hangs_does_not_take_its_waiting_sibling_down(on_host):
    on_host("metered", "--cpu-devices", 2, "--set", "metered.late=600", "--timeout", 6, code=1)

    assert [result["status"] for result in on_host.results("metered")] == ["ok", "timeout"]


def test_a_secret_variable_is_on_no_command_line_and_not_in_docker_inspect(runs):
    process = runs.start("hang", "--env", "MY_TOKEN", until=HANGING, env={"MY_TOKEN": "hunter22"})

    shown = [*(c.attrs for c in runs.containers()), *(p.cmdline() for p in runs.processes())]
    handed = [p.info["environ"].get("MY_TOKEN") for p in runs.processes()]
    process.terminate()
    process.communicate()

    assert "hunter22" in handed
    assert "hunter22" not in str(shown)


@pytest.mark.slow
def test_a_run_waits_for_a_gpu_that_another_has(on_host, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=1)
    on_host.options = ("--arch", "cuda", "--size", "debug")
    first = on_host.start("hang", until=HANGING, env=gpus.env)
    on_host.folder = tmp_path / "second"

    second = on_host.orch.start(*on_host.arguments("steady"), env=gpus.env)
    assert any("Another orch run is using device 0" in line for line in second.stderr)
    assert not on_host.results("steady")
    first.terminate()
    first.communicate()
    second.communicate()

    assert on_host.benchmark("steady")["status"] == "ok"
