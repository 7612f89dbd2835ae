"""`make test-vllm`: the real CUDA serving image, whose vLLM meets the stand-in for CUDA."""

import json
import subprocess
from pathlib import Path

import pytest

from orchestrator.catalog.catalog import load_workload
from orchestrator.paths import shipped
from tests import support
from tests.standins.cuda import CudaMachine

pytestmark = [pytest.mark.cuda_standin, pytest.mark.timeout(3600)]
BENCHMARKS = load_workload(shipped("workloads") / "serving").benchmarks


@pytest.fixture(scope="module")
def image(docker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    options = ("--runtime", "docker", "--arch", "cuda:cu130", "--select", "serving", "--json")
    return json.loads(support.Orch(folder, folder)("build", *options).stdout)["environments"]["serving"]


def run_in(image, folder, devices, *arguments, **variables):
    """Run the image's Python on stand-in H100s, as an ordinary user with no network, and return its output."""
    machine = CudaMachine(folder / "gpus", count=devices)
    variables |= {name: value for name, value in machine.env.items() if name != "PATH"}
    variables |= {"HOME": "/tmp", "USER": "someone", "PYTHONPATH": image["workdir"], "HF_HUB_OFFLINE": 1}
    folder.chmod(0o777)
    options = [
        *("--rm", "--user=4321", "--network=none", "--shm-size=1g", f"--workdir={image['workdir']}"),
        *(f"--volume={path}:{path}" for path in (folder, Path(__file__).parent)),
        *(f"--env={name}={value}" for name, value in variables.items()),
    ]
    command = ["docker", "run", *options, image["reference"], image["python"], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_vllm_accepts_every_command_model_and_request(image, tmp_path):
    launches = [
        {"args": benchmark.args_at(size), "devices": devices}
        for benchmark in BENCHMARKS.values()
        for size in benchmark.sizes
        for devices in ([1] if benchmark.layout == "per-device" else [6, 8] if size == "standard" else [2])
    ]
    wrong = [launches[0] | {"more": [flag]} for flag in ("--no-such-flag", "--tensor-parallel-size=3")]
    script = Path(__file__).with_name("vllm_verdicts.py")

    output = run_in(image, tmp_path, 8, script, json.dumps(launches + wrong))

    verdicts = json.loads(output.splitlines()[-1])
    assert image["packages"]["vllm"] == "0.32.0"
    assert ["refused" in verdict for verdict in verdicts[len(launches) :]] == [True, True]
    for launch, verdict in zip(launches, verdicts, strict=False):
        assert verdict == {
            "parameters_agree": True,
            "devices": launch["devices"],
            "is_fp8": [launch["args"]["precision"] == "fp8"] * 2,
            "caches_prefixes": False,
            "loader": "SeededLoader",
            "has_attention": True,
            "routes_evenly": True,
            "unknown": [],
        }, launch


def test_vllm_holds_weights_of_a_realistic_scale_in_each_precision(image, tmp_path):
    script = Path(__file__).with_name("vllm_weights.py")
    variables = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}

    output = run_in(image, tmp_path, 2, script, tmp_path, **variables)

    assert json.loads(output.splitlines()[-1]) == {
        f"{model} {precision}": {"deviations": [0.02], "norms_and_scales": [1], "is_fp8": precision == "fp8"}
        for model in ("experts", "dense", "tied")
        for precision in ("bf16", "fp8")
    }
