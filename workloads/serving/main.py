"""Serves a language model with vLLM, or with llama.cpp on a CPU, and sweeps the load on it."""

from __future__ import annotations

import tempfile
from importlib.metadata import version
from pathlib import Path

import vllm_server
from models import MODELS, Model

from orchestrator.harness import Job
from orchestrator.harness.serving import Settings, serve


def on_accelerators(job: Job, model: Model, settings: Settings, folder: Path) -> None:
    def check_routing(log: str) -> None:
        is_even = vllm_server.EVEN_ROUTING in log
        job.check("even-routing", is_even, "" if is_even else "vLLM did not route the tokens at random")

    precision = job.args["precision"]
    job.record(precision=precision, versions={name: version(name) for name in ("vllm", "torch")})
    command = vllm_server.command(model, precision, settings, folder, len(job.device_ids), job.seed)
    env = vllm_server.variables(model, job.arch)
    serve(job, settings, command, env, check_routing if model.experts else None)


def on_cpu(job: Job, model: Model, settings: Settings, folder: Path) -> None:
    import llama_server

    precision = job.args["precision"]
    job.record(precision=llama_server.PRECISIONS[precision].name.lower())
    serve(job, settings, llama_server.command(model, precision, settings, folder, job.seed))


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
