# Choose a seed of your own. Each vendor runs a kit made from this file, or `orch run --contract tender.yaml`.
#   orch check BID --contract tender.yaml                       is this bid in order?
#   orch compare BID... --contract tender.yaml --price ...      which is best?
description: Nodes for serving and training, ranked by work for the money
basis: price

size: standard
seed: 48151623
repeats: 3
devices: {count: 8}
nodes_per_job: 2  # multi-node results compare only at one job size, among bids and at delivery

max_device_spread_pct: 12
no_slowdown: true
no_ecc_errors: true
no_hardware_errors: true

# The weights of the suite `tender`. Change them to match what your users run.
# A bid that lacks any of these fails, so to admit devices without fp8, remove the two with fp8 in their names.
# Each can also have a floor, such as `min_score: 50000`.
benchmarks:
  serve-8b-bf16-short: {weight: 6}
  serve-8b-fp8-long: {weight: 6}
  serve-70b-fp8-short: {weight: 8}
  pretrain-gpus: {weight: 9, min_duration_seconds: 30}
  pretrain-moe-gpus: {weight: 8, min_duration_seconds: 30}
  all-reduce-sweep-gpus: {weight: 1}
  all-gather-sweep-gpus: {weight: 1}
  all-to-all-sweep-gpus: {weight: 1}
  # If your users train in fp8, add this. It takes 16 minutes more.
  # pretrain-fp8-gpus: {weight: 4, min_duration_seconds: 30}
  # If they use long contexts, add this. It takes 12 minutes more.
  # long-attention: {weight: 2, min_duration_seconds: 30}
  # For a cluster, add these. Each bid then needs two nodes.
  # pretrain-nodes: {weight: 4, min_duration_seconds: 30}
  # pretrain-moe-nodes: {weight: 4, min_duration_seconds: 30}
