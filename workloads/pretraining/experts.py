"""A mixture of experts, of which each rank holds some. Tokens travel to them and back by all-to-all.

An untrained router soon sends most tokens to a few experts, and a step would then take as long as the seed's
luck decides. So a seeded table assigns the tokens, exactly as many to each expert, and the router only weights
them. Every message then has a known size, and the host never waits to learn one.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor


def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate) * up


def grouped(rows: Tensor, weights: Tensor) -> Tensor:
    """Multiply each expert's rows by its matrix, with the kernel that takes groups of any length."""
    experts, each, _ = rows.shape
    ends = torch.arange(1, experts + 1, dtype=torch.int32, device=rows.device) * each
    return torch._grouped_mm(rows.flatten(0, 1), weights.mT, offs=ends).unflatten(0, (experts, each))


def batched(rows: Tensor, weights: Tensor) -> Tensor:
    """Return the same as `grouped`, which loops on the host where torch has no kernel for it."""
    return torch.bmm(rows, weights.mT)


PRODUCTS = {"grouped": grouped, "batched": batched}


def even_routes(tokens: int, experts: int, chosen: int) -> Tensor:
    """Return `chosen` different experts for each token, at random, so that every expert gets as many tokens."""
    if experts % chosen or tokens * chosen % experts:
        raise SystemExit(
            f"{tokens} tokens, with {chosen} experts each, can't be shared evenly among {experts} experts. "
            "Change `batch_size` or `sequence_length`."
        )
    rounds = torch.rand(tokens * chosen // experts, experts).argsort(dim=1)  # each has every expert once
    return rounds.view(tokens, chosen)[torch.randperm(tokens)]


class _Permute(torch.autograd.Function):
    """Reorders rows. Its gradient is a gather too, where that of indexing would add atomically."""

    @staticmethod
    def forward(context: Any, rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        context.save_for_backward(inverse)
        return rows[order]

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad[context.saved_tensors[0]], None, None


class _Averaged(torch.autograd.Function):
    """Casts an expert's matrix. Its gradient holds the sum of all ranks' losses, where FSDP's hold the mean."""

    @staticmethod
    def forward(context: Any, weights: Tensor, dtype: torch.dtype, ranks: int) -> Tensor:
        context.ranks = ranks
        return weights.to(dtype, copy=True)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.float() / context.ranks, None, None


class Mixture(nn.Module):
    routes: Tensor
    by_expert: Tensor
    by_token: Tensor

    def __init__(
        self, width: int, inner_width: int, experts: int, chosen: int, *, tokens: int, products: str
    ) -> None:
        super().__init__()
        self.products = products
        self.ranks, self.group = 1, ""
        self.router = nn.Parameter(torch.empty(experts, width))
        self.gate_up = nn.Parameter(torch.empty(experts, 2 * inner_width, width))
        self.down = nn.Parameter(torch.empty(experts, width, inner_width))
        self.register_buffer("routes", even_routes(tokens, experts, chosen), persistent=False)
        self.register_buffer("by_expert", self.routes.flatten().argsort(stable=True), persistent=False)
        self.register_buffer("by_token", self.by_expert.argsort(), persistent=False)

    def split(self, mesh: DeviceMesh) -> list[nn.Parameter]:
        """Keep only this rank's experts, and return their parameters."""
        if len(self.router) % mesh.size():
            raise SystemExit(
                f"{len(self.router)} experts can't be shared evenly among {mesh.size()} devices. "
                "Use a power of two, with --devices or --nodes-per-job."
            )
        self.ranks, self.group = mesh.size(), mesh.get_group().group_name
        self.gate_up, self.down = (
            nn.Parameter(distribute_tensor(whole.detach(), mesh, [Shard(0)], src_data_rank=None))
            for whole in (self.gate_up, self.down)
        )
        return [self.gate_up, self.down]

    def own_experts(self) -> list[Tensor]:
        """Return this rank's matrices as plain tensors. torch fails to compile a recomputed block that unwraps them."""
        return [each.to_local() if isinstance(each, DTensor) else each for each in (self.gate_up, self.down)]

    def forward(self, x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        tokens, chosen = x.flatten(0, 1), self.routes.shape[1]
        shares = F.linear(tokens, self.router).float().gather(1, self.routes).softmax(-1)
        copies = tokens[:, None].expand(-1, chosen, -1).flatten(0, 1)
        sent = _Permute.apply(copies, self.by_expert, self.by_token)
        returned = self._exchanged(self._through_experts(self._exchanged(sent), gate_up, down))
        answers = _Permute.apply(returned, self.by_token, self.by_expert).unflatten(0, (-1, chosen))
        return (answers * shares[..., None].to(x.dtype)).sum(1).to(x.dtype).view_as(x)

    def _exchanged(self, rows: Tensor) -> Tensor:
        return rows if self.ranks == 1 else all_to_all_single_autograd(rows, None, None, self.group)

    def _through_experts(self, rows: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        """Apply this rank's experts to rows that are ordered by the rank that sent them, and then by expert."""
        ranks, multiply = self.ranks, PRODUCTS[self.products]
        gate_up, down = (_Averaged.apply(each, rows.dtype, ranks) for each in (gate_up, down))
        of_experts = rows.unflatten(0, (ranks, len(down), -1)).transpose(0, 1).flatten(1, 2)
        answers = multiply(swiglu(multiply(of_experts, gate_up)), down)
        return answers.unflatten(1, (ranks, -1)).transpose(0, 1).flatten(0, 2).contiguous()


def split_experts(block: nn.Module, mesh: DeviceMesh) -> list[nn.Parameter]:
    return [own for each in block.modules() if isinstance(each, Mixture) for own in each.split(mesh)]
