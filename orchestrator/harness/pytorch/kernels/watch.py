"""Intercept each kernel call as the device gets it, after autocast, sharding and autograd, in a dispatch mode."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from orchestrator.harness.kernel_findings import KernelAccuracy
from orchestrator.harness.pytorch.kernels import attention, convolutions, products, scaled
from orchestrator.harness.pytorch.kernels.comparison import Call, Kernel, precision_of

KERNELS = {**products.KERNELS, **scaled.KERNELS, **convolutions.KERNELS, **attention.KERNELS}

_ATTEMPTS = 3
"""How many calls of one kind are sampled before giving up on finding one that is not all zeros."""
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class KernelWatch(TorchDispatchMode):
    """A context that counts the FLOPs of the kernels called in it, and checks each distinct call once."""

    supports_higher_order_operators = True

    def __init__(self, *, tf32: bool = False, seed: int = 0, compare: bool = True) -> None:
        super().__init__()
        self.flops: Counter[torch.dtype] = Counter()
        """The model's FLOPs, by the dtype that they ran in, without recomputed activations."""
        self.findings: list[KernelAccuracy] = []
        """The worst result of each distinct call."""
        self.blanks = 0
        """How many samples could tell nothing, as they were all zeros or not finite."""
        self._tf32 = tf32
        self._rng = random.Random(seed)
        self._compare = compare
        self._attempts: Counter[str] = Counter()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Return False, or torch spends seconds importing its compiler only to keep it away from this class."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # a wrapper, such as DTensor, comes back as calls on the tensors inside it
        if isinstance(func, torch._ops.HigherOrderOperator):  # such as flex attention, which goes unchecked
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        kernel = KERNELS.get(name) if func.namespace == "aten" else None
        if kernel is None:
            if torch.is_inference_mode_enabled():  # autograd, which takes composite operators apart, is off
                with self:
                    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                        return result
            return func(*args, **kwargs)

        arguments = _by_name(func, args, kwargs)
        if self._compare and arguments.get("dropout_p"):
            # A fused kernel keeps its dropout mask to itself, so this step goes without, in both passes.
            place = list(arguments).index("dropout_p")
            args = (*args[:place], 0.0, *args[place + 1 :])
        result = func(*args, **kwargs)
        if all(_is_ordinary(value) for value in arguments.values() if isinstance(value, torch.Tensor)):
            self._see(kernel, Call(name, arguments, result if isinstance(result, tuple) else (result,)))
        return result

    def _see(self, kernel: Kernel, call: Call) -> None:
        operand = call[kernel.operand]
        if not operand.is_floating_point() or not (flops := kernel.flops(call)):
            return
        if not _is_recomputing():
            self.flops[operand.dtype] += flops
        signature = _signature(call)
        if self._compare and not operand.is_meta and self._attempts[signature] < _ATTEMPTS:
            findings = self._findings(kernel, call)
            self._attempts[signature] += _ATTEMPTS if findings else 1
            if findings:
                self.findings.append(max(findings, key=lambda finding: finding.share))

    def _findings(self, kernel: Kernel, call: Call) -> list[KernelAccuracy]:
        precision = precision_of(call[kernel.operand].dtype, tf32=self._tf32)
        dtype = next(result.dtype for result in call.results if result is not None)
        shapes = ", ".join(
            str(list(value.shape)) for value in call.arguments.values() if torch.is_tensor(value)
        )
        errors = [(each, each.error(dtype)) for each in kernel.compare(call, self._rng)]
        self.blanks += sum(error is None for _, error in errors)
        return [
            KernelAccuracy(
                f"the {each.part} of {call.name}({shapes})", precision, error, each.tolerance(precision)
            )
            for each, error in errors
            if error is not None
        ]


def _by_name(func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        argument.name: args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
        for place, argument in enumerate(func._schema.arguments)
        if not argument.is_out
    }


def _is_recomputing() -> bool:
    """Return whether a backward pass is running a forward pass again, to get back its activations.

    Gradients are on then, as they also are in a backward pass that will itself be differentiated. That one
    keeps its graph. Checkpointing shows by its hooks, or, as reversible layers do, by its `autograd.Function`.
    """
    if torch._C._current_graph_task_id() == -1 or not torch.is_grad_enabled():
        return False
    if torch._C._autograd._top_saved_tensors_default_hooks(True):
        return True
    in_function = isinstance(torch._C._current_autograd_node(), torch.autograd.function.BackwardCFunction)
    return in_function and not torch._C._autograd._get_current_graph_task_keep_graph()


def _is_ordinary(tensor: torch.Tensor) -> bool:
    """Return whether a tensor is dense, not nested, and not a fake with which DTensor works out shapes."""
    return type(tensor) in _PLAIN and tensor.layout == torch.strided and not tensor.is_nested


def _signature(call: Call) -> str:
    """Return what a library chooses its kernel by: the operator, shapes, strides, dtypes and options."""
    values = tree_leaves(list(call.arguments.values()))
    return repr([call.name, *((v.shape, v.stride(), v.dtype) if torch.is_tensor(v) else v for v in values)])
