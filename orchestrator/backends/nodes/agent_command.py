"""Follow a command that the agent runs on another node, so that a launch needs no ssh or srun of its own."""

from __future__ import annotations

import os
import secrets
import signal
from collections.abc import Sequence

from orchestrator.backends.nodes.agent_client import AgentClient


class AgentCommand:
    """A child of a node's agent. See `RunningCommand`."""

    def __init__(self, agent: AgentClient, command: Sequence[str]) -> None:
        self.returncode: int | None = None
        self.output = ""
        self._agent, self._key = agent, secrets.token_hex(8)
        read_end, write_end = os.pipe()
        self.descriptor: int | None = read_end
        self._end = agent.send("run", key=self._key, command=list(command))
        self._end.add_done_callback(lambda _: os.close(write_end))

    def ended(self) -> bool:
        if self.descriptor is not None and self._end.done():
            os.close(self.descriptor)
            self.descriptor = None
            if not (error := self._end.exception()):
                self.returncode, self.output = self._end.result()
            elif self._agent.fault:
                self.returncode = -signal.SIGKILL
            else:  # a shell's code for a program that can't be started
                self.returncode, self.output = 127, str(error)
        return self.descriptor is None

    def write(self, text: str) -> None:
        self._agent.send("write", key=self._key, text=text)

    def close_input(self) -> None:
        self._agent.send("close_input", key=self._key)

    def kill(self) -> None:
        self._agent.send("kill", key=self._key)
