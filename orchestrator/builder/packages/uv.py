"""Run uv on the host, so that no index, password or certificate ever enters an image."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.builder.log import BuildLog
from orchestrator.builder.network import uv_settings
from orchestrator.files import has_locks
from orchestrator.paths import Workspace

NETWORK_REMEDY = "Behind a proxy or a mirror, set HTTPS_PROXY, SSL_CERT_FILE or PIP_INDEX_URL."
# These would put another build of torch, or bytecode of the host's Python, into an image.
_IGNORED = ("UV_TORCH_BACKEND", "UV_COMPILE_BYTECODE", "UV_LINK_MODE", "UV_SYSTEM_PYTHON", "VIRTUAL_ENV")


def uv_pip(
    arguments: Sequence[str | Path], base: Workspace, log: BuildLog, cwd: Path, links: Sequence[str] = ()
) -> bool:
    """Run `uv pip` with this Python, and return whether it succeeded."""
    return run_uv(["pip", *arguments, "--python", sys.executable], base, log, cwd, links)


def run_uv(
    arguments: Sequence[str | Path], base: Workspace, log: BuildLog, cwd: Path, links: Sequence[str] = ()
) -> bool:
    """Run uv, which also finds the wheels on the pages in `links`, and return whether it succeeded."""
    from uv import find_uv_bin

    env = {
        "UV_CACHE_DIR": str(base.cache / "uv"),
        "UV_HTTP_TIMEOUT": "180",
        **uv_settings(),
        **{name: value for name, value in os.environ.items() if name not in _IGNORED},
        "UV_NO_WRAP": "1",  # its errors are matched line by line
        **({"UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in links)} if links else {}),
    }
    if not has_locks(cwd / env["UV_CACHE_DIR"]):  # uv needs them for its cache, so it takes one in $TMPDIR
        env["UV_NO_CACHE"] = "1"
    return log.run([find_uv_bin(), *arguments, "--color", "never"], env, cwd)
