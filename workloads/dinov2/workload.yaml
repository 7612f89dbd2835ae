description: Self-supervised image pretraining with DINOv2
stack: torch

datasets:
  jpegs:
    command: [python, -m, orchestrator.harness.datasets.jpegs]
    sizes:
      debug: {count: 32, classes: 8, width: 64, height: 48}
      small: {count: 2000, classes: 1000, width: 500, height: 375}
      standard: {count: 8000, classes: 1000, width: 500, height: 375}

benchmarks:
  dinov2-giant-single: &dinov2
    description: >-
      A ViT-g/14 student and its moving-average teacher, trained with the DINO, iBOT and KoLeo losses. Each
      image gives two global crops, which are the unit, and eight local ones. The small size is a ViT-B/14.
    differences: >-
      Attention is torch's own, with one call for the global crops and one for the local, in place of xFormers'.
      Only devices that can't hold the activations recompute them. The learning rate and momentum are constant.
    tags: [vision, transformer, self-supervised, monogpu]
    unit: crops/s
    weight: 1
    dataset: jpegs
    args: &args
      backbone: {hidden_size: 1536, num_hidden_layers: 40, num_attention_heads: 24, image_size: 518}
      head: {hidden: 2048, bottleneck: 384, prototypes: 131072}
      batch_size: 32
      global_size: 224
      local_size: 98
      local_crops: 8
      drop_rate: 0.4
      teacher_momentum: 0.994
      activation_checkpointing: auto
      precision: tf32-fp16
      learning_rate: 3.5e-5
      graph_capture: true
    sizes:
      debug:
        backbone: {hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 2, image_size: 56}
        head: {hidden: 32, bottleneck: 16, prototypes: 64}
        batch_size: 2
        global_size: 42
        local_size: 28
        local_crops: 2
      small:
        backbone: {hidden_size: 768, num_hidden_layers: 12, num_attention_heads: 12, image_size: 518}
        head: {hidden: 2048, bottleneck: 256, prototypes: 65536}
        batch_size: 16
        activation_checkpointing: false
      standard: {}
    memory_gib: {small: 11, standard: 42}
    pretrained:
      standard: {repository: facebook/dinov2-giant}

  dinov2-giant-gpus:
    <<: *dinov2
    description: dinov2-giant-single on all devices, with the student and the teacher sharded by FSDP.
    tags: [vision, transformer, self-supervised, multigpu]
    layout: all-devices
    min_devices: 2
    args: {<<: *args, parallelism: fsdp, graph_capture: false}
    memory_gib: {small: 9, standard: 18}
    sharded_memory_gib: {small: 3, standard: 26}
