import pytest

from orchestrator.catalog.peaks import load_peaks
from orchestrator.errors import InputError
from orchestrator.hardware.machine import Device
from orchestrator.paths import Workspace
from tests.support import write_files


def peaks_of(folder, *names):
    return load_peaks(
        [Device(arch="cuda", index=0, id="GPU-0", name=name) for name in names], Workspace(folder)
    )


def test_only_an_exact_name_has_a_peak(tmp_path):
    peaks = peaks_of(
        tmp_path, "NVIDIA H200", "NVIDIA H200 NVL", "NVIDIA GH200 960GB", "NVIDIA H200 MIG 1g.18gb"
    )
    assert list(peaks) == ["NVIDIA H200"]
    assert "Second-hand" in peaks["NVIDIA H200"]["source"]


def test_a_users_file_adds_cards_and_overrides_others(tmp_path):
    own = """
        peaks:
          NVIDIA H200: {tflops: {BF16: 900}, source: the bid}
          Next Year's: {devices: 2, memory_gb_per_second: 9000, source: a slide}
    """
    peaks = peaks_of(write_files(tmp_path, {"peaks.yaml": own}), "NVIDIA H200", "Next Year's", "NVIDIA L40S")
    assert peaks["NVIDIA H200"]["tflops"] == {"bf16": 900}
    assert peaks["Next Year's"]["memory_gb_per_second"] == 4500
    assert peaks["NVIDIA L40S"]["tflops"]["bf16"] == 362


def test_a_peak_without_a_source_is_refused_with_its_line(tmp_path):
    write_files(tmp_path, {"peaks.yaml": "peaks:\n  X:\n    tflops: {bf16: 1}\n"})
    with pytest.raises(InputError, match=r"peaks\.yaml:2: .*source is missing"):
        peaks_of(tmp_path, "X")
