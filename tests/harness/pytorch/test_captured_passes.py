import itertools
import json
from types import SimpleNamespace

import pytest
import torch

from orchestrator.harness.pytorch import compiled, graphs
from orchestrator.schema.facts import parse_facts
from tests.harness.pytorch.tasks import LENGTH, VOCABULARY, job, language, vision
from tests.standins.graphs import Graph, capture_on_cpu

CAPTURED = {"graph_capture": True}


@pytest.fixture
def losses(results):
    return lambda: [json.loads(line)["loss"] for line in (results / "samples.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "args", [{}, {"accumulation": 2}, {"precision": "bf16"}, {"precision": "fp16"}], ids=str
)
def test_replayed_steps_train_as_eager_ones_do_and_run_no_python(trained, losses, monkeypatch, args):
    calls, batch = [], language().batch()
    task = language(batch=lambda: batch, loss=lambda *given: calls.append(None) or language().loss(*given))
    eager, eager_losses = trained(job(args), task), losses()
    capture_on_cpu(monkeypatch)
    replays, replay = [], Graph.replay
    monkeypatch.setattr(Graph, "replay", lambda graph: replays.append(len(calls)) or replay(graph))

    facts = trained(job(args | CAPTURED), task)

    assert (eager["tuning"]["graph_capture"], facts["tuning"]["graph_capture"]) == (False, True)
    assert "graph" in facts["passed"] and not facts["failed"]
    assert [facts["first_loss"], *losses()[:-1]] == pytest.approx(eager_losses, rel=1e-6)
    assert len(replays) > 3 and set(replays) == {len(calls)}


def test_a_model_with_dropout_and_batch_statistics_passes_in_its_timed_layout(trained, monkeypatch):
    capture_on_cpu(monkeypatch)

    facts = trained(job(CAPTURED, size="small"), vision())

    assert "graph" in facts["passed"] and not facts["failed"]
    assert len(facts["candidate_seconds"]["memory_layout"]) == 2


def test_a_device_without_graphs_trains_without_and_says_so(trained):
    facts = trained(job(CAPTURED), language())

    assert facts["tuning"] == {"graph_capture": False, "fused_optimizer": True} == parse_facts(facts).tuning
    assert not facts["failed"]


def keep_the_captured_batch(monkeypatch):
    monkeypatch.setattr(graphs.Captured, "replay", lambda self, *_: self.graph.replay() or self.outputs)


def skip_the_backward_pass(monkeypatch):
    def replay(graph, whole=Graph.replay):
        graph.calls = list(itertools.takewhile(lambda call: "backward" not in str(call[0]), graph.calls))
        whole(graph)

    monkeypatch.setattr(Graph, "replay", replay)


@pytest.mark.parametrize("plant", [keep_the_captured_batch, skip_the_backward_pass])
def test_a_wrong_replay_fails_the_check(trained, monkeypatch, plant):
    capture_on_cpu(monkeypatch)
    plant(monkeypatch)

    assert trained(job(CAPTURED), language())["failed"] == {"graph"}


def keep_the_captured_labels(monkeypatch):
    def replay(self, batches, whole=graphs.Captured.replay):
        return whole(self, [(batches[0][0], self.inputs[0][0][1])])

    monkeypatch.setattr(graphs.Captured, "replay", replay)


@pytest.mark.parametrize(
    ("plant", "dropout"),
    [
        (None, 0),
        (None, 0.5),
        (keep_the_captured_batch, 0),
        (keep_the_captured_batch, 0.5),
        (keep_the_captured_labels, 0),
    ],
)
def test_a_stale_input_fails_the_check_though_loss_and_norm_agree(trained, monkeypatch, plant, dropout):
    capture_on_cpu(monkeypatch)
    monkeypatch.setattr(compiled, "_agrees", lambda *_: True)  # as with the large batches of size `standard`
    if plant:
        plant(monkeypatch)
    task = vision(
        model=lambda: torch.nn.Sequential(
            torch.nn.Flatten(), torch.nn.Dropout(dropout), torch.nn.Linear(192, 10)
        ),
        channels_last=False,
    )

    assert trained(job(CAPTURED), task)["failed"] == ({"graph"} if plant else set())


def test_what_a_graph_cannot_replay_is_refused_with_the_way_out(trained, monkeypatch):
    capture_on_cpu(monkeypatch)
    ragged = [torch.randint(VOCABULARY, (rows, LENGTH + 1)) for rows in (4, 4, 4, 4, 1)]
    in_an_object = {
        "batch": lambda: SimpleNamespace(tokens=language().batch()),
        "loss": lambda model, batch: language().loss(model, batch.tokens),
    }

    with pytest.raises(
        SystemExit, match=r"captured on \[\(\[4, 17\].* has \[\(\[1, 17\].*`graph_capture` to false"
    ):
        trained(job(CAPTURED), language(loader=lambda _: ragged))
    with pytest.raises(SystemExit, match="not a SimpleNamespace"):
        trained(job(CAPTURED), language(**in_an_object, units=1))
    with pytest.raises(RuntimeError, match="`graph_capture` to false"):
        trained(
            job(CAPTURED), language(loss=lambda model, x: language().loss(model, x) * (1 + x.min().item()))
        )
