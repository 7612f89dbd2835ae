import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import ROOT


def call(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def from_a_wheel(folder):
    call(find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.stack
@pytest.mark.parametrize(("source", "selection"), [(from_a_wheel, ()), (from_git, ("--select", "name:fp32"))])
def test_installed_outside_the_checkout_it_runs_the_smoke_suite_in_docker(
    orch, docker, tmp_path, source, selection
):
    call(find_uv_bin(), "venv", "--quiet", "--python", sys.executable, tmp_path / "env")
    call(
        find_uv_bin(), "pip", "install", "--quiet", "--python", tmp_path / "env/bin/python", source(tmp_path)
    )
    orch.command = [tmp_path / "env/bin/orch"]

    shown = orch(
        "run", "--config", "smoke", *selection, "--arch", "cpu", "--runtime", "docker", "--outdir", "run"
    )

    count = 1 if selection else 5
    assert f"{count} of {count} passed" in shown.stdout
    commit = call("git", "rev-parse", "HEAD", cwd=ROOT) if source is from_git else None
    assert json.loads((tmp_path / "run/env.json").read_text())["orch_commit"] == commit


def test_help_imports_nothing_heavy():
    probe = "from orchestrator.cli.main import orch, sys; orch(['-h'], standalone_mode=False); print(*sys.modules)"

    loaded = set(call(sys.executable, "-c", probe).split())

    assert "orchestrator.cli.main" in loaded
    assert not loaded & {"pydantic", "pandas", "docker", "jinja2", "yaml", "rich"}


def test_a_mistyped_command_gets_the_nearest_and_no_traceback(orch):
    assert orch("biuld", code=2).stderr == "Error: There is no command 'biuld'. Did you mean build?\n"
