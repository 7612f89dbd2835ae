"""Puts each test in exactly one tier, which `pytest -m TIER` selects.

A test is fast unless a marker or one of its fixtures says otherwise, so none can be left out of every tier.
Fast tests run with the engines hidden, so one that needs an engine fails until it says so.
"""

import os

import pytest

from tests.support import REFUSAL

TIER_OF_MARKER = {
    "gpu": "gpu",
    "cuda_standin": "cuda_standin",
    "kubernetes": "kubernetes",
    "stack": "images",
    "catalog": "images",
    "engine": "integration",
    "slow": "integration",
}
"""The first that a test has decides."""
SERVICE_FIXTURES = {"docker", "podman", "apptainer", "registry", "hosts", "slurm", "browser"}
SERVICE_PROGRAMS = {"docker", "dockerd", "podman", "apptainer", "ssh", "sshd", "sbatch", "srun", "chromium"}


def tier(item):
    markers = {marker.name for marker in item.iter_markers()}
    by_fixtures = "integration" if SERVICE_FIXTURES.intersection(item.fixturenames) else "fast"
    return next((name for marker, name in TIER_OF_MARKER.items() if marker in markers), by_fixtures)


def pytest_configure(config):
    for name in ("fast", "integration", "images"):
        config.addinivalue_line("markers", f"{name}: a tier, which tests/tiers.py assigns")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.get_closest_marker, ("fast", "integration", "images"))):
            raise pytest.UsageError(f"{item.nodeid} names its tier. Use one of {', '.join(TIER_OF_MARKER)}.")
        item.add_marker(tier(item))
        if tier(item) == "images" and "docker" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("images"))  # two workers would each build the torch stack
    # Workers take whole files in this order. With the quick ones last, none is left to finish alone.
    long_files = {item.path for item in items if tier(item) == "integration"}
    items.sort(key=lambda item: item.path not in long_files)


@pytest.fixture(scope="session")
def _refusing_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-engines")
    for name in SERVICE_PROGRAMS:
        (folder / name).write_text(f"#!/bin/sh\necho '{REFUSAL.format(name)}' >&2\nexit 1\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def _no_engine_in_a_fast_test(request, monkeypatch, _refusing_programs):
    is_fast = tier(request.node) == "fast"
    if is_fast:
        monkeypatch.setenv("ORCH_TEST_REFUSED", " ".join(SERVICE_PROGRAMS))
        monkeypatch.setenv("PATH", str(_refusing_programs), prepend=os.pathsep)
        monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/a-fast-test-may-not-use-docker")
    yield
    # `request.getfixturevalue` can ask for a fixture that collection didn't see.
    if is_fast and (used := SERVICE_FIXTURES.intersection(request.fixturenames)):
        pytest.fail(REFUSAL.format(", ".join(sorted(used))))
