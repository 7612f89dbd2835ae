description: Vision-language fine-tuning with transformers
stack: torch

datasets:
  jpegs:
    command: [python, -m, orchestrator.harness.datasets.jpegs]
    sizes:
      debug: {count: 32, classes: 8, width: 64, height: 48}
      small: {count: 2000, classes: 1000, width: 500, height: 375}
      standard: {count: 8000, classes: 1000, width: 500, height: 375}

benchmarks:
  llava-single:
    description: LLaVA-1.5-7B with all its weights fine-tuned in bf16, on a picture of 576 tokens and a text of 128.
    differences: >-
      Generated JPEGs and texts of a fixed length in place of A-OKVQA, in orch's training loop in place of
      Accelerate.
    tags: [llm, vision, multimodal, transformer, monogpu]
    requires: bf16
    unit: samples/s
    weight: 1
    dataset: jpegs
    args:
      precision: bf16
      batch_size: 1
      text_tokens: 128
      learning_rate: 5.0e-5
      graph_capture: true
      vision: {hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16,
               image_size: 336, patch_size: 14}
      language: &vicuna
        {vocab_size: 32064, hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32,
         num_attention_heads: 32, num_key_value_heads: 32, rms_norm_eps: 1.0e-5, max_position_embeddings: 4096}
    sizes:
      debug:
        batch_size: 2
        text_tokens: 16
        learning_rate: 1.0e-3
        vision: {hidden_size: 32, intermediate_size: 64, num_hidden_layers: 2, num_attention_heads: 2,
                 image_size: 56, patch_size: 14}
        language: {vocab_size: 512, hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2,
                   num_attention_heads: 4, num_key_value_heads: 2}
      small:
        language: {<<: *vicuna, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 16,
                   num_key_value_heads: 4}
      standard: {}
    memory_gib: {small: 12, standard: 59}
    pretrained:
      standard: {repository: llava-hf/llava-1.5-7b-hf}
