"""Test Slurm's commands as later releases and other clusters answer them, which the real 22.05 can't show."""

import os

import pytest

from orchestrator.backends.nodes import sbatch, slurm


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")

    def write(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("step", "nodes"),
    [("", 4), ("-5", 4), ("-6", 4), ("4294967290", 4), ("4294967291", 4), ("0", 0), ("17", 0)],
)
def test_only_a_step_that_srun_started_keeps_to_its_node(commands, step, nodes):
    commands(scontrol="true")
    job = {"SLURM_JOB_NODELIST": "n[1-4]", "SLURMD_NODENAME": "n1", "SLURM_STEP_ID": step}
    assert len(slurm.allocation(job)) == nodes


def test_a_step_inherits_nothing_that_lays_out_the_jobs_tasks(monkeypatch):
    wrong = ["SLURM_TRES_BIND", "SLURM_GPU_BIND", "SLURM_MEM_BIND", "SRUN_CPUS_PER_TASK", "SLURM_EXACT"]
    needed = ["SLURM_JOB_ID", "SLURM_CONF", "SLURM_NETWORK", "SLURM_GPU_FREQ"]
    for name in wrong + needed:
        monkeypatch.setenv(name, "1")
    command = slurm.Srun("n1", None).wrap(["true"])
    assert [name for name in wrong + needed if f"--unset={name}" in command] == wrong


def test_a_job_on_another_cluster_is_asked_for_there(commands):
    commands(
        sbatch="cat >/dev/null; echo '4711;other'",
        sinfo='[ "$1" = --clusters=other ] && echo "CLUSTER: other" && echo "gpu* 80 1 gpu:8"',
        scontrol="""
            [ "$1" = --clusters=other ] || { echo Invalid job id >&2; exit 1; }
            echo 'select/cons_tres JobState=FAILED Reason=None ExitCode=3:0'
        """,
    )
    job = sbatch.submit("", os.environ)
    assert sbatch.wait(job, lambda state: None) == sbatch.JobState("FAILED", "", 3)
    assert job.cancel_command == "scancel --clusters=other 4711"
    assert sbatch.per_gpu_options(["-M", "other", "--gpus=8"], "") == ["--cpus-per-gpu=9"]
