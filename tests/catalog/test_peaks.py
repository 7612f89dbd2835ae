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


@pytest.mark.parametrize(
    ("name", "over_bf16"),
    [
        ("NVIDIA GH200 480GB", {"fp8": 2, "fp64": 0.068}),
        ("NVIDIA GB200", {"fp8": 2, "fp4": 4, "fp64": 0.016}),
        ("NVIDIA B300 SXM6 AC", {"fp8": 2, "fp4": 6}),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", {"fp8": 2, "fp4": 4}),
        ("AMD Instinct MI350X", {"fp8": 2, "fp4": 4, "fp64": 0.031}),
    ],
)
def test_the_peaks_of_newer_cards_are_all_dense(tmp_path, name, over_bf16):
    """A figure with sparsity among dense ones would be twice too high."""
    tflops = peaks_of(tmp_path, name)[name]["tflops"]
    assert {each: tflops[each] / tflops["bf16"] for each in over_bf16} == pytest.approx(over_bf16, rel=0.02)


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
