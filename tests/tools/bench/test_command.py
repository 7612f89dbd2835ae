import json
import re
import sys

import pytest

from orchestrator.catalog.catalog import Catalog
from orchestrator.tools.bench import default_model, find_benchmark
from tests.engines import python_workload
from tests.support import ROOT, write_files

PAGE = (ROOT / "docs" / "bench.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def bench(orch, tmp_path):
    def bench(source, *options, **settings):
        write_files(tmp_path, {"my_model.py": source})
        return orch("bench", "--model", "my_model.py", "--arch", "cpu", *options, **settings)

    return bench


def steady(output):
    """Return the output without what depends on the machine and its load."""
    rows = [line.split("|")[1:5] for line in output.splitlines() if line.startswith("|")]
    return output.splitlines()[0], [[cell.strip() for cell in row] for row in rows], output.count("\n\n")


@pytest.mark.slow
def test_the_example_in_the_docs_prints_what_they_show_and_leaves_no_files(bench, tmp_path):
    [options] = re.findall(r"`orch bench --model my_model.py (.*?)` prints this", PAGE)
    output = bench(EXAMPLE, *options.split()).stdout
    assert steady(output) == steady(re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1])
    assert re.search(
        r"^throughput: [\d.]+ tokens/s over steps 2..3\nfinal loss: 6.9\d+\nverdict: ", output, re.M
    )
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["my_model.py"]


@pytest.mark.slow
def test_a_nan_loss_exits_1_with_strict_json(bench):
    source = EXAMPLE.replace("return F.cross", "return torch.nan * F.cross")
    result = json.loads(bench(source, "--steps", 1, "--json", code=1).stdout, parse_constant=pytest.fail)
    assert (result["verdict"], result["throughput"], result["steps"][0]["loss"]) == ("NaN-loss", None, None)
    assert result["steps"][0]["peak_memory_mib"] is None


@pytest.mark.slow
def test_a_zero_gradient_exits_1_with_one_warning(bench):
    source = EXAMPLE.replace("return F.cross", "return 0 * F.cross")
    *_, verdict, warning = bench(source, "--steps", 1, "--python", sys.executable, code=1).stdout.splitlines()
    assert verdict == "verdict: grad-norm-zero"
    assert warning.startswith("warning: No gradient reached the weights at step 1.")


ONE_LAYER_OF_THREE = """
import torch
from torch import nn

def build_model():
    return nn.ModuleDict({name: nn.Linear(4, 4, bias=False) for name in ("used", "spare", "forgotten")})

def dummy_batch():
    return torch.ones(2, 4)

def loss(model, batch):
    return (model["used"](batch) - 1).square().mean()
"""


@pytest.mark.slow
def test_a_model_whose_parameters_mostly_get_no_gradient_exits_1_and_names_them(bench):
    result = json.loads(bench(ONE_LAYER_OF_THREE, "--steps", 1, "--json", code=1).stdout)
    assert (result["verdict"], result["share_without_gradient"]) == ("grad-missing", pytest.approx(2 / 3))
    assert result["warning"].startswith("32 of 48 trainable parameters (66.7%) get no gradient: ")
    assert "spare.weight" in result["warning"]
    assert "used.weight" not in result["warning"]


@pytest.mark.slow
def test_a_failed_build_shows_the_whole_traceback_through_the_files_neighbours(bench, tmp_path):
    chain = "".join(f"def level_{depth}():\n    level_{depth + 1}()\n" for depth in range(150))
    write_files(tmp_path, {"layers.py": f"{chain}def level_150():\n    raise ValueError('too wide')"})
    error = bench(f"{EXAMPLE}\nfrom layers import level_0 as build_model", code=1).stderr
    assert all(f"in level_{depth}\n" in error for depth in range(151))
    assert "Traceback (most recent call last)" in error
    assert error.rstrip().endswith("ValueError: too wide")


@pytest.mark.slow
def test_a_missing_dummy_batch_says_what_to_add(bench):
    assert "Add one, such as:\n\ndef dummy_batch():" in bench("def build_model(): pass", code=2).stderr


@pytest.mark.slow
def test_a_benchmark_steps_with_its_own_unit_and_the_given_arguments(orch):
    options = [
        "--runtime",
        "host",
        "--arch",
        "cpu",
        "--steps",
        2,
        "--accum",
        3,
        "--set",
        "mlp-ddp.batch_size=5",
    ]
    output = orch("bench", "--model", "mlp-ddp", *options).stdout
    assert [row[3] for row in steady(output)[1][2:]] == ["15", "15"]
    assert "a functional check, not a hardware result. The tokens column counts samples." in output
    assert output.endswith("verdict: ok\n")


@pytest.mark.engine
def test_a_named_image_without_torch_is_explained(bench, orch, python_stack, tmp_path):
    options = [
        "--arch",
        "cpu",
        "--runtime",
        "docker",
        "--workloads",
        python_workload(tmp_path, "python-stack"),
    ]
    image = orch("build", *options, "--select", "python-stack").stdout.split()[-1]
    assert f"{image} has no torch" in bench(EXAMPLE, "--image", image, code=2).stderr


@pytest.mark.stack
def test_a_file_and_its_neighbour_run_in_a_named_image(bench, orch, docker, tmp_path):
    image = orch("build", "--arch", "cpu", "--runtime", "docker", "--select", "micro").stdout.split()[-1]
    write_files(tmp_path, {"layers.py": EXAMPLE})
    source = "import os\nassert os.path.exists('/.dockerenv') and os.getcwd() == '/orch/model'\nfrom layers import *"
    assert json.loads(bench(source, "--image", image, "--steps", 2, "--json").stdout)["verdict"] == "ok"


def test_the_default_model_is_a_known_one_that_fits_a_small_card():
    default = default_model()
    benchmark = find_benchmark(Catalog.load(), default.model).benchmark
    assert benchmark.unit == "tokens/s"
    assert benchmark.memory_gib[default.size] + benchmark.sharded_memory_gib[default.size] < 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "resnet5"], r"Did you mean resnet50.*\nThe models are .*bert-fp32.*whisper"),
        (["--model", "fp32"], "fp32 has no step on the harness's training loop"),
        (["--model", "llama"], "llama has no step"),
        (["--model", "absent.py"], "There is no file absent.py"),
        (["--model", "resnet50", "--image", "x"], "--image is for a file"),
        (["--model", __file__, "--size", "small"], "--size is for a benchmark"),
        (["--model", __file__, "--runtime", "docker"], "Name an image with --image"),
        (["--model", __file__, "--python", "/absent"], "There is no Python at /absent"),
        (["--steps", "0"], "0 is not in the range"),
    ],
)
def test_bad_usage_is_explained(orch, options, message):
    assert re.search(message, orch("bench", *options, code=2).stderr)
