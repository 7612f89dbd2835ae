import pytest

from orchestrator.hardware.discovery import VENDORS
from tests.standins.sysroot import Sysroot


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch):
    variables = [name for vendor in VENDORS.values() for name in vendor.VARIABLES]
    for name in (*variables, "SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def sysroot(tmp_path, monkeypatch):
    """Provide an empty machine, which this process and its children see in place of the real one."""
    root = Sysroot(tmp_path / "root")
    for name, value in root.env.items():
        monkeypatch.setenv(name, value)
    return root
