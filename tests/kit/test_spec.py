"""What a buyer may ask of a kit. All of this is decided before anything is built."""

import pytest

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.log import BuildLog
from orchestrator.context import Context
from orchestrator.errors import InputError
from orchestrator.execution.sources import NewRun
from orchestrator.kit.interpreter import interpreter_for
from orchestrator.kit.spec import make_spec
from orchestrator.paths import Workspace, shipped
from orchestrator.terminal import Progress
from tests import support
from tests.engines import python_workload
from tests.options import grouped

SECRET = 'made-up "for" this test'


@pytest.fixture
def order(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", SECRET)

    def make(files=None, env=None, contract=None, **options):
        definition = (
            "stack: python\nbenchmarks:\n  own: {args: {word: a}}\n  tiny: {sizes: {debug: {n: 1}}}\n"
        )
        folder = python_workload(tmp_path / "mine", "own", **{"workload.yaml": definition, **(files or {})})
        (path := tmp_path / "contract.yaml").write_text(contract or "")
        hidden = dict.fromkeys(env or {}, "***")
        groups = grouped(
            arch="cuda", env=hidden, workload_dirs=(str(folder),), select=("workload:own",), **options
        )
        context = Context(Workspace(tmp_path / "base"), Progress())
        return make_spec(NewRun.of(*groups, env or {}), path if contract else None, context)

    return make


def tender_kit(arch, folder):
    run, contract = (
        NewRun.of(*grouped(arch=arch, config="tender")),
        shipped("configs") / "contracts/tender.yaml",
    )
    return make_spec(run, contract, Context(Workspace(folder), Progress()))


@pytest.mark.parametrize("arch", ["cuda:cu126", "rocm", "xpu"])
def test_the_example_contract_fits_the_tender_suite_on_a_machine_with_no_such_device(arch, tmp_path):
    plan = tender_kit(arch, tmp_path).plan
    assert (plan.request.arch.startswith(arch), plan.size, plan.seed) == (True, "standard", 48151623)
    assert plan.request.nodes_per_job == 2


def test_no_kit_of_the_example_contract_is_made_for_devices_that_cannot_serve(tmp_path):
    with pytest.raises(InputError, match="serve-8b-bf16-short, and there is no serving stack for hpu"):
        tender_kit("hpu", tmp_path)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"env": {"ANY": "sesame"}}, "--env ANY is hidden. Use --public-env"),
        ({"env": {"HF_TOKEN": "hf_x"}}, "--env HF_TOKEN"),
        ({"env": {"HTTPS_PROXY": "http://me:sesame@proxy"}}, "--env HTTPS_PROXY"),
        ({"files": {"settings.py": f"KEY = '{SECRET}'"}}, r"settings.py holds the value of \$SOME_TOKEN"),
        ({"files": {"pip.ini": "index = https://me:sesame@index/simple"}}, "pip.ini holds an address"),
        ({"overrides": (f"own.word={SECRET}",)}, "secret"),
        ({"contract": f"seed: 1  # {SECRET}"}, "contract.yaml holds the value"),
    ],
)
def test_a_kit_that_would_hold_a_secret_is_refused_without_showing_it(order, given, said):
    with pytest.raises(InputError, match=said) as refusal:
        order(**given)
    assert not any(secret in str(refusal.value) for secret in (SECRET, "sesame", "hf_x"))


@pytest.mark.parametrize(
    ("contract", "options", "said"),
    [
        ("seed: 1", {"seed": 2}, "the seed 1, and the kit has 2"),
        ("repeats: 3", {"repeats": 2}, "3 repeats, and the kit has 2"),
        ("size: huge", {}, "huge"),
        ("benchmarks: [resnet50]", {}, "resnet50, which is not selected"),
        ("benchmarks: [tiny]", {}, "tiny, and it has no size standard"),
        ("benchmarks: {own: {fingerprint: deadbeef}}", {}, "the fingerprint deadbeef"),
        ("min_baseline_pct: 95", {}, "names none"),
        ("min_duration_seconds: 900", {}, "own measure for 900 s, and the kit's stops at 180 s"),
        ("benchmarks: {own: {min_duration_seconds: 30}}", {"duration_seconds": 20}, "stops at 20 s"),
    ],
)
def test_a_contract_that_no_run_of_the_kit_could_meet_is_refused(order, contract, options, said):
    with pytest.raises(InputError, match=said):
        order(contract=contract, **options)


def test_a_burn_in_contract_is_taken_with_a_duration_that_is_long_enough(order):
    made = order(contract="min_duration_seconds: 900", duration_seconds=1200)
    assert made.plan.request.duration_seconds == 1200


def test_a_rehearsal_is_short_whatever_the_plan_is(order):
    made = order(repeats=5, duration_seconds=600, overrides=("own.word=b",))
    [benchmark] = made.rehearsal.benchmarks
    assert (made.rehearsal.repeats, benchmark.size, benchmark.args) == (1, "debug", {"word": "b"})
    assert benchmark.measure.duration_seconds is None
    assert {each.measure.duration_seconds for each in made.plan.benchmarks} == {600}


def test_libraries_with_no_lock_are_refused(order):
    with pytest.raises(InputError, match="orch lock"):
        order(files={"requirements.in": "six\n"})


@pytest.mark.parametrize(
    ("release", "platform", "said"),
    [("3.9", "linux/amd64", "is Python 3.9"), ("3.12", "linux/arm64", "is for linux/amd64")],
)
def test_a_python_that_could_not_run_the_kit_is_refused(tmp_path, release, platform, said):
    folder = support.write_files(tmp_path / "python", {f"lib/python{release}/os.py": "", "bin/python3": ""})
    (folder / "bin/python3").write_bytes(b"\x7fELF".ljust(18, b"\0") + (62).to_bytes(2, "little"))
    workshop = BuildCache(Workspace(tmp_path), Progress())
    log = BuildLog(tmp_path / "log", "kit", workshop.progress)
    with pytest.raises(InputError, match=said):
        interpreter_for(str(folder), platform, tmp_path, workshop, log)


@pytest.mark.slow
def test_a_kit_needs_an_arch_and_is_never_written_over(orch, tmp_path):
    assert "Add --arch" in orch("bundle", "create", "new.kit", code=2).stderr
    (tmp_path / "sent.kit").write_text("what the vendors have")
    assert "exists" in orch("bundle", "create", "sent.kit", "--arch", "cpu", code=2).stderr
    assert "is not a kit" in orch("bundle", "load", "sent.kit", code=2).stderr
