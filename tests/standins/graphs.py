"""Graph capture for the CPU, which computes real values: `capture_on_cpu(monkeypatch)`.

As on a GPU, capturing changes no tensor that existed before, a wait is an error, and a replay repeats the recorded
operators on the recorded memory and runs no Python of the program's. It doesn't see compiled kernels, and its
graphs never share memory.
"""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from orchestrator.harness.pytorch import graphs

WAITS = {"_local_scalar_dense", "nonzero", "equal", "masked_select"}


def capture_on_cpu(monkeypatch):
    monkeypatch.setitem(graphs._GRAPH_CLASSES, "cpu", "Graph")
    monkeypatch.setattr(torch.cpu, "Graph", Graph, raising=False)
    monkeypatch.setattr(torch.cpu, "graph", _capturing, raising=False)


class Graph:
    def __init__(self):
        self.calls = []

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, results in self.calls:
                for recorded, new in zip(results, tree_leaves(func(*args, **kwargs)), strict=True):
                    if torch.is_tensor(new) and new.data_ptr() != recorded.data_ptr():
                        recorded.copy_(new)

    def pool(self):
        return None

    def reset(self):
        self.calls = None


class _Recording(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self.calls, self.overwritten = calls, {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket.__name__ in WAITS:
            raise RuntimeError(f"{func}: operation not permitted when stream is capturing")
        if func.is_view or torch.Tag.inplace_view in func.tags or func.namespace == "profiler":
            return func(*args, **kwargs)
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        for each in func._schema.arguments:
            for tensor in tree_leaves(given.get(each.name)) if each.is_write else ():
                if tensor is not None and (storage := tensor.untyped_storage()) not in self.overwritten:
                    self.overwritten[storage] = storage.clone()
        result = func(*args, **kwargs)
        self.calls.append((func, *tree_map_only(torch.Tensor, _alias, (args, kwargs, tree_leaves(result)))))
        return result


def _alias(tensor):
    """The same memory under a version counter of its own, which autograd doesn't watch."""
    alias = torch.empty(0, dtype=tensor.dtype)
    return alias.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


@contextlib.contextmanager
def _capturing(graph, **_):
    with torch.random.fork_rng(devices=[]), _Recording(graph.calls) as recording:
        yield
    for storage, before in recording.overwritten.items():
        storage.copy_(before)
