"""Set up a task's model: placement, activation checkpointing, compilation, DDP, FSDP and tensor parallelism."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.float8 import use_float8
from orchestrator.harness.pytorch.graphs import can_capture
from orchestrator.harness.pytorch.memory_layout import choose_layout
from orchestrator.harness.pytorch.task import Batch, Settings, Task
from orchestrator.harness.pytorch.weights import DeferredWeights

_BUCKETS, _LEAST_BUCKET_MIB = 24, 25
"""The least is DDP's own default."""


class Objective(nn.Module):
    """A model and its loss as one module.

    DDP and FSDP wrap this, so the loss may call any part of the model, and the compiler can fuse the loss
    with the last layer.
    """

    def __init__(self, model: nn.Module, task: Task) -> None:
        super().__init__()
        self.model = model
        self.loss = task.loss

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.loss(self.model, batch)


class ParallelModel:
    """A rank's part of the model. A replica is the ranks that work on one batch together."""

    def __init__(self, task: Task, device: Device, settings: Settings) -> None:
        self._task = task
        self._device = device
        self.replica_ranks = _replica_ranks(task, device, settings)
        self.replica = device.rank // self.replica_ranks
        sharded = device.ranks > 1 and (settings.parallelism == "fsdp" or self.replica_ranks > 1)
        self._mesh: Any = self._make_mesh() if sharded else None
        self.tuning: dict[str, object] = (
            {"activation_checkpointing": True} if settings.activation_checkpointing else {}
        )
        self._already_split: set[nn.Parameter] = set()
        self.replicates = device.ranks > 1 and not sharded
        # Collectives stay out of graphs. FSDP's can't be left out, and torch's own test of them fails on ROCm.
        self.captures = settings.graph_capture and can_capture(device) and not sharded
        self._by_ddp = self.replicates and not self.captures

        weights = DeferredWeights(device.job.seed)
        self.model = self._build(weights)
        self.objective: nn.Module = Objective(self.model, task)
        blocks = [module for module in self.model.modules() if isinstance(module, task.blocks)]
        if settings.activation_checkpointing and not blocks:
            raise SystemExit("This model names no blocks, so `activation_checkpointing` must be false.")
        for block in reversed(blocks):  # a block within another comes first
            if settings.activation_checkpointing:
                block.forward = _checkpointed(block.forward, task, compiled=device.job.compile)
            self._place(block, weights)
        self._place(self.objective, weights)
        self.channels_last = task.channels_last and choose_layout(task, self.model, device, sharded=sharded)
        if self._by_ddp:
            self.objective = replicated(self.objective, device, unused_parameters=task.unused_parameters)

    def accumulating(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that skips DDP's all-reduce, for each microbatch but the last.

        FSDP reduces after every microbatch, or it would hold whole gradients.
        """
        return self.objective.no_sync() if self._by_ddp else contextlib.nullcontext()

    def average_gradients(self) -> None:
        """Do DDP's all-reduce for a model whose passes are captured, and which therefore has no DDP."""
        if not (self.replicates and self.captures):
            return
        gradients = [each.grad for each in self.model.parameters() if each.grad is not None]
        # In the order of memory, so that channels-last gradients need no kernel of their own.
        rows = [gradient.as_strided([gradient.numel()], [1]) for gradient in gradients]
        flat = torch.cat(rows).div_(self._device.ranks)
        dist.all_reduce(flat)
        torch._foreach_copy_(rows, flat.split([row.numel() for row in rows]))

    def _build(self, weights: DeferredWeights) -> nn.Module:
        task, device = self._task, self._device
        device.seed()
        building: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if device.where.type == "meta":
            building = device.where
        elif task.blocks and not device.job.weights_dir:
            building = weights
        with building:
            model = task.model()
        model.train()
        return model

    def _place(self, module: nn.Module, weights: DeferredWeights) -> None:
        """Initialize a block or the whole model on the device, and at once free other ranks' shards of it."""
        device = self._device
        if device.where.type == "meta":
            module.to(device.where)
        else:
            weights.fill(module, device.where)
        whole = module is self.objective
        if self.replica_ranks > 1 and not whole:
            self._split(module)
        if self._mesh is not None and self._task.split_block and not whole:
            self._already_split.update(self._task.split_block(module, self._mesh["replicas"]))
        if device.precision.fp8 and whole != bool(self._task.blocks) and device.where.type != "meta":
            use_float8(module, device.where)
        # FSDP's hooks are outside the compiler's reach, so a sharded model is compiled block by block.
        by_block = bool(self._task.blocks) and (self._mesh is not None or self._task.compile_blocks)
        if device.job.compile and whole != by_block:
            # With eager's own random numbers, the compiled model can be checked against its eager self.
            options = {"fallback_random": True} if device.compile_backend == "inductor" else None
            module.compile(backend=device.compile_backend, options=options)
        if self._mesh is not None:
            self._shard(module)

    def _make_mesh(self) -> Any:
        from torch.distributed.device_mesh import init_device_mesh

        shape = (self._device.ranks // self.replica_ranks, self.replica_ranks)
        return init_device_mesh(self._device.where.type, shape, mesh_dim_names=("replicas", "tensor"))

    def _split(self, block: nn.Module) -> None:
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        styles = {"columns": ColwiseParallel, "rows": RowwiseParallel}
        plan = {name: styles[style]() for name, style in self._task.tensor_parallel.items()}
        parallelize_module(block, self._mesh["tensor"], plan, src_data_rank=None)

    def _shard(self, module: nn.Module) -> None:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        policy = MixedPrecisionPolicy()
        if self._task.autocast and (dtype := self._device.precision.dtype) != torch.float32:
            # Gathering in 16 bits halves the traffic. Autocast, not FSDP, decides the types of the inputs.
            policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
            self.tuning["gathered_weights"] = str(dtype).removeprefix("torch.")
        fully_shard(module, mesh=self._mesh["replicas"], mp_policy=policy, ignored_params=self._already_split)


def replicated(module: nn.Module, device: Device, *, unused_parameters: bool = False) -> nn.Module:
    """Return `module` wrapped in DDP if there are several ranks, or else as it is."""
    if device.ranks == 1:
        return module
    known = inspect.signature(DistributedDataParallel).parameters
    gradients_mib = sum(each.nbytes for each in module.parameters() if each.requires_grad) // 2**20
    # Each all-reduce costs the host a fixed time, so a large model gets larger buckets rather than more.
    bucket_mib = max(_LEAST_BUCKET_MIB, gradients_mib // _BUCKETS)
    options: dict[str, Any] = {"bucket_cap_mb": bucket_mib, "find_unused_parameters": unused_parameters}
    if batched := "batched_grad_copy" in known:  # two kernels fill a bucket, not one for each parameter
        options["batched_grad_copy"] = True
    device.job.record(tuning={"ddp_bucket": f"{bucket_mib} MiB", "batched_grad_copy": batched})
    # Batch statistics stay with their rank. torch 2.13 renamed the option.
    options["forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"] = False
    return DistributedDataParallel(module, gradient_as_bucket_view=True, **options)


def _replica_ranks(task: Task, device: Device, settings: Settings) -> int:
    ranks = min(settings.tensor_parallel, device.ranks)
    if ranks > 1 and (task.loader or not task.tensor_parallel):
        raise SystemExit("This task cannot be split by tensor, so the argument `tensor_parallel` must be 1.")
    if ranks > 1 and device.precision.fp8:
        raise SystemExit(
            "fp8 does not go with tensor parallelism, so the argument `tensor_parallel` must be 1."
        )
    if device.ranks % ranks:
        raise SystemExit(
            f"The argument `tensor_parallel` is {ranks}, which does not divide {device.ranks} ranks."
        )
    return ranks


def _checkpointed(forward: Callable[..., Any], task: Task, *, compiled: bool) -> Callable[..., Any]:
    """Return `forward` with activation checkpointing.

    It is not a `partial`: past FSDP's hooks the compiler needs a frame to begin in, or it compiles nothing.
    """
    options = {
        "use_reentrant": task.reentrant_blocks and not compiled,
        "preserve_rng_state": task.random_blocks or compiled,
        "determinism_check": "none",  # it compares the shapes of every saved tensor, in every step
    }

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        return checkpoint(forward, *args, **options, **kwargs)

    return recomputed
