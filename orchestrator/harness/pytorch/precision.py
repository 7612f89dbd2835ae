"""Define the precisions that a benchmark can ask for, and the torch switches that set each one."""

from __future__ import annotations

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: torch.dtype
    """The type in which products, convolutions and attention run."""
    tf32: bool = False
    """Whether operations that remain in float32 may round their inputs to TF32."""
    fp8: bool = False
    """Whether the linear layers of a task's blocks multiply in fp8, in place of `dtype`."""


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("fp32", torch.float32),
        Precision("tf32", torch.float32, tf32=True),
        Precision("fp16", torch.float16),
        Precision("tf32-fp16", torch.float16, tf32=True),
        Precision("bf16", torch.bfloat16),
        Precision("fp8", torch.bfloat16, fp8=True),
    )
}
_WITHOUT_TF32 = {"tf32": "fp32", "tf32-fp16": "fp16"}


def set_precision(name: str, where: torch.device) -> Precision:
    """Set torch's switches for a precision, and return the one that applies: a device may lack TF32."""
    if name not in PRECISIONS:
        raise SystemExit(f"There is no precision {name!r}. The choices are {', '.join(PRECISIONS)}.")
    if PRECISIONS[name].dtype == torch.bfloat16 and not _has_bf16(where):
        raise SystemExit("This device has no bfloat16 units. Set the argument `precision` to fp16 or fp32.")
    precision = PRECISIONS[name if _has_tf32(where) else _WITHOUT_TF32.get(name, name)]
    # The older switches: once `fp32_precision` has been set, Inductor's reads of these can raise.
    torch.backends.cuda.matmul.allow_tf32 = precision.tf32
    torch.backends.cudnn.allow_tf32 = precision.tf32
    if where.type == "xpu":
        torch.backends.mkldnn.allow_tf32 = precision.tf32
    return precision


def _has_tf32(where: torch.device) -> bool:
    return where.type in ("cuda", "xpu") and torch.get_device_module(where).is_tf32_supported()


def _has_bf16(where: torch.device) -> bool:
    if where.type in ("cuda", "xpu"):
        return torch.get_device_module(where).is_bf16_supported(including_emulation=False)
    return True
