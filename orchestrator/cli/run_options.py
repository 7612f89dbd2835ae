"""Define the options of `orch run` that other commands share, each named for a field in `schema/options.py`."""

from __future__ import annotations

import math
import os
import re
from itertools import takewhile
from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.errors import UnknownNameError

EZPZ_EXAMPLES = ("test", "fsdp", "vit", "fsdp_tp", "diffusion", "hf", "hf_trainer")


class ExamplesCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_examples_joined(args))


def with_examples_joined(args: list[str]) -> list[str]:
    """Return the arguments with `--examples a b c` as one value. ezpz takes several words, and click doesn't."""
    if "--examples" not in args:
        return list(args)
    first = args.index("--examples") + 1
    words = list(takewhile(lambda word: not word.startswith("-"), args[first:]))
    return [*args[:first], " ".join(words), *args[first + len(words) :]]


class Quantity(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A positive number, with or without a unit."""

    def __init__(self, name: str, units: dict[str, float], examples: str) -> None:
        self.name, self._units, self._examples = name, units, examples

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        found = re.fullmatch(r"([0-9]*\.?[0-9]+(?:e-?[0-9]+)?) ?([a-z%]*)", str(value).strip().lower())
        amount = float(found[1]) * self._units.get(found[2], 0) if found else 0
        if not 0 < amount < math.inf:
            self.fail(f"{value!r} is not a positive amount such as {self._examples}.", param, ctx)
        return amount


SECONDS = Quantity("S", {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}, "90, 20m or 2h")
_FRACTION = Quantity("FRACTION", {"": 1, "%": 0.01}, "1% or 0.01")


class Memory(Quantity):
    """An amount of memory, in whole MiB."""

    def __init__(self, least_mib: int = 1) -> None:
        units = {"": 1.0, "m": 1, "mb": 1, "mib": 1, "g": 1024, "gb": 1024, "gib": 1024}
        super().__init__("SIZE", units, "512m or 8g")
        self._least_mib = least_mib

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        mib = super().convert(value, param, ctx)
        if str(value).strip()[-1].isdigit() and mib < 1024:  # more likely meant as GiB than as MiB
            self.fail(f"{value} has no unit. For GiB write {mib:g}g, and for MiB {mib:g}m.", param, ctx)
        if mib < self._least_mib:
            self.fail(f"No launch can start in {mib:g} MiB. For GiB, write {mib:g}g.", param, ctx)
        return math.ceil(mib)


def _examples(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    names = options.split_words(context, option, values)
    for name in names:
        if name not in (*EZPZ_EXAMPLES, "all"):
            raise UnknownNameError("example", name, EZPZ_EXAMPLES)
    return tuple("tag:ezpz-*" if name == "all" else f"tag:ezpz-{name}" for name in names)


def folder_name(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value is not None and ("/" in value or not value.strip(".")):
        raise click.BadParameter(f"{value!r} is not a plain name. For a path, use --outdir.")
    return value


def _folders(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=")[::2] for value in values]
    if not all(name and path for name, path in pairs):
        raise click.BadParameter("Write it as NAME=PATH, with a name from the workload's `folders`.")
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in pairs}  # noqa: PTH100, PTH111 (no links)


def _below_one(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and value >= 1:
        raise click.BadParameter(f"{value:g} means {value:.0%}. Write 1% or 0.01 for one percent.")
    return value


size = click.option(
    "--size",
    "--model",
    metavar="SIZE",
    help="Run at this size: debug, small, standard, or another that the benchmark defines.  "
    "[default: debug on a CPU, else standard]",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="Set the random seed for the models' weights and the generated data.  [default: 0]",
)
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="BENCHMARK.KEY=VALUE", help="Change a benchmark's argument."
)
weights_from = click.option(
    "--weights-from",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Copy the real weights from this folder instead of fetching them.",
)
devices = options.together(
    click.option(
        "--devices",
        multiple=True,
        metavar="LIST",
        callback=options.split_words,
        help="Use only these accelerators, named by index or id.",
    ),
    click.option(
        "--cpu-devices", type=click.IntRange(1), metavar="N", help="Split the CPU's cores into N devices."
    ),
)

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
hosts = options.together(
    click.option(
        "--hosts",
        multiple=True,
        metavar="LIST",
        help="Run on these ssh hosts or Kubernetes nodes, as in a,b or gpu[01-16].",
    ),
    click.option(
        "--system", type=_FILE, help="Take the hosts from this file, in milabench's system.yaml form."
    ),
    click.option("--ssh-config", type=_FILE, help="Read this file in place of ~/.ssh/config."),
    click.option(
        "--remote-base",
        metavar="DIR",
        help="Keep orch's files in this folder on other nodes.  [default: as for --base]",
    ),
)

kubernetes = options.together(
    click.option(
        "--kube-context",
        metavar="NAME",
        help="Use this context of the kubeconfig.  [default: the current one]",
    ),
    click.option(
        "--namespace", metavar="NAME", help="Create the pods in this namespace.  [default: the context's]"
    ),
    click.option(
        "--node-selector",
        metavar="LABELS",
        help="Run on every Kubernetes node that matches, as in pool=h100.",
    ),
    click.option(
        "--gpu-resource",
        metavar="NAME[=N]",
        help="Ask for this resource in each pod, as in nvidia.com/gpu=8.  [default: all that its node offers]",
    ),
    click.option(
        "--rdma-resource",
        "rdma_resources",
        multiple=True,
        metavar="NAME[=N]",
        help="Ask for this RDMA resource in each pod, and let the pod lock memory.",
    ),
    click.option(
        "--toleration",
        "tolerations",
        multiple=True,
        metavar="KEY[=VALUE][:EFFECT]",
        help="Let the pods run on nodes with this taint.",
    ),
    click.option("--pod-template", type=_FILE, help="Merge this file's metadata and spec into each pod."),
    options.seconds(
        "--pod-timeout",
        SECONDS,
        "Give up on a node whose pod is kept from starting for this long.  [default: 5m]",
    ),
)
KUBERNETES = {str(option.name): option.opts[0] for option in kubernetes(click.Command(None)).params[::-1]}
"""The flags of those options, by name."""

everything = options.together(
    options.selection,
    click.option(
        "--examples",
        multiple=True,
        metavar="NAMES",
        callback=_examples,
        help="Select benchmarks by the names of ezpz's examples.",
    ),
    size,
    overrides,
    click.option(
        "--env",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="Set a variable in every launch. Its value is hidden, unless it is a tuning variable such as NCCL_*.",
    ),
    click.option(
        "--public-env",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="Set a variable in every launch, and show its value in the plan, the logs and the reports.",
    ),
    click.option(
        "--repeat", "repeats", type=click.IntRange(1, 1000), metavar="N", help="Run each benchmark N times."
    ),
    seed,
    click.option(
        "--nodes-per-job",
        type=click.IntRange(2),
        metavar="N",
        help="Run each multi-node benchmark on groups of N nodes, one after another.  [default: all nodes]",
    ),
    click.option(
        "--all-pairs",
        is_flag=True,
        help="Test every pair of nodes in a paired benchmark, and not a sample of them.",
    ),
    options.building,
    devices,
    click.option(
        "--memory-limit",
        "memory_limit_mib",
        type=Memory(least_mib=32),
        help="Limit each container's memory, as in 8g.",
    ),
    click.option(
        "--shm-size",
        "shm_mib",
        type=Memory(),
        help="Set the size of each container's /dev/shm.  [default: half its share of memory]",
    ),
    click.option(
        "--folder",
        "folders",
        multiple=True,
        metavar="NAME=PATH",
        callback=_folders,
        help="Say where a folder that a workload names is on the nodes.",
    ),
    click.option(
        "--target-error",
        type=_FRACTION,
        callback=_below_one,
        help="Measure until the 95% interval is within this share of the rate.  [default: 1%]",
    ),
    options.seconds("--duration", SECONDS, "Measure each launch for this long, as for a burn-in."),
    click.option(
        "--compile",
        is_flag=True,
        help="Use torch.compile. Compiled runs can be compared only with compiled runs.",
    ),
    click.option("--pretrained", is_flag=True, help="Use the real weights that `orch prepare` fetched."),
    click.option(
        "--auto-batch", is_flag=True, help="Find the largest batch size that fits in memory, by trying."
    ),
    click.option("--checks/--no-checks", default=True, help="Check that the kernels' results are right."),
    click.option(
        "--retries",
        type=click.IntRange(0, 100),
        default=0,
        metavar="N",
        help="Run a trial that fails again, up to N times.",
    ),
    options.seconds("--timeout", SECONDS, "Stop a launch that runs for longer than this."),
    options.seconds("--startup-timeout", SECONDS, "Stop a launch whose first sample takes longer than this."),
    options.seconds("--stall-timeout", SECONDS, "Stop a launch that writes no new sample for this long."),
)
