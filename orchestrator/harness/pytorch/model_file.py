"""Load a task from a Python file: a workload's program, or a file with `build_model` and `dummy_batch`."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from orchestrator.harness.pytorch.task import Batch, Task

_EXAMPLES = {
    "build_model": """
def build_model():
    return MyModel()""",
    "dummy_batch": """
def dummy_batch():
    tokens = torch.randint(1000, (2, 128))
    return {"input_ids": tokens, "labels": tokens}""",
    "loss": """
def loss(model, batch):
    inputs, targets = batch
    return F.cross_entropy(model(inputs), targets)""",
}


class ModelFileError(Exception):
    """An error in a user's model file, whose message says what to add."""


def load(path: Path) -> ModuleType:
    """Import a file as `python PATH` would run it, without its `__main__` block. It can import files beside it."""
    name = "_orch_model" if path.stem in sys.modules else path.stem
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    loader.exec_module(module)
    return module


class ModelFile:
    """A user's file with `build_model` and `dummy_batch`, from which `task` makes a `Task`."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._module = load(path)
        for function in ("build_model", "dummy_batch"):
            if not callable(getattr(self._module, function, None)):
                raise self._lacking(function)
        self.unit = "tokens"
        """The unit of work, tokens or samples, which is known once a batch has been counted."""

    def task(self) -> Task:
        return Task(model=self._model, batch=self._module.dummy_batch, loss=self._loss, units=self._units)

    def _lacking(self, function: str, also: str = "") -> ModelFileError:
        example = _EXAMPLES[function]
        return ModelFileError(f"{self._name} has no {function}(){also}. Add one, such as:\n{example}")

    def _model(self) -> nn.Module:
        model = self._module.build_model()
        if not isinstance(model, nn.Module):
            raise ModelFileError(f"build_model() returned {type(model).__name__}. Return a torch.nn.Module.")
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise ModelFileError("The model has no trainable parameter. Let some require a gradient.")
        return model

    def _loss(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        own = self._module.loss if callable(getattr(self._module, "loss", None)) else None
        loss = _loss_in(own(model, batch) if own else _forward(model, batch))
        if loss is None and own:
            raise ModelFileError("loss(model, batch) must return a tensor of one value, such as a mean.")
        if loss is None:
            raise self._lacking("loss", ", and the model's output has none")
        # A loss that is cut off from the weights is a finding, grad-norm-zero, and not a crash.
        return loss.reshape(()) if loss.requires_grad else loss.reshape(()).float().requires_grad_()

    def _units(self, batch: Batch) -> int:
        if callable(count := getattr(self._module, "tokens", None)):
            return int(count(batch))
        if isinstance(batch, Mapping):
            batch = batch.get("input_ids", dict(batch))
        tensors = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        if not tensors:
            raise ModelFileError(
                "dummy_batch() returned no tensor to count. Return tensors, or add `def tokens(batch)`."
            )
        if tensors[0].ndim == 2 and tensors[0].dtype in (torch.int32, torch.int64):
            return tensors[0].numel()
        self.unit = "samples"
        return len(tensors[0])


def _forward(model: nn.Module, batch: Batch) -> Any:
    """Call the model with the batch unpacked if that fits `forward`'s signature, or else as one argument."""
    arguments = batch if isinstance(batch, tuple | list) else ()
    keywords = batch if isinstance(batch, Mapping) else {}
    try:
        inspect.signature(model.forward).bind(*arguments, **keywords)
    except TypeError:
        return model(batch)
    return model(*arguments, **keywords) if arguments or keywords else model(batch)


def _loss_in(output: Any) -> torch.Tensor | None:
    named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    candidates = (named, output, *(output if isinstance(output, tuple | list) else ()))
    return next((each for each in candidates if isinstance(each, torch.Tensor) and each.numel() == 1), None)
