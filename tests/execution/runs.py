import json
import time
from pathlib import Path

import psutil

WORKLOADS = Path(__file__).with_name("workloads")


class Runs:
    """`orch run` on the scripted workload, into one folder."""

    def __init__(self, orch, runtime, folder, docker=None, options=()):
        self.orch, self.runtime, self.folder, self.docker = orch, runtime, folder, docker
        self.workloads, self.options = WORKLOADS, options

    def arguments(self, names, *more):
        select = ",".join(f"name:{name}" for name in names.split())
        where = ("--workloads", self.workloads, "--runtime", self.runtime, "--outdir", self.folder)
        return ("run", "--arch", "cpu", "--select", select, *where, *self.options, *more)

    def __call__(self, names, *more, **options):
        return self.orch(*self.arguments(names, *more), **options)

    def start(self, names, *more, until, **options):
        """Start a run, and return once a file that matches `until` has something in it."""
        process = self.orch.start(*self.arguments(names, *more), **options)
        self.wait(
            lambda: process.poll() is not None or any(p.stat().st_size for p in self.folder.glob(until))
        )
        assert process.poll() is None, process.communicate()
        return process

    def wait(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def benchmark(self, name):
        return next(each for each in self.read("summary.json")["benchmarks"] if each["name"] == name)

    def results(self, name):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob(f"{name}/*/result.json"))]

    def containers(self):
        labels = {"label": f"orch.run={self.read('plan.json')['run_id']}"}
        return (
            self.docker.containers.list(all=True, filters=labels, ignore_removed=True) if self.docker else []
        )

    def processes(self):
        run_id = self.read("plan.json")["run_id"]
        found = psutil.process_iter(["environ"])
        return [p for p in found if (p.info["environ"] or {}).get("ORCH_RUN") == run_id]

    def leftovers(self):
        return self.containers() + self.processes()
