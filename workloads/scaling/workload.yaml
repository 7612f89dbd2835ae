description: The seven examples of ezpz, each on a ladder of sizes and spread over all devices
stack: torch

datasets:
  tokens:
    command: [python, -m, orchestrator.harness.datasets.tokens]
    args: {count: 4194304}

benchmarks:
  mlp-ddp: &example
    description: A wide MLP trained data-parallel. Its gradients are large and its work is little, so links dominate.
    differences: ezpz's `test`, on generated batches that stay on the device.
    tags: [ezpz-test, classification, noio, multigpu]
    layout: all-devices
    requires: bf16
    unit: samples/s
    weight: 0
    args: {model: mlp, precision: bf16, parallelism: ddp, learning_rate: 1.0e-4}
    size_aliases: &aliases
      {s: small, m: medium, l: large, xlarge: xl, extra-large: xl, xxlarge: xxl,
       extra-extra-large: xxl, xxxlarge: xxxl, extra-extra-extra-large: xxxl}
    sizes:
      debug: {batch_size: 16, widths: [128, 64]}
      small: {batch_size: 64, widths: [8192, 8192, 4096]}
      medium: {batch_size: 32, widths: [16384, 8192, 8192, 4096]}
      large: {batch_size: 32, widths: [16384, 16384, 8192, 4096]}
      xl: {batch_size: 16, widths: [24576, 16384, 16384, 8192, 4096]}
      xxl: {batch_size: 8, widths: [49152, 49152, 16384, 8192, 4096]}
      xxxl: {batch_size: 4, widths: [65536, 65536, 65536, 16384, 8192, 4096]}
      standard: {batch_size: 1024, widths: [24576, 16384, 16384, 8192, 4096]}
    memory_gib: {standard: 23, small: 4, medium: 8, large: 13, xl: 23, xxl: 88, xxxl: 250}

  cnn-fsdp:
    <<: *example
    description: Two convolutions and one very large dense layer, sharded by FSDP.
    differences: ezpz's `fsdp`, on generated batches of MNIST's shape that stay on the device.
    tags: [ezpz-fsdp, vision, classification, convnet, noio, multigpu]
    unit: images/s
    args: {model: cnn, precision: bf16, parallelism: fsdp, batch_size: 64, learning_rate: 1.0e-4}
    sizes:
      debug: {batch_size: 8, widths: [8, 16, 64]}
      small: {widths: [64, 128, 4096]}
      medium: {widths: [128, 384, 4096]}
      large: {widths: [128, 512, 8192]}
      xl: {widths: [256, 1024, 8192]}
      xxl: {widths: [512, 2048, 16384]}
      xxxl: {widths: [1024, 2048, 32768]}
      standard: {batch_size: 4096, widths: [128, 512, 8192]}
    # Each of FSDP's streams keeps its own blocks of the dense layer's size, which doubles the peak.
    memory_gib: {standard: 24, small: 3, medium: 4, large: 8, xl: 13, xxl: 64, xxxl: 134}
    sharded_memory_gib: {standard: 10, small: 2, medium: 4, large: 10, xl: 19, xxl: 73, xxxl: 145}

  vit-fsdp:
    <<: *example
    description: A vision transformer with patches of 16 pixels, sharded by FSDP.
    differences: >-
      ezpz's `vit`, with timm's model. Images are generated and 224 pixels wide, the size that ezpz's parameter
      counts assume; its benchmark runs on MNIST's 28.
    tags: [ezpz-vit, vision, classification, transformer, noio, multigpu]
    unit: images/s
    args: {model: vit, precision: bf16, parallelism: fsdp, image_size: 224, classes: 1000, learning_rate: 1.0e-4}
    sizes:
      debug: {batch_size: 4, heads: 2, head_size: 16, layers: 2, image_size: 64, classes: 8}
      small: {batch_size: 64, heads: 12, head_size: 64, layers: 12}
      medium: {batch_size: 32, heads: 16, head_size: 64, layers: 16}
      large: {batch_size: 16, heads: 16, head_size: 80, layers: 32}
      xl: {batch_size: 8, heads: 16, head_size: 128, layers: 24}
      xxl: {batch_size: 4, heads: 24, head_size: 128, layers: 48}
      xxxl: {batch_size: 2, heads: 32, head_size: 128, layers: 48}
      standard: {batch_size: 128, heads: 16, head_size: 128, layers: 24}
    memory_gib: {standard: 48, small: 6, medium: 6, large: 7, xl: 6, xxl: 8, xxxl: 8}
    sharded_memory_gib: {standard: 21, small: 2, medium: 4, large: 11, xl: 21, xxl: 82, xxxl: 145}

  llama-fsdp-tp:
    <<: *example
    description: A Llama trained with tensor parallelism within pairs of devices, and FSDP across the pairs.
    differences: >-
      ezpz's `fsdp_tp`, with transformers' Llama, on generated tokens in place of IMDB. Embeddings and norms are
      not split by tensor. xxxl and agpt-20b recompute activations, and debug is smaller.
    tags: [ezpz-fsdp_tp, llm, nlp, transformer, noio, multigpu]
    unit: tokens/s
    args: {model: llama, precision: bf16, parallelism: fsdp, tensor_parallel: 2, batch_size: 1,
           sequence_length: 2048, learning_rate: 1.0e-4}
    size_aliases:
      {<<: *aliases, agpt2b: agpt-2b, agpt_2b: agpt-2b, AGPT-2B: agpt-2b,
       agpt20b: agpt-20b, agpt_20b: agpt-20b, AGPT-20B: agpt-20b}
    sizes:
      debug: &tiny-llama
        batch_size: 2
        sequence_length: 32
        architecture: {vocab_size: 512, hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2,
                       num_attention_heads: 4, num_key_value_heads: 2}
      small:
        batch_size: 4
        architecture: {vocab_size: 32000, hidden_size: 768, intermediate_size: 2048, num_hidden_layers: 12,
                       num_attention_heads: 12, num_key_value_heads: 4}
      medium:
        batch_size: 4
        architecture: {vocab_size: 32000, hidden_size: 1024, intermediate_size: 2816, num_hidden_layers: 16,
                       num_attention_heads: 16, num_key_value_heads: 4}
      large:
        batch_size: 2
        architecture: &llama-495m
          {vocab_size: 32000, hidden_size: 1536, intermediate_size: 4096, num_hidden_layers: 16,
           num_attention_heads: 16, num_key_value_heads: 4}
      xl:
        architecture: {vocab_size: 32000, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24,
                       num_attention_heads: 32, num_key_value_heads: 8}
      xxl:
        sequence_length: 4096
        architecture: {vocab_size: 32000, hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32,
                       num_attention_heads: 32, num_key_value_heads: 8}
      xxxl:
        sequence_length: 4096
        activation_checkpointing: true
        architecture: {vocab_size: 32000, hidden_size: 5120, intermediate_size: 13824, num_hidden_layers: 40,
                       num_attention_heads: 40, num_key_value_heads: 8}
      agpt-2b:
        sequence_length: 8192
        architecture: {vocab_size: 256128, hidden_size: 2048, intermediate_size: 11008, num_hidden_layers: 12,
                       num_attention_heads: 16, num_key_value_heads: 4,
                       rope_parameters: {rope_type: default, rope_theta: 50000.0}}
      agpt-20b:
        activation_checkpointing: true
        architecture: {vocab_size: 256128, hidden_size: 5120, intermediate_size: 14336, num_hidden_layers: 64,
                       num_attention_heads: 40, num_key_value_heads: 8,
                       rope_parameters: {rope_type: default, rope_theta: 500000.0}}
      standard:
        batch_size: 4
        sequence_length: 4096
        architecture: {vocab_size: 32000, hidden_size: 5120, intermediate_size: 13824, num_hidden_layers: 8,
                       num_attention_heads: 40, num_key_value_heads: 8}
    memory_gib: {standard: 48, small: 10, medium: 13, large: 10, xl: 10, xxl: 38, xxxl: 16, agpt-2b: 47, agpt-20b: 36}
    sharded_memory_gib: {standard: 40, small: 3, medium: 5, large: 9, xl: 21, xxl: 89, xxxl: 170, agpt-2b: 30, agpt-20b: 310}

  text-diffusion:
    <<: *example
    description: A transformer that learns to remove noise from token embeddings, sharded by FSDP.
    differences: ezpz's `diffusion`, on generated tokens in place of IMDB.
    tags: [ezpz-diffusion, nlp, diffusion, transformer, noio, multigpu]
    unit: tokens/s
    args: {model: diffusion, precision: bf16, parallelism: fsdp, vocabulary: 20000, sequence_length: 256,
           timesteps: 1024, learning_rate: 1.0e-4}
    sizes:
      debug: {batch_size: 4, width: 64, layers: 2, heads: 2, vocabulary: 512, sequence_length: 12, timesteps: 32}
      small: {batch_size: 4, width: 768, layers: 12, heads: 12}
      medium: {batch_size: 4, width: 1024, layers: 20, heads: 16}
      large: {batch_size: 2, width: 1280, layers: 24, heads: 16}
      xl: {batch_size: 2, width: 1536, layers: 32, heads: 16}
      xxl: {batch_size: 1, width: 3072, layers: 48, heads: 24}
      xxxl: {batch_size: 1, width: 4096, layers: 56, heads: 32}
      standard: {batch_size: 96, width: 3072, layers: 12, heads: 24}
    memory_gib: {standard: 40, small: 3, medium: 3, large: 3, xl: 4, xxl: 6, xxxl: 9}
    sharded_memory_gib: {standard: 24, small: 2, medium: 5, large: 9, xl: 16, xxl: 83, xxxl: 170}

  hf-accelerate: &hugging-face
    <<: *example
    description: >-
      A Llama sharded and trained through Accelerate. The sizes small and medium are SmolLM2-135M and 360M;
      xl, xxl and xxxl are Llama-3.2-1B, Llama-3.2-3B and Llama-3.1-8B.
    differences: >-
      ezpz's `hf`, which runs Llama-3.2-1B at every size; here that is xl. Tokens are generated in place of
      FineWeb, and there is no evaluation.
    tags: [ezpz-hf, llm, nlp, transformer, multigpu]
    unit: tokens/s
    dataset: tokens
    args: &library {model: llama, loop: accelerate, precision: bf16, parallelism: fsdp, batch_size: 1,
                    sequence_length: 2048, learning_rate: 5.0e-5}
    sizes:
      debug: *tiny-llama
      small:
        architecture: &smol
          {vocab_size: 49152, hidden_size: 576, intermediate_size: 1536, num_hidden_layers: 30,
           num_attention_heads: 9, num_key_value_heads: 3, tie_word_embeddings: true, rms_norm_eps: 1.0e-5,
           max_position_embeddings: 8192, rope_parameters: {rope_type: default, rope_theta: 100000.0}}
      medium:
        architecture: {<<: *smol, hidden_size: 960, intermediate_size: 2560, num_hidden_layers: 32,
                       num_attention_heads: 15, num_key_value_heads: 5}
      large: {architecture: *llama-495m}
      xl:
        architecture: &llama-3-1b
          {vocab_size: 128256, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 16,
           num_attention_heads: 32, num_key_value_heads: 8, tie_word_embeddings: true,
           rms_norm_eps: 1.0e-5, max_position_embeddings: 131072,
           rope_parameters: &rope
             {rope_type: llama3, rope_theta: 500000.0, factor: 32.0, low_freq_factor: 1.0,
              high_freq_factor: 4.0, original_max_position_embeddings: 8192}}
      xxl:
        architecture: {<<: *llama-3-1b, hidden_size: 3072, num_hidden_layers: 28, num_attention_heads: 24}
      xxxl:
        architecture: {<<: *llama-3-1b, hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 32,
                       tie_word_embeddings: false, rope_parameters: {<<: *rope, factor: 8.0}}
      standard: {batch_size: 5, architecture: *llama-3-1b}
    memory_gib: {standard: 50, small: 6, medium: 7, large: 7, xl: 13, xxl: 20, xxxl: 35}
    sharded_memory_gib: {standard: 21, small: 3, medium: 7, large: 9, xl: 21, xxl: 54, xxxl: 135}
    pretrained:
      small: {repository: HuggingFaceTB/SmolLM2-135M-Instruct}
      medium: {repository: HuggingFaceTB/SmolLM2-360M-Instruct}
      xl: &weights-1b {repository: meta-llama/Llama-3.2-1B-Instruct, gated: true}
      xxl: {repository: meta-llama/Llama-3.2-3B-Instruct, gated: true}
      xxxl: {repository: meta-llama/Llama-3.1-8B-Instruct, gated: true}
      standard: *weights-1b

  hf-trainer:
    <<: *hugging-face
    description: The models of hf-accelerate, sharded and trained by transformers' Trainer.
    differences: >-
      ezpz's `hf_trainer`, which runs Llama-3.2-1B at every size; here that is xl. Tokens are generated in place
      of FineWeb, and there is no evaluation.
    tags: [ezpz-hf_trainer, llm, nlp, transformer, multigpu]
    args: {<<: *library, loop: trainer}
