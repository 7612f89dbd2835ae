"""Start a real Kubernetes with two emulated nodes, in a network namespace of its own.

`python -m tests.backends.kubernetes.cluster COMMAND...` keeps one up while the command runs. It may be a shell, in
which the tests then share that cluster.
"""

import base64
import contextlib
import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import support
from tests.backends.kubernetes import guest
from tests.backends.kubernetes.guest import CONDA, GATEWAY
from tests.standins.nvidia import NvidiaMachine

NODES = ("node1", "node2")
GPUS_PER_NODE, RDMA_PER_NODE = 2, 63
PATIENCE_SECONDS = 600
PACKAGE = support.ROOT / "orchestrator/backends/kubernetes"
USERS = {"lister": ("role.yaml", "cluster-role.yaml"), "tenant": ("role.yaml",), "stranger": ()}
"""Each user, who is also a context in the kubeconfig, has only the rights in these files."""
NAMESPACES = {"bench": "privileged", "guarded": "restricted"}
"""The level of Pod Security in each. The stand-in for NVIDIA's driver is a hostPath, which needs the first."""


class Kubernetes:
    """A cluster that is up. `env` aims a command at it, as the user `lister`."""

    def __init__(self, folder):
        self.folder = folder
        self.registry = (folder / "registry-address").read_text()
        self.env = {
            "KUBECONFIG": str(folder / "users.kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        }

    def admin(self, *arguments, given=None):
        command = [self.folder / "bin/kubectl", f"--kubeconfig={self.folder}/admin.kubeconfig", *arguments]
        done = subprocess.run(
            command, input=given, env=os.environ | self.env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def objects(self, kinds, *selection):
        return json.loads(self.admin("get", kinds, "--all-namespaces", "--output=json", *selection))["items"]


def until(condition, explain=lambda: "it never happened"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.5)
    return found


@contextlib.contextmanager
def started(folder):
    if os.geteuid() != 0 or not (guest.PROGRAMS / "complete").exists():
        support.missing("the Kubernetes tests need root, and what `make test-kubernetes` installs")
    with contextlib.ExitStack() as stack:
        registry = stack.enter_context(_registry(folder))
        _write_credentials(folder)
        _prepare_images(folder)
        for number, _ in enumerate(NODES, 1):
            gpus = NvidiaMachine(folder / f"root/gpus/node{number}", count=GPUS_PER_NODE)
            for index, uuid in enumerate(gpus.uuids):
                gpus.set(
                    index, uuid=(own := f"{uuid[:-4]}{number}{uuid[-3:]}"), serial=f"1650{number}{index}"
                )
                (gpus.folder / uuid).rename(gpus.folder / own)
        guest.write_initrd(folder)
        guest.write_disk(folder, registry)
        alone = [support.program("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = [*alone, sys.executable, "-m", "tests.backends.kubernetes.servers", folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        servers = stack.enter_context(subprocess.Popen(command, cwd=support.ROOT, **pipes))
        stack.callback(servers.kill)
        _build_seed(folder, "--push", "--registry", f"{registry}/team")  # while the nodes boot
        assert servers.stdout.readline(), f"The servers did not start. Their logs are in {folder}."
        inside = [support.program("nsenter"), f"--net=/proc/{servers.pid}/ns/net", f"{CONDA}/bin/kubectl"]
        support.write_files(folder, {"bin/kubectl": f'#!/bin/sh\nexec {shlex.join(inside)} "$@"\n'})
        (folder / "bin/kubectl").chmod(0o755)
        cluster = Kubernetes(folder)
        _grant_rights(cluster)
        _add_gpus(cluster)
        yield cluster


@contextlib.contextmanager
def _registry(folder):
    """Configure one store, which Docker pushes to on loopback, and the nodes pull from in the namespace."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (folder / "registry-address").write_text(address)
    for name, where in (("outside", address), ("inside", f"{GATEWAY}:5000")):
        storage = {"filesystem": {"rootdirectory": str(folder / "images")}}
        settings = {"version": 0.1, "storage": storage, "http": {"addr": where}}
        (folder / f"registry-{name}.json").write_text(json.dumps(settings))
    command = [support.program("docker-registry"), "serve", folder / "registry-outside.json"]
    with (
        (folder / "registry.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            until(lambda: "listening on" in (folder / "registry.log").read_text())
            yield address
        finally:
            server.kill()


def _build_seed(folder, *more):
    """Return the name of an image on the Python stack. It is orch's first, which every test needs anyway."""
    options = ["--arch", "cpu", "--runtime", "docker", "--workloads", PACKAGE, "--select", "toolbox", *more]
    return support.Orch(folder / "base", folder)("build", *options).stdout.split()[-1]


def _prepare_images(folder):
    """Give the nodes the layers under the Python stack, so that they pull only each workload's own."""
    subprocess.run(["docker", "save", "--output", folder / "seed.tar", _build_seed(folder)], check=True)
    guest.unpack_images(folder, [guest.write_pause_image(folder / "pause.tar"), folder / "seed.tar"])
    (folder / "seed.tar").unlink()


def _write_credentials(folder):
    """Write the users' tokens, and one self-signed certificate for the authority, servers and administrator."""
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key", "-out", "certificate"]
    names = ["-subj", "/CN=admin/O=system:masters", "-addext", f"subjectAltName=IP:{GATEWAY}"]
    subprocess.run(
        [support.program("openssl"), *request, *names], cwd=folder, check=True, capture_output=True
    )
    certificate, key = (
        base64.b64encode((folder / name).read_bytes()).decode() for name in ("certificate", "key")
    )
    tokens = {name: secrets.token_hex() for name in USERS}
    (folder / "tokens.csv").write_text("".join(f"{token},{name},{name}\n" for name, token in tokens.items()))
    cluster = {"server": f"https://{GATEWAY}:6443", "certificate-authority-data": certificate}
    admin = {"client-certificate-data": certificate, "client-key-data": key}
    write_kubeconfig(folder / "admin.kubeconfig", cluster, {"admin": admin})
    write_kubeconfig(folder / "users.kubeconfig", cluster, {name: {"token": t} for name, t in tokens.items()})


def write_kubeconfig(path, cluster, users):
    contexts = {name: {"cluster": "test", "user": name, "namespace": "bench"} for name in users}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(users)),
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": context} for name, context in contexts.items()],
    }
    path.write_text(json.dumps(config))
    return path


def _grant_rights(cluster):
    """Do as the guide tells an administrator to."""
    role, cluster_role = ([f"--user={u}" for u in USERS if file in USERS[u]] for file in USERS["lister"])
    for namespace, level in NAMESPACES.items():
        metadata = {"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": level}}
        described = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        cluster.admin("create", "-f", "-", given=json.dumps(described))
        cluster.admin("create", "-n", namespace, "-f", PACKAGE / "role.yaml")
        cluster.admin("create", "rolebinding", "orch", "-n", namespace, "--role=orch", *role)
    cluster.admin("create", "-f", PACKAGE / "cluster-role.yaml")
    cluster.admin("create", "clusterrolebinding", "orch-nodes", "--clusterrole=orch-nodes", *cluster_role)


def _add_gpus(cluster):
    """Wait for the nodes, and give them the resources and the taint that a cloud's GPU nodes have."""

    def are_ready():
        nodes = cluster.objects("nodes")
        return len(nodes) == len(NODES) and not any(node["spec"].get("taints") for node in nodes)

    until(are_ready, lambda: (cluster.folder / "node1.log").read_text(errors="replace")[-4000:])
    resources = {"nvidia.com/gpu": str(GPUS_PER_NODE), "rdma/hca": str(RDMA_PER_NODE)}
    status = json.dumps({"status": {"capacity": resources, "allocatable": resources}})
    cluster.admin("patch", "nodes", *NODES, "--subresource=status", "--type=merge", "--patch", status)
    cluster.admin("label", "nodes", *NODES, "pool=h100")
    cluster.admin("taint", "nodes", *NODES, "team=ml:NoSchedule")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="kubernetes-") as home, started(Path(home)):
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"ORCH_TEST_KUBERNETES": home}))
