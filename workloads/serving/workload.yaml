description: Language models behind a real server, vLLM or on a CPU llama.cpp, under a sweep of loads
stack: serving
benchmarks:
  serve-8b-bf16-short: &8b-short
    description: Llama 3.1 8B served on each device in bf16, with 1,024 tokens in and 256 out.
    tags: [serving, extended, monogpu]
    unit: tokens/s
    weight: 0
    requires: bf16
    brief_seconds: 10
    heats: true
    metrics:
      ttft_p50: {of: ttft, unit: ms, better: lower, statistic: p50}
      ttft_p99: {of: ttft, unit: ms, better: lower, statistic: p99}
      tpot_p50: {of: tpot, unit: ms, better: lower, statistic: p50}
      tpot_p99: {of: tpot, unit: ms, better: lower, statistic: p99}
      user_speed: {unit: tokens/s, better: higher, statistic: p50}
      per_device: {of: rate_per_device, unit: tokens/s, better: higher, across_devices: mean}
      energy: {of: joules_per_unit, unit: J/token, better: lower}
    cases:
      name: concurrency
      limits: {ttft_p99: max_ttft_ms, tpot_p99: max_tpot_ms}
      curve: {x: user_speed, y: per_device}
    # The first load heats the devices, so it is a heavy one.
    args: &short
      precision: bf16
      input_tokens: 1024
      output_tokens: 256
      concurrency: [256, 1024, 16]
      max_points: 6
    sizes:
      debug: &debug
        model: tiny
        input_tokens: 32
        output_tokens: 16
        concurrency: [4, 2, 1]
        max_ttft_ms: 60000
        max_tpot_ms: 10000
        max_client_lag_ms: 10000
        allow_shared_cores: true
      # MLPerf Inference's limits for Llama 3.1 8B in its server scenario.
      small: {model: llama-3.2-1b, <<: &8b-limits {max_ttft_ms: 2000, max_tpot_ms: 100}}
      standard: {model: llama-3.1-8b, <<: *8b-limits}
    memory_gib: {small: 7, standard: 21}
    # Estimates for H100s, which no GPU has confirmed. Start-up includes vLLM's compilation and graph capture.
    likely:
      debug: &likely-debug {startup_seconds: 3, cases: concurrency, case_seconds: 1.2}
      small: {startup_seconds: 70, cases: max_points, case_seconds: 18}
      standard: {startup_seconds: 90, cases: max_points, case_seconds: 31}

  serve-8b-bf16-long: &8b-long
    <<: *8b-short
    description: serve-8b-bf16-short with 8,192 tokens in and 1,024 out.
    args: &long
      <<: *short
      input_tokens: 8192
      output_tokens: 1024
      concurrency: [32, 512, 8]
      max_points: 7
    likely:
      debug: *likely-debug
      small: {startup_seconds: 70, cases: max_points, case_seconds: 26}
      standard: {startup_seconds: 90, cases: max_points, case_seconds: 44}

  serve-8b-fp8-short:
    <<: *8b-short
    description: serve-8b-bf16-short with its weights, products and KV cache in fp8.
    requires: fp8
    args: {<<: *short, precision: fp8}
    memory_gib: &8b-fp8 {small: 6, standard: 14}

  serve-8b-fp8-long:
    <<: *8b-long
    description: serve-8b-fp8-short with 8,192 tokens in and 1,024 out.
    requires: fp8
    args: {<<: *long, precision: fp8}
    memory_gib: *8b-fp8

  serve-70b-bf16-short: &70b-short
    <<: *8b-short
    description: Llama 3.1 70B served across a node's devices in bf16, with 1,024 tokens in and 256 out.
    tags: [serving, extended, multigpu]
    layout: all-devices
    sizes:
      debug: *debug
      small: {model: llama-3.1-8b, <<: *8b-limits}
      # MLPerf's limits for Llama 2 70B.
      standard: {model: llama-3.1-70b, max_ttft_ms: 2000, max_tpot_ms: 200}
    memory_gib: {small: 4, standard: 4}
    sharded_memory_gib: {small: 18, standard: 147}
    likely:
      debug: *likely-debug
      small: {startup_seconds: 110, cases: max_points, case_seconds: 25}
      standard: {startup_seconds: 160, cases: max_points, case_seconds: 34}

  serve-70b-bf16-long: &70b-long
    <<: *70b-short
    description: serve-70b-bf16-short with 8,192 tokens in and 1,024 out.
    args: *long
    likely:
      debug: *likely-debug
      small: {startup_seconds: 110, cases: max_points, case_seconds: 30}
      standard: {startup_seconds: 160, cases: max_points, case_seconds: 80}

  serve-70b-fp8-short:
    <<: *70b-short
    description: serve-70b-bf16-short with its weights, products and KV cache in fp8.
    requires: fp8
    args: {<<: *short, precision: fp8}
    sharded_memory_gib: &70b-fp8 {small: 11, standard: 76}

  serve-70b-fp8-long:
    <<: *70b-long
    description: serve-70b-fp8-short with 8,192 tokens in and 1,024 out.
    requires: fp8
    args: {<<: *long, precision: fp8}
    sharded_memory_gib: *70b-fp8

  serve-moe-bf16-short: &moe-short
    <<: *70b-short
    description: >-
      Qwen3 235B-A22B, a mixture of 128 evenly loaded experts, served across a node's devices in bf16, with
      1,024 tokens in and 256 out.
    sizes:
      debug: {<<: *debug, model: tiny-moe}
      # MLPerf's limits for gpt-oss-120B, which is a mixture too.
      small: {model: qwen3-30b-a3b, <<: &moe-limits {max_ttft_ms: 3000, max_tpot_ms: 80}}
      standard: {model: qwen3-235b-a22b, <<: *moe-limits}
    sharded_memory_gib: {small: 64, standard: 482}
    likely:
      debug: *likely-debug
      small: {startup_seconds: 150, cases: max_points, case_seconds: 25}
      standard: {startup_seconds: 240, cases: max_points, case_seconds: 34}

  serve-moe-bf16-long: &moe-long
    <<: *moe-short
    description: serve-moe-bf16-short with 8,192 tokens in and 1,024 out.
    args: *long
    likely:
      debug: *likely-debug
      small: {startup_seconds: 150, cases: max_points, case_seconds: 30}
      standard: {startup_seconds: 240, cases: max_points, case_seconds: 70}

  serve-moe-fp8-short:
    <<: *moe-short
    description: serve-moe-bf16-short with its weights, products and KV cache in fp8.
    requires: fp8
    args: {<<: *short, precision: fp8}
    sharded_memory_gib: &moe-fp8 {small: 34, standard: 244}

  serve-moe-fp8-long:
    <<: *moe-long
    description: serve-moe-fp8-short with 8,192 tokens in and 1,024 out.
    requires: fp8
    args: {<<: *long, precision: fp8}
    sharded_memory_gib: *moe-fp8
