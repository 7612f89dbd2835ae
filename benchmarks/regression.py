"""Compare orch's overhead with another installation's: `python -m benchmarks.regression [OTHER/bin/orch]`.

The two take turns at the same commands. A ratio is the geometric mean over the rounds, with its 95% interval.
Without an argument orch meets itself, and each interval should then hold 1.
Install both in the same way, in environments that hold nothing else, since that changes how fast Python starts.
"""

import math
import statistics
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.overhead import ORCH, RECORDINGS, TRIVIAL, Command, seconds, workload
from orchestrator.harness.t_distribution import mean_interval

ROUNDS = 60


def commands(scratch: Path) -> dict[str, Command]:
    """Return orch's arguments for each case."""
    run = ["run", *workload(scratch, "trivial", TRIVIAL, 10)]
    each = [workload(scratch, f"image{number}", TRIVIAL, 1) for number in range(16)]
    cases: dict[str, Command] = {
        "`orch --help`": ["--help"],
        "1 trivial benchmark, `--runtime host`": [*run, "--runtime", "host", "--exclude", "trivial-[1-9]"],
        "10 trivial benchmarks, `--runtime host`": [*run, "--runtime", "host"],
        "10 trivial benchmarks in Docker": [*run, "--runtime", "docker"],
        "`orch build` of 16 unchanged images": [
            "build",
            "--runtime",
            "docker",
            *(w for o in each for w in o),
        ],
    }
    if (recording := RECORDINGS / "milabench" / "l40s-run.zip").exists():
        cases["The report on a milabench run"] = ["report", recording]
    return cases


def compare(ours: Command, theirs: Command) -> str:
    """Return the cells of a row: both median times, and their ratio with its interval."""
    seconds(ours, theirs)  # builds the images, and fills the caches
    pairs = [
        (seconds(ours), seconds(theirs)) if turn % 2 else (seconds(theirs), seconds(ours))[::-1]
        for turn in range(ROUNDS)
    ]
    logs = [math.log(own / other) for own, other in pairs]
    own, other = map(statistics.median, zip(*pairs, strict=True))
    ratio, low, high = map(math.exp, (statistics.fmean(logs), *(mean_interval(logs) or ())))
    return f"{own:.3f} s | {other:.3f} s | {ratio:.3f} | {low:.3f} to {high:.3f}"


def main(other: str = ORCH) -> None:
    print("| Case | This orch | The other | Ratio | 95% interval |\n|---|---|---|---|---|")
    other = str(Path(other).absolute())
    # In a checkout, the other orch's `python -m` would find this one's modules.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        own, others = commands(Path(folder, "a")), commands(Path(folder, "b"))
        for case, arguments in own.items():
            print(f"| {case} | {compare([ORCH, *arguments], [other, *others[case]])} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
