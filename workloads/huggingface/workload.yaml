description: Language and audio model training with transformers
stack: torch

benchmarks:
  bert-fp32: &bert-32
    description: BERT-base trained to fill in masked tokens, on sequences of 512, in strict fp32.
    differences: >-
      15% of the tokens are masked, and gradients are cleared at each step, which milabench omits.
      With seeded weights the vocabulary is padded from 30,522 to 30,528, which aligns the products.
    tags: [nlp, language-modeling, transformer, noio, precision-showcase, monogpu]
    unit: sequences/s
    weight: 0
    args: &bert {model: bert, precision: fp32, sequence_length: 512, learning_rate: 1.0e-4, graph_capture: true}
    sizes:
      debug:
        batch_size: 2
        sequence_length: 32
        architecture:
          {vocab_size: 512, hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2, num_attention_heads: 4}
      small: {batch_size: 8}
      standard: {batch_size: 32}
    memory_gib: {small: 9, standard: 22}
    pretrained:
      small: &bert-weights {repository: google-bert/bert-base-uncased, files: [config.json, model.safetensors]}
      standard: *bert-weights

  bert-tf32:
    <<: *bert-32
    description: bert-fp32 with TF32 permitted.
    args: {<<: *bert, precision: tf32}

  bert-fp16: &bert-16
    <<: *bert-32
    description: bert-fp32 in mixed fp16.
    differences: >-
      15% of the tokens are masked, and gradients are cleared at each step, which milabench omits.
      With seeded weights the vocabulary is padded from 30,522 to 30,528, which aligns the products.
      fp16 is fp16 on every vendor, where milabench uses bf16 outside CUDA.
    args: {<<: *bert, precision: fp16}
    memory_gib: {small: 9, standard: 20}

  bert-tf32-fp16:
    <<: *bert-16
    description: bert-fp32 in mixed fp16, with TF32 permitted for the rest.
    weight: 3
    args: {<<: *bert, precision: tf32-fp16}

  t5:
    description: T5-small trained on 1,024 tokens in and 1,024 out, in mixed fp16.
    differences: &cleared Gradients are cleared at each step, and fp16 is fp16 on every vendor.
    tags: [nlp, language-modeling, transformer, noio, monogpu]
    unit: sequences/s
    weight: 2
    args:
      model: t5
      precision: tf32-fp16
      sequence_length: 1024
      learning_rate: 1.0e-4
      graph_capture: true
      architecture: {decoder_start_token_id: 0}
    sizes:
      debug:
        batch_size: 2
        sequence_length: 32
        architecture: {decoder_start_token_id: 0, vocab_size: 512, d_model: 64, d_kv: 16, d_ff: 128,
                       num_layers: 2, num_heads: 4}
      small: {batch_size: 4}
      standard: {batch_size: 16}
    memory_gib: {small: 7, standard: 16}
    pretrained:
      small: &t5-weights {repository: google-t5/t5-small, files: [config.json, model.safetensors]}
      standard: *t5-weights

  reformer:
    description: >-
      A six-layer Reformer, with hashed and local attention and reversible layers, trained to fill in masked
      tokens on sequences of 4,096. Its forward pass is in mixed fp16; the library recomputes layers in fp32.
    differences: *cleared
    tags: [nlp, language-modeling, transformer, noio, monogpu]
    unit: sequences/s
    weight: 1
    args: {model: reformer, precision: tf32-fp16, sequence_length: 4096, learning_rate: 1.0e-4}
    sizes:
      debug:
        batch_size: 2
        sequence_length: 128
        architecture:
          {hidden_size: 32, feed_forward_size: 64, num_attention_heads: 2, attention_head_size: 16,
           attn_layers: [local, lsh], local_attn_chunk_length: 16, lsh_attn_chunk_length: 16,
           axial_pos_shape: [8, 16], axial_pos_embds_dim: [8, 24], max_position_embeddings: 128}
      small: {batch_size: 8}
      standard: {batch_size: 32}
    memory_gib: {small: 5, standard: 14}

  whisper:
    description: whisper-tiny's encoder under a classifier, trained on 30-second spectrograms in mixed fp16.
    differences: *cleared
    tags: [audio, transformer, noio, monogpu]
    unit: clips/s
    weight: 1
    args:
      model: whisper
      precision: tf32-fp16
      learning_rate: 1.0e-4
      graph_capture: true
      architecture: {d_model: 384, encoder_layers: 4, encoder_attention_heads: 6, encoder_ffn_dim: 1536}
    sizes:
      debug:
        batch_size: 2
        architecture:
          {d_model: 64, encoder_layers: 2, encoder_attention_heads: 4, encoder_ffn_dim: 128,
           max_source_positions: 32}
      small: {batch_size: 32}
      standard: {batch_size: 64}
    memory_gib: {small: 6, standard: 10}
    pretrained:
      small: &whisper-weights {repository: openai/whisper-tiny, files: [config.json, model.safetensors]}
      standard: *whisper-weights
