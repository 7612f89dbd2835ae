"""Helpers for tests in several folders: outside programs, recordings, and orch as a child process."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DOCKER_HOST = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
IS_COMPILED = "import os, orchestrator.harness.meter as meter; print(os.path.exists(meter.__cached__))"
REFUSAL = "a fast test may not use {}: ask for its fixture, or add @pytest.mark.engine"


def missing(what):
    """Skip a test for want of an engine or a service, or fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(what)
    pytest.skip(what)


def program(name):
    """Return the path of an outside program that a test needs."""
    if name in os.environ.get("ORCH_TEST_REFUSED", "").split():
        pytest.fail(REFUSAL.format(name))
    return (
        shutil.which(name)
        or shutil.which(name, path="/usr/sbin:/sbin")
        or missing(f"{name} is not installed")
    )


def recorded(relative):
    """Return the path of another project's recording, which is kept outside the repository.

    Without it the test skips. In CI it fails instead, if the machine is meant to have the recordings.
    """
    named, shared = os.environ.get("ORCH_TEST_DATA"), ROOT.parent / "shared"
    path = Path(named or shared / "data") / relative
    if not path.exists():
        (missing if named or shared.exists() else pytest.skip)(f"the recording {path} is absent")
    return path


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


class Orch:
    def __init__(self, base, cwd):
        self.base = base
        self.cwd = cwd
        self.command = [sys.executable, "-m", "orchestrator"]

    def start(self, *args, env=None, **options):
        return subprocess.Popen(
            [*self.command, *map(str, args)],
            env={**os.environ, "ORCH_BASE": str(self.base), **(env or {})},
            **{
                "cwd": self.cwd,
                "text": True,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                **options,
            },
        )

    def __call__(self, *args, code=0, env=None, **options):
        """Run to the end, and check the exit code unless `code` is None."""
        process = self.start(*args, env=env, **options)
        stdout, stderr = process.communicate()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
