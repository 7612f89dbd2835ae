# What lies under every workload. A change here changes the hash of each image that it touches.
base: debian:trixie-slim

# An arch's variants, the preferred one first. A machine gets the first that its driver and GPUs allow.
variants:
  cuda:
    cu130: {min_driver: "580", min_generation: 75}
    cu126: {min_driver: "525.60.13", min_generation: 50, max_generation: 90}
    cu129: {min_driver: "525.60.13", min_generation: 75, max_generation: 121}
    cu132: {min_driver: "580", min_generation: 75}
  rocm:
    rocm7.2: {}
    rocm7.1: {}

# Stacks are keyed by variant, or by arch. `wheels` lists the ways to get the framework, the preferred one
# first: a hashed `lock` in locks/, or `requirements` from a folder of PyTorch's `index`. Their local
# versions (+rocm7.2) exist on no other index, so a CUDA build can't be taken for them.
# Only they, and the packages that are `also` there, come from that index. The rest come from PyPI or its mirror.
frameworks:
  python:
    system_packages: [ca-certificates, python3]
    stacks: {cpu: {}, cuda: {}, rocm: {}, xpu: {}, hpu: {}}

  torch:
    supplies: [torch, torchvision, triton]
    # torch.compile and Triton need a compiler and Python's headers; NCCL and RCCL need verbs for RDMA.
    # The CPU stack has verbs too, so that it is the very image of cu130 where both take PyPI's build.
    system_packages: [ca-certificates, g++, ibverbs-providers, libibverbs1, python3, python3-dev]
    stacks:
      cpu:
        wheels:
          - {index: cpu, requirements: [torch==2.13.0+cpu, torchvision==0.28.0+cpu]}
          - lock: torch-cu130
            note: PyTorch's index was out of reach, so the CPU stack has PyPI's build of the same release.
      cu130:
        wheels: [{lock: torch-cu130}]
      cu126:
        wheels: [{index: cu126, requirements: [torch==2.13.0+cu126, torchvision==0.28.0+cu126]}]
      cu129:
        wheels: [{index: cu129, requirements: [torch==2.13.0+cu129, torchvision==0.28.0+cu129]}]
      cu132:
        wheels: [{index: cu132, requirements: [torch==2.13.0+cu132, torchvision==0.28.0+cu132]}]
      rocm7.2: &torch-rocm
        platforms: [linux/amd64]
        system_packages: [libatomic1, libnuma-dev, libquadmath0]
        wheels:
          - {index: rocm7.2, requirements: [torch==2.13.0+rocm7.2, torchvision==0.28.0+rocm7.2], also: [triton-rocm]}
      rocm7.1:
        <<: *torch-rocm
        wheels:
          - {index: rocm7.1, requirements: [torch==2.13.0+rocm7.1, torchvision==0.28.0+rocm7.1], also: [triton-rocm]}
      xpu:
        # Intel's user-space driver comes as no wheel and no Debian package.
        # In oneCCL's libfabric, the verbs provider needs librdmacm, and the PSM3 provider needs libnuma.
        platforms: [linux/amd64]
        base: ubuntu:24.04
        apt_repository: ppa:kobuk-team/intel-graphics
        system_packages:
          [intel-ocloc, intel-opencl-icd, libnuma1, librdmacm1, libze-dev, libze-intel-gpu1, libze1]
        wheels:
          - {index: xpu, requirements: [torch==2.13.0+xpu, torchvision==0.28.0+xpu], also: [triton-xpu]}
      hpu:
        # Gaudi's torch exists only in Intel's image, whose release must match the host's driver.
        platforms: [linux/amd64]
        base: vault.habana.ai/gaudi-docker/1.24.1/ubuntu24.04/habanalabs/pytorch-installer-2.11.0:latest
        preinstalled: true

  jax:
    supplies: [jax, jaxlib]
    system_packages: [ca-certificates, python3]
    stacks:
      cpu:
        wheels: [{lock: jax-cpu}]
      cu130: &jax-cuda13
        system_packages: [ibverbs-providers, libibverbs1]
        wheels: [{lock: jax-cuda13}]
      cu132: *jax-cuda13
      cu126: &jax-cuda12
        <<: *jax-cuda13
        wheels: [{lock: jax-cuda12}]
      cu129: *jax-cuda12
      rocm:
        # JAX's plugin loads the ROCm libraries of the image. On 7.2.0 it can abort in lax.scan.
        platforms: [linux/amd64]
        base: rocm/dev-ubuntu-24.04:7.2.4-complete
        system_packages: [ibverbs-providers, libdw1t64, libibverbs1]
        wheels: [{lock: jax-rocm7}]

  # A server of language models: vLLM as its makers build it, and llama.cpp on a CPU.
  serving:
    supplies: [torch, torchvision, triton, vllm]
    package: vllm
    stacks:
      cpu:
        platforms: [linux/amd64]
        package: gguf
        system_packages: [ca-certificates, python3]
        wheels: [{lock: serving-cpu, conda: {lock: llama-cpp, programs: [llama-server]}}]
      cu130: &vllm-cuda13
        # Only the image has FlashInfer's kernels ready, and a launch has no network to download them.
        image: vllm/vllm-openai:v0.32.0
        system_packages: [ca-certificates, g++, ibverbs-providers, libibverbs1, python3, python3-dev]
        wheels:
          - lock: serving-cu130
            note: >-
              vLLM is its makers' wheel from PyPI and not their image, so it lacks FlashInfer's kernels. It
              uses FlashAttention or Triton in their place, and may serve more slowly, above all on Blackwell.
      cu132: *vllm-cuda13
      cu129: &vllm-cuda12
        base: vllm/vllm-openai:v0.32.0-cu129
        preinstalled: true
      cu126: *vllm-cuda12
      rocm:
        platforms: [linux/amd64]
        base: vllm/vllm-openai-rocm:v0.32.0
        preinstalled: true
      xpu:
        platforms: [linux/amd64]
        base: vllm/vllm-openai-xpu:v0.32.0
        preinstalled: true
