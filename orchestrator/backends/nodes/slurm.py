"""Find the nodes of the Slurm allocation that orch was started in, and the time that it has left."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass

from orchestrator.backends.nodes.hostlist import expand_hosts
from orchestrator.backends.nodes.route import Route
from orchestrator.programs import captured

_SLURM_VARIABLE = re.compile(r"(SLURMD?|SRUN)_.*")
_SITE_VARIABLE = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|SPANK_.*)")
# srun reads dozens of variables as options, and each release adds some. Those that lay out the job's tasks, such as
# SLURM_TRES_BIND, would give a step one task's share of its node. So it gets only these.
_KEPT_FOR_STEP = re.compile(
    r"SLURM_(JOB_(?!GPUS).*|JOBID|NODELIST|NODE_ALIASES|CLUSTER_NAME|WORKING_CLUSTER|NETWORK|.PU_FREQ.*|SUBMIT_.*)"
)
# A node's launches share a step. A site may have Slurm end a whole step when one process runs out of memory.
_NO_OOM_KILL_STEP = "SLURM_OOM_KILL_STEP=0"
_VISIBILITY_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "GPU_DEVICE_ORDINAL",
)
# From slurm.h. Slurm prints these ids as unsigned in some releases, and as -6 and -5 in others.
_INTERACTIVE_STEP, _BATCH_STEP = 0xFFFFFFFA, 0xFFFFFFFB


@dataclass(frozen=True)
class Srun(Route):
    """The route to one node of the Slurm allocation."""

    name: str
    address: str | None
    gpus: int = 0
    """The number that the job has there. A step that names none gets one task's, in a job with --gpus-per-task."""
    python = sys.executable
    shares_files = True
    remedy = "srun must work"

    def wrap(self, command: Sequence[str]) -> list[str]:
        """Return an srun step that gets all that the job has on the node. orch divides that among launches."""
        unset = [
            f"--unset={name}" for name in _job_variables(os.environ) if not _KEPT_FOR_STEP.fullmatch(name)
        ]
        step = ["--overlap", "--whole", "--nodes=1", "--ntasks=1", f"--nodelist={self.name}"]
        step += [f"--gres=gpu:{self.gpus}"] if self.gpus else []
        plain = ["--job-name=orch", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--chdir=/", "--quiet"]
        # Slurm takes the first file of that name on PATH, even one that is no program, such as uv's ~/.local/bin/env.
        finder = [] if command[0].startswith("/") else ["/usr/bin/env"]
        return ["env", *unset, _NO_OOM_KILL_STEP, "srun", *step, *plain, *finder, *command]


def allocation(environ: Mapping[str, str]) -> list[Srun]:
    """Return a route to each node of the job; none outside a job, within a step, or on a job's only node."""
    listed = environ.get("SLURM_JOB_NODELIST")
    if (
        not listed
        or _in_a_step(environ)
        or (names := expand_hosts(listed)) == [environ.get("SLURMD_NODENAME")]
    ):
        return []
    described = slurm_output("scontrol", "--oneliner", "show", "node", listed)
    addresses = dict(re.findall(r"NodeName=(\S+).*?\bNodeAddr=(\S+)", described))
    shares = re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=.*\bGRES=(\S+)", _job_details(environ))
    gpus = {name: count_gpus(gres) for nodes, gres in shares for name in expand_hosts(nodes)}
    return [Srun(name, addresses.get(name, name), gpus.get(name, 0)) for name in names]


def forget_inherited_step(environ: MutableMapping[str, str]) -> None:
    """Remove the step variables that a batch script inherited from the shell of `srun --pty` that submitted it."""
    if not (job := environ.get("SLURM_JOB_ID")) or (step := _step(environ)) is None:
        return
    is_inherited = step == _BATCH_STEP
    if _in_a_step(environ):
        steps = slurm_output("squeue", "--steps", "--noheader", f"--jobs={job}", "--format=%i")
        running = re.findall(r"(?m)\.(\w+)", steps)
        is_inherited = "batch" in running and str(step) not in running
    for name in [name for name in environ if is_inherited and name.startswith("SLURM_STEP")]:
        del environ[name]


def outside_the_job(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for sbatch, which would hand those of the job that it runs in to the new one."""
    ours = {*_job_variables(environ), *_VISIBILITY_VARIABLES} if "SLURM_JOB_ID" in environ else set()
    return {name: value for name, value in environ.items() if name not in ours - {"SLURM_CLUSTERS"}}


def unused(environ: Mapping[str, str], nodes: int, gpus: int | None) -> str | None:
    """Return a sentence on what the job has beyond these nodes and GPUs. `gpus` is None if the user chose them."""
    if not (job := environ.get("SLURM_JOB_ID")):
        return None
    described = _job_details(environ)
    has_nodes = sum(map(int, re.findall(r"\bNumNodes=(\d+)", described)))
    has_gpus = sum(map(count_gpus, re.findall(r"\bJOB_GRES=(\S+)", described)))
    parts = [f"{nodes} of its {has_nodes} nodes"] if nodes < has_nodes else []
    parts += [f"{gpus} of its {has_gpus} GPUs"] if gpus is not None and gpus < has_gpus else []
    if not parts:
        return None
    advice = " To use them all, start orch without srun." if _in_a_step(environ) else ""
    return f"Of job {job}, orch uses only {' and '.join(parts)}.{advice}"


def count_gpus(gres: str) -> int:
    """Return the number of GPUs in a list of resources such as `gpu:h100:4(S:0-1),gpu:2`."""
    return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?=[(,]|$)", gres)))


def seconds_left(environ: Mapping[str, str]) -> float | None:
    """Return the time that the job has left; None outside a job, or in one with no limit."""
    if not (job := environ.get("SLURM_JOB_ID")):
        return None
    said = slurm_output("squeue", "--noheader", f"--jobs={job}", "--format=%L").strip()
    if not (left := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", said)):
        return None
    days, hours, minutes, seconds = map(int, left.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def slurm_output(*command: str) -> str:
    """Return a Slurm command's output; nothing if the command is missing or the controller doesn't answer."""
    try:
        return captured(command, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _job_details(environ: Mapping[str, str]) -> str:
    """Return Slurm's record of the job, or of each component of a heterogeneous one."""
    job = environ.get("SLURM_JOB_ID")
    return slurm_output("scontrol", "--details", "show", "job", job) if job else ""


def _job_variables(environ: Mapping[str, str]) -> list[str]:
    return [
        name for name in environ if _SLURM_VARIABLE.fullmatch(name) and not _SITE_VARIABLE.fullmatch(name)
    ]


def _step(environ: Mapping[str, str]) -> int | None:
    step = environ.get("SLURM_STEP_ID", "")
    return int(step) % 2**32 if re.fullmatch(r"-?[0-9]+", step) else None


def _in_a_step(environ: Mapping[str, str]) -> bool:
    """Return whether srun started orch. A batch script and an salloc's shell have special ids, or none."""
    return (step := _step(environ)) is not None and step < _INTERACTIVE_STEP
