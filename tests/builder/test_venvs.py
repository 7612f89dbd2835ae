import json
import subprocess
from pathlib import Path

import pytest

from orchestrator.builder import prune
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.images.recipe import wheels_sha256
from orchestrator.builder.stacks import Wheels
from orchestrator.builder.venvs import VenvProvider
from orchestrator.catalog.catalog import Catalog
from orchestrator.errors import BuildError
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions, Target
from orchestrator.terminal import Progress
from tests import support
from tests.builder.services import add_torch, add_wheel, files_of, serving
from tests.engines import STEADY, python_workload

pytestmark = pytest.mark.slow

NO_LOCKS = """
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int file, int operation) {
    char link[64], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    readlink(link, path, sizeof path - 1);
    return strstr(path, "/lustre/") ? (errno = ERROR, -1) : syscall(SYS_flock, file, operation);
}
"""


@pytest.fixture
def options(orch, mine, tmp_path):
    orch.base = tmp_path / "a base, with: signs"
    return ["--runtime", "venv", "--arch", "cpu", "--workloads", mine]


def torch_workload(mine, name, requirements):
    files = {"workload.yaml": f"benchmarks: {{{name}: {{}}}}", "main.py": "", "requirements.in": requirements}
    return support.write_files(mine / name, files)


def test_a_workload_with_loose_requirements_runs_with_them_and_nothing_of_the_host(
    orch, options, index, mine
):
    orch.base = orch.cwd / "a base=, without a colon"  # which PATH could not hold
    add_wheel(index.folder, "alpha", "1.0", script="alpha-tool")
    checks = """
    import importlib.util, subprocess, alpha, orchestrator.harness
    assert subprocess.check_output(["alpha-tool"]) == b"1.0\\n"
    assert not importlib.util.find_spec("pydantic")
    """
    folder = python_workload(mine, "job", checks + STEADY, **{"requirements.in": "alpha"})
    ran = orch("run", *options, "--select", "job", "--outdir", "out")

    environment = json.loads((orch.cwd / "out/env.json").read_text())["environments"]["job"]
    assert environment["packages"] == {"alpha": "1.0"}
    assert "no hashed lock" in environment["notes"][0] and "no hashed lock" in ran.stderr
    assert not (folder / "requirements.txt").exists()


def test_workloads_share_a_stack_and_an_edit_installs_nothing(orch, options, index, mine, monkeypatch):
    add_torch(index.folder / "whl/cpu", "cpu")
    add_wheel(index.folder, "alpha", "1.0", requires=["torch"])
    one, _ = (torch_workload(mine, name, "alpha") for name in ("one", "two"))

    def build():
        result = orch("build", *options, "--select", "one,two", "--json")
        return result.stderr, json.loads(result.stdout)["environments"]["one"]

    said, first = build()
    assert said.count("installing the torch-cpu stack\n") == said.count("installing libraries\n") == 1
    (one / "main.py").write_text("import alpha, torch")
    said, second = build()
    assert "installing" not in said and said.count("adding the code") == 1

    monkeypatch.setattr(prune, "ENGINES", ())
    assert list(prune.remove(Workspace(orch.base), [])) == [first["reference"]]
    subprocess.run([second["python"], "main.py"], cwd=second["workdir"], check=True)
    assert subprocess.check_output([second["python"], "-IB", "-c", support.IS_COMPILED]) == b"True\n"
    assert list(prune.remove(Workspace(orch.base), [], everything=True))
    assert not Path(second["reference"]).exists()


def test_a_library_that_needs_another_torch_is_refused(orch, options, index, mine):
    add_torch(index.folder / "whl/cpu", "cpu")
    add_wheel(index.folder, "alpha", "1.0", requires=["torch<2.5"])
    torch_workload(mine, "job", "alpha")
    refusal = orch("build", *options, "--select", "job", code=1).stderr
    assert "alpha 1.0 needs torch<2.5, but there is 2.13.0+cpu" in refusal


def test_a_wheel_that_differs_from_its_lock_is_refused(orch, options, index, mine):
    add_wheel(index.folder, "alpha", "1.0")
    python_workload(mine, "job", **{"requirements.txt": f"alpha==1.0 --hash=sha256:{'0' * 64}"})
    assert "Hash mismatch" in orch("build", *options, "--select", "job", code=1).stderr


def test_a_wheel_in_the_workloads_folder_is_installed(orch, options, index, mine):
    folder = python_workload(mine, "job", **{"requirements.in": "./own/own-3.0-py3-none-any.whl"})
    add_wheel(folder, "own", "3.0")
    orch("lock", folder)
    built = json.loads(orch("build", *options, "--select", "job", "--json").stdout)
    assert built["environments"]["job"]["packages"] == {"own": "3.0"}


@pytest.mark.parametrize("source", ["--extra-index-url {url}/private", "--find-links wheels/own"])
def test_a_workloads_own_package_source_is_used_but_not_locked(orch, options, index, mine, source):
    folder = python_workload(mine, "job", **{"requirements.in": source.format(url=index.url) + "\nown"})
    add_wheel(index.folder / "private", "own", "3.0")
    add_wheel(folder / "wheels", "own", "3.0")
    orch("lock", folder)
    assert index.url not in (folder / "requirements.txt").read_text()
    built = json.loads(orch("build", *options, "--select", "job", "--json").stdout)
    assert built["environments"]["job"]["packages"] == {"own": "3.0"}


def test_the_host_runtime_says_how_this_python_departs_from_the_requirements(orch, mine):
    python_workload(mine, "job", **{"requirements.in": "click\nabsent\npytest==1.0\n"})
    built = orch(
        "build", "--runtime", "host", "--arch", "cpu", "--workloads", mine, "--select", "job", "--json"
    )
    (note,) = json.loads(built.stdout)["environments"]["job"]["notes"]
    assert note.endswith(f": absent is missing, pytest {pytest.__version__}.")


def test_a_build_writes_nothing_outside_the_base_and_leaves_no_password_for_others(
    orch, options, mine, tmp_path
):
    add_wheel(tmp_path / "index", "alpha", "1.0")
    wheel = add_wheel(tmp_path / "index", "beta", "1.0")
    (home := tmp_path / "home").mkdir()
    with serving(files_of(tmp_path / "index", "me:Tr0ub4dor")) as address:
        url = f"http://me:Tr0ub4dor@{address}"
        python_workload(mine, "job", **{"requirements.in": f"alpha\nbeta @ {url}/beta/{wheel.name}"})
        homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), str(home))
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("UV_CACHE_DIR", raising=False)
            built = orch(
                "build", *options, "--select", "job", "--json", env={"UV_DEFAULT_INDEX": url, **homes}
            )
    assert not list(home.iterdir()) and "Tr0ub4dor" not in built.stdout + built.stderr
    holders = [path for path in orch.base.rglob("*") if path.is_file() and b"Tr0ub4dor" in path.read_bytes()]
    assert [(path.parent.name, path.stat().st_mode & 0o077) for path in holders] == [("locks", 0)]


def test_only_torchs_own_packages_come_from_its_index(orch, options, index, mine):
    add_torch(index.folder / "whl/rocm7.2", "rocm7.2", requires=["sympy"], hip="7.2")
    add_wheel(index.folder / "whl/rocm7.2", "sympy", "2.0")
    add_wheel(index.folder, "sympy", "1.0")
    torch_workload(mine, "job", "")
    built = json.loads(orch("build", *options, "--arch", "rocm", "--select", "job", "--json").stdout)
    packages = built["environments"]["job"]["packages"]
    assert (packages["sympy"], packages["triton-rocm"]) == ("1.0", "3.7.1")


def test_an_index_whose_files_are_refused_gives_way_to_pypi_or_is_named(index, mine, tmp_path, monkeypatch):
    add_wheel(index.folder, "torch", "2.13.0", files={"torch/version.py": "cuda = '13.0'"})
    (tmp_path / "lock.txt").write_text("torch==2.13.0")
    monkeypatch.setattr(Wheels, "lock_file", property(lambda self: self.lock and tmp_path / "lock.txt"))
    monkeypatch.setattr(
        "orchestrator.builder.venvs.wheels_sha256", wheels_sha256.__wrapped__
    )  # with no cache
    workload = Catalog.load([str(torch_workload(mine, "job", ""))]).entries["job"].workload

    def build(**target):
        cache = BuildCache(Workspace(tmp_path / "base"), Progress())
        return VenvProvider(Target(**target), BuildOptions(), cache).provide(workload)

    with serving(files_of(index.folder, "needs:a-login")) as closed:
        for local in ("cpu", "cu129"):
            add_torch(index.folder / "whl" / local, local)
            for wheel in index.folder.glob(f"whl/{local}/*/*.whl"):
                link = f"http://{closed}/{wheel.relative_to(index.folder)}"
                wheel.with_name("index.html").write_text(f'<a href="{link}">{wheel.name}</a>')
        built = build(arch="cpu")
        assert built.packages["torch"] == "2.13.0" and "PyPI's build" in built.notes[0]
        with pytest.raises(BuildError, match=r"download-r2\.pytorch\.org"):
            build(arch="cuda", variant="cu129")


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK"])
def test_a_base_on_a_file_system_with_no_locks_builds_and_runs(orch, options, index, mine, tmp_path, error):
    (source := tmp_path / "nolocks.c").write_text(NO_LOCKS.replace("ERROR", error))
    subprocess.run(
        [support.program("gcc"), "-shared", "-fPIC", "-o", tmp_path / "nolocks.so", source], check=True
    )
    orch.base = tmp_path / "lustre"
    add_wheel(index.folder, "alpha", "1.0")
    python_workload(mine, "job", **{"requirements.in": "alpha"})
    orch("run", *options, "--select", "job", env={"LD_PRELOAD": str(tmp_path / "nolocks.so")})
