# For bids made with `orch run --config tender --seed 48151623`. Choose a seed of your own.
#   orch check BID --contract tender.yaml                       is this bid in order?
#   orch compare BID... --contract tender.yaml --price ...      which is best?
description: Training nodes, ranked by work for the money
basis: price

size: standard
seed: 48151623
repeats: 3
devices: {count: 8}

min_duration_seconds: 30
no_slowdown: true
no_ecc_errors: true

# Weight them by what your users run. Each can also have a floor, such as `min_score: 5000`.
benchmarks:
  resnet50: {weight: 1}
  convnext_large-tf32-fp16: {weight: 1}
  bert-tf32-fp16: {weight: 1}
  diffusion-gpus: {weight: 2}
  llm-lora-ddp-gpus: {weight: 3}
  llama: {weight: 2}
