import pytest

from tests.execution.runs import Runs


@pytest.fixture
def on_host(orch, tmp_path):
    return Runs(orch, "host", tmp_path / "run")


@pytest.fixture
def in_docker(orch, tmp_path, docker, python_stack):
    return Runs(orch, "docker", tmp_path / "run", docker)


@pytest.fixture
def in_podman(orch, tmp_path, podman):
    return Runs(orch, "podman", tmp_path / "run")


@pytest.fixture
def in_apptainer(orch, tmp_path, python_stack, apptainer):
    return Runs(orch, "apptainer", tmp_path / "run")


@pytest.fixture(params=["on_host", pytest.param("in_docker", marks=pytest.mark.engine)])
def runs(request):
    return request.getfixturevalue(request.param)
