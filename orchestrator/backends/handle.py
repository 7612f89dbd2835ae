"""Follow a launch through the runtime's commands that start, inspect and remove it, without blocking."""

from __future__ import annotations

import json
import time
from collections.abc import Generator, Sequence

from orchestrator.backends.base import Exit, LaunchSpec
from orchestrator.backends.runtimes.base import Runtime, StagedLaunch
from orchestrator.backends.runtimes.engine_info import json_line
from orchestrator.errors import NotReadyError
from orchestrator.harness.supervisor import REPORT_PREFIX

ENGINE_TIMEOUT_SECONDS = 20.0


class CommandHandle:
    """A launch that is a command on a node. See `Handle`."""

    def __init__(self, runtime: Runtime, staged: StagedLaunch, spec: LaunchSpec) -> None:
        self._node, self._runtime, self._staged, self._folder = runtime.node, runtime, staged, spec.folder
        self._launch = self._current = self._node.start(runtime.start_command(staged))
        self._launch.write(json.dumps(staged.secrets) + "\n")
        self.shm_mib = staged.shm_mib if runtime.own_cgroup else self._node.shm_mib
        self._steps = self._follow()
        self._exit: Exit | None = None

    @property
    def descriptor(self) -> int | None:
        return self._current.descriptor

    def signal(self, name: str) -> None:
        self._node.signal(self._folder, name)

    def poll(self) -> Exit | None:
        if self._exit is None:
            try:
                next(self._steps)
            except StopIteration as end:
                self._exit = end.value
        return self._exit

    def stop(self) -> None:
        self._launch.close_input()  # the supervisor stops the workload when its input closes

    def kill(self) -> None:
        self.stop()
        self._launch.kill()

    def _follow(self) -> Generator[None, None, Exit]:
        while not self._launch.ended():
            yield
        assert self._launch.returncode is not None
        before, _, last = self._launch.output.partition(REPORT_PREFIX)
        line, _, after = last.partition("\n")
        report = json.loads(line) if line.endswith("}") else None
        state = None
        if report is None:
            self._node.kill_strays(self._staged.name)
        # The supervisor counts kills for want of memory too, so a clean end needs no look at the container.
        if self._launch.returncode and (command := self._runtime.state_command(self._staged)):
            state = json_line((yield from self._run(command)))
        if command := self._runtime.remove_command(self._staged):
            yield from self._run(command)
        if self._staged.own_folders:
            yield from self._run(["rm", "-rf", "--", *self._staged.own_folders])
        self._node.close_results(self._folder)
        return Exit(self._launch.returncode, report, state, (before + after).strip(), self._node.fault)

    def _run(self, command: Sequence[str]) -> Generator[None, None, str]:
        try:
            self._current = self._node.start(command)
        except NotReadyError:  # the node is lost
            return ""
        self._current.close_input()
        deadline = time.monotonic() + ENGINE_TIMEOUT_SECONDS
        while not self._current.ended():
            if time.monotonic() > deadline:
                self._current.kill()
            yield
        return self._current.output
