"""Measure how accurate the serving client is: `python -m benchmarks.serving [known] [vllm]`.

`known`, the default, runs it in real time against a server of known timing, with 512 streams.

`vllm` runs it and `vllm bench serve` against one llama.cpp server. They run at the same time, with as many users
each, so that whatever else slows the machine slows both. The server has one slot, and their requests take turns.
With more, vLLM's users would stay bunched and ours spread, and they would really wait for different times.
It builds both serving stacks as virtual environments, which take about 12 GB under $ORCH_BASE.

It fails if a figure differs by more than 2% from the known one, or by more than 5% from vLLM's.
"""

import asyncio
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from orchestrator.harness import Job, Measure
from orchestrator.harness.serving import Settings, serve
from orchestrator.harness.serving.completions import Endpoint
from orchestrator.harness.serving.load import Load
from orchestrator.harness.serving.server import Server

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = Settings(
    input_tokens=512,
    output_tokens=64,
    vocabulary=1024,
    concurrency=(512,),
    max_ttft_ms=60e3,
    max_tpot_ms=60e3,
)
KNOWN_TOLERANCE, VLLM_TOLERANCE = 0.02, 0.05
TTFT_MS, TPOT_MS = 1000, 100
USERS, REQUESTS = 2, 100
"""For each of the two clients on llama.cpp."""

Figures = tuple[float, float, float]
"""Output tokens/s, and the median milliseconds to the first token and for each other."""


def figures(samples: Iterable[Mapping[str, Any]]) -> Figures:
    tokens = seconds = 0.0
    seen: defaultdict[str, list[float]] = defaultdict(list)
    for sample in samples:
        tokens, seconds = tokens + sample["units"], seconds + sample["seconds"]
        for name, values in sample.get("observations", {}).items():
            seen[name] += values
    return tokens / seconds, median(seen["ttft"]), median(seen["tpot"])


def compare(title: str, reference: Figures, ours: Figures, tolerance: float) -> None:
    """Print both sets of figures, and exit if any differs by more than the tolerance."""
    print(f"| | {title} | orch | Difference |\n|---|---|---|---|")
    names = ("Output tokens/s", "Median TTFT (ms)", "Median TPOT (ms)")
    for name, theirs, found in zip(names, reference, ours, strict=True):
        print(f"| {name} | {theirs:,.2f} | {found:,.2f} | {found / theirs - 1:+.2%} |")
    gaps = {name: abs(found / theirs - 1) for name, theirs, found in zip(names, reference, ours, strict=True)}
    if apart := [name for name, gap in gaps.items() if not gap <= tolerance]:
        raise SystemExit(f"These differ by more than {tolerance:.0%}: {', '.join(apart)}.")


def known(folder: Path) -> None:
    os.environ["ORCH_RESULTS"] = str(folder)
    timing = json.dumps({"ttft_ms": TTFT_MS, "tpot_ms": TPOT_MS})
    command = [sys.executable, str(ROOT / "tests/standins/completions_server.py"), "{port}", timing]
    serve(Job(benchmark="known", args={}, seed=0, measure=Measure(max_seconds=30)), SETTINGS, command)
    facts = json.loads((folder / "facts.json").read_text())
    if failed := [check for check in facts["checks"] if not check["passed"]]:
        raise SystemExit(f"{failed[0]['name']}: {failed[0]['detail']}. Try again on an idle machine.")
    (users,), tokens = SETTINGS.concurrency, SETTINGS.output_tokens
    truth = 1000 * users * tokens / (TTFT_MS + (tokens - 1) * TPOT_MS), TTFT_MS, TPOT_MS
    print(f"The client used {facts['client'][str(users)]['cpu_share']:.0%} of its core.\n")
    ours = figures(map(json.loads, (folder / "samples.jsonl").read_text().splitlines()))
    compare("The truth", truth, ours, KNOWN_TOLERANCE)


def environment(arch: str) -> Path:
    """Return the Python of the serving workload's virtual environment."""
    options = ["--runtime", "venv", "--arch", arch, "--select", "serving", "--json"]
    built = subprocess.check_output([sys.executable, "-m", "orchestrator", "build", *options])
    return Path(json.loads(built)["environments"]["serving"]["python"])


def write_tokenizer(tokens: list[str], folder: Path) -> None:
    """Write a tokenizer of single characters, since vLLM's client sends its prompts as text."""
    model = {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": []}
    content = {"version": "1.0", "added_tokens": [], "model": model, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))


def vllm_bench(python: Path, endpoint: Endpoint, folder: Path) -> list[str]:
    options = {
        "--base-url": f"http://127.0.0.1:{endpoint.port}",
        "--model": endpoint.model,
        "--tokenizer": folder,
        "--dataset-name": "random",
        "--random-input-len": SETTINGS.input_tokens,
        "--random-output-len": SETTINGS.output_tokens,
        "--num-prompts": REQUESTS,
        "--max-concurrency": USERS,
        "--temperature": 0,
        "--result-filename": folder / "vllm.json",
    }
    flags = ["--ignore-eos", "--disable-tqdm", "--save-result", "--save-detailed"]
    words = (str(word) for option in options.items() for word in option)
    return [str(python), "-u", "-m", "vllm.entrypoints.cli.main", "bench", "serve", *words, *flags]


async def side_by_side(server: Server, python: Path, folder: Path) -> list[dict[str, Any]]:
    """Run vLLM's client, and ours for as long as that measures. Return our samples."""
    endpoint, samples = await server.ready(), []
    env = os.environ | {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    command = vllm_bench(python, endpoint, folder)
    theirs = await asyncio.create_subprocess_exec(*command, env=env, stdout=subprocess.PIPE)
    assert theirs.stdout
    await theirs.stdout.readuntil(b"Starting main benchmark run")
    ended = asyncio.create_task(theirs.communicate())
    async with Load(endpoint, SETTINGS, USERS, random.Random(0)) as load:
        while not ended.done():
            start = time.perf_counter()
            units, seen = await load.step(0.4)
            samples.append(
                {"start": start, "seconds": time.perf_counter() - start, "units": units, "observations": seen}
            )
    return samples


def vllm(folder: Path) -> None:
    sys.path.insert(0, str(ROOT / "workloads/serving"))
    llama, model = importlib.import_module("llama_server"), importlib.import_module("models").MODELS["tiny"]
    program, *options = llama.command(model, "fp8", replace(SETTINGS, concurrency=(1,)), folder, 0)
    write_tokenizer(llama.words(model), folder)
    command, python = [str(environment("cpu").with_name(program)), *options], environment("cuda:cu130")
    with Server(command, {}) as server:
        samples = asyncio.run(side_by_side(server, python, folder))
    theirs = json.loads((folder / "vllm.json").read_text())
    lengths = {*zip(theirs["input_lens"], theirs["output_lens"], strict=True)}
    if theirs["completed"] != REQUESTS or lengths != {(SETTINGS.input_tokens, SETTINGS.output_tokens)}:
        raise SystemExit(f"vLLM's client completed {theirs['completed']} requests, of the lengths {lengths}.")
    end = min(theirs["start_times"]) + theirs["duration"]  # both read the system's monotonic clock
    reference = theirs["output_throughput"], theirs["median_ttft_ms"], theirs["median_tpot_ms"]
    ours = figures(s for s in samples if s["start"] + s["seconds"] <= end)
    compare("`vllm bench serve`", reference, ours, VLLM_TOLERANCE)


def main() -> None:
    parts = {"known": known, "vllm": vllm}
    for name in sys.argv[1:] or ["known"]:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
