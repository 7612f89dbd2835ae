"""Compare orch's overhead with another installation's: `python -m benchmarks.regression [OTHER/bin/orch]`.

The two take turns at the same commands. Without an argument orch meets itself, which shows the machine's noise.
Install both in the same way, in environments that hold nothing else, since that changes how fast Python starts.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.overhead import ORCH, RECORDINGS, TRIVIAL, Command, best_times, workload

ROUNDS = 7


def commands(scratch: Path) -> dict[str, Command]:
    """Return orch's arguments for each case. Every image is built in the first round, and only then."""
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


def main(other: str = ORCH) -> None:
    print("| Case | This orch | The other | Ratio |\n|---|---|---|---|")
    other = str(Path(other).absolute())
    # In a checkout, the other orch's `python -m` would find this one's modules.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        own, others = commands(Path(folder, "a")), commands(Path(folder, "b"))
        for case, arguments in own.items():
            ours, theirs = best_times([[ORCH, *arguments]], [[other, *others[case]]], rounds=ROUNDS)
            print(f"| {case} | {ours:.3f} s | {theirs:.3f} s | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
