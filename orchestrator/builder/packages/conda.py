"""Install programs from conda-forge into a stack's prefix, with no need for conda on the host."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from orchestrator.builder import network
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.uv import NETWORK_REMEDY, uv_pip
from orchestrator.builder.stacks import CondaPrograms
from orchestrator.paths import Workspace

RATTLER = "py-rattler==0.30.0"
"""The conda project's own client. Few builds need it, so it is fetched for them and is no dependency of orch."""
_FETCH = Path(__file__).with_name("conda_fetch.py")


def install_programs(wanted: CondaPrograms, prefix: Path, base: Workspace, log: BuildLog) -> None:
    """Install the programs in `prefix`/bin. They find their libraries by relative path, in `prefix`/conda/lib."""
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        client, unpacked = Path(scratch, "client"), Path(scratch, "unpacked")
        if not uv_pip(["install", RATTLER, "--target", client], base, log, prefix.parent):
            raise log.failure(f"{RATTLER} could not be installed.", NETWORK_REMEDY)
        env = {**os.environ, **network.proxies(), "PYTHONPATH": str(client)}
        if bundle := network.ca_bundle():
            env["SSL_CERT_FILE"] = str(bundle)
        command = [sys.executable, "-P", _FETCH, wanted.lock_file, unpacked, network.conda_channel()]
        if not log.run(list(map(str, command)), env):
            raise log.failure(
                "conda-forge's packages could not be fetched.", "ORCH_CONDA_MIRROR names a mirror."
            )
        for folder in ("bin", "conda/bin", "conda/lib"):
            (prefix / folder).mkdir(parents=True, exist_ok=True)
        for library in unpacked.glob("lib/*.so*"):
            shutil.move(library, prefix / "conda/lib")
        for program in wanted.programs:
            shutil.move(unpacked / "bin" / program, prefix / "conda/bin")
            (prefix / "bin" / program).symlink_to(f"../conda/bin/{program}")
