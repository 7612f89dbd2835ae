"""Other vendors' stacks: real builds, in which a few small wheels stand in for their torch."""

import json
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests import support
from tests.builder.conftest import Family
from tests.builder.services import add_torch, add_wheel
from tests.engines import STEADY

pytestmark = pytest.mark.engine


@pytest.fixture
def job(mine, index):
    add_wheel(index.folder, "alpha", "1.0", requires=["torch>=2.11"])
    files = {"workload.yaml": "benchmarks: {job: {}}", "requirements.in": "alpha\ntorch"}
    return support.write_files(mine / "job", {**files, "main.py": "    import alpha, torch" + STEADY})


def test_a_rocm_image_gets_rocms_torch_or_is_not_built(build, family, index, job, inside):
    unreachable = build("job", "--arch", "rocm", code=1).errors["job"]
    assert f"{index.url}/whl/rocm7.2 is out of reach" in unreachable and "ORCH_TORCH_INDEX" in unreachable

    add_torch(index.folder / "whl/rocm7.1", "rocm7.1", cuda="13.0")
    assert "is built for cuda, not for rocm" in build("job", "--arch", "rocm:7.1", code=1).errors["job"]
    assert not [tag for tag in family.tags() if "torch-rocm" in tag] and not family.leftovers()

    add_wheel(index.folder, "torch", "2.13.0", files={"torch/version.py": "cuda = '13.0'"})
    add_torch(index.folder / "whl/rocm7.2", "rocm7.2", hip="7.2")
    built = build("job", "--arch", "rocm").environments["job"]
    assert built["reference"].startswith("orch/job:torch-rocm7.2-")
    assert built["packages"] == {
        "alpha": "1.0",
        "torch": "2.13.0+rocm7.2",
        "torchvision": "0.28.0+rocm7.2",
        "triton-rocm": "3.7.1",
    }
    loads = "import alpha, ctypes, torch.version as v; print(v.hip); [*map(ctypes.CDLL, {})]"
    libraries = ["libatomic.so.1", "libibverbs.so.1", "libnuma.so"]
    assert inside(built["reference"], "python", "-c", loads.format(libraries)) == "7.2\n"


@pytest.fixture
def vendor(docker, python_stack, tmp_path, inside):
    """An image with the tests' own Python first on its path, in a venv that has a CUDA torch of its own."""
    version, context = sysconfig.get_python_version(), tmp_path / "vendor"
    if sys.platform != "linux" or version == "3.13":
        pytest.skip("this Python can't stand in for another version in a Debian image")
    stdlib, python = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    unused = shutil.ignore_patterns("*-packages", "test", "config-*", "__pycache__", "idlelib", "ensurepip")
    shutil.copytree(stdlib, context / stdlib.relative_to("/"), ignore=unused, ignore_dangling_symlinks=True)
    for file in (python, *stdlib.parent.glob("libpython3*.so*")):
        (context / file.parent.relative_to("/")).mkdir(exist_ok=True)
        shutil.copy(file, context / file.relative_to("/"))
    support.write_files(
        context, {"opt/venv/pyvenv.cfg": f"home = {python.parent}", "opt/venv/bin/activate": ""}
    )
    (context / "opt/venv/bin/python3").symlink_to(python)
    torch = add_wheel(tmp_path, "torch", "2.12.0a0+nv", ["absent"], {"torch/version.py": "cuda = '13.0'"})
    zipfile.ZipFile(torch).extractall(context / f"opt/venv/lib/python{version}/site-packages")
    made = Family(docker, python_stack)
    steps = f'FROM {made.base}\nCOPY . /\nENV PATH=/opt/venv/bin:$PATH\nUSER 999\nENTRYPOINT ["false"]\n'
    docker.images.build(path=str(support.write_files(context, {"Dockerfile": steps})), tag=made.base, rm=True)
    yield made
    made.remove()


def test_a_vendors_image_keeps_its_python_and_its_torch_and_is_labelled_tuned(orch, vendor, job):
    options = ["--runtime", "docker", "--stack-image", vendor.base, "--workloads", job, "--select", "job"]
    assert "is built for cuda, not for rocm" in orch("build", *options, "--arch", "rocm", code=1).stderr

    version = f"    import sys; assert sys.version_info[:2] == {sys.version_info[:2]}\n"
    support.write_files(job, {"main.py": f"{version}    import alpha, torch{STEADY}"})
    orch("run", *options, "--arch", "cpu", "--outdir", "out")
    built = json.loads((orch.cwd / "out/env.json").read_text())["environments"]["job"]
    assert built["tuned"] and built["base_image"] == vendor.base
    assert built["packages"] == {"alpha": "1.0", "torch": "2.12.0a0+nv"}


@pytest.mark.stack
def test_the_real_images_share_one_stack_and_llm_builds_for_cuda(orch, docker, inside):
    def build(*options):
        return json.loads(orch("build", "--runtime", "docker", "--json", *options).stdout)["environments"]

    cpu = build("--arch", "cpu", "--select", "workload:micro,workload:vision,workload:llm")
    stack = docker.images.get(cpu["micro"]["reference"])
    while not any(tag.startswith("orch-stack:") for tag in stack.tags):
        stack = docker.images.get(stack.attrs["Parent"])
    layers, stack_bytes = stack.attrs["RootFS"]["Layers"], stack.attrs["Size"]
    assert all(built["layers"][: len(layers)] == layers for built in cpu.values())
    extra_bytes = sum(
        docker.images.get(built["reference"]).attrs["Size"] - stack_bytes for built in cpu.values()
    )
    assert extra_bytes < stack_bytes / 2

    cuda = build("--arch", "cuda:cu130", "--select", "workload:llm")["llm"]
    script = "import torch, transformers; print(torch.version.cuda)"
    assert inside(cuda["reference"], "python", "-c", script) == "13.0\n"
    assert "Python.h" in inside(cuda["reference"], "sh", "-c", "g++ --version && ls /usr/include/python3*")
