"""Print a Python's Inventory as JSON. An image's own Python runs this, with install prefixes as arguments.

It imports no framework, and nothing of orch.
"""

import importlib.metadata
import importlib.util
import json
import os
import platform
import runpy
import site
import sys
from pathlib import Path


def distributions() -> "list[dict[str, object]]":
    found = [(each.metadata, each) for each in importlib.metadata.distributions()]
    return [
        {"name": metadata["Name"], "version": metadata["Version"], "requires": each.requires or []}
        for metadata, each in found
        if metadata and metadata["Name"] and metadata["Version"]
    ]


def torch_archs() -> "list[str]":
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return []
    built = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    found = {"cuda": built.get("cuda"), "rocm": built.get("hip"), "xpu": built.get("xpu")}
    found["hpu"] = importlib.util.find_spec("habana_frameworks")
    return ["cpu", *(arch for arch, sign in found.items() if sign)]


def markers() -> "dict[str, str]":
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": platform.python_version(),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": platform.system(),
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def main(prefixes: "list[str]") -> None:
    sites = [f"{prefix}/lib/python/site-packages" for prefix in prefixes]
    sys.path[:1] = sites
    if not sys.flags.no_site:
        sites += [folder for folder in site.getsitepackages() if Path(folder).is_dir()]
    inventory = {
        "executable": os.path.realpath(sys.executable),
        "glibc": platform.libc_ver()[1],
        "markers": markers(),
        "sites": sites,
        "scripts": [str(path) for prefix in prefixes for path in sorted(Path(prefix).glob("bin/*"))],
        "distributions": distributions(),
        "torch_archs": torch_archs(),
    }
    print(json.dumps(inventory))


if __name__ == "__main__":
    main(sys.argv[1:])
