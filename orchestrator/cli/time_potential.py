"""Define `orch time-potential`, which times an interatomic potential."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.backends.cluster import connect
from orchestrator.cli import options, run_options
from orchestrator.cli.parsed_options import one_device
from orchestrator.context import Context
from orchestrator.errors import InputError
from orchestrator.paths import Workspace
from orchestrator.terminal import Progress, columns
from orchestrator.tools.potential import (
    MODELS,
    PhaseTiming,
    PotentialOptions,
    Timing,
    find_inputs,
    time_potential,
)

COMPILE_MODES = ("off", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
DEFAULT_MODEL, DEFAULT_CELLS = "69k", 5


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


@click.command()
@click.argument("model_dir", required=False, type=click.Path(exists=True, path_type=Path))
@click.argument("structure", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--phase",
    type=_choice("inference", "training", "both"),
    default="both",
    show_default=True,
    help="Choose which kinds of call to time.",
)
@options.count("--warmup", 0, 50_000, default=10, help="Make this many untimed calls first, in each phase.")
@options.count("--repeat", 2, 50_000, default=50, help="Time this many calls in each phase.")
@click.option(
    "--compile-mode",
    type=_choice(*COMPILE_MODES),
    default="off",
    help="Compile the model with this mode of torch.compile.  [default: off]",
)
@click.option(
    "--backend",
    type=_choice("pytorch", "triton"),
    help="Use plain PyTorch, or FlashCart's fused Triton kernels.  [default: the checkpoint's, else pytorch]",
)
@click.option(
    "--model",
    type=_choice(*MODELS),
    help=f"Time a model of this size with seeded weights, in place of MODEL_DIR.  [default: {DEFAULT_MODEL}]",
)
@click.option(
    "--cells",
    type=click.IntRange(1, 50),
    help=f"Use a diamond with this many 8-atom cells a side, in place of STRUCTURE.  [default: {DEFAULT_CELLS}]",
)
@click.option(
    "--timeout",
    type=run_options.SECONDS,
    default="6h",
    show_default=True,
    help="Fail if a phase takes longer than this.",
)
@options.building
@click.option("--devices", "device", metavar="DEVICE", help="Run on this accelerator.  [default: the first]")
@options.base
@options.as_json
def command(
    model_dir: Path | None, structure: Path | None, base: Workspace, as_json: bool, **given: Any
) -> None:
    """Time energy-and-force inference, and force-loss training, of a FlashCart interatomic potential.

    MODEL_DIR is a training run's folder, with best/ and config.yaml; without it the weights are seeded.
    STRUCTURE is any file that ASE reads, of which the first frame counts; without it, 1000 atoms of diamond.
    """
    if model_dir and not model_dir.is_dir():
        if structure:
            raise InputError(
                f"{model_dir} is not a folder.", "Give the training run's folder, then the structure."
            )
        model_dir, structure = None, model_dir
    for option, path in (("model", model_dir), ("cells", structure)):
        if path and given[option]:
            raise InputError(
                f"--{option} stands in for a file, and {path} is given.", "Leave one of them out."
            )
    settings = _settings(given)
    inputs = find_inputs(model_dir, structure, settings)
    context = Context(base, Progress())
    with connect(one_device(given), context, local=True) as cluster:
        cluster.preflight(context.progress)
        if cluster.target.arch == "cpu" and not structure and not given["cells"]:
            context.progress.say("On a CPU, 1000 atoms can take hours. `--cells 1` is a quick check.")
        timing = time_potential(cluster, context, settings, inputs, given["timeout"])
    click.echo(timing.model_dump_json(indent=2) if as_json else _text(timing))


def _settings(given: dict[str, Any]) -> PotentialOptions:
    return PotentialOptions(
        phases=("inference", "training") if given["phase"] == "both" else (given["phase"],),
        warmup=given["warmup"],
        repeat=given["repeat"],
        compile_mode=None if given["compile_mode"] == "off" else given["compile_mode"],
        backend=given["backend"],
        model=given["model"] or DEFAULT_MODEL,
        cells=given["cells"] or DEFAULT_CELLS,
    )


def _text(timing: Timing) -> str:
    setup = {
        "checkpoint": f"{timing.checkpoint} ({timing.parameters:,} parameters)",
        "structure": timing.structure,
        "system": f"{timing.atoms:,} atoms, {timing.edges:,} edges, cutoff {timing.cutoff_angstrom:g} Å",
        "device": f"{timing.device}, {timing.runtime} runtime",
        "versions": ", ".join(f"{name} {version}" for name, version in timing.versions.items()),
        "backend": f"{timing.backend}, {timing.dtype}, TF32 off, compile mode {timing.compile_mode or 'off'}",
        "calls": f"{timing.warmup} to warm up and {timing.repeat} timed, in each phase",
    }
    header = ("phase", "ms/call", "median", "µs/atom", "median", "first call", "peak memory")
    return "\n\n".join(
        [
            columns([(f"{name}:", value) for name, value in setup.items()]),
            columns([header, *((phase, *_cells(own)) for phase, own in timing.phases.items())]),
            "Means ± sample standard deviations. Each call is timed alone, so these are latencies:\n"
            "a small system mostly measures how fast the host issues work.",
        ]
    )


def _cells(timing: PhaseTiming) -> list[str]:
    spreads = (timing.ms_per_call, timing.us_per_atom)
    return [
        *(cell for s in spreads for cell in (f"{s.mean:.3f} ± {s.std:.3f}", f"{s.median:.3f}")),
        f"{timing.first_call_seconds:.3f} s",
        "-" if timing.peak_memory_mib is None else f"{timing.peak_memory_mib:,.0f} MiB",
    ]
