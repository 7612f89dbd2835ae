"""Test the page of a history in a real browser, and the layout of its charts."""

import pytest

from orchestrator.analysis.history import charts, page
from tests.analysis.history.fleets import DAY, FIRST_NIGHT, SimulatedFleet
from tests.report.browser import browser, visit  # noqa: F401


def test_the_page_of_256_nodes_is_offline_and_short_and_puts_the_slow_node_first(visit, tmp_path):  # noqa: F811
    fleet = SimulatedFleet(1, nodes=256, benchmarks=2).nights(10).slow(0.9, node=200, driver="590").nights(3)
    (tmp_path / "page.html").write_text(page.render(fleet.history()))
    for width in (1200, 390):
        seen = visit(tmp_path / "page.html", width)
        assert (seen.requests, seen.errors, seen.overflows()) == ([], [], False)
        assert seen.page.evaluate("document.body.scrollHeight") < 4000
    assert seen.page.locator("#standing h3").all_inner_texts() == ["step node200"]
    assert "driver 580.65 -> 590" in seen.page.locator("#standing .marker").get_attribute("title")
    names = seen.page.locator(".sparks b").all_text_contents()
    assert (names[0], len(names)) == ("node200", 256)


def test_a_history_in_which_nothing_ever_passed_still_has_a_page():
    fleet = SimulatedFleet(nodes=2, devices=1)
    fleet.failing[:] = True
    assert "CUDA error" in page.render(fleet.nights(2).history())


def test_five_years_make_a_page_no_larger_than_half_a_year_does():
    half, five = (SimulatedFleet(1, nodes=2, benchmarks=2).nights(count).history() for count in (180, 1825))
    assert len(page.render(five)) < 1.5 * len(page.render(half))


@pytest.mark.parametrize(
    ("seconds", "labels"),
    [
        (50, ["02:00:00", "02:00:15", "02:00:30", "02:00:45"]),
        (2 * DAY, ["12:00", "Sep 2", "12:00", "Sep 3"]),
        (4 * DAY, ["Sep 2", "Sep 3", "Sep 4", "Sep 5"]),
        (100 * DAY, ["Sep 2026", "Oct 2026", "Nov 2026", "Dec 2026"]),
        (1700 * DAY, ["2027", "2028", "2029", "2030", "2031"]),
    ],
)
def test_a_time_axis_has_round_ticks(seconds, labels):
    assert [label for _, label in charts.time_axis(FIRST_NIGHT, FIRST_NIGHT + seconds).ticks] == labels
