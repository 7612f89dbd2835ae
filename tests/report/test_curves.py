import math

import pytest

from orchestrator.report.curves import curve, trade_off
from orchestrator.schema.metric import Cases, Estimate, Metric

WAIT = Metric(name="wait", unit="ms", better="lower")


def estimate(*cases):
    """Return an estimate whose cases are given as (low, value, high)."""
    each = [Estimate(value=value).model_copy(update={"ci95": (low, high)}) for low, value, high in cases]
    return Estimate(cases={str(number): found for number, found in enumerate(each, start=1)})


def last_bar(chart):
    """Return the ends of the last dot's error bar, as read off the vertical axis."""
    return [chart.y.high - (chart.y.high - chart.y.low) * end / 100 for end in chart.lines[0][1][-1].interval]


@pytest.mark.parametrize("low, high", [(40, 160), (-60, 260)])
def test_a_wide_error_bar_is_drawn_whole(low, high):
    found = estimate((9, 10, 11), (low, 100, high))
    against_cases = curve(WAIT, Cases(), {"": found}, {})
    against_metric = trade_off(WAIT, WAIT, Cases(), {"": (found, found)}, {})
    assert last_bar(against_cases) == pytest.approx([low, high], abs=0.5)
    assert last_bar(against_metric) == pytest.approx([low, high], abs=0.5)


def test_a_logarithmic_axis_covers_the_error_bars_but_for_an_end_at_zero():
    chart = curve(WAIT, Cases(), {"": estimate((0.5, 2, 3.5), (0, 900, 2500))}, {})
    assert [label for _, label in chart.y.ticks] == ["0.1", "1", "10", "100", "1000", "10k"]
    assert [10**end for end in last_bar(chart)] == pytest.approx([0.1, 2500], rel=0.01)


def test_a_wide_error_bar_does_not_make_the_axis_logarithmic():
    chart = curve(WAIT, Cases(), {"": estimate((0.01, 10, 20), (90, 100, 110))}, {})
    assert chart.y.low == 0 and last_bar(chart) == pytest.approx([90, 110], abs=0.5)


def test_an_endless_error_bar_runs_to_the_edges_of_the_chart():
    chart = curve(WAIT, Cases(), {"": estimate((-math.inf, 90, math.inf))}, {})
    assert last_bar(chart) == [0, 100]
