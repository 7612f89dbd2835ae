"""The four models of RLHF, all of the Pythia family."""

from __future__ import annotations

import torch
from torch import nn
from transformers import AutoModelForCausalLM, GPTNeoXConfig, GPTNeoXForCausalLM

from orchestrator.harness import Job
from orchestrator.harness.averaging import frozen_copy
from orchestrator.harness.huggingface import UNMASKED, load_model
from orchestrator.harness.ppo import Judgement


def language_model(job: Job) -> GPTNeoXForCausalLM:
    config = GPTNeoXConfig(**job.args["model"], attn_implementation=UNMASKED)
    return load_model(AutoModelForCausalLM, config, job, torch.float32)


class Writer(nn.Module):
    """A language model whose responses have a fixed length, so that none is padded."""

    def __init__(self, model: GPTNeoXForCausalLM, response_tokens: int, temperature: float) -> None:
        super().__init__()
        self.model = model
        self.response_tokens = response_tokens
        self.temperature = temperature

    def forward(self, texts: torch.Tensor) -> torch.Tensor:
        """The log-probability of each token of the responses."""
        logits = self.model(texts[:, :-1], logits_to_keep=self.response_tokens, use_cache=False).logits
        responses = texts[:, -self.response_tokens :, None]
        return (logits.float() / self.temperature).log_softmax(-1).gather(-1, responses)[..., 0]


class Scorer(nn.Module):
    """A language model whose head gives a number for the text up to each token."""

    def __init__(self, model: GPTNeoXForCausalLM) -> None:
        super().__init__()
        self.trunk = model.base_model
        self.head = nn.Linear(model.config.hidden_size, 1, bias=False)

    def forward(self, texts: torch.Tensor) -> torch.Tensor:
        return self.head(self.trunk(texts, use_cache=False).last_hidden_state)[..., 0].float()


class Learner(nn.Module):
    """The two models that are trained."""

    def __init__(self, policy: Writer, value: Scorer) -> None:
        super().__init__()
        self.policy = policy
        self.value = value

    def forward(self, texts: torch.Tensor) -> Judgement:
        log_probabilities = self.policy(texts)
        # A token is an action, and its state is the text before it.
        return Judgement(log_probabilities, self.value(texts[:, :-1])[:, -log_probabilities.shape[1] :])


class Models(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        policy = Writer(language_model(job), job.args["response_tokens"], job.args["temperature"])
        self.reference = frozen_copy(policy)
        value = Scorer(language_model(job))
        self.reward = frozen_copy(value)
        self.learner = Learner(policy, value)
        self.eval()  # Dropout would make a probability ratio differ from 1 before any update.
