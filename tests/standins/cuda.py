"""A machine on which torch's CUDA build runs, and computes nothing. `cuda.c` says what is real."""

import importlib.util
import subprocess
from pathlib import Path

from tests import support
from tests.standins.nvidia import NvidiaMachine


class CudaMachine(NvidiaMachine):
    """Only a child process with its `env` sees the GPUs."""

    def __init__(self, folder, count=1, **fields):
        super().__init__(folder, count, **fields)
        library = folder / "libnvidia-ml.so.1"  # libcuda.so.1 is a link to it
        compiler = [support.program("gcc"), "-shared", "-fPIC", "-w", "-Wl,-soname,libcuda.so.1"]
        # The runtime's wheel lacks the compiler's headers, which Triton carries.
        headers = [
            f"-I{_folder('nvidia', 'cu13/include')}",
            f"-I{_folder('triton', 'backends/nvidia/include')}",
        ]
        subprocess.run([*compiler, *headers, "-o", library, Path(__file__).with_suffix(".c")], check=True)
        self.env |= {"LD_PRELOAD": str(library), "CUDA_VISIBLE_DEVICES": ",".join(self.uuids)}


def _folder(package, relative):
    spec = importlib.util.find_spec(package)
    for root in spec.submodule_search_locations if spec else ():
        if Path(root, relative).is_dir():
            return Path(root, relative)
    return support.missing("torch is not a build for CUDA 13")
