# Does every device hold its speed under a long load?
#   orch run --select bf16,memory-bandwidth --duration 1200 --repeat 3 --outdir burn-in
#   orch check burn-in --contract burn-in.yaml
description: Burn-in of arithmetic and memory
benchmarks: [bf16, memory-bandwidth]
size: standard
min_duration_seconds: 900  # warm-up is cut from the 1200 s
max_device_spread_pct: 8
no_slowdown: true
no_ecc_errors: true
