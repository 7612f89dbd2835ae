"""Training BERT, T5, Reformer and Whisper's encoder, each as the transformers library defines it."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from orchestrator.harness import Job
from orchestrator.harness.huggingface import load_model
from orchestrator.harness.pytorch import Task, train

Inputs = dict[str, torch.Tensor]
Parts = tuple[Callable[[], Any], Callable[[], Inputs]]
"""How to build the model, and a batch for it."""

ALIGNMENT = 64
MASKED_SHARE = 0.15
MASK_TOKEN = 103
IGNORED = -100


def bert(job: Job, config: Any) -> Parts:
    if job.weights_dir is None:  # BERT's own 30,522 would misalign the output layer's products
        config.vocab_size += -config.vocab_size % ALIGNMENT
    build = partial(load_model, transformers.AutoModelForMaskedLM, config, job, torch.float32)
    return build, lambda: _masked(_tokens(job, config))


def reformer(job: Job, config: Any) -> Parts:
    config.pad_token_id = None  # or every step waits for the device, to look for padding
    build_masked, batch = bert(job, config)

    def build() -> Any:
        model = build_masked()
        del model.lm_head.bias  # never read: its decoder has a bias of its own
        # Each layer notes a seed, to repeat its dropout when the backward pass recomputes it. The library
        # takes those from the system's entropy, so two copies with one seed would disagree.
        for layer in model.reformer.encoder.layers:
            layer._init_attention_seed = partial(_note_seed, layer, "attention_seed")
            layer._init_feed_forward_seed = partial(_note_seed, layer, "feed_forward_seed")
        return model

    return build, batch


def t5(job: Job, config: Any) -> Parts:
    build = partial(load_model, transformers.AutoModelForSeq2SeqLM, config, job, torch.float32)
    return build, lambda: {"input_ids": _tokens(job, config), "labels": _tokens(job, config)}


def whisper(job: Job, config: Any) -> Parts:
    size, frames = job.args["batch_size"], 2 * config.max_source_positions
    classifier = transformers.AutoModelForAudioClassification
    return partial(load_model, classifier, config, job, torch.float32, ("projector", "classifier")), lambda: {
        "input_features": torch.rand(size, config.num_mel_bins, frames) * 2 - 1,
        "labels": torch.randint(config.num_labels, (size,)),
    }


MODELS = {"bert": bert, "reformer": reformer, "t5": t5, "whisper": whisper}


def task(job: Job) -> Task:
    if (name := job.args["model"]) not in MODELS:
        raise SystemExit(f"There is no model {name!r}. The choices are {', '.join(MODELS)}.")
    config = transformers.AutoConfig.for_model(name, **job.args.get("architecture", {}), use_cache=False)
    model, batch = MODELS[name](job, config)
    return Task(
        model=model,
        batch=batch,
        loss=lambda model, inputs: model(**inputs).loss,
        units=job.args["batch_size"],
        optimizer=partial(torch.optim.Adam, lr=job.args["learning_rate"]),
    )


def _tokens(job: Job, config: Any) -> torch.Tensor:
    return torch.randint(config.vocab_size, (job.args["batch_size"], job.args["sequence_length"]))


def _masked(tokens: torch.Tensor) -> Inputs:
    """An exact share is hidden, since a batch with nothing hidden has no loss."""
    hidden = torch.rand(tokens.shape).argsort() < MASKED_SHARE * tokens.shape[1]
    return {
        "input_ids": tokens.masked_fill(hidden, MASK_TOKEN),
        "labels": tokens.masked_fill(~hidden, IGNORED),
    }


def _note_seed(layer: Any, attribute: str) -> None:
    setattr(layer, attribute, seed := random.getrandbits(32))
    torch.manual_seed(seed)


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
