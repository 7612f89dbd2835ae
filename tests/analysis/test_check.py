import json

import pytest

from orchestrator.errors import InputError
from orchestrator.results.reader import read_run
from orchestrator.schema.contract import Contract
from orchestrator.schema.yaml_file import read_model
from tests.analysis.runs import check, finished, seal
from tests.results.runs import Bench
from tests.support import ROOT, write_files

BENCHES = [Bench("resnet50", 1000), Bench("llama", 40, "tokens/s", layout="all-devices", workload="llm")]
USUAL = {"devices": 4, "repeats": 3, "steps": 8, "trial_noise": 0.004, "seed": 42}


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    def make(benches=BENCHES, **options):
        return read_run(finished(tmp_path_factory.mktemp("runs") / "run", benches, **USUAL | options))

    return make


@pytest.fixture(scope="module")
def healthy(simulate):
    return simulate()


def outcome(run, baseline=None, **terms):
    return check(run, Contract(**terms), baseline).outcome


def unmet(run, baseline=None, **terms):
    (clause,) = [each for each in check(run, Contract(**terms), baseline).clauses if each.outcome != "pass"]
    return clause


@pytest.mark.parametrize(("key", "interval"), [("min_rate", "ci95"), ("min_score", "score_ci95")])
def test_a_floor_is_judged_by_the_whole_interval(healthy, key, interval):
    low, high = getattr(healthy.summary.benchmark("resnet50"), interval)
    floors = (low * 0.999, low * 1.001, high * 0.999, high * 1.001)
    found = [outcome(healthy, benchmarks={"resnet50": {key: floor}}) for floor in floors]
    assert found == ["pass", "inconclusive", "inconclusive", "fail"]


@pytest.mark.parametrize("repeats", [1, 2])
def test_too_few_trials_never_pass(simulate, healthy, repeats):
    run = simulate(repeats=repeats)
    terms = {
        "min_score": 1,
        "score_set": run.summary.score_set,
        "max_device_spread_pct": 50,
        "min_baseline_pct": 10,
    }
    clauses = check(run, Contract(benchmarks={"resnet50": {"min_rate": 1}}, **terms), healthy).clauses
    assert {each.clause for each in clauses if each.outcome == "pass"} == {
        "audit",
        "checks",
        "benchmarks",
        "score_set",
    }
    assert {each.outcome for each in clauses} == {"pass", "inconclusive"}


def test_a_score_must_be_of_the_named_set(simulate, healthy):
    terms = {"min_score": 300, "score_set": healthy.summary.score_set}
    assert outcome(healthy, **terms) == "pass"
    assert unmet(healthy, **terms | {"min_score": 500}).outcome == "fail"
    without_the_slow_one = simulate(BENCHES[:1])
    assert without_the_slow_one.summary.score > 300
    assert outcome(without_the_slow_one, **terms) == "fail"


def test_a_missing_failed_or_skipped_benchmark_fails(simulate, healthy):
    clause = unmet(healthy, benchmarks=["resnet5", "llama"])
    assert (clause.outcome, clause.found) == ("fail", "missing")
    assert "Did you mean resnet50?" in clause.reason
    broken = simulate(tamper=lambda draft: draft.benchmark == "llama" and draft.fail("oom"))
    assert unmet(broken, seed=42).found == "oom"
    assert outcome(broken, benchmarks=["resnet50"]) == "pass"
    skipped = simulate([BENCHES[0], Bench("big", skipped="It needs more memory.")])
    assert (outcome(skipped, seed=42), outcome(skipped, benchmarks=["big"])) == ("pass", "fail")


def test_the_delivered_machine_is_held_to_a_share_of_the_quoted(simulate, healthy):
    delivered = simulate(speed={"node1": 0.9}, luck=1)
    found = [outcome(delivered, healthy, min_baseline_pct=least) for least in (85, 90, "95%")]
    assert found == ["pass", "inconclusive", "fail"]
    own = {"resnet50": {"min_baseline_pct": 80}, "llama": None}
    assert unmet(delivered, healthy, min_baseline_pct=95, benchmarks=own).subject == "llama"


def test_what_was_quoted_must_be_delivered_unchanged(simulate, healthy):
    assert unmet(simulate(BENCHES[:1]), healthy, min_baseline_pct=90).found == "missing"
    easier = simulate([Bench("resnet50", 2000, args={"batch_size": 8}), BENCHES[1]])
    assert "batch_size 8" in unmet(easier, healthy, min_baseline_pct=90).reason


def test_a_slow_device_breaks_the_spread_and_is_named(simulate, healthy):
    assert outcome(healthy, max_device_spread_pct=3) == "pass"
    clause = unmet(simulate(speed={2: 0.9}, noise=0.005), max_device_spread_pct=5)
    assert (clause.outcome, clause.value) == ("fail", pytest.approx(10, abs=1))
    assert "GPU 2" in clause.reason


def test_a_spread_does_not_apply_to_one_device_but_a_vendor_cannot_dodge_it(simulate):
    alone = simulate(devices=1)
    assert unmet(alone, max_device_spread_pct=3).outcome == "not applicable"
    assert outcome(alone, max_device_spread_pct=3) == "pass"
    no_copies = simulate(BENCHES[1:])
    assert outcome(no_copies, max_device_spread_pct=3) == "inconclusive"
    assert outcome(no_copies, max_device_spread_pct=3, benchmarks=["llama"]) == "pass"


def test_a_thermal_slowdown_fails_and_a_power_cap_does_not(simulate):
    def capped(draft):
        for line in draft.telemetry:
            line["throttle"] = ["power cap"]

    assert outcome(simulate(tamper=capped), no_slowdown=True, no_ecc_errors=True) == "pass"
    clause = unmet(simulate(throttled={3}), no_slowdown=True)
    assert (clause.outcome, "GPU 3" in clause.reason) == ("fail", True)


def test_a_retry_does_not_hide_an_ecc_error(simulate):
    def once(draft):
        if (draft.repeat, draft.slot, draft.attempt) == (1, 0, 1):
            draft.telemetry[-1]["ecc_uncorrected"] = 1
            draft.fail()

    run = simulate(tamper=once, retries=1)
    assert run.summary.verdict == "PASS"
    assert unmet(run, no_ecc_errors=True).outcome == "fail"


@pytest.mark.parametrize("key", ["no_slowdown", "no_ecc_errors"])
def test_telemetry_that_is_missing_for_even_one_launch_is_inconclusive(simulate, key):
    run = simulate(tamper=lambda draft: (draft.repeat, draft.slot) == (2, 1) and draft.telemetry.clear())
    assert outcome(run, **{key: True}) == "inconclusive"


@pytest.mark.parametrize(
    ("met", "broken"),
    [
        ({"size": "Standard"}, {"size": "small"}),
        ({"seed": 42}, {"seed": 0}),
        ({"repeats": 2}, {"repeats": 5}),
        ({"min_duration_seconds": 4}, {"min_duration_seconds": 60}),
        ({"devices": {"count": 4}}, {"devices": {"count": 8}}),
        ({"devices": {"nodes": 1}}, {"devices": {"nodes": 2}}),
        ({"devices": {"model": ["H200", "x100"]}}, {"devices": {"model": "X10"}}),
    ],
)
def test_how_and_on_what_it_ran_must_be_as_required(healthy, met, broken):
    assert (outcome(healthy, **met), outcome(healthy, **broken)) == ("pass", "fail")


def test_images_and_fingerprints_must_have_the_required_hashes(healthy):
    image, other = healthy.env.environments["llm"], "0123456789ab"
    assert outcome(healthy, images={"llm": [other, image.content_hash]}) == "pass"
    assert outcome(healthy, images={"llm": image.image_id}) == "pass"
    assert outcome(healthy, images={"llm": other}) == outcome(healthy, images={"absent": other}) == "fail"
    fingerprint = healthy.summary.benchmark("llama").fingerprint
    assert outcome(healthy, benchmarks={"llama": {"fingerprint": fingerprint[:10]}}) == "pass"
    assert outcome(healthy, benchmarks={"llama": {"fingerprint": other}}) == "fail"


def test_a_required_size_is_not_met_by_a_benchmark_that_was_shrunk(simulate):
    folder = simulate().folder
    plan = json.loads((folder / "plan.json").read_text())
    plan["benchmarks"][0]["changed_args"] = ["image_size"]
    (folder / "plan.json").write_text(json.dumps(plan))
    assert "image_size changed" in unmet(read_run(seal(folder)), size="standard").reason


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seed: 1\nno_slowdwn: true", r"c.yaml:2: .*Did you mean no_slowdown"),
        ("benchmarks:\n  a:\n    min_rat: 5", r"c.yaml:3: .*min_rate"),
        ("min_score: 100", "needs a score_set"),
        ("min_baseline_pct: 0.95", "For 95%, write 95"),
        ("baseline: quoted.zip", "no share of it"),
        ("images: {llm: latest}", "not a hash"),
        ("devices: {model: ''}", "names no model"),
        ("description: nothing yet\nno_slowdown: false", "no clause"),
        ("seed: 1\nmin_duration_seconds:", r"c.yaml:2: .*no value"),
        ("benchmarks:\n  a:\n    min_rate:", r"c.yaml:3: .*no value"),
        ("", "no clause"),
    ],
)
def test_a_contract_that_could_pass_by_mistake_is_refused(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_model(write_files(tmp_path, {"c.yaml": text}) / "c.yaml", Contract)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs" / "contracts").glob("*.yaml")), ids=lambda p: p.stem
)
def test_the_example_contracts_name_benchmarks_of_the_catalog(path):
    from orchestrator.catalog.catalog import Catalog

    assert set(read_model(path, Contract).benchmarks) <= set(Catalog.load(()).entries)


@pytest.mark.slow
def test_the_command_exits_0_1_or_4(orch, healthy, tmp_path):
    def run(terms, code, *options):
        write_files(tmp_path, {"terms/c.yaml": terms})
        return orch("check", healthy.folder, "--contract", "terms/c.yaml", *options, code=code)

    (tmp_path / "quoted").symlink_to(healthy.folder)
    assert "Contract: PASS" in run("baseline: ../quoted\nmin_baseline_pct: 90", 0).stdout
    assert "Contract: FAIL" in run("benchmarks: {llama: {min_rate: 50}}", 1).stdout
    assert (
        json.loads(run("min_baseline_pct: 100", 4, "--baseline", "quoted", "--json").stdout)["outcome"]
        == "inconclusive"
    )
    assert "--baseline" in run("min_baseline_pct: 90", 2).stderr
