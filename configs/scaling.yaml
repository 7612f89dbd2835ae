description: Seven distributed training examples, from a plain MLP to a sharded, tensor-parallel Llama.
benchmarks:
  mlp-ddp: &scored {weight: 1}
  cnn-fsdp: *scored
  vit-fsdp: *scored
  llama-fsdp-tp: *scored
  text-diffusion: *scored
  hf-accelerate: *scored
  hf-trainer: *scored
