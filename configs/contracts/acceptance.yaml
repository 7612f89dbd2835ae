# Is every node, card and link sound, and like the others? It needs no baseline.
#   orch run --config acceptance --contract acceptance.yaml --hosts 'node[01-32]' --outdir arrived
#   orch check arrived --contract acceptance.yaml -o acceptance.html
# Add what you ordered under `devices`, such as `nodes: 32, count: 8, model: H100`.
# With --folder storage=PATH, add checkpoint-write, checkpoint-restore and dataset-read under `benchmarks`.
description: Acceptance of a cluster's cards, nodes and fabric
size: standard
repeats: 3
devices: {alike: true}
benchmarks:
  bf16: {min_duration_seconds: 600}  # the burn-in, after its warm-up
  memory-bandwidth: {}
  host-to-device: {}
  device-to-host: {}
  host-memory-bandwidth: {}
  device-to-device: {}
  all-reduce-gpus: {}
  all-reduce-sweep-nodes: {}  # remove these two for a single node
  all-to-all-sweep-nodes: {}
  resnet50: {}
  llm-lora-ddp-gpus: {}

max_device_spread_pct: 12
no_slow_links: true
no_slowdown: true
no_ecc_errors: true
no_hardware_errors: true
