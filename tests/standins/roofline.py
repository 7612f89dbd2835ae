"""The least time that an H100 needs for the device operations that a program issues.

Each takes the larger of its FLOPs over 650 TFLOP/s (twice that in fp8) and its bytes over 2.8 TB/s, and at least
2 microseconds. Collectives send 450 GB/s and overlap perfectly, so they count only where they outlast all the rest.
A Triton kernel is charged for its bytes only, and a graph's replay for all that was captured in it.
"""

import math
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

FLOPS_PER_SECOND, BYTES_PER_SECOND, LEAST_SECONDS = 650e12, 2.8e12, 2e-6
LINK_BYTES_PER_SECOND = 450e9

_FREE = {"_unsafe_view", "record_stream", "_local_scalar_dense", "set_", "resize_", "is_pinned", "sym_size"}
_GATHERS = {"embedding", "index", "index_select", "gather", "nll_loss_forward"}
"""These read no more of their first argument than they return."""
_SCATTERS = {"index_copy_", "index_put_", "_index_put_impl_", "index_add_", "scatter_", "scatter_add_"}
"""These write no more of their first argument than they are given."""
_OVERWRITES = {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "_foreach_copy_"}
"""These don't read their first argument."""
_PASSES = {"allreduce_": 2, "_allgather_base_": 1, "_reduce_scatter_base_": 1, "alltoall_base_": 1}
"""How many times a collective sends all of its larger buffer but this rank's share."""

_open = []
"""The rooflines that are being counted, innermost last."""


class Roofline(TorchDispatchMode):
    """A context that adds up `seconds` and `calls` by operator. Call `follow_graphs_and_triton` first."""

    supports_higher_order_operators = True

    def __init__(self):
        super().__init__()
        self.seconds, self.calls, self._link_seconds = Counter(), Counter(), 0.0

    @classmethod
    def ignore_compile_internals(cls):
        """Let compiled code run compiled."""
        return True

    def __enter__(self):
        _open.append(self)
        return super().__enter__()

    def __exit__(self, *error):
        _open.pop()
        if (exposed := self._link_seconds - self.seconds.total()) > 0:
            self.seconds["links"] += exposed
        return super().__exit__(*error)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if any(kind.__name__ in ("DTensor", "AsyncCollectiveTensor") for kind in types):
            return NotImplemented  # it comes back as calls on this rank's own shards
        result = func(*args, **kwargs)
        if self is _open[-1] and getattr(func, "namespace", "") == "c10d":
            self._link_seconds += max(_sent_bytes(func, args) / LINK_BYTES_PER_SECOND, LEAST_SECONDS)
        if self is _open[-1] and getattr(func, "namespace", "") in ("aten", "fsdp") and not func.is_view:
            name = func.overloadpacket.__name__
            free = name in _FREE or "empty" in name or torch.Tag.inplace_view in func.tags
            if not free and (moved := _moved_bytes(func, args, kwargs, result)):
                self.add(name, _flops(func, args, kwargs, result), moved)
        return result

    def add(self, name, flops, moved_bytes):
        self.seconds[name] += max(flops / FLOPS_PER_SECOND, moved_bytes / BYTES_PER_SECOND, LEAST_SECONDS)
        self.calls[name] += 1


def _flops(func, args, kwargs, result):
    if (formula := flop_registry.get(func.overloadpacket)) is None:
        return 0
    options = {name: value for name, value in kwargs.items() if name != "out"}
    return formula(*args, **options, out_val=result) / (2 if args[0].element_size() == 1 else 1)


def _sent_bytes(func, args):
    name = func.overloadpacket.__name__
    if name in ("send", "recv_"):
        return _bytes(args[0])
    group = next(each for each in args if isinstance(each, torch.ScriptObject))
    ranks = torch.distributed.ProcessGroup.unbox(group).size()
    return _PASSES.get(name, 0) * max(map(_bytes, args[:2])) * (ranks - 1) / ranks


def _moved_bytes(func, args, kwargs, result):
    name, schema = func.overloadpacket.__name__, func._schema
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    changed = [
        given.get(each.name) for each in schema.arguments if each.alias_info and each.alias_info.is_write
    ]
    written = _bytes(changed or result)
    others = _bytes([args[1:], [value for key, value in kwargs.items() if key != "out"]])
    if name == "all_gather_copy_in":  # FSDP fills only its own rank's part of the buffer
        return 2 * _bytes(args[0])
    if name in _SCATTERS:
        return 2 * others
    if name in _GATHERS:
        return 2 * written + others
    if name in _OVERWRITES or name.endswith("_like") or name.startswith("new_"):
        return written + others
    return _bytes(args[:1]) + others + written


def _bytes(tree, most_values=math.inf):
    """Return the size of the device's tensors in a tree. A broadcast value counts once."""
    total = 0
    for leaf in tree_leaves(tree):
        if type(leaf) in (torch.Tensor, torch.nn.Parameter) and leaf.is_cuda and leaf.layout == torch.strided:
            values = math.prod(size for size, step in zip(leaf.shape, leaf.stride(), strict=True) if step)
            total += min(values, most_values) * leaf.element_size()
    return total


def follow_graphs_and_triton():
    """Make rooflines see the work that doesn't pass torch's dispatcher."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from triton.runtime.jit import JITFunction

    def after(owner, name, note):
        method = getattr(owner, name)

        def noted(self, *args, **kwargs):
            result = method(self, *args, **kwargs)
            note(self, args, kwargs)
            return result

        setattr(owner, name, noted)

    def begin(graph, *_):
        graph.roofline = Roofline().__enter__()

    def replay(graph, *_):
        if _open:
            _open[-1].seconds.update(graph.roofline.seconds)
            _open[-1].calls.update(graph.roofline.calls)

    def generated(kernel, args, _):
        if _open:
            # A kernel that indexes into a table touches no more of it than it has iterations.
            named = zip(kernel.triton_meta["signature"], args, strict=False)
            counts = [value for name, value in named if name.endswith("numel") and isinstance(value, int)]
            _open[-1].add("triton", 0, _bytes(args, math.prod(counts) if counts else math.inf))

    def handwritten(_, args, kwargs):
        if _open and not kwargs.get("warmup"):
            _open[-1].add("triton", 0, _bytes([args, kwargs]))

    after(torch.cuda.CUDAGraph, "capture_begin", begin)
    after(torch.cuda.CUDAGraph, "capture_end", lambda graph, *_: graph.roofline.__exit__(None, None, None))
    after(torch.cuda.CUDAGraph, "replay", replay)
    after(CachingAutotuner, "run", generated)
    after(JITFunction, "run", handwritten)
