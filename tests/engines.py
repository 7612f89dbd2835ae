"""Fixtures for real engines: Docker with orch's Python stack, Podman, Apptainer and a registry."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import time
from http.server import BaseHTTPRequestHandler

import pytest

from orchestrator.builder.oci.connection import connect
from tests import support
from tests.builder.services import serving

STEADY = """
    import json, os
    with open(os.environ["ORCH_RESULTS"] + "/samples.jsonl", "w") as samples:
        samples.write((json.dumps({"units": 1, "seconds": 0.001}) + "\\n") * 30)
"""
# Where containers are nested, as in CI, Podman has no systemd and can't raise its limits.
PODMAN_CONF = """
    [containers]
    default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]
    [engine]
    runtime = "runc"
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    tmp_dir = "{folder}/tmp"
"""
PODMAN_STORAGE = """
    [storage]
    driver = "overlay"
    graphroot = "{folder}/graph"
    rootless_storage_path = "{folder}/graph"
    runroot = "{folder}/run"
"""


def python_workload(parent, name, main=STEADY, **files):
    """A `stack: python` workload with one benchmark of the same name, which by default does 1,000 units/s."""
    definition = f"stack: python\nbenchmarks:\n  {name}: {{}}\n"
    return support.write_files(parent / name, {"workload.yaml": definition, "main.py": main, **files})


class _NothingHere(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_HEAD = do_GET


@pytest.fixture(scope="session")
def nothing_here():
    """The address of a server that has no image and no package."""
    with serving(_NothingHere) as address:
        yield address


@pytest.fixture(scope="session", autouse=True)
def _without_public_registries(nothing_here):
    """Where the base can be made locally, tests ask neither Docker Hub nor PyTorch's index."""
    with pytest.MonkeyPatch.context() as patch:
        if shutil.which("mmdebstrap") and not os.environ.get("ORCH_TEST_ONLINE"):
            patch.setenv("ORCH_HUB_MIRROR", nothing_here)
            patch.setenv("ORCH_TORCH_INDEX", f"http://{nothing_here}/whl")
        yield


@pytest.fixture(scope="session")
def python_stack(docker, tmp_path_factory, _without_public_registries):
    """Docker has the Python stack, so a `stack: python` workload builds in seconds. Gives the base image."""
    folder = tmp_path_factory.mktemp("python-stack")
    workload = python_workload(folder, "python-stack")
    options = ["--arch", "cpu", "--runtime", "docker", "--workloads", workload, "--select", workload.name]
    with (tmp_path_factory.getbasetemp().parent / "python-stack.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # on a new machine, every worker would make the base image
        built = support.Orch(folder / "base", folder)("build", *options).stdout.split()[-1]
    return docker.images.get(built).labels["orch.base"]


@pytest.fixture(scope="session")
def _podman_variables(docker, python_stack, tmp_path_factory):
    podman, folder = support.program("podman"), tmp_path_factory.mktemp("podman")
    runroot = f"/tmp/podman-{os.getpid()}"  # Podman refuses a long one
    storage = PODMAN_STORAGE.replace("{folder}/run", runroot)
    files = {"containers.conf": PODMAN_CONF, "storage.conf": storage}
    support.write_files(folder, {name: text.format(folder=folder) for name, text in files.items()})
    variables = {
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
    }
    env = {**os.environ, **variables}
    if python_stack.startswith("orch-base:"):  # it took half a minute to make; any other, Podman can pull
        subprocess.run(["docker", "save", "--output", folder / "base.tar", python_stack], check=True)
        subprocess.run([podman, "load", "--quiet", "--input", folder / "base.tar"], env=env, check=True)
    yield variables
    subprocess.run([podman, "rmi", "--all", "--force"], env=env, check=True, capture_output=True)
    shutil.rmtree(runroot, ignore_errors=True)


@pytest.fixture
def podman(_podman_variables, monkeypatch):
    """The real Podman, with a store of its own that has the base image. Gives a function that calls it."""
    for name, value in _podman_variables.items():
        monkeypatch.setenv(name, value)
    connect.cache_clear()  # a Podman service keeps the variables of the test that started it
    yield lambda *args: subprocess.run(["podman", *args], check=True, capture_output=True, text=True).stdout
    connect.cache_clear()


@pytest.fixture
def apptainer(monkeypatch):
    """The real Apptainer is on the path."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/opt/apptainer/bin")
    return support.program("apptainer")


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """The address of a real, empty image registry on loopback."""
    program, folder = support.program("docker-registry"), tmp_path_factory.mktemp("registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([program, "serve", folder / "config.yml"], stdout=log, stderr=log)
    try:
        while not _listens(port):
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
