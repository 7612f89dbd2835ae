import pytest

from orchestrator.builder.packages.locks import Lock, staleness
from orchestrator.catalog.catalog import Catalog, load_workload
from tests.builder.services import add_wheel
from tests.engines import python_workload


def versions(folder):
    return {pin.name: pin.version for pin in Lock.read(folder / "requirements.txt").pins}


def test_every_shipped_lock_is_current_hashed_and_leaves_out_the_stack():
    for workload in Catalog.load().workloads.values():
        assert staleness(workload) is None
        pins = Lock.read(workload.lock).pins if workload.lock else ()
        assert all(pin.hashed for pin in pins)
        assert not [pin.name for pin in pins if pin.name.startswith(("nvidia-", "cuda-"))]
        assert not {pin.name for pin in pins} & {"torch", "torchvision", "triton", "jax", "jaxlib"}


def test_a_lock_has_hashes_no_framework_no_index_and_the_stacks_versions(orch, index, mine):
    add_wheel(index.folder, "models", "1.0", requires=["torch>=2", "sympy"])
    for version in ("1.14.0", "99.0"):
        add_wheel(index.folder, "sympy", version)
    folder = python_workload(mine, "job", **{"requirements.in": "models\ntorch\n"})
    (folder / "workload.yaml").write_text("benchmarks: {job: {}}")

    assert "the stack supplies torch" in orch("lock", folder).stdout
    assert versions(folder) == {"models": "1.0", "sympy": "1.14.0"}
    assert all(pin.hashed for pin in Lock.read(folder / "requirements.txt").pins)
    assert "127.0.0.1" not in (folder / "requirements.txt").read_text()


@pytest.mark.slow
def test_a_changed_requirement_stales_the_lock_and_only_upgrade_moves_the_rest(orch, index, mine):
    add_wheel(index.folder, "alpha", "1.0")
    add_wheel(index.folder, "beta", "1.0")
    folder = python_workload(mine, "job", **{"requirements.in": "alpha\n"})
    orch("lock", "--workloads", mine)
    add_wheel(index.folder, "alpha", "2.0")

    (folder / "requirements.in").write_bytes("\ufeff# Why\r\nalpha  # a note\r\n".encode("utf-16-le"))
    assert staleness(load_workload(folder)) is None

    (folder / "requirements.in").write_text("alpha\nbeta\n")
    refusal = orch(
        "build", "--runtime", "venv", "--arch", "cpu", "--workloads", mine, "--select", "job", code=1
    )
    assert "is stale" in refusal.stderr and f"orch lock {folder}" in refusal.stderr
    check = orch("lock", "--check", folder, code=1)
    assert "is stale" in check.stderr and f"orch lock {folder}" in check.stderr

    orch("lock", folder)
    assert versions(folder) == {"alpha": "1.0", "beta": "1.0"}
    orch("lock", folder, "--upgrade")
    assert versions(folder) == {"alpha": "2.0", "beta": "1.0"}


def test_requirements_that_cannot_be_met_leave_the_old_lock(orch, index, mine):
    folder = python_workload(mine, "job", **{"requirements.in": "absent\n", "requirements.txt": "old==1\n"})
    assert "absent" in orch("lock", folder, code=1).stderr
    assert versions(folder) == {"old": "1"}


@pytest.mark.parametrize(("wanted", "stale"), [("Al_pha>=1", False), ("al-pha>=2", True), ("beta", True)])
def test_another_tools_lock_is_judged_by_what_it_pins(mine, wanted, stale):
    files = {"requirements.in": wanted, "requirements.txt": "al-pha==1.5 \\\n  --hash=sha256:00\n"}
    assert bool(staleness(load_workload(python_workload(mine, "job", **files)))) == stale
