"""Run a launch's command, and own its deadlines, its log and every process that it starts.

    python -m orchestrator.harness.supervisor SETTINGS_JSON COMMAND...

It stops the command when its own standard input closes. That is how the host asks, in every runtime and over
ssh and srun, and it also happens by itself when the host dies. The first line of that input is a JSON object of
secret variables, which a command line would show to `ps` and `docker inspect`.

It starts before every launch, and does without `typing`, `pathlib` and `subprocess`, a third of its start-up.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import sys
import time
from io import FileIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.harness.capped_log import CappedLog
    from orchestrator.harness.supervisor_protocol import Report, Stop, SupervisorSettings

REPORT_PREFIX = "orch-supervisor: "
MAX_SAMPLES_BYTES = 64 << 20
SIBLING_SLACK_SECONDS = 30.0
FULL_DISK_BYTES = 1 << 20
MAX_OPEN_FILES = 1 << 20
"""Some systems allow a billion, and a program that closes every possible descriptor would take minutes."""
_TICK_SECONDS = 0.25
_PR_SET_CHILD_SUBREAPER = 36


class _Deadlines:
    def __init__(self, settings: SupervisorSettings, results: str) -> None:
        self._settings = settings
        self._results = results
        self._started = self._progressed = self._looked = time.monotonic()
        self._samples_bytes = 0
        self._waited_seconds = 0.0

    def _awaits(self, said: str, answer: str) -> bool:
        return os.path.lexists(f"{self._results}/{said}") and not os.path.lexists(f"{self._results}/{answer}")

    def passed(self) -> Stop | None:
        now = time.monotonic()
        size = 0
        with contextlib.suppress(OSError):
            size = os.lstat(f"{self._results}/samples.jsonl").st_size
        waits_to_begin = self._awaits("ready", "go")
        if waits_to_begin or self._awaits("enough", "stop"):
            self._waited_seconds += now - self._looked
        self._looked = now
        if size > self._samples_bytes or waits_to_begin:
            self._samples_bytes, self._progressed = max(size, self._samples_bytes), now
        if size > MAX_SAMPLES_BYTES:
            return "flood"
        # A sibling that hangs holds this launch up until its own limit, and must not take it down too.
        total = self._settings["total_seconds"]
        if now - self._started > total + min(self._waited_seconds, total + SIBLING_SLACK_SECONDS):
            return "total"
        if self._samples_bytes:
            return "stall" if now - self._progressed > self._settings["stall_seconds"] else None
        return "startup" if now - self._progressed > self._settings["startup_seconds"] else None


class _Supervisor:
    def __init__(self, command: list[str], settings: SupervisorSettings) -> None:
        """Start the command. Its output waits in pipes until `run` reads them."""
        self._settings = settings
        self._stop: Stop | None = None
        self._exit_code: int | None = None
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        pipes = [os.pipe() for _ in settings["streams"] or [settings["log"]]]
        self._outputs: dict[int, list[CappedLog]] = {output: [] for output, _ in pipes}
        self._watched = [*self._outputs, self._signals, sys.stdin.fileno()]
        self._child = _spawn(command, settings["workdir"], pipes[0][1], pipes[-1][1])
        for _, child_end in pipes:
            os.close(child_end)

    def run(self, logs: list[CappedLog], deadlines: _Deadlines) -> tuple[int | None, Stop | None]:
        """Follow the command to its end. The first of `logs` gets all output, and any others one stream each."""
        self._outputs = {output: [logs[0], *logs[n + 1 : n + 2]] for n, output in enumerate(self._outputs)}
        while self._reap() and self._exit_code is None and not self._stop:
            self._listen(_TICK_SECONDS)
            self._stop = self._stop or ("disk" if any(log.error for log in logs) else deadlines.passed())
        stop = self._stop if self._exit_code is None else None
        # Whatever outlives the command would disturb the next launch, so it gets little time.
        self._end_all(signal.SIGTERM, self._settings["grace_seconds"] if stop else 1.0)
        for _ in range(50):  # in rounds, since a process may fork between the listing and the kill
            self._end_all(signal.SIGKILL, 0.1)
        while self._listen(0):
            pass
        return self._exit_code, stop

    def _end_all(self, number: int, patience_seconds: float) -> None:
        if not self._reap():
            return
        for pid in _descendants():
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        deadline = time.monotonic() + patience_seconds
        while self._reap() and time.monotonic() < deadline:
            self._listen(0.05)

    def _reap(self) -> bool:
        """Return whether any process is left. As their subreaper, this one inherits those whose parents died."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._child:
                self._exit_code = os.waitstatus_to_exitcode(status)

    def _listen(self, seconds: float) -> bool:
        ready = select.select(self._watched, [], [], seconds)[0]
        for descriptor in ready:
            data = os.read(descriptor, 1 << 16)
            if not data:
                self._watched.remove(descriptor)
            if descriptor in self._outputs:
                for log in self._outputs[descriptor]:
                    log.write(data)
            elif descriptor == self._signals and set(data) != {signal.SIGCHLD}:
                self._stop = self._stop or "signal"
            elif not data:
                self._stop = self._stop or "host"
        return not self._outputs.keys().isdisjoint(ready)


def _spawn(command: list[str], workdir: str, stdout: int, stderr: int) -> int:
    os.chdir(workdir)
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, stdout, 1),
        (os.POSIX_SPAWN_DUP2, stderr, 2),
    ]
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawnp(
        command[0], command, os.environ, file_actions=streams, setpgroup=0, setsigdef=ignored_by_python
    )


def _remove(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _free_bytes(folder: str) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _read(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = int(_read(f"/proc/{name}/stat").rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def _oom_kills() -> int:
    """Return the control group's count of OOM kills. Podman never reports one, and a plain process has no engine."""
    candidates = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
    with contextlib.suppress(OSError):
        for line in _read("/proc/self/cgroup").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.oom_control" if controllers else "memory.events"
                candidates.insert(0, f"/sys/fs/cgroup/{controllers}/{group}/{name}")
    for path in candidates:
        with contextlib.suppress(OSError, ValueError):
            words = _read(path).split()
            return int(words[words.index("oom_kill") + 1])
    return 0


def _raise_limits() -> None:
    """Raise the soft limits that a login or Slurm handed down. RDMA fails on the usual 8 MiB of locked memory.

    The stack's stays, since it sets the size of every thread's, and so does that of core files.
    """
    for name in ("MEMLOCK", "NOFILE", "NPROC", "AS", "DATA", "CPU", "FSIZE"):
        soft, hard = resource.getrlimit(limit := getattr(resource, f"RLIMIT_{name}"))
        wanted = max(soft, min(hard, MAX_OPEN_FILES)) if name == "NOFILE" else hard
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(limit, (wanted, hard))


def _run(
    command: list[str], settings: SupervisorSettings, secrets: dict[str, str]
) -> tuple[int | None, Stop | None]:
    """Run the command with its output in the logs, and return its exit code and why it was stopped."""
    output, *streams = (FileIO(path, "a") for path in (settings["log"], *settings["streams"]))
    results = os.environ["ORCH_RESULTS"]
    try:
        os.makedirs(settings["scratch"], exist_ok=True)
        started: _Supervisor | OSError = _Supervisor(command, settings)
    except OSError as error:
        started = error
    # Imported late, so that their patterns are compiled while the command starts.
    from orchestrator.harness.capped_log import CappedLog
    from orchestrator.harness.redaction import inherited, redact_facts, spellings, spellings_among_figures

    hidden = secrets if settings["public"] is None else inherited(settings["public"]) | secrets
    known = spellings(hidden)
    logs = [
        CappedLog(output, known),
        *(CappedLog(file, *spellings_among_figures(hidden)) for file in streams),
    ]
    ended: tuple[int | None, Stop | None] = None, "unstarted"
    if isinstance(started, OSError):
        logs[0].write(f"Can't start {started.filename or command[0]}: {started.strerror}\n".encode())
    else:
        ended = started.run(logs, _Deadlines(settings, results))
    for log in logs:
        log.close()
    redact_facts(f"{results}/facts.json", known)
    return ended


def supervise(command: list[str], settings: SupervisorSettings, secrets: dict[str, str]) -> Report:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _raise_limits()
    if allowed := os.sched_getaffinity(0) & set(settings["cpus"]):
        os.sched_setaffinity(0, allowed)
    os.environ.update({name: value for name, value in settings["env"].items() if name not in secrets})
    os.environ["PATH"] = os.pathsep.join(
        [os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
    )
    kills_before = _oom_kills()
    exit_code, stop = _run(command, settings, secrets)
    if exit_code and not stop and _free_bytes(os.environ["ORCH_RESULTS"]) < FULL_DISK_BYTES:
        stop = "disk"
    for folder in (settings["scratch"], *settings["site_scratch"]):
        _remove(folder)
    return {"exit_code": exit_code, "stop": stop, "oom_kills": _oom_kills() - kills_before}


def main() -> None:
    settings, secrets = json.loads(sys.argv[1]), json.loads(FileIO(0, closefd=False).readline() or b"{}")
    for name, path in settings.get("secret_files", {}).items():
        with FileIO(path) as file:
            secrets[name] = os.fsdecode(file.readall())
    os.environ.update(secrets)
    report = supervise(sys.argv[2:], settings, secrets)
    with contextlib.suppress(OSError):  # the host may be dead
        os.write(1, f"\n{REPORT_PREFIX}{json.dumps(report)}\n".encode())
    os._exit(0 if report["exit_code"] == 0 and not report["stop"] else 1)  # nothing is left to tidy


if __name__ == "__main__":
    main()
