import json
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.analysis import text
from orchestrator.analysis.compare import sections
from orchestrator.analysis.compare.loading import load_bid, names_of
from orchestrator.analysis.compare.prices import read_prices
from orchestrator.analysis.compare.rank import compare
from orchestrator.errors import InputError
from orchestrator.harness import Measure
from orchestrator.results import archive
from orchestrator.schema.contract import Contract
from tests.analysis.runs import finished
from tests.results.milabench import folders
from tests.results.runs import Bench, write_run
from tests.results.tampers import drooping


@pytest.fixture
def bid(tmp_path):
    def make(name, rates, price=None, **options):
        benches = [rate if isinstance(rate, Bench) else Bench(key, rate=rate) for key, rate in rates.items()]
        options = {"repeats": 3, "trial_noise": 0.002, "steps": 8} | options
        return replace(load_bid(name, finished(tmp_path / name, benches, **options)), price=price)

    return make


def crash(benchmark):
    return lambda draft: draft.benchmark == benchmark and draft.fail()


def ranks(comparison):
    return {run.name: run.rank for run in comparison.runs}


def near(value):
    return pytest.approx(value, rel=0.01)


@pytest.mark.parametrize("heat_steps", [0, 5])
def test_a_bid_that_skimps_on_heating_neither_wins_by_it_nor_spoils_a_rivals_win(bid, heat_steps):
    skimpy = Measure(max_heat_seconds=heat_steps)
    cold = bid("cold", {"x": 100}, steps=30, measure=skimpy, tamper=drooping(heat_steps))
    same, better = (bid(f"hot{rate}", {"x": rate}, steps=130, tamper=drooping(100)) for rate in (100, 107))
    lead = compare([same, cold]).benchmarks[0].runs[1].ratio
    assert lead.value > 1.02 and lead.ci95[0] < 1 and lead.verdict == "no clear difference"
    assert compare([same, cold]).runs[1].ratios["node"].verdict == "no clear difference"
    assert compare([cold, better]).benchmarks[0].runs[1].ratio.verdict == "faster"


@pytest.mark.parametrize(
    ("cool", "hot", "contract", "winner"),
    [
        ({"measure": Measure(max_heat_seconds=20)}, {}, None, None),
        ({"method": 2}, {}, None, None),
        ({"method": 2}, {}, Contract(benchmarks=["x"]), None),
        ({"method": 2, "measure": Measure(max_heat_seconds=20)}, {"method": 2}, None, "cool"),
        ({}, {"measure": Measure(max_heat_seconds=20)}, None, "cool"),
    ],
)
def test_a_bid_that_was_heated_less_than_a_rival_leads_but_cannot_win(bid, cool, hot, contract, winner):
    comparison = compare([bid("hot", {"x": 100}, **hot), bid("cool", {"x": 105}, **cool)], contract=contract)
    assert (comparison.winner, ranks(comparison)["cool"]) == (winner, 1)


def test_the_tuning_of_a_benchmark_that_two_runs_have_is_among_their_differences(bid):
    def tuned(name, kernels):
        return Bench(name, facts={"tuning": {"graph_capture": True, "decoding_kernels": kernels}})

    a = bid("a", {name: tuned(name, "fused") for name in ("llama", "same", "alone")})
    b = bid("b", {"llama": tuned("llama", "eager"), "same": tuned("same", "fused")})
    assert {each.what: each.values for each in compare([a, b]).differences} == {
        "Tuning of llama": (
            "decoding_kernels: fused, graph_capture: on",
            "decoding_kernels: eager, graph_capture: on",
        )
    }


def test_each_benchmark_and_the_score_get_a_ratio_and_a_verdict(bid):
    comparison = compare([bid("a", {"x": 100, "y": 10, "z": 5}), bid("b", {"x": 200, "y": 9, "z": 5})])
    ratios = [benchmark.runs[1].ratio for benchmark in comparison.benchmarks]
    assert [(each.value, each.verdict) for each in ratios] == [
        (near(2), "faster"),
        (near(0.9), "slower"),
        (near(1), "no clear difference"),
    ]
    assert comparison.runs[1].ratios["node"].value == near(1.8 ** (1 / 3))
    assert (comparison.winner, ranks(comparison)) == ("b", {"a": 2, "b": 1})


def test_the_score_is_also_given_per_device_joule_and_unit_of_money(bid):
    job = Bench("job", layout="all-devices")
    a = bid("a", {"x": 100, "job": replace(job, rate=100)}, price=1000, devices=1, power_watts=300)
    b = bid("b", {"x": 150, "job": replace(job, rate=300)}, price=6000, devices=2, power_watts=600)
    comparison = compare([a, b], basis="node")
    found = {basis: each.value for basis, each in comparison.runs[1].ratios.items()}
    assert found == {"node": near(3), "device": near(1.5), "joule": near(0.75), "price": near(0.5)}
    assert comparison.benchmarks[0].runs[1].values == near(
        {"node": 300, "device": 150, "joule": 0.25, "price": 0.05}
    )


def test_a_multi_node_job_counts_per_node_and_a_bus_bandwidth_as_it_is(bid):
    benches = {
        "job": Bench("job", 80, layout="multi-node"),
        "bus": Bench("bus", 80, "GB/s", layout="multi-node"),
    }
    found = bid("a", benches, devices=2, nodes=("n1", "n2"))
    assert [found.figures("job", basis).value for basis in ("node", "device", "joule")] == near(
        [40, 20, 80 / 2400]
    )
    assert found.figures("bus", "device").value == near(80)


def test_without_telemetry_there_is_no_figure_per_joule(bid):
    comparison = compare([bid("a", {"x": 100}), bid("b", {"x": 100}, power_watts=None)])
    assert set(comparison.runs[1].ratios) == {"node", "device"}
    assert comparison.winner is None
    assert sections.headline(comparison).startswith("No clear winner")


def test_a_run_set_against_itself_is_a_tie_and_we_say_why(bid):
    one = bid("a", {"x": 100, "y": 5})
    comparison = compare([one, replace(one, name="b")])
    assert (ranks(comparison), comparison.robust) == ({"a": 1, "b": 1}, None)
    assert sections.headline(comparison).endswith("have the same score.")
    assert comparison.notices == ("a and b are one and the same run.",)


def test_with_one_trial_it_is_only_indicative(bid):
    comparison = compare([bid("a", {"x": 100}, repeats=1, noise=0.01), bid("b", {"x": 200}, noise=0.01)])
    assert (comparison.leader, comparison.winner) == ("b", None)
    assert sections.headline(comparison).startswith("Indicative only: b is")


def test_a_lead_that_rests_on_one_benchmark_is_exposed(bid):
    a = bid("a", {"x": 100, "y": 100, "z": 100})
    fragile = compare([a, bid("b", {"x": 300, "y": 90, "z": 90})])
    assert (fragile.winner, fragile.robust) == ("b", False)
    assert "a leads without x" in sections.robustness(fragile)
    assert compare([a, bid("c", {"x": 300, "y": 110, "z": 110})]).robust


def test_unlike_and_failed_pairs_are_left_out_with_the_reason(bid):
    a = bid("a", {"x": 100, "batch": 100, "code": 100, "broken": 100, "only": 1})
    changed = {
        "batch": Bench("batch", 900, args={"batch_size": 512}),
        "code": Bench("code", 900, fingerprint="f"),
    }
    b = bid("b", {"x": 100, **changed, "broken": 900}, tamper=crash("broken"))
    comparison = compare([a, b])
    reasons = {benchmark.name: benchmark.runs[1].left_out for benchmark in comparison.benchmarks}
    assert reasons["batch"] == "unlike: it has batch_size 512, against 256"
    assert "other code" in reasons["code"]
    assert reasons["broken"].startswith("failed")
    assert reasons["only"] == "not in the run"
    assert comparison.runs[1].ratios["node"].value == near(1)

    forced = compare([a, b], force=True)
    assert forced.runs[1].ratios["node"].value == near(81 ** (1 / 3))
    assert "b: compared by --force, though unlike: batch, code." in forced.notices


def test_runs_of_different_sizes_have_nothing_to_rank(bid):
    shown = text.of_comparison(compare([bid("a", {"x": 100}), bid("b", {"x": 900}, size="debug")]))
    assert "the size debug, against standard" in shown
    assert "b: Debug size: a functional check" in shown
    assert "No run can be ranked: no weighted benchmark is common" in shown


def test_what_differs_is_listed_and_a_tuned_run_is_marked(bid):
    comparison = compare([bid("a", {"x": 100}), bid("b", {"x": 100}, driver="590.2", seed=4, tuned=True)])
    assert {each.what: each.values for each in comparison.differences} == {
        "Driver": ("580.1", "590.2"),
        "Seed": ("0", "4"),
    }
    assert "b (tuned)" in text.of_comparison(comparison)


def test_under_a_contract_one_bidders_crash_cannot_change_the_others_order(bid):
    a, b = bid("a", {"x": 200, "y": 100}), bid("b", {"x": 100, "y": 150})
    crashed = bid("c", {"x": 900, "y": 900}, tamper=crash("x"))
    unfixed = compare([crashed, a, b])
    assert ranks(unfixed) == {"c": 1, "b": 2, "a": 3}
    assert unfixed.winner is None
    assert unfixed.notices[0].startswith("The ranks leave out x")

    comparison = compare([crashed, a, b], Contract(benchmarks=["x", "y"]))
    assert ranks(comparison) == {"c": None, "a": 1, "b": 2}
    assert (comparison.baseline, comparison.winner) == ("a", "a")
    assert comparison.runs[0].unranked.startswith("it fails the contract. benchmarks of x")


def test_under_a_contract_the_odd_bid_drops_out_wherever_it_stands(bid):
    odd = bid("odd", {"x": Bench("x", 900, args={"batch_size": 8})})
    others = [bid("a", {"x": 100}), bid("b", {"x": 120})]
    assert ranks(compare([odd, *others], Contract(benchmarks=["x"]))) == {"odd": None, "a": 2, "b": 1}
    pinned = Contract(benchmarks={"x": {"fingerprint": odd.benchmarks["x"].fingerprint[:12]}})
    assert sections.headline(compare([*others, odd], pinned)) == "odd is the only run that can be ranked."


def test_a_contract_fixes_the_weights_and_the_basis(bid):
    a, b = bid("a", {"x": 200, "y": 100}, price=10), bid("b", {"x": 100, "y": 150}, price=20)
    weights = {"x": {"weight": 1}, "y": {"weight": 5}}
    assert compare([a, b], Contract(benchmarks=weights, basis="node")).winner == "b"
    assert compare([a, b], Contract(benchmarks=weights, basis="price")).winner == "a"
    with pytest.raises(InputError, match="b has none"):
        compare([a, replace(b, price=None)], Contract(benchmarks=weights, basis="price"))
    with pytest.raises(InputError, match="weights no benchmark"):
        compare([a, b], Contract(size="standard"))


def test_milabenchs_runs_compare_with_each_other_and_with_ours_only_by_force(bid, tmp_path):
    def theirs(name, rate):
        files = {f"x.D{n}.data": folders.process("x", [rate] * 5, device=n) for n in range(2)}
        return load_bid(name, folders.write_run(tmp_path / name, files))

    old, new, ours = theirs("old", 50), theirs("new", 75), bid("ours", {"x": 100})
    comparison = compare([old, new])
    assert (comparison.runs[1].ratios["node"].value, comparison.runs[1].ratios["node"].verdict) == (
        near(1.5),
        "indicative",
    )
    assert "2024 rules" in comparison.notices[0]
    with pytest.raises(InputError, match="--force"):
        compare([old, ours])
    assert compare([old, ours], force=True).runs[1].ratios["device"].value == near(2)


def test_runs_are_named_by_as_much_of_their_paths_as_tells_them_apart():
    paths = ["bids/acme/run", "bids/zenith/run.tar.gz", "other.zip", "other.zip"]
    assert names_of([Path(path) for path in paths]) == ["acme/run", "zenith/run", "other", "other (2)"]


@pytest.mark.parametrize(
    "options", [["100", "2.5e3"], ["100,2500"], ["b=2500", "a=100"], ["a=100, b=2500.0"]]
)
def test_prices_come_in_order_or_by_name(options):
    assert read_prices(options, ["a", "b"]) == {"a": 100, "b": 2500}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["250,500"], "ambiguous"),
        (["a=250.000"], "ambiguous"),
        (["100"], "can't be matched"),
        (["100", "b=5"], "can't be matched"),
        (["a=1", "a=2"], "two prices"),
        (["c=1"], "no run 'c'"),
        (["$5", "6"], "not a price"),
        (["0", "nan"], "not a price"),
    ],
)
def test_a_price_that_could_be_misread_is_refused(options, complaint):
    with pytest.raises(InputError, match=complaint):
        read_prices(options, ["a", "b"])


@pytest.mark.slow
def test_the_command_takes_archives_and_keeps_a_strangers_text_from_the_terminal(orch, tmp_path):
    write_run(tmp_path / "a", repeats=3, steps=8)
    hostile = write_run(
        tmp_path / "b", [Bench("resnet50", 1200)], repeats=3, steps=8, model="X\x1b[2J\nb wins"
    )
    archive.pack(hostile, tmp_path / "b.tar.zst")
    shown = orch("compare", "a", "b.tar.zst", "--price", "10", "--price", "11", "--basis", "node").stdout
    assert "\x1b" not in shown
    assert "X b wins" in shown
    assert "b wins: it is 20.0% ahead of a per node" in shown
    assert "Work per unit of money" in shown
    assert json.loads(orch("compare", "a", "b.tar.zst", "--json").stdout)["winner"] == "b"
    assert "two runs" in orch("compare", "a", code=2).stderr
