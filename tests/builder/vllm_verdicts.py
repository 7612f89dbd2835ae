"""Runs inside the CUDA serving image: gives vLLM each command and request that orch would, and prints its answers.

Its argument is a JSON list of launches, each with a benchmark's `args` and its number of `devices`.
"""

import json
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch
import vllm_server
from models import MODELS
from transformers import AutoModelForCausalLM
from vllm import envs
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.model_executor.layers.fused_moe.router import routing_simulator_router
from vllm.model_executor.model_loader import get_model_loader
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.flashinfer import has_flashinfer_cubin
from vllm.utils.import_utils import resolve_obj_by_qualname

from orchestrator.harness.serving import Settings
from orchestrator.harness.serving.completions import Endpoint

attention_backend = cache(vllm_server.attention_backend)
PARSER, SERVE = FlexibleArgumentParser(), ServeSubcommand()
SERVE.subparser_init(PARSER.add_subparsers())


def engine_config(command, more=()):
    words = [word.replace("{port}", "8000") for word in command[command.index("serve") :]]
    parsed = PARSER.parse_args([*words, *more])
    SERVE.validate(parsed)
    parsed.model = parsed.model_tag
    return AsyncEngineArgs.from_cli_args(parsed).create_engine_config()


def logs_even_routing(model):
    """Return whether vLLM says what orch looks for, when it routes by the strategy that orch names."""
    strategy = vllm_server.variables(model, "cuda")["VLLM_MOE_ROUTING_SIMULATION_STRATEGY"]
    with patch.object(routing_simulator_router, "logger") as logger:
        routing_simulator_router.RoutingSimulator.simulate_routing(
            torch.zeros(4, 8), torch.zeros(4, model.experts), strategy, model.active_experts
        )
    message, *values = logger.warning_once.call_args.args
    return vllm_server.EVEN_ROUTING in message % tuple(values)


def verdict(args, devices, more=()):
    model = MODELS[args["model"]]
    settings = Settings.of(args | {"vocabulary": model.vocabulary})
    with tempfile.TemporaryDirectory() as folder:
        attention = attention_backend(args["precision"], "cuda")
        command = vllm_server.command(model, args["precision"], settings, Path(folder), devices, 0, attention)
        try:
            config = engine_config(command, more)
        except (SystemExit, ValueError) as error:
            return {"refused": repr(error)}
    resolve_obj_by_qualname(config.parallel_config.worker_extension_cls)
    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(config.model_config.hf_config).num_parameters()
    request = CompletionRequest.model_validate_json(Endpoint(0, "model").request([1, 2], 8, logprobs=1))
    variables = {name for arch in ("cuda", "rocm") for name in vllm_server.variables(model, arch)}
    return {
        "parameters_agree": parameters == model.parameters(),
        "devices": config.parallel_config.world_size,
        "is_fp8": [config.quant_config is not None, config.cache_config.cache_dtype == "fp8"],
        "caches_prefixes": config.cache_config.enable_prefix_caching,
        "loader": type(get_model_loader(config.load_config)).__name__,
        "has_attention": has_flashinfer_cubin() or config.attention_config.backend.name == "FLASH_ATTN",
        "routes_evenly": not model.experts or logs_even_routing(model),
        "unknown": [
            *request.model_extra,
            *(
                name
                for name in variables
                if name.startswith("VLLM_") and name not in envs.environment_variables
            ),
        ],
    }


if __name__ == "__main__":
    print(json.dumps([verdict(**launch) for launch in json.loads(sys.argv[1])]))
