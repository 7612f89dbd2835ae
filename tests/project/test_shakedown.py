import json
import sys
import time
import zipfile

import pytest

from orchestrator.errors import InputError
from scripts.shakedown import pack, run, steps
from scripts.shakedown.__main__ import unpack


def step(name, program):
    return steps.Step(name, (sys.executable, "-S", "-c", program))


def statuses(results):
    return {
        path.parent.name: json.loads(path.read_text())["status"] for path in results.glob("*/outcome.json")
    }


def shake_down(chosen, results, seconds=60, retry_failed=False):
    return run.shake_down(chosen, results, time.monotonic() + seconds, retry_failed=retry_failed)


@pytest.mark.slow
def test_it_stops_at_its_limit_continues_and_lets_no_endless_step_block_the_rest(tmp_path):
    chosen = [
        step("first", "print('fine')"),
        step("endless", "import time; time.sleep(600)"),
        step("last", ""),
    ]
    assert shake_down(chosen, tmp_path, seconds=2) == run.UNFINISHED
    assert statuses(tmp_path) == {"first": "ok"}
    assert shake_down(chosen, tmp_path, seconds=0.2) == run.UNFINISHED
    assert shake_down(chosen, tmp_path) == run.FAILED
    assert statuses(tmp_path) == {"first": "ok", "endless": "timeout", "last": "ok"}


def test_only_a_failed_step_runs_again_and_only_when_asked(tmp_path):
    assert shake_down([step("a", "print('kept')"), step("b", "1 / 0")], tmp_path) == run.FAILED
    fixed = [step("a", "print('again')"), step("b", "")]
    assert "ZeroDivisionError" in run.summary(fixed, tmp_path)
    assert shake_down(fixed, tmp_path) == run.FAILED
    assert shake_down(fixed, tmp_path, retry_failed=True) == 0
    assert run.saved(tmp_path / "a").detail == "kept"


def test_the_doctor_and_the_tests_precede_the_benchmarks_and_the_weighted_ones_lead():
    every = steps.steps(accelerated=True, duration_seconds=5)
    names = [each.name for each in every]
    assert names[:3] == ["doctor", "test_hardware", "test_checks"]
    ordered = [
        "test_rates",
        "llm-lora-single",
        "resnet50",
        "test_bf16_target",
        "test_training_target",
        "fp32",
    ]
    assert sorted(ordered, key=names.index) == ordered
    assert "all-reduce-gpus" not in names
    llama = every[names.index("llama")].entry.workload
    assert steps.lacking(llama, {"torch", "peft"}) == ("transformers",)


@pytest.mark.slow
def test_a_benchmark_is_a_run_of_its_own_with_no_heating(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_BASE", str(tmp_path / "base"))
    chosen = [
        each for each in steps.steps(accelerated=False, duration_seconds=0.5) if each.name in ("fp4", "fp32")
    ]
    assert shake_down(chosen, tmp_path, seconds=600) == 0
    assert statuses(tmp_path) == {"fp32": "ok", "fp4": "skipped"}
    assert "TFLOP/s" in run.saved(tmp_path / "fp32").detail
    assert json.loads((tmp_path / "fp32/suite.yaml").read_text())["max_heat_seconds"] == 0


def wheel(folder, name, version, needs=(), padding=0):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}-{version}.data/purelib/{name}.py", f"VERSION = {version}\n" + " " * padding)
        archive.writestr(
            f"{name}-{version}.dist-info/METADATA", about + "".join(f"Requires-Dist: {n}\n" for n in needs)
        )
        archive.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr(f"{name}-{version}.dist-info/RECORD", "")
    return path


def test_just_the_wheels_that_the_machine_lacks_are_packed(tmp_path, monkeypatch):
    for name in ("old", "enough", "absent", "unknown", "pinned", "torch"):
        wheel(tmp_path, name, 1)
        wheel(tmp_path, name, 2)
    wheel(tmp_path, "library", 1, needs=["old>=2", "enough", "absent", "unknown", "torch>=2"])
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{tmp_path}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (tmp_path / "packages.txt").write_text("Old==1\nenough==1\nunknown\npinned\ntorch==1+cu130\n")
    has, wanted = (
        pack.read_packages(tmp_path / "packages.txt"),
        map(pack.Requirement, ["library", "pinned==1"]),
    )

    missing = pack.missing_wheels(has, "3.12", "linux/amd64", tmp_path, list(wanted))

    unpack(missing, tmp_path / "site")
    assert {path.stem: path.read_text().split()[-1] for path in (tmp_path / "site").glob("*.py")} == {
        "library": "1",
        "old": "2",
        "absent": "2",
        "pinned": "1",
    }


def test_a_workload_whose_libraries_do_not_fit_is_left_out_and_later_ones_are_not(tmp_path, capsys):
    files = {name: wheel(tmp_path, name, 1, padding=size) for name, size in {"av": 9000, "peft": 0}.items()}
    workloads = {entry.workload.name: entry.workload for entry in steps.one_device_benchmarks()}

    def missing(wanted):
        return [files[each.name] for each in wanted if each.name in files]

    assert pack.choose([workloads["vjepa"], workloads["llm"]], missing, room_bytes=5000) == [files["peft"]]
    assert "Left out the libraries of vjepa" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"), [("torch  2.11\n", ":1 is not NAME"), ("jax==1\n", "lists no torch")]
)
def test_a_wrong_list_of_packages_is_refused(tmp_path, text, message):
    (tmp_path / "packages.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        pack.read_packages(tmp_path / "packages.txt")
