description: Llama fine-tuning and generation with transformers and PEFT
stack: torch

datasets:
  tokens:
    command: [python, -m, orchestrator.harness.datasets.tokens]
    args: {count: 4194304}

benchmarks:
  llm-lora-single: &lora
    description: Llama-3.1-8B fine-tuned through rank-8 LoRA adapters on its query and value projections.
    differences: >-
      transformers and PEFT in place of torchtune, with fewer operations in each layer's norms and rotation.
      Sequences are 512 generated tokens with no padding, where milabench pads Alpaca's and counts the padding.
      A step accumulates 4 microbatches, not 8, so that enough steps fit the measurement. milabench's recipe also
      adapts the attention's output projection and the MLP, and always recomputes activations; here only a device
      that can't hold them does.
    tags: [llm, nlp, transformer, lora, monogpu]
    requires: bf16
    unit: tokens/s
    weight: 1
    dataset: tokens
    args: &fine-tuning
      precision: bf16
      sequence_length: 512
      activation_checkpointing: auto
      accumulation: 4
      learning_rate: 3.0e-4
      lora: {r: 8, lora_alpha: 16, target_modules: [q_proj, v_proj]}
    sizes:
      debug: &debug
        batch_size: 2
        sequence_length: 32
        architecture: &tiny
          {vocab_size: 512, hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2,
           num_attention_heads: 4, num_key_value_heads: 2}
      small: &small
        batch_size: 4
        architecture: &llama-3-1b
          {vocab_size: 128256, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 16,
           num_attention_heads: 32, num_key_value_heads: 8, tie_word_embeddings: true,
           rms_norm_eps: 1.0e-5, max_position_embeddings: 131072,
           rope_parameters: &rope
             {rope_type: llama3, rope_theta: 500000.0, factor: 32.0, low_freq_factor: 1.0,
              high_freq_factor: 4.0, original_max_position_embeddings: 8192}}
      standard:
        batch_size: 8
        architecture: &llama-3-8b
          {<<: *llama-3-1b, hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 32,
           tie_word_embeddings: false, rope_parameters: {<<: *rope, factor: 8.0}}
    memory_gib: {small: 8, standard: 26}
    pretrained:
      small: &weights-1b {repository: meta-llama/Llama-3.2-1B-Instruct, gated: true}
      standard: {repository: meta-llama/Llama-3.1-8B-Instruct, gated: true}

  llm-lora-ddp-gpus: &lora-ddp
    <<: *lora
    description: llm-lora-single, data-parallel over all devices.
    differences: >-
      As llm-lora-single. Each device holds the whole model and DDP averages the adapters' gradients, where
      torchtune's distributed recipe shards the model.
    tags: [llm, nlp, transformer, lora, multigpu]
    layout: all-devices
    min_devices: 2

  llm-lora-ddp-nodes:
    <<: *lora-ddp
    description: llm-lora-single, data-parallel over all devices of several nodes.
    tags: [llm, nlp, transformer, lora, multinode]
    layout: multi-node
    scales_from: llm-lora-ddp-gpus
    min_devices: 1
    weight: 0

  llm-lora-mp-gpus:
    <<: *lora-ddp
    description: Llama-3.1-70B, sharded over all devices by FSDP, fine-tuned through rank-16 LoRA adapters.
    differences: >-
      transformers and PEFT in place of torchtune. Sequences are 512 generated tokens with no padding, where
      milabench pads Alpaca's and counts the padding. The adapters are on the query, key and value projections;
      milabench's recipe also adapts the attention's output projection and the MLP. Only devices that can't hold
      the activations recompute them.
    args:
      <<: *fine-tuning
      parallelism: fsdp
      accumulation: 1
      lora: {r: 16, lora_alpha: 32, target_modules: [q_proj, k_proj, v_proj]}
    sizes:
      debug: *debug
      small: *small
      standard:
        batch_size: 8
        architecture: &llama-3-70b
          {<<: *llama-3-8b, hidden_size: 8192, intermediate_size: 28672, num_hidden_layers: 80,
           num_attention_heads: 64}
    memory_gib: {small: 7, standard: 26}
    sharded_memory_gib: {small: 3, standard: 133}
    pretrained: &weights-70b
      small: *weights-1b
      standard: {repository: meta-llama/Llama-3.1-70B-Instruct, gated: true}

  llm-full-mp-gpus: &full
    <<: *lora-ddp
    description: Llama-3.1-70B, sharded over all devices by FSDP, with all its weights fine-tuned.
    differences: >-
      transformers in place of torchtune, on sequences of 512 generated tokens with no padding. Weights and
      AdamW's state stay on the devices; to fit eight of 80 GB, weights are updated as their gradients arrive.
      Only devices that can't hold the activations recompute them.
    tags: [llm, nlp, transformer, multigpu]
    args:
      precision: bf16
      sequence_length: 512
      activation_checkpointing: auto
      parallelism: fsdp
      update_in_backward: true
      learning_rate: 2.0e-5
    sizes:
      debug: {<<: *debug, learning_rate: 1.0e-3}
      small: {<<: *small, batch_size: 2}
      standard: {batch_size: 2, architecture: *llama-3-70b}
    memory_gib: {small: 6, standard: 23}
    sharded_memory_gib: {small: 7, standard: 395}
    pretrained: *weights-70b

  llm-full-mp-nodes:
    <<: *full
    description: llm-full-mp-gpus, sharded over all devices of several nodes.
    tags: [llm, nlp, transformer, multinode]
    layout: multi-node
    scales_from: llm-full-mp-gpus
    min_devices: 1
    weight: 0

  llama:
    description: >-
      Llama-2-7B answering one request at a time: 256 greedy tokens after a prompt of 144.
      Also reports percentiles of the time to the first token, and of the time per token after it.
    differences: >-
      Counts generated tokens, always 256. milabench adds input tokens to output characters, and its replies
      end when the model chooses. Prompts are generated tokens, not WikiText. Decoding replays a graph of fused
      kernels, where milabench launches each kernel from Python.
    tags: [llm, nlp, transformer, inference, monogpu]
    requires: bf16
    unit: tokens/s
    weight: 1
    metrics:
      first_token_p50: &first-token {of: first_token_seconds, unit: s, better: lower, statistic: p50}
      first_token_p99: {<<: *first-token, statistic: p99}
      per_token_p50: &per-token {of: per_token_seconds, unit: s, better: lower, statistic: p50}
      per_token_p99: {<<: *per-token, statistic: p99}
    dataset: tokens
    args:
      {precision: bf16, batch_size: 1, prompt_tokens: 144, new_tokens: 256, graph_capture: true, fused_decoding: true}
    sizes:
      debug: {prompt_tokens: 16, new_tokens: 16, fused_decoding: false, architecture: *tiny}
      small: {architecture: *llama-3-1b}
      standard:
        architecture:
          {vocab_size: 32000, hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32,
           num_attention_heads: 32, num_key_value_heads: 32, rms_norm_eps: 1.0e-5, max_position_embeddings: 4096}
    likely: {small: &compiles {compile_seconds: 120}, standard: *compiles}
    memory_gib: {small: 4, standard: 14}
    pretrained:
      small: *weights-1b
      standard: {repository: meta-llama/Llama-2-7b-chat-hf, gated: true}
