"""Measure how close the estimates come to known rates: `python -m benchmarks.accuracy [LAUNCHES [MILABENCH.zip]]`."""

import math
import sys
from statistics import fmean, median

from benchmarks import simulation, whole_runs

NODE_CARDS = 8


def report_whole_runs(launches: int) -> None:
    """Print a row for each kind of card with and without temperature readings, and for nodes of the first two."""
    print(
        "| Card | Readings | Bias | Within 1% | Worst | Covered | Half-width | Flagged | Heating | In all |"
    )
    print("|---" * 10 + "|")
    machines = [(name, 1) for name in whole_runs.CARDS] + [
        (name, NODE_CARDS) for name in [*whole_runs.CARDS][:2]
    ]
    for name, cards in machines:
        runs = math.ceil(launches / whole_runs.LAUNCHES_A_RUN / cards)
        for sensors in (True, False):
            found = whole_runs.simulate_runs(whole_runs.CARDS[name], runs, cards=cards, sensors=sensors)
            cells = [
                name if cards == 1 else f"{name}, {cards} cards",
                "yes" if sensors else "no",
                f"{found.bias:+.2%}",
                *(f"{share:.1%}" for share in (found.within_1_pct, found.worst, found.covered)),
                f"{found.half_width:.2%}",
                f"{found.flagged:.1%}",
                *(f"{seconds:.0f} s" for seconds in (found.heating_seconds, found.seconds)),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    print()


def report_simulations(runs: int) -> None:
    print(
        "| Scenario | Within 1% | Covered | Stopped early | Missed, unflagged | Width, median | Width ≤ 2x |"
    )
    print("|---|---|---|---|---|---|---|")
    for scenario in simulation.SCENARIOS:
        outcomes = [simulation.simulate(scenario, seed) for seed in range(runs)]
        shares = [
            fmean(outcome.miss < 0.01 for outcome in outcomes),
            fmean(outcome.covered for outcome in outcomes),
            fmean(outcome.early for outcome in outcomes),
            fmean(outcome.miss >= 0.01 and not outcome.flagged for outcome in outcomes),
        ]
        ratios = [outcome.width_ratio for outcome in outcomes]
        cells = [*(f"{share:.1%}" for share in shares), f"{median(ratios):.2f}x"]
        print(f"| {scenario} | {' | '.join(cells)} | {fmean(ratio <= 2 for ratio in ratios):.1%} |")


def report_replays(archive: str) -> None:
    traces = [trace for trace in simulation.recorded_traces(archive).values() if trace.is_steady]
    rows = {
        "mean of rates": [(fmean(1 / seconds for seconds in trace.steps(1)), False) for trace in traces],
        "whole trace": [(trace.replay_whole(), False) for trace in traces],
        "stopping, recorded length": [trace.replay_stopping() for trace in traces],
        **{
            f"stopping, {length} s steps": [trace.replay_stopping(length) for trace in traces]
            for length in (1, 2)
        },
    }
    print(f"\n| {len(traces)} recorded traces | Within 1% | Stopped before their end |\n|---|---|---|")
    for name, replays in rows.items():
        close = fmean(abs(ratio - 1) < 0.01 for ratio, _ in replays)
        print(f"| {name} | {close:.1%} | {fmean(early for _, early in replays):.1%} |")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    report_whole_runs(count)
    report_simulations(count)
    if len(sys.argv) > 2:
        report_replays(sys.argv[2])
