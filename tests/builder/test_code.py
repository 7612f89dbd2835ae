"""What runs is the code that the fingerprint hashed, in every runtime."""

import json
import shutil
import uuid
from pathlib import Path

import pytest

from orchestrator.builder import prefix, providers, prune
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.code import require_programs
from orchestrator.builder.foreign import supervisor
from orchestrator.builder.stacks import choose_target
from orchestrator.catalog.catalog import load_workload
from orchestrator.errors import BuildError
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions
from orchestrator.terminal import Progress
from tests.engines import STEADY, python_workload
from tests.support import write_files

CONTAINERS = [pytest.param(runtime, marks=pytest.mark.engine) for runtime in ("docker", "apptainer")]


@pytest.fixture
def provide(request, tmp_path):
    def provide(runtime, workload):
        options = BuildOptions()
        if runtime in ("docker", "apptainer"):
            options = BuildOptions(base_image=request.getfixturevalue("family").base)
        target = choose_target("cpu", None, None)
        return providers.provider(runtime, target, options, Workspace(tmp_path / "base"), Progress()).provide(
            workload
        )

    return provide


@pytest.mark.parametrize("runtime", ["host", "venv", *CONTAINERS])
def test_a_workload_without_its_program_fails_to_build(provide, mine, runtime):
    (python_workload(mine, "job") / "main.py").rename(mine / "job/train.py")
    with pytest.raises(BuildError, match=r"job runs `python main.py`, but has no main.py"):
        provide(runtime, load_workload(mine / "job"))


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("python -u src/absent.py", "has no src/absent.py"),
        ("python3 absent", "has no absent"),
        ("torchrun --standalone absent.py", "has no absent.py"),
        ("./absent --fast", "has no ./absent"),
        ("python ../job/../outside.py", "outside the folder"),
        ("./run.sh", "not executable"),
        ("bash ./run.sh", None),
        ("python src", None),
        ("python -X dev src/train.py --save out.py", None),
        ("python -m library --save out.py", None),
        ("sh -c other.sh", None),
        ("python /opt/vendor/bench.py", None),
        ("a-librarys-script.py", None),
    ],
)
@pytest.mark.parametrize("form", ["command: {}", "command: [ls]\ndatasets: {{d: {{command: {}}}}}"])
def test_the_file_that_a_command_names_must_be_there(mine, form, command, complaint):
    definition = form.format(json.dumps(command.split())) + "\nbenchmarks: {job: {}}"
    files = {"workload.yaml": definition, "run.sh": "", "src/train.py": "", "../outside.py": ""}
    workload = load_workload(write_files(mine / "job", files))
    if complaint:
        with pytest.raises(BuildError, match=complaint):
            require_programs(workload)
    else:
        require_programs(workload)


@pytest.mark.parametrize("runtime", ["host", "venv", CONTAINERS[0]])
def test_a_linked_folder_is_copied_with_the_code(provide, request, mine, runtime):
    write_files(mine, {"shared/tools.py": "linked"})
    (python_workload(mine, "job") / "common").symlink_to("../shared")
    built = provide(runtime, load_workload(mine / "job"))
    (mine / "shared/tools.py").write_text("saved later")
    if built.image_id:
        assert request.getfixturevalue("inside")(built.reference, "cat", "common/tools.py") == "linked"
    else:
        assert Path(built.workdir, "common/tools.py").read_text() == "linked"


@pytest.mark.parametrize("runtime", ["host", "venv", CONTAINERS[0]])
@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: path.write_text("new")], ids=["deleted", "saved"]
)
def test_a_save_between_planning_and_building_is_an_error(provide, mine, runtime, change):
    workload = load_workload(python_workload(mine, "job", "planned, and never built"))
    assert workload.code_sha256
    change(mine / "job/main.py")
    with pytest.raises(BuildError, match=r"main.py changed after orch had started"):
        provide(runtime, workload)


@pytest.fixture
def saved_harness(tmp_path, monkeypatch):
    """Point the builder at a copy of the harness that no cache has, and edit the copy once it is hashed."""
    package = shutil.copytree(prefix.PACKAGE, tmp_path / "orch" / prefix.PACKAGE.name)
    for module in (prefix, supervisor):
        monkeypatch.setattr(module, "PACKAGE", package)
    (package / "harness/added.py").write_text(f"# {uuid.uuid4()}")
    prefix.harness_sha256.cache_clear()
    prefix.harness_sha256()
    (package / "harness/added.py").write_text("SAVED = True")
    yield
    prefix.harness_sha256.cache_clear()


@pytest.mark.parametrize("runtime", ["venv", CONTAINERS[0]])
def test_a_harness_saved_between_planning_and_building_is_an_error(provide, mine, runtime, saved_harness):
    with pytest.raises(BuildError, match="harness changed after orch had started"):
        provide(runtime, load_workload(python_workload(mine, "job")))


def test_a_harness_saved_before_the_supervisor_is_copied_is_an_error(tmp_path, saved_harness):
    cache = BuildCache(Workspace(tmp_path / "base"), Progress())
    with pytest.raises(BuildError, match="harness changed after orch had started"):
        supervisor.supervisor_folder(cache)
    assert not list(cache.environments.glob("supervisor-*"))


def test_a_lock_saved_between_planning_and_building_is_an_error(provide, mine):
    workload = load_workload(python_workload(mine, "job", **{"requirements.txt": "a==1 --hash=sha256:00"}))
    assert workload.lock_sha256
    workload.lock.write_text("a==2 --hash=sha256:00")
    with pytest.raises(BuildError, match=r"requirements.txt changed after orch had started"):
        provide("venv", workload)


@pytest.mark.parametrize("runtime", ["host", "venv"])
def test_an_edit_of_the_cached_copy_is_never_run_under_the_old_fingerprint(provide, mine, runtime):
    workload = load_workload(python_workload(mine, "job"))
    Path(provide(runtime, workload).workdir, "main.py").write_text("edited from a traceback")
    with pytest.raises(BuildError, match="It is orch's copy of"):
        provide(runtime, workload)


def test_clean_keeps_only_the_last_snapshot_and_with_all_none(provide, mine, tmp_path, monkeypatch):
    monkeypatch.setattr(prune, "ENGINES", ())
    old, new = (
        Path(provide("host", load_workload(python_workload(mine, "job", code))).workdir) for code in "ab"
    )
    assert list(prune.remove(Workspace(tmp_path / "base"), [])) == [str(old.parent)] and new.exists()
    assert list(prune.remove(Workspace(tmp_path / "base"), [], everything=True)) and not new.exists()


def test_a_password_in_an_included_requirements_file_is_not_copied(provide, mine):
    files = {"requirements.in": "-r private.txt", "private.txt": "-i https://me:hunter2@127.0.0.1:1/simple"}
    with pytest.raises(BuildError, match=r"private.txt holds a password") as refusal:
        provide("venv", load_workload(python_workload(mine, "job", **files)))
    assert "hunter2" not in str(refusal.value)


def results_of(orch, mine, *options, code=0):
    where = ["--runtime", "host", "--arch", "cpu", "--workloads", mine, "--outdir", "out"]
    orch("run", *where, "--select", "job", *options, code=code)
    return [json.loads(path.read_text()) for path in sorted(orch.cwd.glob("out/job/*/result.json"))]


@pytest.mark.slow
def test_on_the_host_a_save_between_repeats_does_not_reach_the_run(orch, mine):
    saves = f"    open({str(mine / 'job/main.py')!r}, 'w').write('raise SystemExit(7)')\n"
    python_workload(mine, "job", STEADY + saves)
    assert [result["status"] for result in results_of(orch, mine, "--repeat", "2")] == ["ok", "ok"]
    assert (mine / "job/main.py").read_text() == "raise SystemExit(7)"


@pytest.mark.slow
def test_running_out_of_memory_after_a_long_progress_bar_is_oom(orch, mine):
    main = r"""
        import sys
        sys.stderr.write("\r 42%|####      | 420/1000" * 480_000)
        sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    """
    python_workload(mine, "job", main)
    assert {result["status"] for result in results_of(orch, mine, "--repeat", "1", code=1)} == {"oom"}
