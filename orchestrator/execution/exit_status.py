"""Explain why a launch ended, from what orch did, the supervisor's report, the engine's state and the log.

An exit code can't say. 137 is any SIGKILL, and a program whose worker was killed for memory may exit 0.
"""

from __future__ import annotations

import re
import signal
from typing import Literal

from orchestrator.backends.base import Exit
from orchestrator.hardware.nvidia_health import FABRIC_MANAGER_REMEDY
from orchestrator.harness.supervisor import MAX_SAMPLES_BYTES
from orchestrator.harness.supervisor_protocol import Stop
from orchestrator.schema.launch import ExitStatus
from orchestrator.schema.plan import Limits
from orchestrator.terminal import duration, printable

Asked = Literal["interrupt", "sibling", "deadline"]
"""Why the host stopped a launch."""

DISK_FULL = "The disk is full."
JOB_ENDED = "It was stopped because the job had ended on another node."
PEER_LOST = "It lost its connection to another rank."
_SMALLER = "Lower its batch size with --set, or use --auto-batch or a smaller --size."
_LOG_CAUSES: tuple[tuple[str, Literal["oom", "failed"], str], ...] = (
    (
        r"insufficient shared memory|unable to (write to|open|allocate) .*(/torch_|shared memory)"
        r"|killed by signal: Bus|No space left on device.*/dev/shm|Error while creating shared memory",
        "failed",
        "It ran out of shared memory (/dev/shm). Raise --shm-size, or lower its batch size.",
    ),
    (
        r"(CUDA|HIP|XPU)( error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError|PT_DEVMEM Allocation failed"
        r"|RESOURCE_EXHAUSTED: Out of memory|_STATUS_ALLOC_FAILED|OUT_OF_DEVICE_MEMORY",
        "oom",
        f"The device ran out of memory. {_SMALLER}",
    ),
    (
        r"^(\[rank\d+\]: )?[\w.]*MemoryError\b|can't allocate memory|std::bad_alloc",
        "oom",
        f"The host ran out of memory. {_SMALLER}",
    ),
    (
        r"fallen off the bus|GPU is lost|GPU_IS_LOST|uncorrectable ECC|GPU Hang|ERROR_DEVICE_LOST"
        r"|Failed to initialize NVML: Unknown Error",
        "failed",
        "The device was lost, or reported a hardware fault. See `dmesg` and `orch doctor`.",
    ),
    (
        r"[Ee]rror 802\b|CUDA_ERROR_SYSTEM_NOT_READY|system not yet initialized",
        "failed",
        f"CUDA says that the system is not ready (error 802). {FABRIC_MANAGER_REMEDY}",
    ),
    (
        r"MNNVL .* is available but not (working|supported)",
        "failed",
        "NCCL can't use the NVLinks between the nodes. Check that the nvidia-imex service runs on each, "
        "and that this user can open a channel in /dev/nvidia-caps-imex-channels.",
    ),
    (
        r"DataLoader worker \(pid.*\) (is killed|exited unexpectedly)",
        "failed",
        "A data loader worker was killed, most often for want of host memory. See `dmesg`.",
    ),
    (
        r"No space left on device|Disk quota exceeded",
        "failed",
        "It filled the disk that holds its scratch files.",
    ),
)
_ENGINE_GONE = re.compile(
    r"Cannot connect to the Docker daemon|error waiting for container|unexpected EOF", re.I
)
_NO_FUSE = re.compile(r"squashfuse.*(/dev/fuse|fuse: device not found)")
_KILLED_RANK = re.compile(r"Root Cause.*\n(?:.*\n){1,4}?\s*rank\s*: (\d+).*\n\s*exitcode\s*: -9\b")
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]+(?:Error|Exception|Exit)\b.*)", re.MULTILINE)
_PEER_GONE = re.compile(r"Connection (closed|reset)|remote process exited|DistNetworkError|Broken pipe")
_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}


def explain(
    exit: Exit, asked: Asked | None, log: str, limits: Limits, *, own_cgroup: bool, has_peers: bool = False
) -> ExitStatus:
    """Return a launch's status and its reason.

    `own_cgroup` says that a kill for want of memory, if one was counted, can only have been this launch's.
    """
    report = exit.report
    raw_code = report["exit_code"] if report else exit.code
    code = 128 - raw_code if raw_code is not None and raw_code < 0 else raw_code
    stop = report["stop"] if report else ("host" if asked else None)

    def ending(
        status: Literal["ok", "failed", "oom", "timeout", "interrupted"], reason: str | None
    ) -> ExitStatus:
        return ExitStatus(status=status, reason=reason, exit_code=code)

    if asked == "interrupt" and (stop or code != 0):
        return ending("interrupted", "The run was stopped.")
    was_killed_for_memory = (exit.state or {}).get("OOMKilled")
    if report is None and exit.fault:
        return ExitStatus(status="oom" if was_killed_for_memory else "failed", reason=exit.fault)
    if stop == "host" and asked == "sibling":
        return ending("failed", JOB_ENDED)
    if timeout := _timeout("total" if stop == "host" and asked == "deadline" else stop, limits):
        return ending("timeout", timeout)
    counted_kill = report is not None and report["oom_kills"] > 0 and (own_cgroup or code != 0)
    if counted_kill or was_killed_for_memory:
        return ending("oom", f"The host ran out of memory, and the kernel killed a process. {_SMALLER}")
    if report is None:
        return ending("failed", _without_a_report(exit))
    if stop == "disk":  # no fault of the benchmark's, so `--resume` runs it again
        return ending("interrupted", DISK_FULL)
    if stop:
        return ending("failed", _stopped(stop, log))
    if code == 0:
        return ending("ok", None)
    if killed := _KILLED_RANK.search(log):
        return ending("failed", f"Rank {killed[1]} was killed with SIGKILL, which orch didn't send.")
    for pattern, status, reason in _LOG_CAUSES:
        if re.search(pattern, log, re.MULTILINE):
            return ending(status, reason)
    return ending("failed", _crash(raw_code or 0, log, has_peers=has_peers))


def _timeout(stop: Stop | None, limits: Limits) -> str | None:
    if stop == "startup":
        limit = duration(limits.startup_seconds)
        return f"It was still in start-up, with no sample, after {limit}. Raise --startup-timeout."
    if stop == "stall":
        return f"It stalled: no new sample came for {duration(limits.stall_seconds)}. Raise --stall-timeout."
    if stop == "total":
        return (
            f"It was still running at its total limit of {duration(limits.total_seconds)}. Raise --timeout."
        )
    return None


def _stopped(stop: Stop, log: str) -> str:
    return {
        "flood": f"It wrote over {MAX_SAMPLES_BYTES >> 20} MiB of samples. Write a line for a group of steps.",
        "unstarted": f"{_last_line(log)}. Check `command` in its workload.yaml.",
        "signal": "It was stopped from outside orch: by a signal, `docker stop`, or the engine shutting down.",
        "host": "It lost its connection to orch, as when the engine restarts.",
    }[stop]


def _without_a_report(exit: Exit) -> str:
    said = _last_line(re.sub(r"(?m)^(Run|See) '\w+ run --help'.*", "", exit.output))
    if _ENGINE_GONE.search(exit.output):
        return f"The container engine stopped or restarted: {said}"
    if _NO_FUSE.search(exit.output):
        return (
            "Apptainer can't mount the image, as this user can't open /dev/fuse. "
            "Set APPTAINER_UNSQUASH=1 in your shell, which unpacks it for each launch."
        )
    if exit.code in (128 + signal.SIGKILL, -signal.SIGKILL):
        return "It was killed from outside orch, with SIGKILL."
    return f"It could not be started, or was cut off (exit code {exit.code}): {said or 'nothing was printed'}"


def _crash(code: int, log: str, *, has_peers: bool) -> str:
    if -code in _CRASHES:
        return f"It crashed with {signal.Signals(-code).name}."
    if code < 0:
        return f"It was killed by signal {-code} ({signal.strsignal(-code)}), which orch didn't send."
    # torchrun ends the log with an error of its own, after the one that matters.
    errors = [error for error in _EXCEPTION.findall(log) if "elastic.multiprocessing" not in error]
    errors = [error for error in errors if not _PEER_GONE.search(error)] or errors
    said = printable(errors[-1])[:300] if errors else _last_line(log)
    if has_peers and _PEER_GONE.search(said):
        return PEER_LOST
    return (
        f"It exited with code {code}: {said}" if said else f"It exited with code {code}, and printed nothing."
    )


def _last_line(text: str) -> str:
    return printable(text.strip().rpartition("\n")[2])[:300]
