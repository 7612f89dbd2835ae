"""Print, as JSON, every file that this Python loads in order to run the supervisor.

It runs as a script under `python -I -S`, and is given the folder that holds the package `orchestrator`.
"""

import ctypes
import importlib
import json
import sys

LATE_IMPORTS = (
    "orchestrator.harness.capped_log",
    "shutil",
    "runpy",
    "traceback",
    "encodings.ascii",
    "encodings.latin_1",
)
"""What the supervisor, or Python on its behalf, may import only later."""


class _LoadedObject(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))  # the start of dl_phdr_info


def shared_libraries() -> list[str]:
    """Return the loaded libraries and the dynamic loader, under the names by which they were asked for."""
    names = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_LoadedObject), ctypes.c_size_t, ctypes.c_void_p)
    def on_object(loaded: "ctypes._Pointer[_LoadedObject]", _size: int, _data: int) -> int:
        names.append((loaded.contents.name or b"").decode(errors="surrogateescape"))
        return 0

    ctypes.CDLL(None).dl_iterate_phdr(on_object, None)
    return [name for name in names if name.startswith("/")]


def main() -> None:
    """Print the modules' files by name, and the shared libraries."""
    sys.path.append(sys.argv[1])
    for name in ("orchestrator.harness.supervisor", *LATE_IMPORTS):
        importlib.import_module(name)
    modules = {
        module.__spec__.name: module.__file__
        for module in sys.modules.values()
        if getattr(module, "__spec__", None) and module.__spec__ and getattr(module, "__file__", None)
    }
    json.dump({"modules": modules, "libraries": shared_libraries()}, sys.stdout)


if __name__ == "__main__":
    main()
