"""Runs inside the CUDA serving image: two ranks of vLLM load each tiny model, and the first prints what they hold.

The stand-in for CUDA computes nothing, so this needs VLLM_TARGET_DEVICE=cpu. Its argument is an empty folder.
"""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch
import vllm_server
from models import MODELS
from vllm import _custom_ops
from vllm.config import set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.model_executor.layers.quantization.online.fp8 import Fp8PerTensorOnlineMoEMethod
from vllm.model_executor.model_loader import get_model_loader
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm_verdicts import engine_config

from orchestrator.harness.serving import Settings

RANKS = 2
SETTINGS = Settings(
    input_tokens=32, output_tokens=16, vocabulary=1024, concurrency=(4,), max_ttft_ms=1, max_tpot_ms=1
)
# The mixture is first, since vLLM makes its groups of ranks once, and that for experts only if there are any.
SERVED = {"experts": MODELS["tiny-moe"], "dense": MODELS["tiny"], "tied": replace(MODELS["tiny"], tied=True)}


def quantized(values, scale, **_):
    """Take the place of a kernel that vLLM has only for GPUs."""
    return (values.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def keep_experts(_method, layer, *tensors, **_):
    """Take the place of the step that hands the quantized experts to a GPU's kernel."""
    names = ("w13_weight", "w2_weight", "w13_weight_scale", "w2_weight_scale")
    for name, values in zip(names, tensors, strict=True):
        setattr(layer, name, torch.nn.Parameter(values, requires_grad=False))


def load(model, precision, folder, rank):
    own = folder / str(rank)
    own.mkdir(exist_ok=True)
    config = engine_config(vllm_server.command(model, precision, SETTINGS, own, RANKS, seed=0))
    resolve_obj_by_qualname(config.parallel_config.worker_extension_cls)
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        init_distributed_environment(RANKS, rank, f"file://{folder}/meeting", rank, "gloo")
        ensure_model_parallel_initialized(RANKS, 1, backend="gloo")
        loader = get_model_loader(config.load_config)
        loaded = loader.create_model(config, config.model_config)
        loader.load_weights(loaded, config.model_config)
    return loaded


def summary(loaded):
    held = loaded.state_dict()
    weights = {name: values for name, values in held.items() if name.endswith("weight")}
    matrices = [
        values.float() * held.get(f"{name}_scale", torch.ones(1)).mean()
        for name, values in weights.items()
        if values.dim() > 1
    ]
    ones = [
        values for name, values in held.items() if name.endswith(("norm.weight", "._k_scale", "._v_scale"))
    ]
    return {
        "deviations": sorted({round(values.std().item(), 2) for values in matrices}),
        "norms_and_scales": sorted({value for values in ones for value in values.flatten().tolist()}),
        "is_fp8": any(values.dtype == torch.float8_e4m3fn for values in weights.values()),
    }


def main(folder, rank="0"):
    other = subprocess.Popen([sys.executable, __file__, folder, "1"]) if rank == "0" else None
    _custom_ops.scaled_fp8_quant = quantized
    Fp8PerTensorOnlineMoEMethod._setup_kernel = keep_experts
    found = {
        f"{name} {precision}": summary(load(model, precision, Path(folder), int(rank)))
        for precision in vllm_server.PRECISIONS
        for name, model in SERVED.items()
    }
    if other:
        assert other.wait() == 0
        print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
