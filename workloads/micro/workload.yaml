description: Matrix products, memory and links, each timed alone
stack: torch
benchmarks:
  fp32: &matmul
    description: Dense float32 matrix products, with TF32 off.
    differences: milabench multiplies by an identity matrix, whose zeros let a device clock higher. Here both are random.
    tags: [diagnostic, flops, monogpu]
    unit: TFLOP/s
    is_model: false
    weight: 0
    args: {operation: matmul, precision: fp32}
    sizes:
      debug: {m: 128, n: 128, k: 128, search_seconds: 0.001, products_per_step: 1}
      small: {m: 4096, n: 4096, k: 4096, search_seconds: 0.1, products_per_step: 10}
      standard: {m: 8192, n: 8192, k: 8192, search_seconds: 0.1, products_per_step: 10}
    memory_gib: {small: 1, standard: 2}
  tf32:
    <<: *matmul
    description: Dense float32 matrix products on TF32 units.
    requires: tf32
    args: {operation: matmul, precision: tf32}
  fp16:
    <<: *matmul
    description: Dense float16 matrix products.
    args: {operation: matmul, precision: fp16}
  bf16:
    <<: *matmul
    description: Dense bfloat16 matrix products.
    requires: bf16
    args: {operation: matmul, precision: bf16}
  fp8:
    <<: *matmul
    description: Scaled e4m3 matrix products, with fast accumulation and a bfloat16 result.
    differences: Both operands are random.
    requires: fp8
    args: {operation: matmul, precision: fp8}
  fp64:
    <<: *matmul
    description: Dense float64 matrix products.
    differences: ""
    tags: [diagnostic, flops, monogpu, extended]
    requires: fp64
    args: {operation: matmul, precision: fp64}
    sizes:
      debug: {m: 128, n: 128, k: 128, search_seconds: 0.001, products_per_step: 1}
      small: {m: 4096, n: 4096, k: 4096, search_seconds: 0.1, products_per_step: 1}
      standard: {m: 8192, n: 8192, k: 8192, search_seconds: 0.1, products_per_step: 1}
    memory_gib: {small: 2, standard: 3}
  mxfp8: &microscaled
    <<: *matmul
    description: e4m3 matrix products with a scale for every 32 values, and a bfloat16 result.
    differences: ""
    tags: [diagnostic, flops, monogpu, extended]
    requires: mxfp8
    args: {operation: matmul, precision: mxfp8}
    sizes:
      debug: {m: 128, n: 128, k: 128, search_seconds: 0.001, products_per_step: 1}
      small: {m: 4096, n: 4096, k: 8192, search_seconds: 0.1, products_per_step: 50}
      standard: {m: 8192, n: 8192, k: 16384, search_seconds: 0.1, products_per_step: 20}
    memory_gib: {small: 2, standard: 5}
  fp4:
    <<: *microscaled
    description: 4-bit matrix products with a bfloat16 result, in NVFP4 on NVIDIA's GPUs and in MXFP4 on AMD's.
    requires: fp4
    args: {operation: matmul, precision: fp4}
  matmul-search:
    <<: *matmul
    description: The sustained rate of the fastest bfloat16 product that a search over shapes finds.
    differences: ""
    requires: bf16
    args: {operation: matmul, precision: bf16}
    sizes:
      debug: {m: [32, 64], n: [32, 64], k: 64, search_seconds: 0.001, products_per_step: 1}
      small:
        m: [1024, 2048, 4096]
        n: [2048, 5120, 8192]
        k: [2048, 4096, 8192]
        search_seconds: 0.1
        products_per_step: 20
      standard:
        m: [1024, 1792, 2048, 4096, 8192, 10240, 12288, 14336]
        n: [2048, 4096, 5120, 8192, 10240, 15360, 16128]
        k: [2048, 3072, 5120, 8192, 13312]
        search_seconds: 0.1
        products_per_step: 20
    memory_gib: {small: 2, standard: 4}

  memory-bandwidth:
    description: Adding two arrays into a third, far larger than any cache.
    tags: [diagnostic, bandwidth, monogpu]
    unit: GB/s
    weight: 0
    args: {operation: memory}
    sizes:
      debug: {mib: 4, transfers_per_step: 1}
      small: {mib: 1024, transfers_per_step: 10}
      standard: {mib: 2048, transfers_per_step: 10}
    memory_gib: {small: 4, standard: 7}
  host-to-device: &copy
    description: Copies from pinned host memory to the device.
    tags: [diagnostic, bandwidth, monogpu]
    unit: GB/s
    weight: 0
    requires: accelerator
    runs_kernels: false
    args: {operation: host-to-device}
    sizes:
      debug: {mib: 4, transfers_per_step: 1}
      small: {mib: 256, transfers_per_step: 2}
      standard: {mib: 1024, transfers_per_step: 2}
    memory_gib: {small: 1, standard: 2}
  device-to-host:
    <<: *copy
    description: Copies from the device to pinned host memory.
    args: {operation: device-to-host}

  all-reduce-gpus: &all-reduce
    description: The bus bandwidth of a float32 all-reduce among one machine's devices.
    tags: [diagnostic, bandwidth, communication, multigpu]
    layout: all-devices
    min_devices: 2
    unit: GB/s
    across_devices: mean
    weight: 0
    args: {operation: all-reduce}
    sizes:
      debug: {mib: 1, transfers_per_step: 1}
      small: {mib: 256, transfers_per_step: 5}
      standard: {mib: 1024, transfers_per_step: 5}
    memory_gib: {small: 2, standard: 4}
  all-reduce-nodes:
    <<: *all-reduce
    description: The bus bandwidth of a float32 all-reduce among the devices of several machines.
    tags: [diagnostic, bandwidth, communication, multinode]
    layout: multi-node
    scales_from: all-reduce-gpus
    min_devices: 1
  all-reduce-pairs:
    <<: *all-reduce
    description: The bus bandwidth of an all-reduce within many pairs of machines at once, to find a slow node or link.
    tags: [diagnostic, bandwidth, communication, multinode, fabric, extended]
    layout: multi-node
    min_devices: 1
    paired: true
