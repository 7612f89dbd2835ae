"""Estimate which torch benchmarks would wait for the host on an H100: `python -m benchmarks.host_bound [NAMES]`.

Each runs on the stand-in for CUDA, whose kernels cost nothing, so a step's processor time is the host's alone.
Beside it stands the roofline of that step's device operations (tests/standins/roofline.py). A benchmark with
several ranks runs as the first of eight. It needs no GPU, and measures none. It fails if the host takes over
half of the roofline in a weighted benchmark that is not declared host-bound.
"""

import argparse
import os
import pstats
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from orchestrator.catalog.selection import load_selection
from orchestrator.paths import shipped
from orchestrator.schema.options import SelectOptions
from tests.standins.cuda import CudaMachine
from tests.workloads.launching import SHAPED_BY_VALUES, WorkloadUnderTest

HEADINGS = (
    "Benchmark",
    "Weight",
    "Host ms",
    "H100 ms",
    "Ratio",
    "Operations",
    "Waits",
    "GiB used, reserved, declared",
)
WEIGHTS = {
    entry.name: entry.benchmark.weight
    for suite in ("standard", "tender")
    for entry in load_selection(SelectOptions(config=suite)).entries
    if entry.benchmark.weight
}
MAX_RATIO = 0.5
"""With this share of an H100's time, the host still keeps ahead of a device that is twice as fast."""
LISTED = 25
"""How many operators and functions `--detail` lists."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="benchmarks or workloads; by default, all that use torch")
    parser.add_argument(
        "--weighted", action="store_true", help="only those that `standard` or `tender` weights"
    )
    parser.add_argument("--size", default="standard")
    parser.add_argument("--compile", action="store_true", help="as in `orch run --compile`")
    parser.add_argument("--set", action="append", default=[], metavar="ARGUMENT=VALUE")
    parser.add_argument("--detail", action="store_true", help="list the dearest operators and functions")
    return parser.parse_args()


def chosen(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[Any, str]]:
    prepared: dict[str, str] = {}
    unknown = set(options.names)
    for path in sorted(shipped("workloads").glob("*/workload.yaml")):
        folder = path.parent.name
        workload = WorkloadUnderTest(folder, lambda name: Path(tempfile.mkdtemp(name, dir=scratch)), prepared)
        for name, entry in (
            workload.definition.benchmarks.items() if workload.definition.stack == "torch" else ()
        ):
            unknown -= {name, folder}
            among_all = entry.layout != "multi-node" and (folder in options.names or not options.names)
            if (name in options.names or among_all) and (name in WEIGHTS or not options.weighted):
                yield workload, name
    if unknown:
        raise SystemExit(f"No torch benchmark or workload is called {', '.join(sorted(unknown))}.")


def report(workload: Any, name: str, machine: Any, options: argparse.Namespace) -> float:
    """Print a benchmark's rows, and return the host's share of the roofline in its last case."""
    weight, ratio = f"{WEIGHTS.get(name, 0):g}", 0.0
    if name in SHAPED_BY_VALUES:
        print(row(name, weight, "its shapes depend on values, which the stand-in lacks"))
        return ratio
    args = {key: yaml.safe_load(value) for key, _, value in (each.partition("=") for each in options.set)}
    job, ranks, declared_gib = workload.standin_job(
        name, options.size, steps=10**9, args=args, compile=options.compile, checks=False
    )
    facts = workload.launch_on(machine, job, ranks, runner="step_costs").facts
    memory = f"{facts['most_mib'] / 1024:.1f}, {facts['most_reserved_mib'] / 1024:.1f}, {declared_gib:.1f}"
    costs = facts["step_costs"]
    for cost in costs if options.detail else costs[:1] + costs[1:][-1:]:  # of a sweep, the ends
        host, device = 1000 * cost["host_seconds"], 1000 * sum(cost["seconds"].values())
        label = (
            name + (f" at {cost['case']}" if cost["case"] else "") + (f", {ranks} ranks" if ranks > 1 else "")
        )
        ratio = host / device if device else 0.0
        figures = (f"{host:,.1f}", f"{device:,.1f}", f"{ratio:.2f}" if device else "")
        counts = (f"{sum(cost['calls'].values()):,}", f"{cost['waits']:.0f}")
        print(row(label, weight, *figures, *counts, memory), flush=True)
    if options.detail and facts["step_costs"]:
        cost = facts["step_costs"][-1]
        for operator, seconds in Counter(cost["seconds"]).most_common(LISTED):
            print(f"{1000 * seconds:10.2f} ms {cost['calls'][operator]:7,} x {operator}")
        print("Waits:", facts["waits"])
        profile = pstats.Stats(os.environ["ORCH_TEST_PROFILE"]).strip_dirs()
        profile.sort_stats("tottime").print_stats(LISTED).sort_stats("cumtime").print_stats(2 * LISTED)
    return ratio


def row(*cells: str) -> str:
    return f"| {' | '.join([*cells, *[''] * (len(HEADINGS) - len(cells))])} |"


def main() -> None:
    options, failed, missed = parse(), [], []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        benchmarks = list(chosen(options, scratch))
        machine = CudaMachine(scratch / "gpu")
        if options.detail:
            os.environ["ORCH_TEST_PROFILE"] = str(scratch / "profile")
        print(row(*HEADINGS), "|---" * len(HEADINGS) + "|", sep="\n")
        for workload, name in benchmarks:
            try:
                ratio = report(workload, name, machine, options)
            except AssertionError as output:
                print(*str(output).splitlines()[-LISTED:], sep="\n", file=sys.stderr)
                failed.append(name)
                continue
            if ratio > MAX_RATIO and name in WEIGHTS and not workload.definition.benchmarks[name].host_bound:
                missed.append(name)
    if failed:
        raise SystemExit(f"These did not run: {', '.join(failed)}.")
    if missed:
        raise SystemExit(f"The host takes over {MAX_RATIO:g} of the roofline in: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
