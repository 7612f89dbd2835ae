import os
import sysconfig
from types import SimpleNamespace

import pytest
import torch

from orchestrator.harness.pytorch.tuning import tune

CONVOLUTIONS, NORMS = "PYTORCH_MIOPEN_SUGGEST_NHWC", "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM"


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setattr(os, "environ", {"CC": "cc"})
    yield
    torch.backends.cudnn.benchmark = False
    if native := getattr(torch.backends, "python_native", None):
        native.triton.enabled = True


@pytest.mark.parametrize(
    ("chip", "given", "expected"),
    [
        ("gfx942:sramecc+:xnack-", {}, ["1", "1"]),
        ("gfx942:sramecc+:xnack-", {CONVOLUTIONS: "0"}, ["0", "1"]),
        ("gfx1100", {}, [None, None]),
    ],
)
def test_instinct_keeps_channels_last_unless_the_user_says_otherwise(monkeypatch, chip, given, expected):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(gcnArchName=chip))
    os.environ.update(given)
    tune("rocm")
    assert [os.environ.get(CONVOLUTIONS), os.environ.get(NORMS)] == expected


@pytest.mark.parametrize("lacking", [None, "compiler", "headers"])
def test_eager_code_uses_triton_only_where_it_can_build(monkeypatch, tmp_path, lacking):
    native = pytest.importorskip("torch.backends.python_native")
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    if lacking != "compiler":
        (tmp_path / "gcc").touch(0o755)
    if lacking != "headers":
        (tmp_path / "Python.h").touch()
    tune("cuda")
    assert native.triton.enabled == (lacking is None)
