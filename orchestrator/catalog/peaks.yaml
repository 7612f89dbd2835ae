# Dense peaks of whole cards, without sparsity. NVIDIA's newer sheets print sparse figures, which are twice these.
# fp64 is that of the matrix units, from torch's _inductor/analysis/device_info.py or pages that quote the datasheet.
# fp8 also serves for MXFP8, and fp4 for NVFP4 and MXFP4.
# A peaks.yaml of the same form in --base adds cards and overrides these.
peaks:
  Tesla V100-SXM2-16GB:
    also: [Tesla V100-SXM2-32GB]
    tflops: {fp32: 15.7, fp16: 125}
    memory_gb_per_second: 900
    source: &quoted Second-hand, from pages that quote the vendor's datasheet
  Tesla V100-PCIE-16GB:
    tflops: {fp32: 14, fp16: 112}
    memory_gb_per_second: 900
    source: *quoted
  NVIDIA A100-SXM4-40GB:
    also: [NVIDIA A100-PCIE-40GB]
    tflops: &a100 {fp64: 19.5, fp32: 19.5, tf32: 156, fp16: 312, bf16: 312}
    memory_gb_per_second: 1555
    source: &survey Second-hand, from compute/accelerator/README.md in github.com/stas00/ml-engineering
  NVIDIA A100-SXM4-80GB:
    tflops: *a100
    memory_gb_per_second: 2039
    source: *survey
  NVIDIA A100 80GB PCIe:
    tflops: *a100
    memory_gb_per_second: 1935
    source: *survey
  NVIDIA H100 80GB HBM3:
    tflops: &h100 {fp64: 67, fp32: 67, tf32: 494.5, fp16: 989, bf16: 989, fp8: 1979}
    memory_gb_per_second: 3350
    source: *survey
  NVIDIA H100 PCIe:
    tflops: {fp32: 51, tf32: 378, fp16: 756, bf16: 756, fp8: 1513}
    memory_gb_per_second: 2000
    source: *survey
  NVIDIA H100 NVL:
    tflops: {fp32: 60, tf32: 417.5, fp16: 835.5, bf16: 835.5, fp8: 1670.5}
    memory_gb_per_second: 3900
    source: *survey
  NVIDIA H200:
    tflops: *h100
    memory_gb_per_second: 4800
    source: *survey
  NVIDIA GH200 480GB:  # The name gives the CPU's memory. The GPU has 96 GB.
    also: [NVIDIA GH200 120GB]
    tflops: *h100
    memory_gb_per_second: 4000
    source: *survey
  NVIDIA GH200 144G HBM3e:
    tflops: *h100
    memory_gb_per_second: 4800
    source: *survey
  NVIDIA B200:
    tflops: {fp64: 37, fp32: 75, tf32: 1125, fp16: 2250, bf16: 2250, fp8: 4500, fp4: 9000}
    memory_gb_per_second: 7700
    source: Second-hand, from pages that quote the datasheet. Others give 80 TFLOPS in fp32 and 8000 GB/s
  NVIDIA GB200:  # One GPU, of the superchip's two.
    tflops: {fp64: 40, fp32: 80, tf32: 1250, fp16: 2500, bf16: 2500, fp8: 5000, fp4: 10000}
    memory_gb_per_second: 8000
    source: *survey
  NVIDIA B300 SXM6 AC:
    tflops: {fp32: 80, tf32: 1125, fp16: 2250, bf16: 2250, fp8: 4500, fp4: 13500}
    memory_gb_per_second: 8000
    source: *survey
  NVIDIA RTX PRO 6000 Blackwell Workstation Edition:
    tflops: {fp64: 1.97, fp32: 126, tf32: 251.9, fp16: 503.8, bf16: 503.8, fp8: 1007.6, fp4: 2015.2}
    memory_gb_per_second: 1792
    source: &rtx Second-hand, from pages that quote NVIDIA's RTX Blackwell PRO architecture whitepaper
  NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition:
    tflops: {fp64: 1.71, fp32: 109.7, tf32: 219.5, fp16: 438.9, bf16: 438.9, fp8: 877.9, fp4: 1755.7}
    memory_gb_per_second: 1792
    source: *rtx
  NVIDIA RTX PRO 6000 Blackwell Server Edition:
    tflops: {fp16: 500, bf16: 500}
    memory_gb_per_second: 1597
    source: Second-hand, from pages that quote the product page, which rounds to 1 PFLOPS with sparsity
  NVIDIA L40S:
    tflops: {fp32: 91.6, tf32: 183, fp16: 362, bf16: 362, fp8: 733}
    memory_gb_per_second: 860
    source: *survey
  NVIDIA GeForce RTX 4090:  # No fp8: the sources differ by a factor of two.
    tflops: {fp32: 82.6, tf32: 82.6, fp16: 165.2, bf16: 165.2}
    memory_gb_per_second: 1008
    source: *quoted

  AMD Instinct MI250X:  # No fp32: the sources give the vector units' figure, which matrix products can pass.
    also: ["1002:7408", "1002:740c"]  # 740c is also the MI250, which is about 5% slower.
    devices: 2
    tflops: {fp16: 383, bf16: 383}
    memory_gb_per_second: 3280
    source: *survey
  AMD Instinct MI300X:
    also: ["1002:74a1"]
    tflops: &mi300x {fp64: 163.4, fp32: 163.4, tf32: 653.7, fp16: 1307.4, bf16: 1307.4, fp8: 2614.9}
    memory_gb_per_second: 5300
    source: AMD's ROCm documentation, gpu-arch/mi300.md
  AMD Instinct MI325X:
    also: ["1002:74a5"]
    tflops: *mi300x
    memory_gb_per_second: 6000
    source: *survey
  AMD Instinct MI350X:
    also: ["1002:75a0"]
    tflops: {fp64: 72.1, fp32: 144.2, fp16: 2309.6, bf16: 2309.6, fp8: 4614, fp4: 9200}
    memory_gb_per_second: 8000
    source: Second-hand, from torch's _inductor/analysis/device_info.py; fp4 from github.com/stas00/ml-engineering
  AMD Instinct MI355X:  # fp64 is the MI350X's, at this card's clock.
    also: ["1002:75a3"]
    tflops: {fp64: 78.6, fp32: 157.3, fp16: 2500, bf16: 2500, fp8: 5000, fp4: 10100}
    memory_gb_per_second: 8000
    source: *survey

  Intel(R) Data Center GPU Max 1550:
    also: ["8086:0bd5", "8086:0bd6"]
    devices: 2
    tflops: {fp32: 52, bf16: 682}
    memory_gb_per_second: 3277
    source: Second-hand, from pages that quote the datasheet; bf16 by torchtitan's formula, at 512 units a tile
  HL-225:
    also: [GAUDI2]
    tflops: {fp16: 432, bf16: 432, fp8: 865}
    memory_gb_per_second: 2460
    source: *survey
  HL-325L:
    also: [GAUDI3]
    tflops: {fp32: 229, tf32: 459, fp16: 459, bf16: 1677, fp8: 1677}
    memory_gb_per_second: 3700
    source: *survey
