"""Generate a seeded, already tokenized corpus: one array of token ids.

Run as `python -m orchestrator.harness.datasets.tokens`, with `count`.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from orchestrator.harness import Job

FILE = "tokens.npy"
VOCABULARY = 1 << 18
"""The number of token ids, which is larger than any model's. A reader folds the ids into its own range."""


def write_tokens(folder: Path, count: int, seed: int) -> None:
    """Write `count` token ids that follow Zipf's law, as words do: id n is 1/n as common as the first."""
    ranks = VOCABULARY ** np.random.default_rng(seed).random(count)
    np.save(folder / FILE, ranks.astype("<i4") - 1)


if __name__ == "__main__":
    job = Job.load()
    write_tokens(job.results_dir, job.args["count"], job.seed)
