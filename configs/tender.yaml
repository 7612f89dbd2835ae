description: For buying a machine. Serving and pretraining count half each, in three repeats.
repeats: 3
benchmarks:
  serve-8b-bf16-short: {weight: 6}
  serve-8b-fp8-long: {weight: 6}
  serve-70b-fp8-short: {weight: 8}
  pretrain-gpus: {weight: 9}
  pretrain-moe-gpus: {weight: 8}
  all-reduce-sweep-gpus: {weight: 1}
  all-gather-sweep-gpus: {weight: 1}
  all-to-all-sweep-gpus: {weight: 1}
  # These run only on several nodes, and count in the score `cluster`. So one node gets a `score` too.
  pretrain-nodes: {weight: 0}
  pretrain-moe-nodes: {weight: 0}

# `score` needs eight devices of 80 GB with fp8. None of these adds a benchmark, and so none adds time.
scores:
  serving:
    description: The serving half of the score.
    weights: {serve-8b-bf16-short: 6, serve-8b-fp8-long: 6, serve-70b-fp8-short: 8}
  training:
    description: The training half of the score.
    weights:
      {pretrain-gpus: 9, pretrain-moe-gpus: 8, all-gather-sweep-gpus: 1, all-reduce-sweep-gpus: 1,
       all-to-all-sweep-gpus: 1}
  node-bf16:
    description: One node, with eight devices of 80 GB that need no fp8. Serving still counts half.
    weights:
      {serve-8b-bf16-short: 20, pretrain-gpus: 9, pretrain-moe-gpus: 8, all-gather-sweep-gpus: 1, all-reduce-sweep-gpus: 1,
       all-to-all-sweep-gpus: 1}
  node-dense:
    description: One node, with four or more devices of 94 GB. The dense model takes the mixture's weight.
    weights:
      {serve-8b-bf16-short: 6, serve-8b-fp8-long: 6, serve-70b-fp8-short: 8, pretrain-gpus: 17, all-gather-sweep-gpus: 1,
       all-reduce-sweep-gpus: 1, all-to-all-sweep-gpus: 1}
  device:
    description: Serving on one device of 24 GB or more.
    per: device
    weights: {serve-8b-bf16-short: 6, serve-8b-fp8-long: 6}
  device-bf16:
    description: Serving on one device of 24 GB or more that needs no fp8.
    per: device
    weights: {serve-8b-bf16-short: 12}
  cluster:
    description: One node's share of pretraining across nodes.
    weights: {pretrain-nodes: 1, pretrain-moe-nodes: 1}
