import json
import os
import re
import shlex

import pytest

from orchestrator.backends.nodes.sbatch import TEMPLATE
from tests.execution.leaks import CommandLines, assert_nowhere, random_variables
from tests.execution.runs import Runs

pytestmark = pytest.mark.engine


class Jobs(Runs):
    def arguments(self, names, *more):
        return ("submit", *super().arguments(names, *more)[1:])


# What later releases add to the variables that 22.05 gives a batch script with one GPU for each task.
_BOUND = "SLURM_TRES_PER_TASK=gres/gpu=1 SLURM_TRES_BIND=gres/gpu:per_task:1"
RELEASES = {
    "22.05": "",
    "23.11": _BOUND.replace("gpu=1", "gpu:1"),
    "25.05": f"{_BOUND} SLURM_OOM_KILL_STEP=0",
    "26.05": f"{_BOUND} SLURM_OOM_KILL_STEP=0 SLURM_STEP_ID=-5 SLURM_STEPID=-5",
}


def template(folder, release):
    exports = "".join(f"export {variable}\n" for variable in RELEASES[release].split())
    (path := folder / f"{release}.j2").write_text(
        TEMPLATE.read_text().replace("\nif [", f"\n{exports}if [", 1)
    )
    return path


@pytest.fixture
def jobs(slurm, orch, tmp_path, monkeypatch):
    """Provide jobs with the variables of the newest release, or of the one in $ORCH_TEST_SLURM."""
    monkeypatch.setenv(
        "ORCH_SBATCH_TEMPLATE", str(template(tmp_path, os.environ.get("ORCH_TEST_SLURM", "26.05")))
    )
    return Jobs(orch, "host", tmp_path / "a run, 100%")


def on_gpus(jobs, *options):
    return jobs.arguments("steady", "--arch", "cuda", "--size", "debug", *options)


def gpus_by_node(jobs):
    return [len(node["machine"]["devices"]) for node in jobs.read("env.json")["nodes"]]


@pytest.mark.parametrize("release", ["23.11", "25.05", "26.05"])
def test_a_job_with_a_task_for_each_gpu_uses_all_its_nodes_and_gpus(jobs, slurm, tmp_path, release):
    tasks = ("-N2", "--ntasks-per-node=2", "--gpus-per-task=1", "--gpu-bind=single:1")

    done = jobs.orch(
        *on_gpus(jobs, *tasks, "--template", template(tmp_path, release), "--follow"), env=slurm.gpus.env
    )

    assert gpus_by_node(jobs) == [2, 2] and "uses only" not in done.stdout


@pytest.mark.parametrize(("nodes", "by_orch"), [(1, True), (2, False)])
def test_a_job_that_is_submitted_from_a_step_of_another_uses_what_it_was_given(
    jobs, slurm, tmp_path, nodes, by_orch
):
    shell = {
        "SLURM_JOB_ID": "9999",
        "SLURM_STEP_ID": "7",
        "SLURM_STEP_GPUS": "1",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    submit = on_gpus(jobs, "-N", nodes, "--gpus-per-node=2", "--template", template(tmp_path, "22.05"))

    if by_orch:
        jobs.orch(*submit, "--wait", env=slurm.gpus.env | shell)
    else:
        variables = [f"{name}={value}" for name, value in (slurm.gpus.env | shell).items()]
        slurm("env", *variables, "sbatch", input=jobs.orch(*submit, "--dry-run").stdout)
        jobs.wait(lambda: not slurm.jobs())

    assert gpus_by_node(jobs) == [2] * nodes


def test_within_a_step_orch_says_what_it_leaves_of_the_job(jobs, slurm):
    enter, orch = jobs.orch.command[:-3], jobs.orch.command[-3:]
    step = ["srun", "-N1", "-n1", "--gpus-per-node=1"]
    jobs.orch.command = [*enter, "salloc", "-N2", "--gpus-per-node=2", *step, *orch]

    said = jobs.orch("run", *on_gpus(jobs, "--dry-run")[1:], env=slurm.gpus.env).stderr

    assert "only 1 of its 2 nodes and 1 of its 4 GPUs. To use them all, start orch without srun." in said


def test_submit_waits_for_a_report_and_lora_trains_across_both_nodes(jobs):
    done = jobs("steady llm-lora-ddp-nodes", "--nodes", 2, "--time", 20, "--wait")

    lora = jobs.benchmark("llm-lora-ddp-nodes")
    assert (lora["status"], lora["ngpu"]) == ("ok", 2)
    assert [(node["name"], node["machine"]["scheduler"]) for node in jobs.read("env.json")["nodes"]] == [
        ("n1", "slurm"),
        ("n2", "slurm"),
    ]
    assert "PASS" in done.stdout
    jobs.orch("verify", jobs.folder)


def test_a_file_called_env_on_the_path_is_not_taken_for_the_program(jobs, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "env").write_text("# uv's installer leaves this, for a shell to source.\n")

    jobs("steady", "--nodes", 2, "--wait", env={"PATH": f"{folder}:{os.environ['PATH']}"})

    assert [result["status"] for result in jobs.results("steady")] == ["ok", "ok"]


def test_more_launches_take_no_more_job_steps(jobs, tmp_path):
    def steps(repeats):
        jobs.folder = tmp_path / f"{repeats} repeats"
        jobs("steady", "--nodes", 2, "--repeat", repeats, "--wait")
        assert len(jobs.results("steady")) == 2 * repeats
        return (jobs.folder / "debug.log").read_text().count(" srun ")

    assert 2 <= steps(1) == steps(3)


def test_follow_shows_the_jobs_output_and_exits_as_it_did(jobs):
    assert "[1/1] crash: failed" in jobs("crash", "--follow", code=1).stdout


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_that_was_given_one_of_two_gpus_uses_exactly_that_one(jobs, slurm, nodes):
    slurm("sbatch", "--nodes=2", "--gpus-per-node=1", "--output=/dev/null", "--wrap=sleep 300")
    jobs.wait(lambda: slurm("squeue", "--noheader", "--format=%t").strip() == "R")

    jobs(
        "steady",
        "--arch",
        "cuda",
        "--size",
        "debug",
        "-N",
        nodes,
        "--gpus-per-node",
        1,
        "--wait",
        env=slurm.gpus.env,
    )

    assert [[device["id"] for device in r["devices"]] for r in jobs.results("steady")] == [
        [slurm.gpus.uuids[1]]
    ] * nodes


@pytest.mark.parametrize("nodes", [1, 2])
def test_scancel_leaves_no_container_and_resume_finishes_the_run(jobs, slurm, docker, python_stack, nodes):
    jobs.runtime, jobs.docker = "docker", docker
    process = jobs.start(
        "steady second", "--set", "second.samples=200", "-N", nodes, "--wait", until="second/*/samples.jsonl"
    )

    slurm("scancel", *slurm.jobs())
    process.communicate()

    assert process.returncode != 0
    jobs.wait(lambda: not jobs.containers(), seconds=15)
    assert [jobs.benchmark(name)["status"] for name in ("steady", "second")] == ["ok", "interrupted"]
    jobs.orch("submit", "--resume", jobs.folder, "-N", nodes, "--wait")
    assert jobs.read("summary.json")["verdict"] == "PASS"
    jobs.orch("verify", jobs.folder)


def test_a_requeued_job_resumes_on_another_gpu_of_the_same_model(jobs, slurm):
    options = ("--arch", "cuda", "--size", "debug", "--gpus", 1, "--nodelist=n1", "--requeue", "--wait")
    first = "second/*/samples.jsonl"
    process = jobs.start(
        "steady second", "--set", "second.samples=200", *options, until=first, env=slurm.gpus.env
    )
    [job] = slurm.jobs()

    slurm("scontrol", "requeuehold", job)
    jobs.wait(lambda: slurm("squeue", "--noheader", "--format=%t").strip() == "PD")
    slurm("sbatch", "--nodelist=n1", "--gpus=1", "--output=/dev/null", "--wrap=sleep 300")
    jobs.wait(lambda: "R" in slurm("squeue", "--noheader", "--format=%t").split())
    slurm("scontrol", "release", job)
    slurm("scontrol", "update", f"jobid={job}", "starttime=now")
    process.communicate()

    assert process.returncode == 0
    attempts = [(result["status"], result["devices"][0]["id"]) for result in jobs.results("second")]
    assert attempts == list(zip(("interrupted", "ok"), slurm.gpus.uuids, strict=True))
    jobs.orch("verify", jobs.folder)


def test_a_run_ends_itself_before_the_jobs_time_limit(jobs, slurm):
    probe = "import os; from orchestrator.execution.budget import Budget; print(round(Budget.of(None).seconds_left))"

    left = slurm("srun", "--time=10", jobs.orch.command[-3], "-c", probe)

    assert 400 < int(left) <= 600 - 45


def test_a_dry_run_prints_a_script_with_every_option_as_text_and_no_secret(orch):
    given = (
        "--examples",
        "vit",
        "fsdp",
        "--public-env",
        "A=$(touch x); 'y'",
        "--env",
        "MY_TOKEN=hunter22",
        "--no-checks",
    )

    script = orch(
        "submit",
        *given,
        "-N",
        2,
        "--qos",
        "high",
        "-Jtest",
        "--dry-run",
        "--",
        "--comment=two words",
        "--exclude=n7",
    ).stdout

    for directive in ("--nodes=2", "--qos high", "-J test", '"--comment=two words"', "--exclude=n7"):
        assert f"#SBATCH {directive}\n" in script
    words = shlex.split(script.splitlines()[-1])
    assert {"--examples=vit fsdp", "--public-env=A=$(touch x); 'y'", "--env=MY_TOKEN", "--no-checks"} <= set(
        words
    )
    assert "hunter22" not in script


@pytest.mark.parametrize("nodes", [1, 2])
def test_hidden_values_reach_a_job_by_no_script_file_or_command_line(jobs, tmp_path, nodes):
    given = random_variables(f"slurm {nodes}")
    options = ("leak", *(f"--env={name}" for name in given), "--nodes", nodes)

    with CommandLines() as commands:
        script = jobs(*options, "--dry-run", env=given).stdout
        jobs(*options, "--wait", env=given, code=1)

    assert_nowhere(given, jobs.folder, commands, script + next(tmp_path.glob("*.slurm.log")).read_text())
    assert given.keys() <= json.loads(next(jobs.folder.glob("leak/*/hashes.json")).read_text()).keys()


def test_a_site_can_replace_the_template(orch, tmp_path):
    (tmp_path / "site.j2").write_text("#!/bin/bash\r\nmodule load cuda\r\nexec {{ start }}\r\n")
    (tmp_path / "wrong.j2").write_text("{{ strat }}")

    assert "module load cuda\nexec " in orch("submit", "--template", "site.j2", "--dry-run").stdout
    assert "may use directives" in orch("submit", "--template", "wrong.j2", "--dry-run", code=2).stderr


def test_a_mistake_is_caught_before_the_queue(jobs):
    assert "Did you mean steady" in jobs("stedy", code=2).stderr
    assert "Did you mean small" in jobs("steady", "--size", "smal", code=2).stderr
    assert "Slurm refused the job" in jobs("steady", "--partition", "none", code=2).stderr


def test_a_job_asks_for_its_gpus_share_of_the_cores_and_memory_unless_told(jobs):
    def asked(*options):
        return re.findall(r"#SBATCH (--\w+-per-gpu=.*)", jobs("steady", *options, "--dry-run").stdout)

    assert asked("--gpus", 2) == ["--cpus-per-gpu=1", "--mem-per-gpu=3600M"]
    assert asked("--gres=gpu:2", "-c4") == ["--mem-per-gpu=3600M"]
    assert asked("--gpus", 2, "--exclusive", "--mem=0") == asked() == []
