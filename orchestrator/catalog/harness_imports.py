"""Find which of the harness's framework modules (torch, JAX, serving) a workload's code imports."""

from __future__ import annotations

import re
from collections.abc import Iterable

FRAMEWORK_OF_MODULE = {
    "pytorch": "torch",
    "huggingface": "torch",
    "foreign_loop": "torch",
    "torch_clock": "torch",
    "averaging": "torch",
    "datasets.images": "torch",
    "datasets.text": "torch",
    "jax_device": "jax",
    "serving": "serving",
    "jax_kernels": "jax",
}
"""The harness's modules that need a framework, or that drive a server."""

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
# Not a parse, so that `python -m`, `import_module` and code for a newer Python count too.
_MENTION = re.compile(r"\bharness((?:\.\w+)*)(?:[ \t]+import[ \t]*(\([^)]*|(?:\\\n|[^\n#])*))?")


def frameworks_used(texts: Iterable[str]) -> frozenset[str]:
    """Return the frameworks whose timed code these source files and commands reach."""
    names = {
        f"{package}.{name}."
        for text in texts
        if "harness" in text
        for package, imported in _MENTION.findall(_COMMENT.sub("", text))
        for name in re.findall(r"\w+", imported) or [""]
    }
    return frozenset(
        framework
        for module, framework in FRAMEWORK_OF_MODULE.items()
        if any(name.startswith(f".{module}.") for name in names)
    )
