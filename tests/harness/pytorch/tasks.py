"""Small real models, and faults to plant under them."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from orchestrator.harness import Job, Measure
from orchestrator.harness.pytorch import Task

VOCABULARY, WIDTH, HEAD_WIDTH, LENGTH = 64, 32, 8, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        normed = self.norm(x)
        heads = (
            each(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for each in (self.query, self.key, self.value)
        )
        return x + self.out(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embedding.weight
        nn.init.normal_(self.embedding.weight, std=0.2)

    def forward(self, tokens):
        return self.head(self.blocks(self.embedding(tokens)))


def language(**changes):
    task = Task(
        model=Transformer,
        batch=lambda: torch.randint(VOCABULARY, (4, LENGTH + 1)),
        loss=lambda model, tokens: F.cross_entropy(
            model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        ),
        units=lambda tokens: tokens[:, 1:].numel(),
        blocks=(Block,),
        tensor_parallel={"query": "columns", "key": "columns", "value": "columns", "out": "rows"},
    )
    return dataclasses.replace(task, **changes)


def convnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * 2 * 2, 10),
    )


def vision(**changes):
    task = Task(
        model=convnet,
        batch=lambda: (torch.randn(4, 3, 8, 8), torch.randint(10, (4,))),
        loss=lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]),
        units=4,
        channels_last=True,
    )
    return dataclasses.replace(task, **changes)


def job(args=None, **fields):
    return Job(**{"benchmark": "test", "args": args or {}, "seed": 0, "measure": Measure(steps=3), **fields})


class FaultyKernel(TorchDispatchMode):
    """A device that changes the inputs or the results of one operator."""

    def __init__(self, operator, *, inputs=None, results=None, result=None):
        super().__init__()
        self.operator, self.inputs, self.results, self.result = operator, inputs, results, result

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ != self.operator:
            return func(*args, **(kwargs or {}))
        results = func(
            *(tree_map_only(torch.Tensor, self.inputs, args) if self.inputs else args), **(kwargs or {})
        )
        if self.result is not None:
            return tuple(self.results(each) if at == self.result else each for at, each in enumerate(results))
        return self.results(results) if self.results else results


def as_tf32(tensor):
    """Rounded to the nearest value with 10 bits of mantissa: TF32 at its most accurate."""
    return ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class IdleOptimizer(torch.optim.SGD):
    def step(self, closure=None):
        pass
