"""Runs inside the CUDA serving image: gives vLLM each command and request that orch would, and prints its answers.

Its argument is a JSON list of launches, each with a benchmark's `args` and its number of `devices`.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import vllm_server
from models import MODELS
from transformers import AutoModelForCausalLM
from vllm import envs
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.utils.argparse_utils import FlexibleArgumentParser

from orchestrator.harness.serving import Settings
from orchestrator.harness.serving.completions import Endpoint

PARSER, SERVE = FlexibleArgumentParser(), ServeSubcommand()
SERVE.subparser_init(PARSER.add_subparsers())


def verdict(args, devices, more=()):
    model = MODELS[args["model"]]
    settings = Settings.of(args | {"vocabulary": model.vocabulary})
    with tempfile.TemporaryDirectory() as folder:
        command = vllm_server.command(model, args["precision"], settings, Path(folder), devices, seed=0)
        words = [word.replace("{port}", "8000") for word in command[command.index("serve") :]]
        try:
            parsed = PARSER.parse_args([*words, *more])
            SERVE.validate(parsed)
            parsed.model = parsed.model_tag
            config = AsyncEngineArgs.from_cli_args(parsed).create_engine_config()
        except (SystemExit, ValueError) as error:
            return {"refused": repr(error)}
    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(config.model_config.hf_config).num_parameters()
    request = CompletionRequest.model_validate_json(Endpoint(0, "model").request([1, 2], 8, logprobs=1))
    variables = {name for arch in ("cuda", "rocm") for name in vllm_server.variables(model, arch)}
    return {
        "parameters_agree": parameters == model.parameters(),
        "devices": config.parallel_config.world_size,
        "is_fp8": [config.quant_config is not None, config.cache_config.cache_dtype == "fp8"],
        "caches_prefixes": config.cache_config.enable_prefix_caching,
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
