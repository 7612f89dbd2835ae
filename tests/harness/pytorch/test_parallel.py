import json
import os
import subprocess
import sys

import pytest

from orchestrator.harness import Measure
from tests.harness.pytorch import ranks, tasks
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    env = {**os.environ, "ORCH_RESULTS": str(folder)}
    subprocess.run([*torchrun, "-m", ranks.__name__, folder, "cpu"], cwd=ROOT, env=env, check=True)
    return json.loads((folder / "outcomes.json").read_text())


@pytest.fixture
def alone(results):
    return ranks.outcome(tasks.job(), results)


def mean_loss(outcome):
    """The meter groups steps as their speed suggests, so only their mean is the same from run to run."""
    return sum(sample["loss"] * sample["steps"] for sample in outcome["samples"]) / 3


@pytest.mark.parametrize("layout", ranks.LAYOUTS)
def test_every_layout_has_the_losses_and_units_of_one_process(outcomes, alone, layout):
    outcome, args = outcomes[layout], ranks.LAYOUTS[layout]
    tolerance = 5e-3 if "precision" in args else 1e-5
    assert outcome["first_loss"] == pytest.approx(alone["first_loss"], rel=tolerance)
    assert mean_loss(outcome) == pytest.approx(mean_loss(alone), rel=tolerance)
    assert mean_loss(outcome) < 0.95 * outcome["first_loss"]
    units = sum(sample["units"] for sample in outcome["samples"])
    assert units == 3 * args.get("accumulation", 1) * 4 * tasks.LENGTH


@pytest.mark.parametrize("layout", ranks.LAYOUTS)
def test_every_layout_is_checked_and_counted_as_one_model(outcomes, alone, layout):
    outcome = outcomes[layout]
    assert {check["name"]: check["passed"] for check in outcome["checks"]} == {
        check["name"]: True for check in alone["checks"]
    }
    assert outcome["parameters"] == alone["parameters"]
    assert outcome.get("flops_per_unit") == (None if layout == "tensor" else alone["flops_per_unit"])


def test_sharded_ranks_hold_only_their_share(outcomes, alone):
    held = {layout: outcomes[layout]["held"] / alone["parameters"] for layout in ("ddp", "fsdp", "tensor")}
    assert held == {"ddp": 1, "fsdp": 0.5, "tensor": pytest.approx(0.6, abs=0.02)}


def test_sharded_and_recomputed_blocks_are_really_compiled(outcomes, alone):
    compiled = outcomes["compiled"]
    assert compiled["graphs"] > 0
    assert {check["name"]: check["passed"] for check in compiled["checks"]}["compiled"]
    assert mean_loss(compiled) == pytest.approx(mean_loss(alone), rel=1e-5)


def test_replicas_that_replay_a_graph_average_their_gradients(outcomes, results):
    alone = ranks.outcome(tasks.job(measure=Measure(steps=4)), results)
    captured = outcomes["captured"]

    assert captured["tuning"]["graph_capture"]
    assert all(check["passed"] for check in captured["checks"])
    # Its first step comes before the meter.
    total = captured["first_loss"] + 3 * mean_loss(captured)
    assert total == pytest.approx(sum(each["loss"] * each["steps"] for each in alone["samples"]), rel=1e-5)


def test_sharded_weights_are_gathered_in_the_type_that_autocast_wants(outcomes):
    gathered = [
        outcomes[name]["tuning"].get("gathered_weights") for name in ("fsdp", "fsdp-bf16", "fsdp-fp16")
    ]
    assert gathered == [None, "bfloat16", "float16"]
