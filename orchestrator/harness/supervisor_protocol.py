"""Define what the host tells a launch's supervisor, and what it hears back."""

from __future__ import annotations

from typing import Literal, TypedDict

Stop = Literal["startup", "stall", "total", "flood", "disk", "host", "signal", "unstarted"]


class SupervisorSettings(TypedDict):
    workdir: str
    scratch: str
    """Made before the command starts, and removed after it ends."""
    site_scratch: list[str]
    """Folders on the site's file systems, which are emptied at the end even if the host has died."""
    log: str
    streams: list[str]
    """For a tool, the files that keep its standard output and its standard error apart. Otherwise it is empty."""
    env: dict[str, str]
    """Variables that the command gets, and that the supervisor can't be started with."""
    secret_files: dict[str, str]
    """The files that hold further secret variables, by name, as a pod mounts its Secret."""
    cpus: list[int]
    startup_seconds: float
    stall_seconds: float
    total_seconds: float
    grace_seconds: float
    public: list[str] | None
    """For a launch that inherits the user's variables, the names of those that its log may show."""


class Report(TypedDict):
    """The supervisor's last line. The command's output goes to the log, so it can't forge this."""

    exit_code: int | None
    """Negative for a signal."""
    stop: Stop | None
    """Why the command could not finish, where the supervisor knows."""
    oom_kills: int
    """By the kernel, in the launch's control group, while it ran."""
