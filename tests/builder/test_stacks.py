import re

import pytest

from orchestrator.builder.packages.locks import Lock
from orchestrator.builder.stacks import all_targets, choose_target, stack_for, supports, why_incompatible
from orchestrator.errors import InputError, NotReadyError
from orchestrator.hardware.machine import Device, Machine
from orchestrator.schema.environment import Target


def nvidia(driver, *generations):
    devices = tuple(
        Device(arch="cuda", index=index, id=f"GPU-{index}", name="Card", generation=generation)
        for index, generation in enumerate(generations)
    )
    host = {"hostname": "h", "os": "", "kernel": "", "cpu": "", "cpus": (0,), "memory_mib": None}
    return Machine(**host, arch="cuda", platform="linux/amd64", devices=devices, driver=driver)


@pytest.mark.parametrize(
    ("machine", "variant"),
    [
        (nvidia("580.65.06", "sm_90"), "cu130"),
        (nvidia("580.65.06", "sm_120"), "cu130"),
        (nvidia("550.54.15", "sm_90"), "cu126"),
        (nvidia("525.60.13", "sm_80"), "cu126"),
        (nvidia("580.65.06", "sm_70"), "cu126"),
        (nvidia("580.65.06", "sm_90", "sm_70"), "cu126"),
        (nvidia("570.86.10", "sm_100"), "cu129"),
        (nvidia("575.57.08", "sm_120"), "cu129"),
        (nvidia("1000.1", "sm_200"), "cu130"),
        (nvidia(None, None), "cu130"),
    ],
)
def test_the_cuda_build_follows_the_driver_and_every_gpu(machine, variant):
    assert choose_target(None, None, machine) == Target(arch="cuda", variant=variant)


@pytest.mark.parametrize("machine", [nvidia("570.86.10", "sm_100", "sm_70"), nvidia("470.1", "sm_80")])
def test_a_machine_that_no_build_fits_is_told_what_each_needs(machine):
    with pytest.raises(NotReadyError, match=r"cu130 needs driver 580 or later.*cu126.*Update the driver"):
        choose_target("cuda", None, machine)


def test_a_named_variant_is_obeyed_and_its_misfit_is_explained():
    machine = nvidia("550.54.15", "sm_90")
    target = choose_target("CUDA:cu130", None, machine)
    assert why_incompatible(target, machine) == "The cu130 stack needs driver 580 or later, not 550.54.15."


def test_this_machine_has_no_say_in_a_build_for_another():
    target = choose_target("cuda", "aarch64", nvidia("470.1", "sm_70"))
    assert stack_for("torch", target).name == "torch-cuda-cu130-arm64"
    assert choose_target("rocm:7.1", None, None).variant == "rocm7.1"


@pytest.mark.parametrize(
    ("arch", "platform", "hint"),
    [
        ("cdua", None, "cuda"),
        ("cuda:cu118", None, "cu126"),
        ("cpu:x", None, "none"),
        ("cpu", "linux/arm", "arm64"),
    ],
)
def test_a_mistyped_target_gets_the_choices(arch, platform, hint):
    with pytest.raises(InputError, match=hint):
        choose_target(arch, platform, None)


def test_each_framework_has_a_stack_where_its_vendor_ships_one():
    def archs(framework, platform):
        return {t.arch for t in all_targets() if t.platform == platform and supports(framework, t)}

    assert (
        archs("torch", "linux/amd64")
        == archs("python", "linux/amd64")
        == {"cpu", "cuda", "rocm", "xpu", "hpu"}
    )
    assert archs("jax", "linux/amd64") == {"cpu", "cuda", "rocm"}
    assert archs("torch", "linux/arm64") == archs("jax", "linux/arm64") == {"cpu", "cuda"}


@pytest.mark.parametrize(("framework", "release"), [("torch", "2.13.0"), ("jax", "0.9.2")])
def test_every_stack_pins_the_same_release(framework, release):
    stacks = [stack_for(framework, target) for target in all_targets() if supports(framework, target)]
    for wheels in {wheels for stack in stacks for wheels in stack.wheels}:
        if wheels.lock_file:
            pins = Lock.read(wheels.lock_file).pins
            assert all(pin.hashed for pin in pins)
            assert {pin.version for pin in pins if pin.name == framework} == {release}
        else:
            assert f"{framework}=={release}+{wheels.index}" in wheels.requirements


def test_every_accelerator_gets_the_same_vllm_from_its_makers():
    stacks = [stack_for("serving", t) for t in all_targets() if supports("serving", t) and t.arch != "cpu"]

    assert {stack.target.arch for stack in stacks} == {"cuda", "rocm", "xpu"}
    for stack in stacks:
        assert re.fullmatch(r"vllm/vllm-openai(-\w+)?:v0\.32\.0(-cu129)?", stack.image or stack.base)
        for wheels in stack.wheels:
            pins = Lock.read(wheels.lock_file).pins
            assert all(pin.hashed for pin in pins)
            assert {pin.version for pin in pins if pin.name == "vllm"} == {"0.32.0"}


def test_vendors_stacks_have_the_libraries_that_their_wheels_load():
    jax = stack_for("jax", Target(arch="rocm"))
    assert jax.base.endswith(":7.2.4-complete") and "libdw1t64" in jax.system_packages
    assert {"libnuma1", "librdmacm1"} <= set(stack_for("torch", Target(arch="xpu")).system_packages)
    assert stack_for("jax", Target(arch="cuda", variant="cu129")).wheels[0].lock == "jax-cuda12"
