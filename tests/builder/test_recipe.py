import shutil

import pytest

from orchestrator.builder.images.candidates import Recipes
from orchestrator.builder.stacks import choose_target
from orchestrator.catalog.catalog import load_workload
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions
from tests import support

LOCK = "alpha==1.0 --hash=sha256:00\n"


@pytest.fixture
def folder(mine):
    files = {"workload.yaml": "benchmarks: {job: {}}", "main.py": "", "requirements.txt": LOCK}
    return support.write_files(mine / "Job", files)


def recipes(folder, arch="cpu", platform="amd64", content="a", **options):
    target = choose_target(arch, platform, None)
    recipes = Recipes(target, BuildOptions(**options), Workspace(folder.parent), lambda *_: content)
    return recipes.candidates(load_workload(folder), None)


def changed(before, after):
    """The names of the links that would be built anew."""
    known = {image.reference for image in before.chain}
    return [image.reference.partition(":")[0] for image in after.chain if image.reference not in known]


@pytest.mark.parametrize(
    ("name", "text", "rebuilt"),
    [
        ("main.py", "print()", ["orch/job"]),
        ("data/words.txt", "", ["orch/job"]),
        ("requirements.txt", LOCK.replace("1.0", "1.1"), ["orch-libraries", "orch-harness", "orch/job"]),
        ("requirements.txt", f"# A comment\n{LOCK}", []),
        ("workload.yaml", "benchmarks: {job: {weight: 2}}", []),
        ("__pycache__/main.pyc", "", []),
        (
            "workload.yaml",
            "system_packages: ffmpeg\nbenchmarks: {job: {}}",
            ["orch-packages", "orch-libraries", "orch-harness", "orch/job"],
        ),
    ],
)
def test_an_edit_changes_only_the_links_that_hold_it(folder, name, text, rebuilt):
    before = recipes(folder)[0]
    assert before.chain
    support.write_files(folder, {name: text})
    assert changed(before, recipes(folder)[0]) == rebuilt


def test_a_tag_does_not_depend_on_where_the_workload_is(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "elsewhere" / "Job")
    assert recipes(copy)[0].final.reference == recipes(folder)[0].final.reference


def test_each_fallback_platform_and_base_has_a_tag_of_its_own(folder):
    candidates = [*recipes(folder), *recipes(folder, platform="arm64")]
    candidates += [recipes(folder, base_image="mine", content=content)[0] for content in "ab"]
    assert len({recipe.final.reference for recipe in candidates}) == len(candidates) == 10
    assert [len(recipe.notes) for recipe in candidates[:4]] == [0, 1, 1, 2]


def test_cuda_shares_all_but_the_code_with_a_cpu_stack_that_took_pypis_build(folder):
    assert changed(recipes(folder)[1], recipes(folder, "cuda")[0]) == ["orch/job"]


@pytest.mark.parametrize("arch", ["rocm", "xpu", "cuda:cu126"])
def test_no_accelerator_falls_back_to_pypis_build(folder, arch):
    assert all(recipe.wheels.index for recipe in recipes(folder, arch))


def test_a_dry_run_prints_each_dockerfile_once_and_writes_nothing(orch):
    printed = orch("build", "--dry-run", "--arch", "rocm", "--select", "llm,vision").stdout
    assert printed.count("FROM debian:trixie-slim") == printed.count("torch==2.13.0+rocm7.2") == 1
    assert "# orch/llm:torch-rocm7.2-" in printed and "# orch/vision:torch-rocm7.2-" in printed
    assert not orch.base.exists()


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["--push"], 2, "--registry"),
        (["--registry", "https://me:hunter22@example.org", "--dry-run"], 2, "no scheme and no password"),
        (["--base-image", "debian\nRUN true", "--dry-run"], 2, "takes a name"),
        (["--runtime", "venv", "--stack-image", "vendor"], 2, "has no images"),
        (["--runtime", "venv", "--save", "images.tar"], 2, "need Docker or Podman"),
        (["--arch", "rocm", "--platform", "linux/arm64"], 3, "no torch stack"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_build(orch, options, code, said):
    refusal = orch("build", "--arch", "cpu", "--select", "micro", *options, code=code).stderr
    assert said in refusal and "hunter22" not in refusal
