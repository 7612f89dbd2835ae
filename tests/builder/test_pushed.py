"""A cluster's nodes pull by the digest that the engine reports as it pushes."""

import hashlib
import subprocess
from http.client import HTTPConnection

import pytest

from orchestrator.builder import providers
from orchestrator.catalog.catalog import load_workload
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions, Target
from orchestrator.terminal import Progress
from tests.tool_images import tool_workloads

MANIFESTS = "application/vnd.docker.distribution.manifest.v2+json,application/vnd.oci.image.manifest.v1+json"


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_the_registry_has_an_image_under_the_digest_that_pods_name(
    engine, request, registry, stream_image, tmp_path, monkeypatch
):
    if engine == "podman":
        subprocess.run(["docker", "save", "--output", tmp_path / "image.tar", stream_image], check=True)
        request.getfixturevalue("podman")("load", "--input", tmp_path / "image.tar")
        (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n')
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
    monkeypatch.setattr("orchestrator.builder.images.pushed.building_engine", lambda: engine)
    options = BuildOptions(registry=f"{registry}/{engine}")
    builder = providers.provider("kubernetes", Target(arch="cpu"), options, Workspace(tmp_path), Progress())
    pushed = builder.provide(load_workload(tool_workloads(tmp_path, stream_image) / "stream")).pushed_as

    name, digest = pushed.removeprefix(registry).split("@")
    (connection := HTTPConnection(registry)).request(
        "GET", f"/v2{name}/manifests/{digest}", None, {"Accept": MANIFESTS}
    )
    assert digest == f"sha256:{hashlib.sha256(connection.getresponse().read()).hexdigest()}"
    connection.close()
