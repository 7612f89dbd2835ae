description: Pretraining of language models with FSDP2, in bf16 and fp8, with experts, and attention alone
stack: torch

benchmarks:
  pretrain-single: &single
    description: Llama-3.2-1B pretrained on one device, compiled, on sequences of 8,192 tokens (2,048 at size small).
    tags: [pretraining, nlp, transformer, monogpu, extended]
    requires: bf16
    unit: tokens/s
    weight: 0
    # The learning rate is that of a run's first steps, in its warm-up.
    args: &recipe {precision: bf16, compile: true, parallelism: fsdp, accumulation: 2, learning_rate: 3.0e-5}
    sizes:
      debug: &debug
        compile: false
        batch_size: 2
        sequence_length: 32
        learning_rate: 1.0e-3
        architecture: &tiny
          {vocab_size: 512, hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2, num_attention_heads: 4,
           num_key_value_heads: 2, head_dim: 16, rope_theta: 500000.0, rms_norm_eps: 1.0e-5}
      small: &small
        batch_size: 4
        sequence_length: 2048
        accumulation: 4
        architecture: &llama-1b
          {vocab_size: 128256, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 16,
           num_attention_heads: 32, num_key_value_heads: 8, head_dim: 64, rope_theta: 500000.0,
           rms_norm_eps: 1.0e-5, tie_word_embeddings: true}
      standard: {<<: *small, batch_size: 1, sequence_length: 8192}
    memory_gib: {small: 44, standard: 44}
    likely: &likely
      small: &one-block {startup_seconds: 45, compile_seconds: 60}
      standard: *one-block

  pretrain-gpus: &gpus
    <<: *single
    description: Llama-3-8B pretrained on sequences of 8,192 tokens, compiled, and sharded over all devices by FSDP2.
    tags: [pretraining, nlp, transformer, multigpu, extended]
    layout: all-devices
    min_devices: 2
    sizes:
      debug: *debug
      small: *small
      standard:
        batch_size: 1
        sequence_length: 8192
        architecture:
          {<<: *llama-1b, hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 32, head_dim: 128,
           tie_word_embeddings: false}
    memory_gib: {small: 30, standard: 60}
    sharded_memory_gib: {small: 19, standard: 120}
    likely:
      small: *one-block
      standard: {startup_seconds: 75, compile_seconds: 60}

  pretrain-nodes: &nodes
    <<: *gpus
    description: pretrain-gpus, sharded over all devices of several nodes.
    tags: [pretraining, nlp, transformer, multinode, extended]
    layout: multi-node
    scales_from: pretrain-gpus
    min_devices: 1

  pretrain-fp8-gpus:
    <<: *gpus
    description: pretrain-gpus, with the blocks' linear layers in fp8, forward and backward.
    requires: [bf16, fp8]
    args: &fp8 {<<: *recipe, precision: fp8}

  pretrain-fp8-nodes:
    <<: *nodes
    description: pretrain-fp8-gpus, sharded over all devices of several nodes.
    scales_from: pretrain-fp8-gpus
    requires: [bf16, fp8]
    args: *fp8

  pretrain-moe-gpus: &moe
    <<: *gpus
    description: >-
      Qwen3-30B-A3B pretrained on sequences of 4,096 tokens, compiled, with its 128 experts divided among all
      devices. Tokens are routed evenly, and reach their experts by all-to-all.
    args: {<<: *recipe, accumulation: 1, activation_checkpointing: true, expert_products: fastest}
    sizes:
      debug:
        <<: *debug
        expert_products: grouped
        architecture: {<<: *tiny, intermediate_size: 32, qk_norm: true, num_experts: 16, num_experts_per_tok: 2}
      standard:
        batch_size: 4
        sequence_length: 4096
        architecture: &qwen3-30b
          {vocab_size: 151936, hidden_size: 2048, intermediate_size: 768, num_hidden_layers: 48,
           num_attention_heads: 32, num_key_value_heads: 4, head_dim: 128, rope_theta: 1000000.0,
           rms_norm_eps: 1.0e-6, qk_norm: true, num_experts: 128, num_experts_per_tok: 8}
      small:
        batch_size: 1
        sequence_length: 4096
        architecture: {<<: *qwen3-30b, num_hidden_layers: 4, num_experts: 16}
    devices_divide: {debug: 16, small: 16, standard: 128}  # its experts
    memory_gib: {small: 10, standard: 20}
    sharded_memory_gib: {small: 15, standard: 455}
    likely:
      small: *one-block
      standard: {startup_seconds: 90, compile_seconds: 75}

  pretrain-moe-nodes:
    <<: *moe
    description: pretrain-moe-gpus, with the experts divided among all devices of several nodes.
    tags: [pretraining, nlp, transformer, multinode, extended]
    layout: multi-node
    scales_from: pretrain-moe-gpus
    min_devices: 1

  long-attention:
    description: Llama-3-8B's causal attention by itself, forward and backward, on a sequence of 32,768 tokens.
    tags: [pretraining, flops, monogpu, extended]
    requires: bf16
    unit: TFLOP/s
    is_model: false
    weight: 0
    args: {precision: bf16, batch_size: 1, num_attention_heads: 32, num_key_value_heads: 8, head_dim: 128}
    sizes:
      debug: {sequence_length: 64, num_attention_heads: 4, num_key_value_heads: 2, head_dim: 16}
      small: {sequence_length: 8192}
      standard: {sequence_length: 32768}
    memory_gib: {small: 2, standard: 5}
