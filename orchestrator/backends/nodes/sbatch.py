"""Write a run's sbatch script, submit it, and wait for the job's end."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.backends.nodes.slurm import count_gpus, outside_the_job, slurm_output
from orchestrator.errors import InputError, NotReadyError
from orchestrator.programs import captured
from orchestrator.results.layout import PLAN
from orchestrator.schema.text_file import read_text

TEMPLATE = Path(__file__).with_name("templates") / "sbatch.sh.j2"
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "FORGOTTEN",  # orch's word for a job that the controller no longer knows
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
NODE_SHARE = 0.9
"""The share of a node to ask for. Sites keep some of it back for the system."""

_GPUS = re.compile(r"(?<!\S)(-G|--gpus|--gres[= ]\S*gpu)")
_CORES = re.compile(r"(?<!\S)(-[cn] ?\d|--(cpus-per-|ntasks|mincpus|exclusive))")
_MEMORY = re.compile(r"(?<!\S)--mem(-per-\w+)?[= ]")
_PARTITION = re.compile(r"(?<!\S)(?:-p ?|--partition[= ])(\S+)")
_CLUSTER = re.compile(r"(?<!\S)(?:-M ?|--clusters?[= ])([^\s,]+)")


@dataclass(frozen=True)
class Batch:
    """A run that is to be submitted with sbatch."""

    outdir: Path
    sbatch_options: Sequence[str]
    start_options: Sequence[str]
    """The options of `orch run` when the job first starts."""
    resume_options: Sequence[str]

    @property
    def log(self) -> Path:
        """Return the job's log. It lies beside the run's folder, which must be empty at the start."""
        return self.outdir.with_name(f"{self.outdir.name}.slurm.log")

    def script(self, template: Path) -> str:
        """Return the sbatch script, rendered from a Jinja template."""
        output = f"--output={str(self.log).replace('%', '%%')}"
        usual = ["--job-name=orch", output, "--open-mode=append", "--no-kill"]  # go on if one node fails
        text = read_text(template)
        usual += per_gpu_options(self.sbatch_options, text)
        run = [sys.executable, "-m", "orchestrator", "run"]
        values = {
            "directives": _directives([*usual, *self.sbatch_options]),
            "plan": shlex.quote(str(self.outdir / PLAN)),
            "start": shlex.join([*run, *self.start_options, "--outdir", str(self.outdir)]),
            "resume": shlex.join([*run, *self.resume_options, "--resume", str(self.outdir)]),
        }
        jinja = SandboxedEnvironment(
            undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
        )
        try:
            return jinja.from_string(text).render(values)
        except jinja2.TemplateError as error:
            line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            remedy = f"A template may use {', '.join(values)}."
            raise InputError(f"{template}{line}: {error.message}.", remedy) from None


@dataclass(frozen=True)
class Job:
    """A submitted Slurm job."""

    id: str
    cluster: str | None = None
    """The cluster that took it, if that is not this one."""

    def __str__(self) -> str:
        return f"{self.id} on {self.cluster}" if self.cluster else self.id

    @property
    def cancel_command(self) -> str:
        return shlex.join(["scancel", *_cluster_option(self.cluster), self.id])


@dataclass(frozen=True)
class JobState:
    state: str
    reason: str = ""
    exit_code: int | None = None


def submit(script: str, environ: Mapping[str, str]) -> Job:
    """Submit a script, and return its job."""
    env = outside_the_job(environ)
    try:
        done = subprocess.run(
            ["sbatch", "--parsable"], input=script, env=env, capture_output=True, text=True, check=False
        )
    except FileNotFoundError:
        raise NotReadyError(
            "There is no sbatch here.", "Use a cluster's login node, or `orch run --hosts`."
        ) from None
    if done.returncode or not (job := re.search(r"^([0-9]+)(?:;(\S+))?$", done.stdout, re.MULTILINE)):
        raise InputError(
            f"Slurm refused the job: {done.stderr.strip()}", "`orch submit --dry-run` shows the script."
        )
    return Job(job[1], job[2])


def wait(job: Job, on_poll: Callable[[JobState], None]) -> JobState:
    """Wait for a job's end. This asks the controller, since many clusters keep no accounts for sacct."""
    began = time.monotonic()
    while True:
        on_poll(state := _state(job))
        if state.state in _ENDED:
            return state
        time.sleep(min(15.0, 0.5 + (time.monotonic() - began) / 30))


def _state(job: Job) -> JobState:
    answer = captured(["scontrol", *_cluster_option(job.cluster), "--oneliner", "show", "job", job.id])
    if "Invalid job id" in answer.stderr:
        return JobState("FORGOTTEN")
    found = re.search(r" JobState=(\w+) Reason=(\S+).*? ExitCode=(\d+):(\d+)", answer.stdout)
    if not found:  # a controller that is restarting says nothing of the job
        return JobState("UNKNOWN", answer.stderr.strip())
    code, signal = int(found[3]), int(found[4])
    return JobState(found[1], "" if found[2] == "None" else found[2], 128 + signal if signal else code)


def _cluster_option(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _directives(words: Sequence[str]) -> list[str]:
    """Return a line for each option, with the values that follow it."""
    lines: list[str] = []
    for word in words:
        if not word.isprintable():
            raise InputError(f"The sbatch option {word!r} holds a control character.", "Remove it.")
        is_plain = re.fullmatch(r"[\w@%+=:,./\[\]-]+", word)
        quoted = word if is_plain else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
        if word.startswith("-"):
            lines.append(quoted)
        else:
            lines[-1] += f" {quoted}"
    return lines


def per_gpu_options(options: Sequence[str], template: str) -> list[str]:
    """Return the options that ask for each GPU's share of cores and memory, unless the user settles those.

    By Slurm's defaults a job would get one core for all its GPUs, and the benchmarks would measure that.
    """
    asked = " ".join([*re.findall(r"(?m)^#SBATCH (.*)", template), *options])
    default_cluster = os.environ.get("SBATCH_CLUSTERS", "").partition(",")[0]
    there = _cluster_option([default_cluster, *_CLUSTER.findall(asked)][-1])
    if not _GPUS.search(asked):
        return []
    if "select/cons_tres" not in slurm_output("scontrol", *there, "show", "config"):
        return []  # Slurm's other ways of allocating refuse these options
    partition = [*filter(None, [os.environ.get("SBATCH_PARTITION")]), *_PARTITION.findall(asked)][-1:]
    listing = slurm_output(
        "sinfo", *there, "--noheader", "--exact", "--format=%P %c %m %G", *(f"-p{p}" for p in partition)
    )
    shares = [
        (int(cpus) / gpus, int(memory_mib) / gpus)
        for name, cpus, memory_mib, gres in re.findall(r"(?m)^(\S+) (\d+) (\d+) (\S+)", listing)
        if (partition or name.endswith("*")) and (gpus := count_gpus(gres))
    ]
    if not shares:
        return []
    cpus, memory_mib = (int(NODE_SHARE * min(column)) for column in zip(*shares, strict=True))
    return [
        *([f"--cpus-per-gpu={cpus}"] if cpus and not _CORES.search(asked) else []),
        *([f"--mem-per-gpu={memory_mib}M"] if memory_mib >= 1024 and not _MEMORY.search(asked) else []),
    ]
