"""Images that orch didn't build: `orch new --image`, and their ways to other machines."""

import json
import secrets
import subprocess

import pytest

from orchestrator.builder import prune
from orchestrator.builder.oci.engine import Engine
from orchestrator.catalog.catalog import load_workload
from tests.support import write_files
from tests.tool_images import STREAM, import_image

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent"}


@pytest.fixture
def build(orch, mine):
    def build(image, *options, base="base", **settings):
        write_files(mine, {"foreign/workload.yaml": STREAM.format(image=image)})
        where = ("--arch", "cpu", "--workloads", mine, "--select", "triad", "--base", base)
        return json.loads(orch("build", "--json", *where, *options, **settings).stdout)["environments"][
            "foreign"
        ]

    return build


def test_an_image_keeps_its_digest_by_every_route(
    build, docker, apptainer, registry, triad_program, tmp_path
):
    name = import_image(f"{registry}/tool:{secrets.token_hex(4)}", {secrets.token_hex(4): triad_program})
    subprocess.run(["docker", "push", name], check=True, capture_output=True)
    made = build(name, "--runtime", "docker", "--save", "all.tar", "--registry", f"{registry}/site", "--push")
    sif = ("--runtime", "apptainer")
    found = [build(name, *sif, base="from its own registry", env=NO_ENGINE)]

    # The receiving site has another image under that name, in its engine and in the registry.
    for tag in docker.images.get(name).tags:
        docker.api.remove_image(tag)
    subprocess.run(
        ["docker", "push", import_image(name, {"other": triad_program})], check=True, capture_output=True
    )
    for number, source in enumerate(
        [("--image-archive", tmp_path / "all.tar"), ("--registry", f"{registry}/site")]
    ):
        found.append(build(name, *sif, *source, base=f"base{number}", env=NO_ENGINE))
        found.append(build(name, "--runtime", "docker", *source))
        for tag in docker.images.get(found[-1]["reference"]).tags:
            docker.api.remove_image(tag)
    found.append(build(name, *sif, base="base0", env=NO_ENGINE))  # converted before, so no registry is asked
    assert {each["image_digest"] for each in found} == {made["image_digest"]}

    other = build(name, "--runtime", "docker")
    assert other["image_digest"] != made["image_digest"]
    tags = prune._foreign_tags(Engine("docker"), keep_newest=False)
    assert other["reference"] in tags and name not in tags, (
        "cleaning removes orch's tags, and never the user's"
    )
    for tag in (other["reference"], name):
        docker.api.remove_image(tag)


@pytest.mark.slow
def test_new_writes_a_workload_with_the_command_that_was_given(orch, tmp_path):
    orch(
        "new",
        "hpl",
        "--image",
        "docker://example.org/hpc:24.9",
        "--",
        "/hpl.sh",
        "--dat",
        'a: "b" $c',
        "1.10",
    )
    workload = load_workload(tmp_path / "hpl")
    assert (workload.image, workload.command) == (
        "example.org/hpc:24.9",
        ("/hpl.sh", "--dat", 'a: "b" $c', "1.10"),
    )
    assert workload.benchmarks["hpl"].tool.sources["result"].pattern
    for wrong in (["--image", "a", "--stack", "python"], ["--image", "bob:pw@host/a"], ["one", "two"], []):
        orch("new", *wrong, code=2)


def test_new_takes_the_name_and_the_command_from_the_image(orch, tmp_path, stream_image):
    orch("new", "--image", stream_image)
    assert load_workload(tmp_path / "stream").command == ("/stream",)
