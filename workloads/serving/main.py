"""Serves a language model with vLLM, or with llama.cpp on a CPU, and sweeps the load on it."""

from __future__ import annotations

import tempfile
from importlib.metadata import version
from pathlib import Path

import vllm_server
from models import MODELS, Model

from orchestrator.harness import Job
from orchestrator.harness.serving import Settings, serve
from orchestrator.harness.serving.checks import CheckError


def copies_agree(model: Model, precision: str) -> bool:
    """Return whether sound devices agree on the first loss. Experts and 8 bits magnify the least rounding."""
    return precision == "bf16" and not model.experts


def on_accelerators(job: Job, model: Model, settings: Settings, folder: Path) -> None:
    def check_log(log: str) -> None:
        for name, fault in vllm_server.log_checks(model, log).items():
            if fault:
                raise CheckError(name, fault)
            job.check(name, True)

    precision, devices = job.args["precision"], len(job.device_ids)
    attention = vllm_server.attention_backend(precision, job.arch)
    job.record(
        precision=precision,
        versions={name: version(name) for name in ("vllm", "torch")},
        tuning={"attention_backend": attention or "auto"},
    )
    command = vllm_server.command(model, precision, settings, folder, devices, job.seed, attention)
    env = vllm_server.variables(model, job.arch)
    serve(job, settings, command, env, check_log, copies_agree(model, precision))


def on_cpu(job: Job, model: Model, settings: Settings, folder: Path) -> None:
    import llama_server

    precision = job.args["precision"]
    job.record(precision=llama_server.PRECISIONS[precision].name.lower())
    command = llama_server.command(model, precision, settings, folder, job.seed)
    serve(job, settings, command, copies_agree=copies_agree(model, precision))


def main() -> None:
    job = Job.load()
    for name, known in (("model", MODELS), ("precision", vllm_server.PRECISIONS)):
        if job.args[name] not in list(known):
            raise SystemExit(f"There is no {name} {job.args[name]!r}. Choose one of {', '.join(known)}.")
    model = MODELS[job.args["model"]]
    settings = Settings.of(job.args | {"vocabulary": model.vocabulary})
    flops = model.flops_per_output_token(settings.input_tokens, settings.output_tokens)
    job.record(parameters=model.parameters(), flops_per_unit=flops)
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        (on_cpu if job.arch == "cpu" else on_accelerators)(job, model, settings, Path(folder))


if __name__ == "__main__":
    main()
