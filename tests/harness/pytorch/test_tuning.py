import itertools
import os
import sysconfig
from types import SimpleNamespace

import pytest
import torch

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device, Trainer, tuning
from orchestrator.harness.pytorch.precision import PRECISIONS
from orchestrator.harness.pytorch.tuning import fastest, tune
from tests.harness.pytorch.tasks import job, vision

CONVOLUTIONS, NORMS = "PYTORCH_MIOPEN_SUGGEST_NHWC", "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM"


@pytest.fixture(autouse=True)
def restored(monkeypatch, results):
    monkeypatch.setattr(os, "environ", {"CC": "cc", "ORCH_RESULTS": str(results)})
    yield
    torch.backends.cudnn.benchmark = False
    if native := getattr(torch.backends, "python_native", None):
        native.triton.enabled = True


@pytest.mark.parametrize(("arch", "expected"), [("cuda", (True, None)), ("rocm", (False, "HYBRID"))])
def test_each_library_times_its_convolution_kernels(arch, expected):
    tune(arch)
    assert (torch.backends.cudnn.benchmark, os.environ.get("MIOPEN_FIND_MODE")) == expected


@pytest.fixture
def spend(monkeypatch):
    """Moves the clock by which candidates are timed. Nothing else does."""
    spent = []
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    return spent.append


def cpu(**fields):
    return Device(job=job(**fields), where=torch.device("cpu"), precision=PRECISIONS["fp32"])


@pytest.mark.parametrize(
    ("second", "on_another_rank", "expected"),
    [(0.9, 0, "second"), (0.99, 0, "first"), (0.5, 1.5, "first"), (None, 0, "first")],
    ids=["faster", "within noise", "slower on another rank", "out of memory"],
)
def test_the_clearly_fastest_candidate_is_chosen(
    spend, monkeypatch, results, second, on_another_rank, expected
):
    def prepare_second():
        if second is None:
            raise torch.OutOfMemoryError
        costs = itertools.chain([100], itertools.repeat(second))  # the first call searches for kernels
        return lambda: spend(next(costs))

    others = iter([0, on_another_rank])
    monkeypatch.setattr(Device, "gather", lambda _, value: [value, next(others)])

    chosen = fastest(cpu(), "kernel", {"first": lambda: lambda: spend(1), "second": prepare_second})

    assert chosen == read_facts(results)["tuning"]["kernel"] == expected
    assert read_facts(results)["candidate_seconds"]["kernel"]["first"] == 1


@pytest.mark.parametrize("arch", ["cuda", "rocm"])
@pytest.mark.parametrize(
    ("slow", "asked", "expected"),
    [
        ("channels_last", "auto", "channels_first"),
        ("channels_first", "auto", "channels_last"),
        ("channels_last", "channels_last", "channels_last"),
    ],
)
def test_training_uses_the_layout_that_is_faster_on_this_card(spend, results, arch, slow, asked, expected):
    seen = []

    def loss(model, batch):
        last = [each.stride(1) == 1 for each in (model[0].weight, batch[0])]
        seen.append((*last, os.environ.get(CONVOLUTIONS), os.environ.get(NORMS)))
        spend(2 if last[0] == (slow == "channels_last") else 1)
        return vision().loss(model, batch)

    Trainer(vision(loss=loss), cpu(args={"memory_layout": asked}, size="small", arch=arch)).step()

    last = expected == "channels_last"
    switch = str(int(last)) if arch == "rocm" else None
    assert seen[-1] == (last, last, switch, switch)
    assert read_facts(results)["tuning"]["memory_layout"] == expected


@pytest.mark.parametrize("lacking", [None, "compiler", "headers"])
def test_eager_code_uses_triton_only_where_it_can_build(monkeypatch, tmp_path, lacking):
    native = pytest.importorskip("torch.backends.python_native")
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    if lacking != "compiler":
        (tmp_path / "gcc").touch(0o755)
    if lacking != "headers":
        (tmp_path / "Python.h").touch()
    assert tune("cuda") == ({"eager_triton": False} if lacking else {})
    assert native.triton.enabled == (lacking is None)
