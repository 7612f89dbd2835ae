import json
import os
import shutil
import socket
import tempfile
from types import SimpleNamespace

import pytest

from orchestrator.backends.base import Capabilities
from orchestrator.backends.cluster import connect
from orchestrator.backends.preflight import GIB, check_this_machine
from orchestrator.backends.runtimes import engine_checks
from orchestrator.backends.runtimes.engine_info import EngineInfo
from orchestrator.context import Context
from orchestrator.errors import NotReadyError
from orchestrator.hardware.discovery import survey
from orchestrator.hardware.machine import Device
from orchestrator.paths import Workspace
from orchestrator.schema.health import ok
from orchestrator.schema.options import ClusterOptions
from orchestrator.terminal import Progress
from orchestrator.tools import doctor
from tests import support
from tests.standins import nvidia
from tests.standins.nvidia import NvidiaMachine
from tests.standins.sysroot import Sysroot


def problems(orch, *options, env):
    found = json.loads(orch("doctor", "--json", *options, env=env, code=3).stdout)
    assert not found["ready"]
    listed = [finding for finding in found["findings"] if finding["status"] == "problem"]
    assert all(finding["remedy"] and "\n" not in finding["detail"] for finding in listed)
    return [f"{finding['check']}: {finding['detail']}" for finding in listed]


def test_no_engine_is_a_problem_only_if_one_was_asked_for(orch, tmp_path):
    env = {"PATH": str(tmp_path)}
    assert problems(orch, "--arch", "cpu", "--runtime", "docker", env=env) == [
        "engine: Docker is not installed."
    ]
    printed = orch("doctor", "--quick", "--arch", "cpu", env=env).stdout
    assert "Docker is not installed. Install it" in printed
    assert printed.endswith("Ready: `orch run` will use the venv runtime.\n")


@pytest.mark.engine
def test_a_daemon_that_is_down_is_told_from_a_missing_one(tmp_path, monkeypatch):
    support.program("docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tempfile.gettempdir()}/no-such-{os.getpid()}.sock")
    assert engine_checks.obstacle("docker").startswith(
        "Docker's daemon is not running at DOCKER_HOST=unix://"
    )


@pytest.mark.engine
def test_a_socket_that_the_user_may_not_open_is_told_from_a_daemon_that_is_down(tmp_path, monkeypatch):
    as_nobody = (
        "" if os.geteuid() else f"{support.program('setpriv')} --reuid=65534 --regid=65534 --clear-groups"
    )
    machine = Sysroot(tmp_path)
    machine.program("docker", f'exec {as_nobody} {support.program("docker")} "$@"')
    monkeypatch.setenv("PATH", machine.env["PATH"])
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/docker.sock")
        os.fchmod(descriptor := os.open(folder, os.O_RDONLY), 0)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        obstacle = engine_checks.obstacle("docker")
        os.fchmod(descriptor, 0o700)
        os.close(descriptor)
    assert "no permission to open Docker's socket" in obstacle
    assert "docker group" in obstacle


@pytest.mark.engine
def test_an_engine_without_a_gpu_runtime_is_passed_over_or_refused(orch, tmp_path, docker):
    if "nvidia" in docker.info()["Runtimes"] or shutil.which("nvidia-container-runtime-hook"):
        pytest.skip("this engine has a GPU runtime")
    env = NvidiaMachine(tmp_path / "gpus", count=1).env
    assert problems(orch, "--runtime", "docker", env=env) == [
        "gpu runtime: Docker has no GPU runtime for NVIDIA's GPUs."
    ]
    assert json.loads(orch("doctor", "--quick", "--json", env=env).stdout)["runtime"] != "docker"


@pytest.mark.engine
def test_a_gpu_runtime_that_does_not_work_is_found_by_a_real_container(orch, tmp_path, python_stack):
    gpus = NvidiaMachine(tmp_path / "gpus", count=2)
    gpus.install_toolkit()
    [found] = problems(orch, "--runtime", "docker", env=gpus.env)
    assert found.startswith("passthrough: A container on GPU 0, GPU 1 failed")


@pytest.mark.engine
def test_a_real_container_reaches_each_amd_gpu(orch, tmp_path, python_stack):
    if os.geteuid():
        support.missing("only root can make device nodes")
    printed = orch(
        "doctor", "--runtime", "docker", "--arch", "rocm", env=Sysroot(tmp_path / "root").amd_gpus().env
    )
    assert "A container ran on each device, and saw that one alone." in printed.stdout


def test_a_rootless_engine_that_drops_the_group_of_a_device_is_refused(tmp_path, monkeypatch):
    gpus = Sysroot(tmp_path).amd_gpus(count=1)
    monkeypatch.setenv("ORCH_SYSROOT", str(gpus.folder))
    machine, answers = survey("rocm"), ok("engine", "Docker answers.")
    for name in ("getuid", "getgid"):
        monkeypatch.setattr(os, name, lambda: 54321)

    def obstacle(**info):
        monkeypatch.setattr(
            engine_checks,
            "local_engine",
            lambda _: engine_checks.LocalEngine(answers, EngineInfo.parse(info)),
        )
        return engine_checks.obstacle("docker", machine)

    rootless = {"security": {"rootless": True}}
    assert obstacle(host={**rootless, "ociRuntime": {"name": "crun"}}) is None
    assert "Podman without crun" in obstacle(host={**rootless, "ociRuntime": {"name": "runc"}})
    assert obstacle(SecurityOptions=["name=seccomp"]) is None
    assert f"Docker can't open {tmp_path}/dev/kfd" in obstacle(SecurityOptions=["name=rootless"])
    for file in (tmp_path / "dev/kfd", tmp_path / "dev/dri/renderD128"):
        file.chmod(0o666)
    assert obstacle(SecurityOptions=["name=rootless"]) is None


@pytest.mark.parametrize(
    ("info", "setting"),
    [
        ({"host": {"security": {"rootless": True}}, "store": {"graphDriverName": "vfs"}}, ["storage.conf."]),
        ({"Driver": "vfs"}, ["daemon.json."]),
        ({"Driver": "overlay2"}, []),
    ],
)
def test_an_engine_that_copies_every_layer_gets_a_warning(tmp_path, monkeypatch, info, setting):
    monkeypatch.setattr(
        engine_checks,
        "local_engine",
        lambda _runtime: engine_checks.LocalEngine(ok("engine", "It answers."), EngineInfo.parse(info)),
    )

    findings = check_this_machine(Workspace(tmp_path), survey("cpu"), "docker", None)

    assert [finding.remedy.split()[-1] for finding in findings if "vfs" in finding.detail] == setting


def test_the_disk_that_counts_is_containerds_where_docker_keeps_its_images_there(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_SYSROOT", str(tmp_path))
    classic = {"DockerRootDir": "/big/docker", "Containerd": {"Address": "/run/containerd/containerd.sock"}}
    newer = classic | {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
    rootless = newer | {"Containerd": {"Address": "/run/user/1000/docker/containerd/containerd.sock"}}

    def storage(info):
        return engine_checks.LocalEngine(ok("engine", "Docker answers."), EngineInfo.parse(info)).storage

    assert [*map(storage, (classic, newer, rootless))] == [
        "/big/docker",
        "/var/lib/containerd",
        "/big/docker",
    ]
    Sysroot(tmp_path).write("/etc/containerd", {"config.toml": 'root = "/big/containerd"'})
    assert storage(newer) == "/big/containerd"


def test_every_problem_shows_in_one_visit(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=1)
    gpus.fail(nvidia.DRIVER_NOT_LOADED)
    driver, engine = problems(orch, "--runtime", "podman", env=gpus.env | {"PATH": str(tmp_path)})
    assert driver.startswith("driver: There is an NVIDIA GPU at 0000:1a:00.0, but no driver answers")
    assert engine == "engine: Podman is not installed."


@pytest.mark.slow
def test_an_old_driver_gets_an_older_stack_unless_the_new_one_is_demanded(orch, tmp_path):
    env = NvidiaMachine(tmp_path / "gpus", count=1, driver="550.54.15").env
    assert "runs the cu126 stack" in orch("doctor", "--quick", "--runtime", "venv", env=env).stdout
    assert problems(orch, "--runtime", "venv", "--arch", "cuda:cu130", env=env) == [
        "driver: The cu130 stack needs driver 580 or later, not 550.54.15."
    ]


def test_a_busy_gpu_and_an_unknown_one_are_warnings(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=2)
    gpus.set(0, name="NVIDIA Of Next Year")
    gpus.set(1, processes=2, used_mib=30000, utilization=98)
    printed = orch("doctor", "--runtime", "host", env=gpus.env).stdout
    assert "GPU 1 is busy: 2 other processes, 30,000 MiB in use, 98% utilization. Stop" in printed
    assert "NVIDIA Of Next Year has no datasheet peak" in printed
    assert "A process ran on each device, and saw that one alone." in printed
    assert all(uuid in printed for uuid in gpus.uuids)


@pytest.mark.slow
def test_a_mask_that_does_not_hold_is_caught(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=2)
    (gpus.folder / "cuda_sees").write_text(gpus.uuids[0])
    assert problems(orch, "--runtime", "host", env=gpus.env) == [
        f"passthrough: A process on GPU 1 failed: it saw {gpus.uuids[0][4:]} in its place."
    ]
    (gpus.folder / "cuda_sees").write_text(",".join(gpus.uuids))
    assert "GPU 0, GPU 1 failed: CUDA sees 2 devices" in problems(orch, "--runtime", "host", env=gpus.env)[0]


def test_little_disk_warns_and_almost_none_stops_the_run(tmp_path, monkeypatch, capsys):
    def preflight(free_gib):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gib * GIB))
        context = Context(Workspace(tmp_path), Progress())
        with connect(ClusterOptions(arch="cpu", runtime="venv"), context) as cluster:
            cluster.preflight(context.progress)

    preflight(100)
    assert capsys.readouterr().err == ""
    preflight(3)
    assert "has 3.0 GiB free, and a run can need 15" in capsys.readouterr().err
    with pytest.raises(NotReadyError, match=r"too little disk.*102 MiB free.*--base"):
        preflight(0.1)


def test_a_card_on_the_bus_that_nvml_lacks_is_a_problem(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=3)
    gpus.plug_in(3)
    assert problems(orch, "--runtime", "host", env=gpus.env) == [
        "driver: The NVIDIA GPU at 0000:4a:00.0 is lost: its driver does not offer it."
    ]


@pytest.mark.parametrize("fields", [{"fabric_state": nvidia.FABRIC_IN_PROGRESS}, {"fabric_status": 23}, None])
def test_fabric_manager_is_named_when_it_is_down(orch, tmp_path, fields):
    """Cover GPUs before Hopper too, where NVML has no fabric state and only CUDA's error tells."""
    gpus = NvidiaMachine(tmp_path / "gpus", count=1, **(fields or {"fabric_state": None}))
    (gpus.folder / "cuda_error").write_text("802")
    printed = orch("doctor", "--runtime", "host", *["--quick"] * bool(fields), env=gpus.env, code=3).stdout
    assert "nvidia-fabricmanager" in printed
    assert ("error 802" if fields is None else "The NVSwitch fabric lacks GPU 0") in printed


def test_a_pods_probe_opens_its_own_device_whatever_the_controller_has(tmp_path, monkeypatch):
    controller = Sysroot(tmp_path / "root")
    controller.amd_gpus(1)
    for name, value in controller.env.items():
        monkeypatch.setenv(name, value)
    card = Device(arch="rocm", index=1, id="b", name="MI300X", device_file="/dev/dri/renderD136")
    pod = SimpleNamespace(name="n1", capabilities=Capabilities(remote=True))

    launch = doctor._probe(SimpleNamespace(first=pod, runtime="kubernetes"), None, card, tmp_path / "probe")

    assert launch.job.args["files"] == ["/dev/dri/renderD136"]
