description: Collectives from 8 bytes to 4 GiB, and the link between each pair of devices
stack: torch
benchmarks:
  all-reduce-sweep-gpus: &sweep
    description: The bus bandwidth and latency of a float32 all-reduce among one machine's devices, at each message size.
    tags: [diagnostic, bandwidth, communication, collectives, multigpu, extended]
    layout: all-devices
    min_devices: 2
    brief_seconds: 1
    unit: GB/s
    across_devices: mean
    metrics:
      latency: {of: step_microseconds, unit: us, better: lower}
    cases: {name: message size, unit: B, primary: largest}
    weight: 0
    args: {operation: all-reduce}
    sizes:
      debug: {min_bytes: 8, max_bytes: 2097152, factor: 512, most_in_a_row: 2}
      small: {min_bytes: 8, max_bytes: 268435456, factor: 2, most_in_a_row: 256}
      standard: {min_bytes: 8, max_bytes: 4294967296, factor: 2, most_in_a_row: 256}
    memory_gib: {small: 3, standard: 11}
    likely: {debug: {cases: 3}, small: {cases: 26}, standard: {startup_seconds: 30, cases: 30}}
  all-gather-sweep-gpus:
    <<: *sweep
    description: The bus bandwidth and latency of an all-gather among one machine's devices, at each message size.
    args: {operation: all-gather}
  reduce-scatter-sweep-gpus:
    <<: *sweep
    description: The bus bandwidth and latency of a reduce-scatter among one machine's devices, at each message size.
    args: {operation: reduce-scatter}
  all-to-all-sweep-gpus:
    <<: *sweep
    description: The bus bandwidth and latency of an all-to-all among one machine's devices, at each message size.
    args: {operation: all-to-all}

  all-reduce-sweep-nodes: &nodes
    <<: *sweep
    description: The bus bandwidth and latency of a float32 all-reduce among several machines' devices, at each message size.
    tags: [diagnostic, bandwidth, communication, collectives, multinode, extended]
    layout: multi-node
    min_devices: 1
    scales_from: all-reduce-sweep-gpus
  all-gather-sweep-nodes:
    <<: *nodes
    description: The bus bandwidth and latency of an all-gather among several machines' devices, at each message size.
    scales_from: all-gather-sweep-gpus
    args: {operation: all-gather}
  reduce-scatter-sweep-nodes:
    <<: *nodes
    description: The bus bandwidth and latency of a reduce-scatter among several machines' devices, at each message size.
    scales_from: reduce-scatter-sweep-gpus
    args: {operation: reduce-scatter}
  all-to-all-sweep-nodes:
    <<: *nodes
    description: The bus bandwidth and latency of an all-to-all among several machines' devices, at each message size.
    scales_from: all-to-all-sweep-gpus
    args: {operation: all-to-all}

  device-to-device:
    description: The rate from each of a machine's devices to each other, to find a slow link.
    tags: [diagnostic, bandwidth, communication, multigpu, extended]
    layout: all-devices
    min_devices: 2
    brief_seconds: 1.5
    unit: GB/s
    across_devices: mean
    runs_kernels: false  # all but one pair of devices are idle
    cases: {name: devices, device_pairs: true}
    weight: 0
    args: {operation: send}
    sizes:
      debug: {mib: 1}
      small: {mib: 256}
      standard: {mib: 1024}
    memory_gib: {small: 2, standard: 3}
    timeout_seconds: 5400
