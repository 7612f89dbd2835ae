"""Test that no loader is named the best at something unless the measurements can tell."""

import pytest

from orchestrator.tools.dataloader.comparison import standings, winners_and_ties
from orchestrator.tools.dataloader.display import print_comparison
from orchestrator.tools.dataloader.result import BenchmarkResult


def runs(name, *rates, ci95=None, memory_mb=100, build_seconds=1):
    epoch = {"elapsed": 1, "peak_memory": memory_mb}
    return [
        BenchmarkResult(
            name=name,
            config_name=name,
            run_number=number,
            samples_per_second_ci95=ci95,
            dataloader_instantiation_time_seconds=build_seconds,
            epoch_results=[{**epoch, "samples": rate}],
        )
        for number, rate in enumerate(rates, 1)
    ]


@pytest.mark.parametrize(
    ("results", "fastest"),
    [
        (runs("a", 100, 110, 120) + runs("b", 95, 105, 115), None),
        (runs("a", 200, 201, 202) + runs("b", 95, 105, 115), "a"),
        (runs("a", 110, ci95=(100, 120)) + runs("b", 100, ci95=(95, 105)), None),
        (runs("a", 110, ci95=(108, 112)) + runs("b", 100, ci95=(95, 105)), "a"),
        (runs("a", 500) + runs("b", 100, ci95=(95, 105)), None),
        (
            runs("a", 110, ci95=(108, 112)) + runs("b", 100, ci95=(99, 101)) + runs("c", 90, ci95=(60, 120)),
            None,
        ),
    ],
)
def test_the_fastest_is_clear_of_every_other_interval(results, fastest, capsys):
    assert winners_and_ties(standings(results))[0].get("fastest") == fastest
    print_comparison(results)
    text = capsys.readouterr().out
    assert ("Fastest" in text, "speed (a, " in text) == (bool(fastest), not fastest)


@pytest.mark.parametrize(
    ("lean", "heavy", "expected"),
    [
        ((100, 1), (110, 1.1), {}),
        ((0.1, 0.0001), (1.5, 0.002), {}),
        ((100, 1), (200, 2), {"leanest": "a", "quickest_to_build": "a"}),
    ],
)
def test_memory_and_construction_time_need_a_clear_lead_too(lean, heavy, expected):
    results = [
        run
        for name, (memory_mb, seconds) in {"a": lean, "b": heavy}.items()
        for run in runs(name, 100, memory_mb=memory_mb, build_seconds=seconds)
    ]
    assert winners_and_ties(standings(results))[0] == expected
