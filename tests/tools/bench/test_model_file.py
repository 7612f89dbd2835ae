import sys
import textwrap

import pytest

from orchestrator.harness import Job, Measure
from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch.bench import bench
from orchestrator.harness.pytorch.model_file import ModelFileError
from orchestrator.tools.bench import GradientCoverage, Step, judge

FILE = """
import time, types, torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.ones(8))

    def forward(self, {arguments}):
        return {output}

def build_model():
    return Model()

def dummy_batch():
    ids = torch.randint(8, (2, 5))
    return {batch}
"""


@pytest.fixture
def stepped(tmp_path, monkeypatch):
    """Step a file in this process, and return the facts."""
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [*sys.argv])

    def stepped(more="", *, arguments="x", output="self.table[x].mean()", batch="ids", steps=1, **args):
        path = tmp_path / "users_model.py"
        path.write_text(FILE.format(arguments=arguments, output=output, batch=batch) + textwrap.dedent(more))
        bench(Job(benchmark="bench", args=args, seed=0, measure=Measure(steps=steps)), "model", path)
        return read_facts(tmp_path)

    return stepped


def verdict(facts):
    return judge(
        [Step(step=at, **row) for at, row in enumerate(facts["steps"], 1)], GradientCoverage(**facts)
    )[0]


@pytest.mark.parametrize(
    ("arguments", "output", "batch"),
    [
        ("x", "self.table[x].mean()", "ids"),
        ("x", "self.table[x].mean().reshape(1)", "ids"),
        (
            "input_ids, labels",
            "{'loss': self.table[input_ids].mean()}",
            "{'labels': ids[0], 'input_ids': ids}",
        ),
        ("batch", "types.SimpleNamespace(loss=self.table[batch['x']].mean())", "{'x': ids}"),
        ("x, y", "self.table[x], self.table[y].mean()", "ids, ids"),
        ("pair", "self.table[pair[0]].mean()", "ids, ids"),
    ],
)
def test_the_loss_and_the_tokens_are_found_in_the_usual_places(stepped, arguments, output, batch):
    facts = stepped(arguments=arguments, output=output, batch=batch)
    assert (facts["unit"], facts["steps"][0]["units"], facts["steps"][0]["loss"]) == ("tokens", 10, "1.0")


def test_a_batch_that_is_not_tokens_counts_samples(stepped):
    facts = stepped(output="(self.table * x).sum()", batch="torch.randn(3, 8)")
    assert (facts["unit"], facts["steps"][0]["units"]) == ("samples", 3)


def test_accumulation_multiplies_the_files_own_count_and_not_the_gradient(stepped):
    [step] = stepped("def tokens(batch): return 7", output="self.table[0] * 3", accumulation=4)["steps"]
    assert (step["units"], step["loss"], step["grad_norm"]) == (28, "3.0", "3.0")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("self.table[x].mean()", "ok"),
        ("(self.table[x] - 2).log().mean()", "NaN-loss"),
        ("(self.table[x] - 1).sqrt().mean()", "NaN-loss"),
        ("(self.table[x] - 2).relu().mean()", "grad-norm-zero"),
        ("self.table[x].mean().detach()", "grad-norm-zero"),
    ],
)
def test_one_step_is_enough_to_judge_the_loss_and_the_gradient(stepped, output, expected):
    assert verdict(stepped(output=output)) == expected


def test_a_model_that_stalls_in_one_step_is_unstable(stepped):
    stall = """
        delays = iter([0, 0, 0, 1, 0])
        def loss(model, batch):
            time.sleep(next(delays, 0))
            return model(batch)
    """
    assert verdict(stepped(stall, steps=5)) == "step-time-unstable"


def test_a_high_fp16_loss_scale_is_not_mistaken_for_an_infinite_gradient(stepped):
    facts = stepped(output="(self.table[None] @ torch.eye(8)).sum().float() * 100", precision="fp16")
    assert verdict(facts) == "ok"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("del dummy_batch", r"users_model.py has no dummy_batch\(\). Add one, such as:\s+def dummy_batch"),
        ("del build_model", r"has no build_model\(\)"),
        ("def build_model(): pass", "returned NoneType. Return a torch.nn.Module"),
        ("def build_model(): return nn.ReLU()", "no trainable parameter"),
        ("def dummy_batch(): return 'text'", "no tensor to count"),
        ("def loss(model, batch): return model.table", "must return a tensor of one value"),
        (
            "Model.forward = lambda self, x: self.table[x]",
            r"has no loss\(\), and the model's output has none",
        ),
    ],
)
def test_a_file_that_lacks_something_is_told_what_to_add(stepped, more, message):
    with pytest.raises(ModelFileError, match=message):
        stepped(more)


THREE_LAYERS = """
class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(4, 4, bias=False) for _ in range(3))
        {setup}

    def forward(self, ids):
        x = torch.ones(4)
        return ({output} - 1).square().mean()

build_model = Layers
"""


@pytest.mark.parametrize(
    ("setup", "output", "missing"),
    [
        ("", "self.c(x)", "ab"),
        ("", "self.c(self.b(self.a(x)).detach())", "ab"),
        ("", "self.c(x) + 0 * self.b(self.a(x))", "ab"),
        ("nn.init.constant_(self.a.weight, -1)", "self.c(x) + self.b(self.a(x).relu())", "ab"),
        ("", "self.c(self.b(self.a(x)))", ""),
        ("self.a.requires_grad_(False)", "self.c(self.b(self.a(x)))", ""),
        ("nn.init.zeros_(self.c.weight)", "self.c(self.b(self.a(x)))", ""),
    ],
    ids=["never called", "detached", "times zero", "dead", "sound", "frozen", "starts at zero"],
)
@pytest.mark.parametrize("in_backward", [False, True])
def test_trainable_parameters_that_no_gradient_reaches_are_named(
    stepped, setup, output, missing, in_backward
):
    facts = stepped(THREE_LAYERS.format(setup=setup, output=output), update_in_backward=in_backward)
    assert facts["without_gradient"] == {f"{layer}.weight": 16 for layer in missing}
    assert verdict(facts) == ("grad-missing" if missing else "ok")
