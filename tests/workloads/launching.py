"""Catalog workloads as tests see them: their modules, their jobs, and their programs run as a launch is."""

import dataclasses
import importlib
import json
import os
import subprocess
import sys
from collections import defaultdict

import yaml

from orchestrator.catalog.workload import DEFINITION, Workload
from orchestrator.harness.job import Job
from orchestrator.harness.spec import Measure
from orchestrator.paths import shipped
from tests.support import ROOT

SHAPED_BY_VALUES = {"dimenet", "recursiongfn"}
"""The benchmarks that the stand-in for CUDA can't run, since it computes no values."""

_MODULES = defaultdict(dict)
"""By workload folder."""


def put_modules_aside():
    for folder in _MODULES:
        if str(folder) in sys.path:
            sys.path.remove(str(folder))
            names = {path.stem for path in folder.iterdir()}
            for name in [name for name in sys.modules if name.partition(".")[0] in names]:
                _MODULES[folder][name] = sys.modules.pop(name)


@dataclasses.dataclass
class Launched:
    samples: list
    facts: dict
    output: str

    @property
    def losses(self):
        return [sample["loss"] for sample in self.samples]

    @property
    def units(self):
        return sum(sample["units"] for sample in self.samples)


def execute(command, job, folder, cwd, variables=None):
    """Run a command with a launch's environment, and fail with its output if it does."""
    (folder / "results").mkdir()
    (folder / "job.json").write_text(json.dumps({**dataclasses.asdict(job), "format": 1}))
    env = {
        "ORCH_JOB": str(folder / "job.json"),
        "ORCH_RESULTS": str(folder / "results"),
        "HF_HUB_OFFLINE": "1",
    }
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **env, **(variables or {})},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


class WorkloadUnderTest:
    def __init__(self, name, new_folder, prepared):
        self.folder = shipped("workloads") / name
        self.definition = Workload(
            **yaml.safe_load((self.folder / DEFINITION).read_text()), folder=self.folder
        )
        self._new_folder = new_folder
        self._prepared = prepared

    def module(self, name="main"):
        """Many workloads have a `main` or a `models`, so only one at a time can be imported."""
        put_modules_aside()
        sys.modules.update(_MODULES[self.folder])
        sys.path.insert(0, str(self.folder))
        return importlib.import_module(name)

    def job(self, benchmark, size="debug", *, steps=3, args=None, data=None, **fields):
        """`args` are merged over the benchmark's, and `data` over those of its data set at debug size."""
        entry = self.definition.benchmarks[benchmark]
        defaults = {
            "args": {**entry.args_at(entry.size_aliases.get(size, size)), **(args or {})},
            "seed": 0,
            "layout": entry.layout,
            "loader_workers": 0,
            "measure": Measure(steps=steps),
            "data_dir": entry.dataset and self._data(self.definition.datasets[entry.dataset], data or {}),
        }
        return Job(benchmark=benchmark, size=size, **{**defaults, **fields})

    def launch(self, job, ranks=1, command=None):
        """Run the workload's program, or `command`, to its end; under torchrun unless it is per-device."""
        _, *arguments = command or self.definition.command
        if ranks > 1 or (job.layout != "per-device" and self.definition.stack == "torch"):
            arguments = [
                "-m",
                "torch.distributed.run",
                "--standalone",
                f"--nproc-per-node={ranks}",
                *arguments,
            ]
        return self._launched(arguments, job)

    def launch_on(self, machine, job, ranks=1, runner="first_rank"):
        """On a `CudaMachine`, as the first of these ranks, under the module `runner` of this folder."""
        arguments = ["-m", f"tests.workloads.{runner}", *self.definition.command[1:]]
        place = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
        job = dataclasses.replace(job, arch="cuda")
        variables = machine.env | {"PYTHONPATH": str(ROOT)} | (place if ranks > 1 else {})
        return self._launched(arguments, job, variables)

    def standin_job(self, benchmark, size, **fields):
        """Return a job at full size on the debug data, with the ranks to run it on and the GiB that it declares."""
        entry = self.definition.benchmarks[benchmark]
        ranks = 1 if entry.layout == "per-device" else entry.min_devices if size == "small" else 8
        sized = entry.size_aliases.get(size, size)
        need_gib = entry.memory_gib.get(sized, 0) + entry.sharded_memory_gib.get(sized, 0) / ranks
        data = {"frames": 72} if self.folder.name == "vjepa" else None  # long enough for a full clip
        return self.job(benchmark, size, data=data, **fields), ranks, need_gib

    def _launched(self, arguments, job, variables=None):
        folder = self._new_folder("launch")
        output = execute([sys.executable, *map(str, arguments)], job, folder, self.folder, variables)
        samples, facts = folder / "results" / "samples.jsonl", folder / "results" / "facts.json"
        return Launched(
            samples=[json.loads(line) for line in samples.read_text().splitlines()]
            if samples.exists()
            else [],
            facts=json.loads(facts.read_text()) if facts.exists() else {},
            output=output,
        )

    def _data(self, dataset, args):
        job = Job(benchmark="dataset", args=dataset.args_at("debug") | args, seed=0)
        key = json.dumps([dataset.command, job.args, "-m" in dataset.command or self.folder.name])
        if key not in self._prepared:
            folder = self._new_folder("data")
            execute([sys.executable, *dataset.command[1:]], job, folder, self.folder)
            self._prepared[key] = str(folder / "results")
        return self._prepared[key]
