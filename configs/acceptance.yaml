# For the week in which a cluster arrives. contracts/acceptance.yaml judges the run.
description: A burn-in, each device's memory and links, the fabric in pairs and as a whole, storage, and training on each node.
repeats: 3
benchmarks:
  bf16: {duration_seconds: 720}
  memory-bandwidth: {}
  host-to-device: {}
  device-to-host: {}
  host-memory-bandwidth: {}
  device-to-device: {}
  all-reduce-gpus: {}
  all-reduce-pairs: {}
  all-reduce-sweep-nodes: {}
  all-to-all-sweep-nodes: {}
  checkpoint-write: {}  # these three are skipped without --folder storage=PATH
  checkpoint-restore: {}
  dataset-read: {}
  resnet50: {}
  llm-lora-ddp-gpus: {}
