"""List orch's subcommands. Each is the `command` of the module with its name."""

from __future__ import annotations

# The summaries are here so that --help imports no command.
COMMANDS = {
    "list": "Show the catalog of benchmarks.",
    "doctor": "Say whether this machine is ready, and show its devices.",
    "build": "Build an image for each workload.",
    "prepare": "Generate data, and fetch real weights on request.",
    "run": "Build what is missing, run benchmarks and report.",
    "report": "Show a run as text, Markdown, HTML, CSV, JSON or JUnit.",
    "compare": "Rank runs, with error bars.",
    "check": "Accept or reject a run against a contract.",
    "verify": "Audit a run: its checksums, launches and figures.",
    "sign": "Sign a kit or a run with your ssh key.",
    "history": "Find what got slower over many runs, when, and what changed.",
    "submit": "Run on a Slurm cluster.",
    "bundle": "Make or load a kit for a machine with no network.",
    "bench": "Smoke-test a model's training step.",
    "dataloader": "Measure a data loader's speed and memory.",
    "time-potential": "Time an interatomic potential.",
    "new": "Write a new workload that runs as it is.",
    "lock": "Write a workload's hashed lock file.",
    "clean": "Remove orch's own leftovers.",
}
ALIASES = {"install": "build"}
