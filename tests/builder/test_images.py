import json
import os
import signal
import subprocess
import sys
import time

import pytest

from orchestrator.builder.oci.engine import Engine
from orchestrator.builder.prune import stale_images
from orchestrator.catalog.catalog import load_workload
from orchestrator.paths import Workspace
from tests import support
from tests.builder.conftest import Family
from tests.builder.services import add_wheel
from tests.engines import python_workload

pytestmark = pytest.mark.engine


def test_only_what_changed_is_built_and_nothing_is_left_dangling(build, family, index, mine, inside):
    add_wheel(index.folder, "alpha", "1.0", script="alpha-tool")
    folder = python_workload(mine, "job", "print('first')", **{"requirements.in": "alpha"})
    first = build("job").environments["job"]
    assert first["reference"] == f"orch/job:python-cpu-{first['content_hash']}"
    assert (first["packages"], first["base_image"]) == ({"alpha": "1.0"}, family.base)
    assert inside(first["reference"], "alpha-tool") == "1.0\n"

    tags = family.tags()
    assert build("job").environments["job"] == first
    assert family.tags() == tags

    (folder / "main.py").write_text("import alpha, orchestrator.harness; print('second')")
    support.write_files(mine, {"config.json": '{"credsStore": "a-helper-that-is-not-installed"}'})
    edited = build("job", env={"DOCKER_CONFIG": str(mine)})
    second = edited.environments["job"]
    assert "installing" not in edited.stderr
    assert second["layers"][:-1] == first["layers"][:-1]
    assert inside(second["reference"], "python", "main.py") == "second\n"
    assert inside(second["reference"], "python", "-B", "-c", support.IS_COMPILED) == "True\n"
    assert not family.leftovers()


def test_a_broken_image_does_not_stop_the_rest(build, family, index, mine, orch):
    add_wheel(index.folder, "needy", "1.0", requires=["absent"])
    wheel = add_wheel(index.folder, "other", "1.0")
    python_workload(mine, "a-unknown", **{"requirements.in": "absent"})
    python_workload(mine, "b-unmet", **{"requirements.in": "needy"})
    orch("lock", python_workload(mine, "c-fine", **{"requirements.in": wheel.parent.name}))
    digest = subprocess.check_output(["sha256sum", *index.folder.glob("needy/*")], text=True)[:64]
    (mine / "b-unmet/requirements.txt").write_text(f"needy==1.0 --hash=sha256:{digest}")

    result = build("a-unknown,b-unmet,c-fine", code=1)
    assert list(result.environments) == ["c-fine"]
    assert "needy 1.0 needs absent, which is missing" in result.errors["b-unmet"]
    log = orch.base / "logs/build-a-unknown-python-cpu.log"
    assert str(log) in result.errors["a-unknown"] and "absent" in log.read_text()
    assert not family.leftovers()


# Like a package with C code, it makes a wheel for the machine that builds it, and notes which that was.
BACKEND = """
    import os, platform, zipfile
    def build_wheel(folder, *_, **__):
        tag = "py3-none-linux_" + platform.machine()
        with zipfile.ZipFile(f"{folder}/native-1-{tag}.whl", "w") as wheel:
            wheel.writestr("native.py", f"print({os.path.exists('/opt/workload')})")
            wheel.writestr("native-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: native\\nVersion: 1")
            wheel.writestr("native-1.dist-info/WHEEL", f"Wheel-Version: 1.0\\nTag: {tag}")
            wheel.writestr("native-1.dist-info/RECORD", "")
        return f"native-1-{tag}.whl"
"""
PROJECT = """
    project = {name = "native", version = "1"}
    build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
"""


def test_a_library_with_no_wheel_is_compiled_on_its_stack_and_not_on_the_host(
    build, family, index, mine, inside
):
    add_wheel(index.folder, "alpha", "1.0")
    files = {
        "requirements.in": "./native\nalpha",
        "native/backend.py": BACKEND,
        "native/pyproject.toml": PROJECT,
    }
    python_workload(mine, "compiled", **files)
    built = build("compiled").environments["compiled"]
    assert inside(built["reference"], "python", "-c", "import alpha, native") == "True\n"
    assert not family.leftovers()


def test_an_image_of_another_arch_under_our_tag_is_refused(build, docker, mine):
    python_workload(mine, "retagged")
    ours = build("retagged").environments["retagged"]["reference"]
    other = build("retagged", "--arch", "rocm").environments["retagged"]["reference"]
    docker.api.remove_image(ours)
    docker.api.tag(other, *ours.split(":"))
    assert "was built for rocm on linux/" in build("retagged", code=1).errors["retagged"]


def test_a_base_for_another_cpu_is_refused(build, mine):
    python_workload(mine, "job")
    other = "amd64" if os.uname().machine == "aarch64" else "arm64"
    assert f"not for linux/{other}" in build("job", "--platform", other, code=1).errors["job"]


def test_two_builds_at_once_make_one_image(orch, build_options, family, mine, tmp_path):
    python_workload(mine, "raced")
    bases = [orch.base, orch.base, tmp_path / "another-base"]
    builds = [orch.start("build", "--json", *build_options, "--select", "raced", "--base", b) for b in bases]
    outputs = [process.communicate() for process in builds]
    assert [process.returncode for process in builds] == [0, 0, 0], outputs
    assert len({json.loads(stdout)["environments"]["raced"]["reference"] for stdout, _ in outputs}) == 1
    assert not family.leftovers()


@pytest.fixture(scope="module")
def stalled(docker, python_stack):
    script = r"#!/bin/sh\necho stalled; sleep 200; echo woke; exit 1"
    made = Family(docker, python_stack, f"RUN printf '{script}' > /usr/bin/apt-get")
    yield made
    made.remove()


@pytest.mark.parametrize(
    ("runtime", "number"), [("docker", signal.SIGINT), ("docker", signal.SIGHUP), ("podman", signal.SIGTERM)]
)
def test_a_signal_in_a_step_leaves_no_container_image_or_scratch(
    runtime, number, request, orch, stalled, mine
):
    if runtime == "podman":
        request.getfixturevalue("podman")
        stalled.copy_to_podman()
    support.write_files(mine / "job", {"workload.yaml": "benchmarks: {job: {}}", "main.py": ""})
    options = ["--arch", "cuda", "--runtime", runtime, "--base-image", stalled.base]
    log = orch.base / "logs/build-job-torch-cuda-cu130.log"

    def labelled(*listing):
        command = [runtime, *listing, "--all", "--quiet", f"--filter=label={stalled.label}"]
        return set(subprocess.check_output(command).split())  # those of one second come in any order

    before = labelled("images")
    with orch.start("build", *options, "--workloads", mine, "--select", "job") as build:
        while not (log.exists() and "\nstalled" in log.read_text()):
            assert build.poll() is None, build.communicate()
            time.sleep(0.05)
        build.send_signal(number)
        build.communicate()
    assert build.returncode == 128 + number
    assert "woke" not in log.read_text()
    assert labelled("images") == before and not labelled("ps")
    assert not [path for path in (orch.base / "cache/building").iterdir() if path.is_dir()]


def test_an_image_is_stale_once_its_workload_has_changed(orch, docker, python_stack, mine):
    name = f"aging{os.getpid()}"
    folder = python_workload(mine, name)
    options = ["--arch", "cpu", "--runtime", "docker", "--workloads", mine, "--select", name]
    reference = orch("build", *options).stdout.split()[-1]

    def stale(*folders):
        return stale_images(
            Engine("docker"), Workspace(orch.base), [load_workload(folder) for folder in folders]
        )

    try:
        assert reference not in stale(folder)
        (folder / "main.py").write_text("")
        assert reference in stale(folder) and python_stack not in stale(folder)
        assert reference not in stale(), "the newest image of a workload that we don't know stays"
    finally:
        docker.api.remove_image(reference)


def test_clean_removes_a_stale_image_and_keeps_its_stack(orch, podman, mine, tmp_path):
    folder = python_workload(mine, "aging")
    options = ["--arch", "cpu", "--runtime", "podman", "--workloads", mine, "--select", "aging"]
    reference = orch("build", *options).stdout.split()[-1]
    (folder / "main.py").write_text("")
    only_podman = {"DOCKER_HOST": f"unix://{tmp_path}/none"}  # other tests are using Docker's images
    assert reference in orch("clean", "--images", "--workloads", mine, env=only_podman).stdout
    assert "orch/aging" not in podman("images") and "orch-system" in podman("images")


def test_the_current_docker_context_is_obeyed(docker, tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for arguments in (["create", "other", "--docker", f"host=unix://{tmp_path}/none"], ["use", "other"]):
        subprocess.run(["docker", "context", *arguments], check=True, capture_output=True)
    connect = "from orchestrator.builder.oci.connection import connect; connect('docker')"
    attempt = subprocess.run([sys.executable, "-c", connect], capture_output=True, text=True, check=False)
    assert "Docker doesn't answer" in attempt.stderr
