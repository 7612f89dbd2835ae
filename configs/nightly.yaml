description: About 25 minutes each night, for `orch history`. It covers arithmetic, memory, links and three models.
# Each benchmark heats for up to two minutes, and measures for 40 s. The size `small` fits cards of 16 GB.
size: small
duration_seconds: 40
max_heat_seconds: 120
benchmarks:
  bf16: {weight: 0}
  memory-bandwidth: {weight: 0}
  host-to-device: {weight: 0}
  all-reduce-gpus: {weight: 0}
  all-reduce-nodes: {weight: 0}
  resnet50: {weight: 1}
  bert-tf32-fp16: {weight: 1}
  llama: {weight: 1}
