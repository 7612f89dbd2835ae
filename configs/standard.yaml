description: milabench's published table with its weights, and orch's older diagnostics and examples with weight 0.
# milabench has since made every weight in its own configuration 0 or 1, so its current scores are weighted otherwise.
select: "*"
exclude: tag:extended  # serving, pretraining and the like, which `tender` and --select reach

# `score` needs eight devices of 80 GB. These give smaller machines a score too. Each holds the weighted
# benchmarks that fit its class, less those in JAX, which some vendors lack.
scores:
  device-24gb:
    description: One device, on what fits in 24 GB.
    per: device
    weights: &device-24gb
      bert-tf32-fp16: 3
      dimenet: 1
      llama: 1
      recursiongfn: 1
      reformer: 1
      resnet50: 1
      rlhf-single: 1
      t5: 2
      torchatari: 1
      whisper: 1
  device-32gb:
    description: One device, on what fits in 32 GB.
    per: device
    weights: &device-32gb
      <<: *device-24gb
      convnext_large-tf32-fp16: 3
      focalnet: 2
      lightning: 1
      llm-lora-single: 1
      regnet_y_128gf: 2
  device-48gb:
    description: One device, on what fits in 48 GB.
    per: device
    weights: &device-48gb
      <<: *device-32gb
      dinov2-giant-single: 1
  device-80gb:
    description: One device, on what fits in 80 GB.
    per: device
    weights: &device-80gb
      <<: *device-48gb
      diffusion-single: 1
      llava-single: 1
      vjepa-single: 1
  node-24gb:
    description: One node, with two or more devices of 24 GB.
    weights:
      <<: *device-24gb
      rlhf-gpus: 1
  node-32gb:
    description: One node, with two or more devices of 32 GB.
    weights: &node-32gb
      <<: *device-32gb
      dinov2-giant-gpus: 1
      lightning-gpus: 1
      llm-lora-ddp-gpus: 1
      rlhf-gpus: 1
  node-80gb:
    description: One node, with four or more devices of 80 GB.
    weights:
      <<: [*device-80gb, *node-32gb]
      diffusion-gpus: 1
      llm-lora-mp-gpus: 1
      vjepa-gpus: 1
  cluster-32gb:
    description: One node's share of jobs across nodes, with devices of 32 GB.
    weights:
      llm-lora-ddp-nodes: 1
  cluster-80gb:
    description: One node's share of jobs across nodes, with eight or more devices of 80 GB in all.
    weights:
      diffusion-nodes: 1
      llm-full-mp-nodes: 1
      llm-lora-ddp-nodes: 1
