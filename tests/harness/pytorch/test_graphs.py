import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from orchestrator.harness.pytorch import Device
from orchestrator.harness.pytorch.graphs import can_capture, capture
from tests.harness.pytorch import tasks
from tests.standins.cuda import CudaMachine
from tests.standins.graphs import capture_on_cpu


@pytest.fixture
def device(monkeypatch):
    with Device.open(tasks.job(), "bf16") as device:
        assert not can_capture(device)
        capture_on_cpu(monkeypatch)
        assert can_capture(device)
        yield device


def test_work_runs_in_warm_ups_and_replays_but_not_in_the_capture(device):
    total, first = torch.zeros(2), torch.ones(2)

    captured = capture(device, total.add_, first, warm_ups=2)
    captured.replay(torch.tensor([10.0, 20.0]))

    assert total.tolist() == [12, 22]
    assert first.tolist() == [1, 1]


def test_a_replay_under_autocast_sees_the_weights_as_they_now_are(device):
    layer, inputs = nn.Linear(4, 4, bias=False), torch.ones(1, 4)
    with device.autocast(), torch.no_grad():
        captured = capture(device, layer, inputs)
        layer.weight.fill_(2)

    assert captured.replay(inputs).tolist() == [[8] * 4]


def test_a_replayed_backward_pass_gives_the_gradients_of_its_inputs(device):
    layer = nn.Linear(3, 1, bias=False)

    def learn(inputs):
        layer.zero_grad()
        layer(inputs).sum().backward()

    captured = capture(device, learn, torch.zeros(3))
    for inputs in torch.randn(2, 3):
        captured.replay(inputs)
        assert layer.weight.grad[0].equal(inputs)


TWO_GRAPHS = """
import types, torch
from orchestrator.harness.pytorch.graphs import capture

def workspaces():
    torch.cuda.empty_cache()
    return [each["address"] for each in torch.cuda.memory_snapshot() if each["total_size"] > 4 * 2**20]

where = torch.device("cuda", 0)
device = types.SimpleNamespace(where=where, module=torch.cuda, accelerated=True, synchronize=torch.cuda.synchronize)
matrix = torch.ones(64, 64, device=where, dtype=torch.bfloat16)
kept = capture(device, lambda: matrix @ matrix)
before = workspaces()
capture(device, lambda: matrix @ matrix).reset()
print([before, workspaces()])
"""


@pytest.mark.cuda_standin
def test_a_graph_keeps_its_cublas_workspace_when_another_is_destroyed(tmp_path):
    env = os.environ | CudaMachine(tmp_path / "gpu").env

    before, after = json.loads(subprocess.check_output([sys.executable, "-c", TWO_GRAPHS], env=env))

    assert before and after == before
