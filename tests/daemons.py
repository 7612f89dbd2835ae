"""Second, empty Docker engines, which leave the machine's own engine and its images alone.

`python -m tests.daemons COMMAND...` runs the command against one, and removes it afterwards.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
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
    """A started LoneDocker whose network has only loopback, with the storage driver of the client `like`."""
    if os.geteuid() != 0:
        support.missing("a second Docker engine needs root")
    settings = {"storage-driver": like.info()["Driver"], "bridge": "none"}
    with _namespace() as holder, _started(holder, settings) as engine:
        subprocess.run([*engine.inside, support.program("ip"), "link", "set", "lo", "up"], check=True)
        yield engine


@contextlib.contextmanager
def online_docker():
    """A started LoneDocker in this machine's network, with the best storage driver that the kernel has."""
    # With no bridge of its own, it would delete the other engine's docker0.
    ip, bridge = support.program("ip"), f"orch-{secrets.token_hex(4)}"
    subprocess.run([ip, "link", "add", bridge, "type", "bridge"], check=True)
    try:
        with _started(os.getpid(), {"bridge": bridge, "ip-forward": False}) as engine:
            yield engine
    finally:
        subprocess.run([ip, "link", "delete", bridge], check=True)


@contextlib.contextmanager
def _started(namespace_pid, settings):
    with contextlib.ExitStack() as stack:
        # A socket's path holds only 108 bytes, and /tmp may be in memory.
        folder = Path(tempfile.mkdtemp(prefix="dockerd-", dir="/var/tmp"))
        stack.callback(_remove, folder)
        folder.chmod(0o711)  # so that the socket's group can reach it
        (folder / "daemon.json").write_text(json.dumps(_settings(folder) | settings))
        engine = LoneDocker(folder, namespace_pid)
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


def _settings(folder):
    name = f"lone-{secrets.token_hex(4)}"
    return {
        "hosts": [f"unix://{folder}/docker.sock"],
        "data-root": str(folder / "data"),
        "exec-root": str(folder / "exec"),
        "pidfile": str(folder / "pid"),
        "containerd-namespace": name,
        "containerd-plugins-namespace": f"{name}-plugins",
        "iptables": False,
        "shutdown-timeout": 2,
    }


def _remove(folder):
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for mount in sorted((m for m in mounts if m.startswith(f"{folder}/")), reverse=True):
        subprocess.run(["umount", "--lazy", mount], check=False)
    shutil.rmtree(folder)


def _call(command, env):
    """Return a command's exit code. If this is interrupted, end the command's children too."""
    with psutil.Popen(command, env=env) as process:
        try:
            return process.wait()
        except BaseException:
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.terminate()
            raise


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with online_docker() as started:
        sys.exit(_call(sys.argv[1:], os.environ | started.env))
