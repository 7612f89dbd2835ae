description: Reinforcement learning from human feedback
stack: torch

benchmarks:
  rlhf-single: &rlhf
    description: >-
      PPO on Pythia-160M with policy, reference, reward and value models. A step generates 53 tokens for each
      of 64 prompts, scores them, and takes four updates.
    differences: >-
      The unit is a generated token, where milabench counts padded prompt tokens. Prompts are 64 random tokens.
      The loop is orch's own, because trl no longer has a PPO trainer. All of it but the optimizer is replayed
      from graphs.
    tags: [rl, rlhf, llm, monogpu]
    unit: tokens/s
    weight: 1
    requires: bf16
    args:
      model: {vocab_size: 50304, hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12}
      batch_size: 64
      prompt_tokens: 64
      response_tokens: 53
      temperature: 0.7
      epochs: 4
      precision: bf16
      graph_capture: true
      fused_decoding: true
      learning_rate: 3.0e-6
      discount: 1
      trace_decay: 0.95
      clip_range: 0.2
      value_weight: 0.1
      entropy_weight: 0
      divergence_weight: 0.05
    sizes:
      debug:
        model: {vocab_size: 64, hidden_size: 32, intermediate_size: 64, num_hidden_layers: 2, num_attention_heads: 2}
        batch_size: 4
        prompt_tokens: 6
        response_tokens: 4
        epochs: 2
        fused_decoding: false
      small: {batch_size: 16}
      standard: {}
    likely: {small: &compiles {compile_seconds: 30}, standard: *compiles}
    memory_gib: {small: 11, standard: 17}
    pretrained:
      small: &pythia {repository: EleutherAI/pythia-160m}
      standard: *pythia

  rlhf-gpus:
    <<: *rlhf
    description: rlhf-single on all devices. Each generates its own responses, and one all-reduce averages the gradients.
    tags: [rl, rlhf, llm, multigpu]
    layout: all-devices
    min_devices: 2
    memory_gib: {small: 12, standard: 18}
