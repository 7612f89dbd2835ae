"""Test what execution relies on from every launcher. A new runtime or kind of node adds a line to LAUNCHERS."""

import json
import os
import re
import shlex
import time
from contextlib import ExitStack

import psutil
import pytest

from orchestrator.backends.base import LaunchSpec, wait_for_any
from orchestrator.backends.cluster import connect
from orchestrator.catalog.catalog import load_workload
from orchestrator.context import Context
from orchestrator.execution.single_launch import only_limit
from orchestrator.harness import Job
from orchestrator.paths import Workspace
from orchestrator.schema.environment import RUNTIMES, BuildOptions
from orchestrator.schema.options import ClusterOptions
from orchestrator.terminal import Progress
from tests import support
from tests.execution.runs import WORKLOADS

LAUNCHERS = {  # by node and runtime, the fixtures that each needs
    ("local", "host"): (),
    ("local", "venv"): (),
    ("local", "docker"): ("docker", "python_stack"),
    ("local", "podman"): ("podman",),
    ("local", "apptainer"): ("python_stack", "apptainer"),
    ("ssh", "host"): (),
    ("ssh", "docker"): ("docker", "python_stack"),
    ("slurm", "host"): (),
    ("pod", "kubernetes"): (),
}
MARKS = {("local", "host"): [], ("pod", "kubernetes"): [pytest.mark.kubernetes]}
PROGRAM = """
import json, os, pathlib, signal, sys, time
results = pathlib.Path(os.environ["ORCH_RESULTS"])
job = json.loads(pathlib.Path(os.environ["ORCH_JOB"]).read_text())
seen = [job["args"], job["device_ids"], os.environ["PLAIN"], os.environ["HUSH"][::-1], os.listdir()]
seen.append(pathlib.Path(os.environ["ORCH_INPUT_NOTE"]).read_text())
(results / "seen.json").write_text(json.dumps(seen))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("asked to stop")))
print("waiting with", os.environ["HUSH"])
while not (results / "go").exists():
    time.sleep(0.02)
sys.exit(3)
"""


def test_every_runtime_is_held_to_the_contract():
    assert {runtime for _, runtime in LAUNCHERS} == set(RUNTIMES)


@pytest.fixture(
    params=[
        pytest.param(kind, id="-".join(kind), marks=MARKS.get(kind, pytest.mark.engine)) for kind in LAUNCHERS
    ]
)
def cluster(request, tmp_path, monkeypatch):
    def run_inside(network, *programs):
        scripts = {
            name: f'#!/bin/sh\nexec {shlex.join([*network.enter, support.program(name)])} "$@"\n'
            for name in programs
        }
        for script in support.write_files(tmp_path / "bin", scripts).iterdir():
            script.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    (node, runtime), where = request.param, {}
    for name in LAUNCHERS[request.param]:
        request.getfixturevalue(name)
    if node == "ssh":
        hosts = request.getfixturevalue("hosts")
        run_inside(hosts.home, "ssh")
        where = {"hosts": ("a",), "ssh_config": str(hosts.config)}
    if node == "slurm":
        slurm = request.getfixturevalue("slurm")
        slurm("salloc", "--no-shell", "--nodelist=n1")
        run_inside(slurm.network, "srun", "scontrol")
        monkeypatch.setenv("SLURM_JOB_ID", slurm.jobs()[0])
        monkeypatch.setenv("SLURM_JOB_NODELIST", "n1")
    if node == "pod":
        build = BuildOptions(registry=f"{request.getfixturevalue('kubernetes').registry}/contract")
        where = {"hosts": ("node1",), "tolerations": ("team",), "build": build}
    context = Context(Workspace(tmp_path / "base"), Progress())
    with ExitStack() as stack:
        connected = stack.enter_context(
            connect(ClusterOptions(arch="cpu", runtime=runtime, **where), context)
        )
        assert connected.first.capabilities.remote == (node != "local")
        yield connected, connected.builder(context).provide(load_workload(WORKLOADS / "scripted"))


def test_a_launcher_checks_its_node_runs_stops_and_kills_launches_and_leaves_nothing(cluster, tmp_path):
    cluster, environment = cluster
    launcher, run_id = cluster.first, f"contract-{os.getpid()}"
    (note := tmp_path / "note.txt").write_text("an input")
    assert [f for f in launcher.check(cluster.target, tuned=False) if f.status == "problem"] == []
    assert "host" in {line["device"] for line in launcher.sensors().read()}
    assert launcher.lock(launcher.machine.devices[0], run_id)
    assert launcher.fabric().address and launcher.free_port()
    launcher.ensure([environment], [note], Progress())

    def start(name):
        (tmp_path / name).mkdir()
        spec = LaunchSpec(
            node=launcher.name,
            devices=launcher.machine.devices,
            environment=environment,
            command=("python", "-c", PROGRAM),
            job=Job(benchmark="contract", args={"n": 1}, seed=0, run_id=run_id),
            folder=tmp_path / name,
            limits=only_limit(600),
            inputs={"note": note},
            env={"PLAIN": "a, 'b' $c"},
            secrets={"HUSH": "open sesame"},
        )
        return launcher.start(spec)

    def until(condition):
        deadline = time.monotonic() + 600
        while not (found := condition()):
            assert time.monotonic() < deadline, [handle.poll() for handle in handles.values()]
            wait_for_any(handles.values(), 0.05)
            time.sleep(0.01)
        return found

    handles = {name: start(name) for name in ("signalled", "stopped", "killed")}
    for name, handle in handles.items():  # the log comes home while the launch runs
        until(lambda log=tmp_path / name / "output.log": log.exists() and "waiting" in log.read_text())
        assert handle.poll() is None
    assert not any(
        "open sesame" in " ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])
    )

    handles["signalled"].signal("go")
    handles["stopped"].stop()
    handles["killed"].kill()
    exits = {name: until(handle.poll) for name, handle in handles.items()}

    assert exits["signalled"].report == {"exit_code": 3, "stop": None, "oom_kills": 0}
    args, devices, plain, hush, workdir, text = json.loads((tmp_path / "signalled/seen.json").read_text())
    assert (args, plain, hush[::-1], text) == ({"n": 1}, "a, 'b' $c", "open sesame", "an input")
    assert devices == [device.id for device in launcher.machine.devices] and "main.py" in workdir
    assert exits["stopped"].report["stop"] == "host"
    assert re.search(r"waiting with \*\*\*\nasked to stop", (tmp_path / "stopped/output.log").read_text())
    assert exits["killed"].code != 0
    until(
        lambda: all(
            (p.info["environ"] or {}).get("ORCH_RUN") != run_id for p in psutil.process_iter(["environ"])
        )
    )
    assert launcher.cleanup() == [] and launcher.fault is None
