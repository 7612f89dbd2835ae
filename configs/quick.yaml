description: A ten-minute look at one machine, once its images are built. It heats and measures briefly, so its error bars are wide.
size: small
duration_seconds: 20
max_heat_seconds: 20
benchmarks:
  bf16: {weight: 0}
  memory-bandwidth: {weight: 0}
  all-reduce-gpus: {weight: 0}
  resnet50: {weight: 1}
  bert-tf32-fp16: {weight: 1}
  llm-lora-single: {weight: 1}
  llama: {weight: 1}
scores:
  device:
    description: One device.
    per: device
    weights: {resnet50: 1, bert-tf32-fp16: 1, llm-lora-single: 1, llama: 1}
