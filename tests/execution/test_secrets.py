"""Hidden values reach a launch, and no file that leaves the machine and no command line."""

import hashlib
import json
import stat

import pytest

from tests.execution.leaks import CommandLines, assert_nowhere, random_variables
from tests.support import write_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(2))
def test_random_values_under_random_names_arrive_and_are_found_nowhere(runs, seed):
    given, inherited = random_variables(seed), random_variables(-1 - seed)

    with CommandLines() as commands:
        done = runs("leak", *(f"--env={name}" for name in given), env=given | inherited, code=1)

    assert_nowhere(given | inherited, runs.folder, commands, done.stdout + done.stderr)
    arrived = runs.read("leak/r1-d0/hashes.json")
    assert {name: arrived[name] for name in given} == {
        name: hashlib.sha256(value.encode()).hexdigest() for name, value in given.items()
    }
    assert runs.read("plan.json")["request"]["env"] == dict.fromkeys(given, "***")


def test_values_typed_on_the_command_line_are_not_stored_with_it(on_host):
    given = {
        "GITHUB_PAT": "first-value-given",
        "MYSQL_PWD": "second-value-given",
        "AUTHORIZATION": "Bearer third-value-given",
        "HOOK": "https://chat.invalid/services/T0/fourth-value-given",
        "DB": "Server=db;User Id=sa;Password=fifth-value-given;",
        "https_proxy": "bob:sixth-value-given@proxy:3128",
        "INDEX": "https://me:seventh/value-given@index.invalid/simple",
        "COPY": "eighth-value-given",
        "NCCL_COPY": "eighth-value-given",
        "NCCL_TOKEN": "ninth-value-given",
    }
    words = [word for name, value in given.items() for word in ("--env", f"{name}={value}")]

    done = on_host("leak", "--env=COPY=earlier-value-given", "--env", "PIN=8642", *words, code=1)

    assert_nowhere({"any": "value-given"}, on_host.folder, [], done.stdout + done.stderr)
    assert "PIN=***" in on_host.read("plan.json")["command"]


def test_tuning_variables_and_public_ones_are_shown(on_host):
    on_host("leak", "--env", "NCCL_ALGO=CollnetDirect", "--public-env", "FLAVOUR=strawberry", code=1)

    for name in ("plan.json", "report.md", "report.html", "leak/r1-d0/output.log"):
        assert all(word in (on_host.folder / name).read_text() for word in ("CollnetDirect", "strawberry"))


def test_a_hidden_variable_cannot_replace_those_that_orch_sets(on_host):
    on_host("steady", "--env", "ORCH_RESULTS=/nowhere/at/all")


def test_a_value_in_place_of_a_name_is_not_repeated(on_host):
    assert "hunter" not in on_host("steady", "--env", "hunter22xyz", code=2).stderr


@pytest.mark.parametrize(
    "value", ["https://me:hunter22@mirror.invalid", "hunter22-inherited", "hunter22-given"]
)
def test_a_secret_in_an_argument_is_refused(on_host, value):
    options = ("--set", f"crash.message={value}", "--env", "ANY=hunter22-given")
    done = on_host("crash", *options, env={"MY_TOKEN": "hunter22-inherited"}, code=2)

    assert "--env NAME" in done.stderr
    assert "hunter22" not in done.stderr
    assert not on_host.folder.exists()


@pytest.mark.parametrize("option", ["--registry", "--base-image", "--stack-image"])
def test_a_password_in_an_images_name_is_refused(on_host, option):
    done = on_host("steady", option, "me:hunter22@registry.invalid/x", code=2)

    assert "docker login" in done.stderr and "hunter22" not in done.stderr
    assert not on_host.folder.exists()


def test_a_hidden_value_in_a_registrys_name_is_refused_in_a_repeated_run_too(on_host):
    on_host("steady")
    here = ("--workloads", on_host.workloads, "--runtime", "host", "--dry-run")
    leaky = ("--env", "ANY=hunter22-given", "--registry", "registry.invalid/hunter22-given")

    done = on_host.orch("run", "--like", on_host.folder, *here, *leaky, code=2)

    assert "holds a secret" in done.stderr and "hunter22" not in done.stderr


def test_a_token_in_a_workloads_own_arguments_is_refused(on_host, tmp_path):
    definition = "stack: python\nbenchmarks: {own: {args: {note: hunter22-given, db: postgres}}}"
    on_host.workloads = write_files(tmp_path / "mine", {"own/workload.yaml": definition, "own/main.py": ""})

    assert "workload.yaml of own" in on_host("own", "--env", "MY_TOKEN=hunter22-given", code=2).stderr
    assert not on_host.folder.exists()
    on_host("own", "--dry-run", "--env", "NOTE=hunter22-given", env={"DB_PASSWORD": "postgres"}, code=0)


def test_a_hidden_value_in_a_suite_is_refused(on_host, tmp_path):
    for value in random_variables(3, count=3).values():
        suite = {"benchmarks": {"crash": {"args": {"message": value}}}}
        (tmp_path / "suite.yaml").write_text(json.dumps(suite, ensure_ascii=False))
        done = on_host("crash", "--config", "suite.yaml", "--env", "ANY", env={"ANY": value}, code=2)
        assert "secret" in done.stderr
        assert_nowhere({"ANY": value}, tmp_path / "base", [], done.stderr)


def test_resume_finds_hidden_values_outside_the_run_where_only_their_owner_can(on_host, tmp_path):
    on_host("flaky", "--env", "MY_TOKEN=hunter22", "--env", "MODE=fast", code=1)
    again = ("run", "--resume", on_host.folder, "--retry-failed")
    [saved] = (on_host.orch.base / "secrets").iterdir()

    assert [stat.S_IMODE(path.stat().st_mode) for path in (saved.parent, saved)] == [0o700, 0o600]
    assert "MY_TOKEN, MODE" in on_host.orch(*again, "--base", tmp_path / "elsewhere", code=2).stderr
    assert "did not set MODE so" in on_host.orch(*again, "--env", "MODE=slow", code=2).stderr
    on_host.orch(*again, "--env", "MY_TOKEN=renewed-token")
    assert not saved.exists()


def test_a_report_of_an_old_run_hides_the_values_that_it_stored(on_host):
    on_host("steady", "--public-env", "GITHUB_PAT=stored-in-clear")
    plan = on_host.read("plan.json")
    del plan["request"]["public_env"]
    (on_host.folder / "plan.json").write_text(json.dumps(plan))

    report = on_host.orch("report", on_host.folder, "--format", "md", code=None).stdout

    assert "GITHUB" in report and "stored-in-clear" not in report
