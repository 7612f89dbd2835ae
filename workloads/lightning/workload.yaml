description: Image classification training with Lightning's Trainer
stack: torch

datasets:
  jpegs:
    command: [python, -m, orchestrator.harness.datasets.jpegs]
    sizes:
      debug: {count: 32, classes: 8, width: 64, height: 48}
      small: {count: 2000, classes: 1000, width: 500, height: 375}
      standard: {count: 8000, classes: 1000, width: 500, height: 375}

benchmarks:
  lightning: &lightning
    description: ResNet-152 trained on JPEGs by Lightning's Trainer, with Adam in mixed bf16.
    differences: >-
      The faster memory layout, fused Adam, and no logger or progress bar. On a device that has graphs, both passes are
      replayed as one, and one all-reduce takes DDP's place. The JPEGs are 500 x 375 and compress like photographs,
      where milabench's are 384 x 384 noise.
    tags: [vision, classification, convnet, resnet, monogpu]
    requires: bf16
    unit: images/s
    weight: 1
    dataset: jpegs
    args: {model: resnet152, precision: bf16, image_size: 224, classes: 1000, learning_rate: 0.001,
           graph_capture: true}
    sizes:
      debug: {batch_size: 4, image_size: 32, classes: 8, model: resnet50,
              model_options: {width_per_group: 4, zero_init_residual: true}}
      small: {batch_size: 64}
      standard: {batch_size: 256}
    memory_gib: {small: 9, standard: 28}

  lightning-gpus:
    <<: *lightning
    description: lightning, data-parallel over all devices.
    tags: [vision, classification, convnet, resnet, multigpu]
    layout: all-devices
    min_devices: 2
