"""A second, empty Docker engine, in a network namespace that has only loopback."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import docker
import psutil

from tests import support

PATIENCE_SECONDS = 120


class LoneDocker:
    """Give `env` to a command to aim it at this engine, and put `inside` before it to cut it off too."""

    def __init__(self, folder, namespace_pid):
        self.folder = folder
        self.env = {"DOCKER_HOST": f"unix://{folder}/docker.sock"}
        self.inside = [support.program("nsenter"), f"--net=/proc/{namespace_pid}/ns/net"]
        self.client = None
        self._daemon = None

    def start(self):
        command = [*self.inside, support.program("dockerd"), "--config-file", self.folder / "daemon.json"]
        with (self.folder / "log").open("a") as log:
            self._daemon = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._answers():
            assert self._daemon.poll() is None and time.monotonic() < deadline, (
                self.folder / "log"
            ).read_text()
            time.sleep(0.05)

    def stop(self):
        """As `systemctl stop docker` would: its containers are stopped too."""
        if self._daemon is None or self._daemon.poll() is not None:
            return
        helpers = psutil.Process(self._daemon.pid).children(recursive=True)
        self._daemon.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._daemon.wait(PATIENCE_SECONDS)
        self._daemon.kill()
        self._daemon.wait()
        for helper in helpers:
            with contextlib.suppress(psutil.NoSuchProcess):
                helper.kill()

    def restart(self):
        self.stop()
        self.start()

    def copy_from(self, other, reference):
        """Put one of another engine's images here, so that nothing need be built."""
        self.client.images.load(other.api.get_image(reference))

    def _answers(self):
        with contextlib.suppress(docker.errors.DockerException, OSError):
            self.client = docker.DockerClient(self.env["DOCKER_HOST"], timeout=PATIENCE_SECONDS)
            return self.client.ping()
        return False


@contextlib.contextmanager
def lone_docker(like):
    """A started LoneDocker, with the storage driver of the client `like`. Nothing of it is left afterwards."""
    if os.geteuid() != 0:
        support.missing("a second Docker engine needs root")
    with contextlib.ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="dockerd-", dir="/tmp"))  # a socket's path holds only 108 bytes
        stack.callback(_remove, folder)
        (folder / "daemon.json").write_text(json.dumps(_settings(folder, like.info()["Driver"])))
        engine = LoneDocker(folder, stack.enter_context(_namespace()))
        subprocess.run([*engine.inside, support.program("ip"), "link", "set", "lo", "up"], check=True)
        stack.callback(engine.stop)
        engine.start()
        yield engine


@contextlib.contextmanager
def _namespace():
    """The ID of a process that holds a new network namespace open until its input closes."""
    command = [support.program("unshare"), "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            support.missing("network namespaces can't be made here")
        yield holder.pid


def _settings(folder, driver):
    name = f"lone-{secrets.token_hex(4)}"
    return {
        "hosts": [f"unix://{folder}/docker.sock"],
        "data-root": str(folder / "data"),
        "exec-root": str(folder / "exec"),
        "pidfile": str(folder / "pid"),
        "storage-driver": driver,
        "containerd-namespace": name,
        "containerd-plugins-namespace": f"{name}-plugins",
        "bridge": "none",
        "iptables": False,
        "shutdown-timeout": 2,
    }


def _remove(folder):
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for mount in sorted((m for m in mounts if m.startswith(f"{folder}/")), reverse=True):
        subprocess.run(["umount", "--lazy", mount], check=False)
    shutil.rmtree(folder)
