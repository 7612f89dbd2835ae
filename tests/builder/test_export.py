"""The same image by way of a registry or an archive, under Docker, Podman and Apptainer."""

import json
import os
import shutil

import pytest

from tests import support
from tests.builder.services import add_wheel
from tests.engines import STEADY, python_workload
from tests.standins.nvidia import NvidiaMachine

pytestmark = pytest.mark.engine

ISOLATED = """
    import os, socket, alpha
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.environ["WORDS"] == "a,b $(c)" and "STRAY" not in os.environ
    assert not os.path.exists(os.environ["OUTSIDE"])
"""
# As the harness does when its framework finds no GPU.
ON_THE_CPU = """
    import json, os
    with open(os.environ["ORCH_RESULTS"] + "/facts.json", "w") as facts:
        json.dump({"devices": [{"arch": "cpu", "name": "CPU", "id": "cpu0"}]}, facts)
"""


@pytest.fixture
def workloads(orch, index, mine, docker, python_stack):
    add_wheel(index.folder, "alpha", "1.0")
    orch("lock", python_workload(mine, "shipped", ISOLATED + STEADY, **{"requirements.in": "alpha"}))
    python_workload(mine, "sibling")
    shutil.copy(mine / "shipped/requirements.txt", mine / "sibling")
    yield ["--arch", "cpu", "--workloads", mine, "--select", "shipped,sibling"]
    for image in docker.images.list("orch/shipped") + docker.images.list("orch/sibling"):
        docker.images.remove(image.tags[0])


@pytest.fixture
def run(orch, workloads, tmp_path):
    def run(name, *options, env=None):
        variables = ["--env", "WORDS=a,b $(c)", "--public-env", f"OUTSIDE={tmp_path}"]
        env = {"STRAY": "1", "APPTAINERENV_STRAY": "1", **(env or {})}
        folder = tmp_path / f"{name}, with: signs"
        said = orch(
            "run", *workloads, *variables, *options, "--base", folder, "--outdir", folder / "out", env=env
        )
        rates = [
            benchmark["perf"]
            for benchmark in json.loads((folder / "out/summary.json").read_text())["benchmarks"]
        ]
        assert rates == pytest.approx([1000, 1000])
        return json.loads((folder / "out/env.json").read_text())["environments"], said.stderr

    return run


@pytest.fixture
def no_engine(apptainer, tmp_path):
    support.write_files(tmp_path / "bin", {"podman": "#!/bin/sh\nexit 127"})
    (tmp_path / "bin/podman").chmod(0o755)
    return {"DOCKER_HOST": f"unix://{tmp_path}/none", "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}


def test_pushed_images_are_pulled_by_docker_and_by_apptainer_alone(
    orch, docker, workloads, run, registry, no_engine
):
    where = ["--registry", f"{registry}/team"]
    pushed = json.loads(orch("build", *workloads, "--runtime", "docker", *where, "--push", "--json").stdout)
    sent = pushed["environments"]["shipped"]
    assert sent["reference"] == f"{registry}/team/shipped:python-cpu-{sent['content_hash']}"
    docker.images.remove(f"orch/shipped:python-cpu-{sent['content_hash']}")

    pulled, said = run("docker", "--runtime", "docker", *where)
    assert pulled["shipped"]["image_id"] == sent["image_id"] and "adding the code" not in said

    converted, said = run("apptainer", "--runtime", "apptainer", *where, env=no_engine)
    assert converted["shipped"]["layers"] == sent["layers"]
    assert converted["shipped"]["reference"] == converted["sibling"]["reference"]
    assert said.count("stack for Apptainer\n") == 1  # a slow step is named again, with its time


def test_saved_images_run_under_podman_and_under_apptainer_alone(
    orch, workloads, run, podman, no_engine, mine
):
    built = json.loads(
        orch("build", *workloads, "--runtime", "docker", "--save", "images.tar", "--json").stdout
    )
    for runtime, env in (("podman", {}), ("apptainer", no_engine)):
        ran, said = run(runtime, "--runtime", runtime, "--image-archive", "images.tar", env=env)
        assert ran["shipped"]["layers"] == built["environments"]["shipped"]["layers"]
        assert "adding the code" not in said

    (mine / "sibling/main.py").write_text("print('edited')")
    options = [*workloads, "--runtime", "apptainer", "--image-archive", "images.tar", "--select", "sibling"]
    assert "has no orch/sibling" in orch("build", *options, env=no_engine, code=1).stderr


@pytest.mark.parametrize(
    ("runtime", "code", "said"), [("podman", 3, "CDI"), ("apptainer", 1, "ran on the CPU")]
)
def test_a_gpu_request_that_the_runtime_would_drop_is_caught(
    runtime, code, said, request, orch, python_stack, mine, tmp_path
):
    request.getfixturevalue(runtime)
    python_workload(mine, "dropped", ON_THE_CPU + STEADY)
    options = ["--runtime", runtime, "--workloads", mine, "--select", "dropped", "--outdir", "out"]
    result = orch("run", *options, env=NvidiaMachine(tmp_path / "gpus", count=1).env, code=code)
    assert said in result.stderr and "PASS" not in result.stdout
