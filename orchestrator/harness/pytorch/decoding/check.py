"""Check that decoded logits are those of one pass without a cache. docs/checks.md gives the rule."""

from __future__ import annotations

from collections.abc import Callable

import torch

from orchestrator.harness.pytorch.checks import eagerly
from orchestrator.harness.pytorch.compiled import Rerounding
from orchestrator.harness.pytorch.decoding.decoder import Decoder
from orchestrator.harness.pytorch.device import Device

_ROWS = 4
"""How many of a batch's replies are compared."""
_ROUNDING_FACTORS = (0.6, 0.7)
_SPREADS = 3
_LEAST_TOLERANCE, _LEAST_TF32_TOLERANCE = 1e-3, 0.05
"""TF32 rounds far above the last bit of its results, so changing that bit does not show its effect."""


@torch.no_grad()
def check_decoding(
    device: Device,
    decoder: Decoder,
    prompts: torch.Tensor,
    uncached: Callable[[torch.Tensor], torch.Tensor],
    tokens: int | None = None,
) -> None:
    """Decode a reply, or its first `tokens`, and check every token's logits.

    `uncached` returns the model's logits at each place of whole texts. It should share no code with the decoder.
    """
    if not device.job.checks:
        return
    tokens = min(tokens or decoder.new_tokens, decoder.new_tokens)
    rows = torch.linspace(0, len(prompts) - 1, min(_ROWS, len(prompts))).long().to(prompts.device)
    logits = [decoder.start(prompts)[rows], *(decoder.advance()[rows] for _ in range(tokens - 1))]
    texts = torch.cat([prompts[rows], decoder.text[rows, prompts.shape[1] :][:, : tokens - 1]], dim=1)

    with eagerly():
        expected, rounding = uncached(texts)[:, -tokens:], 0.0
        # How far rounding moves logits depends on the depth and the weights, so it is measured on this model.
        for factor in _ROUNDING_FACTORS:
            with Rerounding(factor):
                variant = uncached(texts)[:, -tokens:]
            rounding = max(rounding, float(_errors(variant, expected).max()))
    worst, place = _errors(torch.stack(logits, dim=1), expected).max(0)
    tolerance = (_LEAST_TF32_TOLERANCE if device.precision.tf32 else _LEAST_TOLERANCE) + _SPREADS * rounding
    detail = (
        f"Over {tokens} tokens, the logits differ from those of one pass without a cache by up to "
        f"{float(worst):.2%}, at token {int(place) + 1}. The tolerance is {tolerance:.2%}."
    )
    device.job.check("decoding", float(worst) <= tolerance, detail)


def _errors(logits: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Return the relative error at each token. A shift of all logits changes no probability, so it is removed."""
    logits, expected = (each - each.mean(-1, keepdim=True) for each in (logits.float(), expected.float()))
    return (logits - expected).norm(dim=(0, 2)) / (expected.norm(dim=(0, 2)) + 1e-30)
