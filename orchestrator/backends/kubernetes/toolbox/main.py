"""Copy this image's Python and a few programs to a folder, with their own loader and libraries.

    python main.py FOLDER PROGRAM...

A pod whose image orch didn't build mounts that folder, and so needs nothing of its image.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import orchestrator

_FOR_DRIVERS = ("libdl.so.2", "libpthread.so.0", "librt.so.1")
"""NVML asks for these, and the other image's would not fit this libc."""


def main(folder: Path, programs: list[str]) -> None:
    for name in ("bin", "lib", "programs"):
        (folder / name).mkdir()
    modules = Path(sysconfig.get_path("stdlib"))
    # With new times, each module would be compiled at each start.
    copy = ["cp", "-RL", "--preserve=timestamps"]
    subprocess.run([*copy, f"{modules}/.", folder / "modules"], check=False)  # a link may dangle
    shutil.copytree(orchestrator.__path__[0], folder / "modules/orchestrator")
    # It is not called `python`, so that a command of that name still finds the other image's own.
    shutil.copy(sys.executable, python := folder / "bin/orch-python")
    python.with_suffix("._pth").write_text("../modules\n../modules/lib-dynload\n")
    copies = [shutil.copy(shutil.which(name) or name, folder / "programs") for name in programs]
    needed = subprocess.check_output(["ldd", python, *copies, *modules.glob("lib-dynload/*.so")], text=True)
    for library in map(Path, set(re.findall(r"(/\S+) \(0x", needed))):
        shutil.copy(library, folder / ("bin/ld.so" if library.name.startswith("ld-") else "lib"))
        for name in _FOR_DRIVERS if library.name == "libc.so.6" else ():
            shutil.copy(library.with_name(name), folder / "lib")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
