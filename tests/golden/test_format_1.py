"""What users stored with orch 0.1.0 opens whole, with the figures that it had. See make_format_1.py."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from orchestrator import load_run
from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.fingerprint import data_recipe, fingerprint
from tests import support

GOLDEN = Path(__file__).with_name("format-1")
RELEASE = "09573f3bca5aa34adcfd18b0188d30103423c81e"
FINISHED = ["finished", "from-kit", "bid", "delivery"]


def unpacked(name, folder):
    with tarfile.open(GOLDEN / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def differences(stored, found, where=""):
    """The places where `found` lacks what is stored. A later release may add keys."""
    if isinstance(stored, dict) and isinstance(found, dict):
        return [
            d for key in stored for d in differences(stored[key], found.get(key, "absent"), f"{where}.{key}")
        ]
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return [d for n, each in enumerate(stored) for d in differences(each, found[n], f"{where}[{n}]")]
    same = found == (pytest.approx(stored, rel=1e-9) if isinstance(stored, float) else stored)
    return [] if same else [f"{where}: {stored!r} became {found!r}"]


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("name", FINISHED)
def test_a_stored_run_gives_the_figures_that_it_had(name, tmp_path):
    run = load_run(folder := unpacked(name, tmp_path))
    stored = json.loads((folder / "summary.json").read_text())
    assert differences(stored, run.summary.model_dump(mode="json")) == []
    assert not run.problems
    assert len(run.launches_frame()) == len(list(folder.glob("*/*/result.json")))


@pytest.mark.parametrize("name", FINISHED)
def test_a_stored_run_passes_its_audit(name, orch):
    assert "PASS" in orch("verify", GOLDEN / f"{name}.tar.gz").stdout


@pytest.mark.parametrize("format", ["text", "md", "html", "csv", "junit"])
def test_a_stored_run_is_reported_in_every_format(format, orch):
    assert "resnet50" in orch("report", GOLDEN / "delivery.tar.gz", "--format", format).stdout


@pytest.mark.slow
def test_stored_runs_compare_as_they_did(orch):
    found = json.loads(orch("compare", GOLDEN / "bid.tar.gz", GOLDEN / "delivery.tar.gz", "--json").stdout)
    assert differences(json.loads((GOLDEN / "compare.json").read_text()), found) == []


@pytest.mark.slow
def test_a_stored_contract_accepts_a_stored_run(orch):
    bid = GOLDEN / "bid.tar.gz"
    assert (
        "Contract: PASS"
        in orch("check", bid, "--contract", GOLDEN / "contract.yaml", "--baseline", bid).stdout
    )


def test_stored_workloads_keep_their_fingerprints():
    stored = json.loads((GOLDEN / "fingerprints.json").read_text())
    found = {
        name: {size: fingerprint(entry, size, ()) for size in stored[name]}
        for name, entry in Catalog.load([GOLDEN / "workloads"]).entries.items()
        if entry.workload.folder.is_relative_to(GOLDEN)
    }
    assert len(found) == 5 and found == {name: stored[name] for name in found}


@pytest.mark.slow
def test_only_the_built_in_benchmarks_without_a_framework_keep_their_fingerprints():
    stored, entries = json.loads((GOLDEN / "fingerprints.json").read_text()), Catalog.load().entries
    pairs = {(name, size) for name in entries.keys() & stored.keys() for size in stored[name]}
    kept = {
        (name, size) for name, size in pairs if fingerprint(entries[name], size, ()) == stored[name][size]
    }
    assert len(pairs) > 150
    assert kept == {(name, size) for name, size in pairs if name in ("dataloader-jpeg", "dataloader-sparse")}


def test_a_shared_data_recipe_is_still_that_of_the_release():
    assert data_recipe(Catalog.load().entries["resnet50"], "debug")["code"] == 1


def test_a_contract_that_pins_a_fingerprint_of_the_release_names_it(orch, tmp_path):
    pinned = json.loads((GOLDEN / "fingerprints.json").read_text())["resnet50"]["small"][:12]
    (tmp_path / "pins.yaml").write_text(f"benchmarks: {{resnet50: {{fingerprint: '{pinned}'}}}}")
    printed = orch("check", GOLDEN / "bid.tar.gz", "--contract", tmp_path / "pins.yaml", code=1).stdout
    assert "That is resnet50 of orch 0.1.0." in " ".join(printed.split())


def test_a_stored_run_whose_fingerprints_are_gone_names_the_release_that_repeats_it(orch, tmp_path):
    folder = unpacked("bid", tmp_path)
    edit_json(folder / "env.json", lambda env: env.update(orch_version="0.1.0", orch_commit=RELEASE))
    for option in ("--like", "--resume"):
        assert "with orch 0.1.0 (commit 09573f3bca5a)" in orch("run", option, folder, code=2).stderr


@pytest.mark.slow
def test_a_stored_suite_plans_what_it_did(orch, tmp_path):
    options = ["--workloads", GOLDEN / "workloads", "--config", GOLDEN / "suite.yaml", "--runtime", "host"]
    orch("run", *options, "--repeat=1", "--outdir=again", code=1)  # one benchmark is broken on purpose
    before, now = (load_run(each).plan for each in (GOLDEN / "finished.tar.gz", tmp_path / "again"))
    kept = {"name", "weight", "size", "args", "changed_args", "fingerprint", "layout", "unit"}
    assert [b.model_dump(include=kept) for b in now.benchmarks] == [
        b.model_dump(include=kept) for b in before.benchmarks
    ]
    assert (now.seed, now.size) == (4815, "debug")


@pytest.mark.slow
def test_a_stored_run_is_repeated_with_like(orch, tmp_path):
    stored = GOLDEN / "from-kit.tar.gz"
    orch("run", "--like", stored, "--workloads", GOLDEN / "workloads", "--runtime=host", "--outdir=again")
    assert (
        load_run(tmp_path / "again").plan.benchmarks[0].fingerprint
        == load_run(stored).plan.benchmarks[0].fingerprint
    )


@pytest.fixture
def cut_off(tmp_path):
    folder = unpacked("cut-off", tmp_path)
    workloads = shutil.copytree(GOLDEN / "workloads", tmp_path / "workloads")
    edit_json(folder / "plan.json", lambda plan: plan["request"].update(workload_dirs=[str(workloads)]))
    return folder


def test_a_run_that_was_cut_off_shows_what_it_finished_and_fails_its_audit(cut_off, orch):
    statuses = {each.name: each.status for each in load_run(cut_off).summary.benchmarks}
    # As the release shows it: one launch of by-hand claims more seconds than it lasted.
    assert statuses == {"by-hand": "invalid", "steady": "interrupted"}
    assert "Trial 2 lacks 1 of its 1 planned launches" in orch("verify", cut_off, code=1).stdout


def test_a_run_that_was_cut_off_is_not_resumed_on_other_software(cut_off, orch):
    def on_this_cpu(env):
        env["nodes"][0]["machine"] = json.loads(orch("doctor", "--quick", "--json", "--runtime=host").stdout)[
            "machine"
        ]
        env["environments"]["stepper"]["packages"]["pyyaml"] = "0.1"

    edit_json(cut_off / "env.json", on_this_cpu)
    assert "can't be resumed" in orch("run", "--resume", cut_off, code=2).stderr


@pytest.mark.slow
def test_a_run_that_was_cut_off_is_finished_by_its_own_method(cut_off, orch):
    def as_if_made_here(env):
        here = json.loads(orch("doctor", "--quick", "--json", "--runtime=host").stdout)["machine"]
        env["nodes"][0]["machine"]["devices"][0]["name"] = here["devices"][0]["name"]
        env["environments"] = {}

    edit_json(cut_off / "env.json", as_if_made_here)
    before = load_run(cut_off).results
    orch("run", "--resume", cut_off, code=1)  # by-hand stays invalid
    run = load_run(cut_off)
    assert len(before) == 3 and all(result in run.results for result in before)
    assert run.summary.benchmark("steady").status == "ok"
    assert {result.method for result in run.results} == {1}


@pytest.mark.engine
def test_a_kit_made_by_the_release_runs_on_its_own_orch_and_verifies(orch, docker, python_stack, tmp_path):
    source = subprocess.run(["git", "-C", support.ROOT, "archive", RELEASE], capture_output=True)
    if source.returncode:
        pytest.skip("this checkout's history does not reach the release")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", release], input=source.stdout, check=True)
    options = ["--workloads", GOLDEN / "workloads", "--select=steady", "--size=debug", "--python=none"]
    support.Orch(tmp_path / "buyer", release)(
        "bundle", "create", tmp_path / "old.kit", "--arch=cpu", *options
    )

    orch("bundle", "load", "old.kit", "--runtime=docker")
    assert "the kit's own orch (0.1.0)" in orch("bundle", "run", "old.kit", "--outdir=acme").stderr
    assert "PASS" in orch("verify", "acme.tar.gz", "--kit", "old.kit").stdout
    assert "PASS" not in orch("verify", GOLDEN / "finished.tar.gz", "--kit", "old.kit", code=1).stdout
    docker.api.remove_image(load_run(tmp_path / "acme").env.environments["stepper"].reference)
