"""Start real clusters on one machine, in network namespaces that reach nothing else."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests import support
from tests.backends.kubernetes import cluster
from tests.execution.runs import Runs
from tests.standins.nvidia import NvidiaMachine


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


@pytest.fixture(scope="session")
def _kubernetes_cluster(docker, tmp_path_factory):
    if running := os.environ.get("ORCH_TEST_KUBERNETES"):
        yield cluster.Kubernetes(Path(running))
        return
    with cluster.started(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def kubernetes(_kubernetes_cluster, monkeypatch):
    """Aim kubectl and orch at a real Kubernetes. A test that uses it needs the mark of that name."""
    for name, value in _kubernetes_cluster.env.items():
        monkeypatch.setenv(name, value)
    return _kubernetes_cluster


class Namespace:
    """A network with only loopback, which lasts as long as the processes started in it."""

    def __init__(self, stack, log):
        if os.getuid():
            support.missing("only root can make network namespaces")
        self._stack, self._log = stack, log
        holder = self._own(["unshare", "--net", "sleep", "infinity"])
        until(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
        self.pid = holder.pid
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]  # `ip netns exec` would hide the cgroups
        self.ip("link set lo up")

    def run(self, *command, check=True, **options):
        return subprocess.run(
            [*self.enter, *command], check=check, capture_output=True, text=True, **options
        ).stdout

    def ip(self, words):
        self.run(support.program("ip"), *words.split())

    def serve(self, *command, **options):
        return self._own([*self.enter, *command], **options)

    def _own(self, command, **options):
        process = subprocess.Popen(
            command, stdout=self._log, stderr=self._log, start_new_session=True, **options
        )
        self._stack.callback(process.wait)
        self._stack.callback(os.killpg, process.pid, signal.SIGKILL)
        return process


@contextlib.contextmanager
def scratch():
    """Provide a short path that others may enter, as munge and Unix sockets demand."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        folder.chmod(0o755)
        yield stack, folder, stack.enter_context((folder / "daemons.log").open("w"))


class SshHosts:
    """Hosts `a`, `b` and `c` on a bridge, each with a real sshd and a base of its own."""

    def __init__(self, stack, folder, log):
        self.folder, self.config = folder, folder / "ssh_config"
        self.home = Namespace(stack, log)
        for words in ("link add hub type bridge", "addr add 10.77.0.1/24 dev hub", "link set hub up"):
            self.home.ip(words)
        for key in ("host_key", "user_key"):
            subprocess.run(
                [support.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key],
                check=True,
            )
        self.addresses = {"a": "10.77.0.11", "b": "10.77.0.12", "c": "10.77.0.13"}
        self.networks = {name: self._start(name, Namespace(stack, log)) for name in self.addresses}
        (folder / "known_hosts").write_text(f"10.77.0.* {(folder / 'host_key.pub').read_text()}")
        hosts = "".join(f"Host {name}\n  HostName {address}\n" for name, address in self.addresses.items())
        common = f"Host *\n  IdentityFile {folder}/user_key\n  UserKnownHostsFile {folder}/known_hosts\n"
        self.config.write_text(f"{hosts}Host gone\n  HostName 10.77.0.1\n{common}")
        for name in self.addresses:
            until(
                lambda name=name: (
                    self.home.run("ssh", "-F", self.config, name, "echo", "up", check=False) == "up\n"
                )
            )

    def _start(self, name, network):
        self.home.ip(f"link add {name}0 type veth peer name eth0 netns {network.pid}")
        self.home.ip(f"link set {name}0 master hub up")
        network.ip(f"addr add {self.addresses[name]}/24 dev eth0")
        network.ip("link set eth0 up")
        self.set_variables(name)
        settings = {
            "ListenAddress": self.addresses[name],
            "HostKey": self.folder / "host_key",
            "AuthorizedKeysFile": self.folder / "user_key.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "UseDNS": "no",
            "ClientAliveInterval": 10,
            "ForceCommand": f'set -a; . {self.folder}/{name}.env; exec sh -c "$SSH_ORIGINAL_COMMAND"',
        }
        (self.folder / f"{name}.conf").write_text(
            "".join(f"{key} {value}\n" for key, value in settings.items())
        )
        Path("/run/sshd").mkdir(exist_ok=True)
        network.serve(support.program("sshd"), "-D", "-e", "-f", self.folder / f"{name}.conf")
        return network

    def set_variables(self, name, **variables):
        """Set the variables that a login there gets."""
        usual = {"ORCH_BASE": self.folder / name, "PATH": "/usr/local/bin:/usr/bin:/bin"}
        variables = {**usual, "DOCKER_HOST": support.DOCKER_HOST, **variables}
        (self.folder / f"{name}.env").write_text(
            "".join(f"{key}='{value}'\n" for key, value in variables.items())
        )


@pytest.fixture(scope="session")
def _ssh_hosts():
    with scratch() as made:
        yield SshHosts(*made)


@pytest.fixture
def hosts(_ssh_hosts, orch):
    orch.command[:0] = _ssh_hosts.home.enter
    yield _ssh_hosts
    for name in _ssh_hosts.addresses:
        _ssh_hosts.set_variables(name)
        _ssh_hosts.home.ip(f"link set {name}0 up")
        shutil.rmtree(_ssh_hosts.folder / name, ignore_errors=True)


@pytest.fixture
def over_ssh(hosts, orch, tmp_path):
    return Runs(orch, "host", tmp_path / "run", options=("--hosts", "a,b", "--ssh-config", hosts.config))


SLURM_CONF = """
    ClusterName=test
    SlurmctldHost={host}(127.0.0.1)
    SlurmUser=root
    AuthInfo=socket={folder}/munge.socket
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
    StateSaveLocation={folder}/state
    SlurmdSpoolDir={folder}/%n
    SlurmctldPidFile={folder}/controller.pid
    SlurmdPidFile={folder}/%n.pid
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    MpiDefault=none
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
    SlurmdParameters=config_overrides
    ReturnToService=2
    GresTypes=gpu
    NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=4 RealMemory=8000 Gres=gpu:2
    NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=4 RealMemory=8000 Gres=gpu:2
    PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""


class Slurm:
    """A controller and two nodes, each with two stand-in GPUs."""

    def __init__(self, stack, folder, log):
        self.network = Namespace(stack, log)
        self.network.ip("addr add 127.0.0.2/8 dev lo")
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.gpus = NvidiaMachine(folder / "gpus", count=2)
        files = {
            "slurm.conf": SLURM_CONF.format(folder=folder, host=socket.gethostname().partition(".")[0]),
            "gres.conf": f"NodeName=n[1-2] Name=gpu File={folder}/gpu[0-1]\n",
        }
        support.write_files(folder, files)
        for name in ("gpu0", "gpu1"):
            os.mknod(folder / name, 0o20666, os.makedev(1, 3))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.network.serve(
            support.program("munged"), "--foreground", "--force", f"--socket={folder}/munge.socket", *munge
        )
        until((folder / "munge.socket").exists)
        for daemon, *options in (["slurmctld"], ["slurmd", "-N", "n1"], ["slurmd", "-N", "n2"]):
            self.network.serve(support.program(daemon), "-D", *options, env=os.environ | self.env)
        until(lambda: self("sinfo", "--noheader", "--format=%t %D", check=False).strip() == "idle 2")

    def __call__(self, *command, **options):
        return self.network.run(*command, env=os.environ | self.env, **options)

    def jobs(self):
        return self("squeue", "--noheader", "--format=%i").split()

    def cancel_all(self):
        self("scancel", "--user=root")
        until(lambda: not self.jobs())


@pytest.fixture(scope="session")
def _slurm():
    with scratch() as made:
        yield Slurm(*made)


@pytest.fixture
def slurm(_slurm, orch, monkeypatch):
    orch.command[:0] = _slurm.network.enter
    monkeypatch.setenv("SLURM_CONF", _slurm.env["SLURM_CONF"])
    yield _slurm
    _slurm.cancel_all()
