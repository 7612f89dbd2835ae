"""Generate token by token at the device's pace. docs/decoding.md describes how."""

from orchestrator.harness.pytorch.decoding.attention import CachedAttention, Places
from orchestrator.harness.pytorch.decoding.check import check_decoding
from orchestrator.harness.pytorch.decoding.decoder import Decoder, Network
from orchestrator.harness.pytorch.decoding.kernels import accelerate

__all__ = ["CachedAttention", "Decoder", "Network", "Places", "accelerate", "check_decoding"]
