description: The standard suite for a purchase, with three repeats, and with weights on the multi-node benchmarks.
include: standard
repeats: 3
benchmarks:
  diffusion-nodes: {weight: 1}
  llm-lora-ddp-nodes: {weight: 1}
  llm-full-mp-nodes: {weight: 1}
