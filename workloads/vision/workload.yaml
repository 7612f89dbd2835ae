description: Image classification training with torchvision and timm
stack: torch

datasets:
  jpegs:
    command: [python, -m, orchestrator.harness.datasets.jpegs]
    sizes:
      debug: {count: 32, classes: 8, width: 64, height: 48}
      small: {count: 2000, classes: 1000, width: 500, height: 375}
      standard: {count: 8000, classes: 1000, width: 500, height: 375}

benchmarks:
  resnet50: &resnet50
    description: ResNet-50 trained on JPEGs that loader workers decode and crop, so the host's CPUs count too.
    differences: &files >-
      The JPEGs are 500 x 375 and compress like photographs, where milabench's are 384 x 384 noise.
      Pixels are normalized on the device.
    tags: [vision, classification, convnet, resnet, monogpu]
    unit: images/s
    weight: 1
    dataset: jpegs
    args:
      <<: &imagenet
        model: torchvision/resnet50
        precision: tf32-fp16
        image_size: 224
        classes: 1000
        # The rate has no bearing on speed. A low one needs no warm-up to keep the loss finite.
        sgd: {lr: 0.001}
      graph_capture: true
    sizes:
      debug: &thin-resnet {batch_size: 4, image_size: 32, classes: 8, model: torchvision/resnet50,
                           model_options: {width_per_group: 4, zero_init_residual: true}}
      small: {batch_size: 128}
      standard: {batch_size: 256}
    memory_gib: {small: 8, standard: 15}

  resnet50-noio:
    <<: *resnet50
    description: ResNet-50 trained on batches that stay on the device. Its gap to resnet50 is the cost of loading.
    differences: Images are 224 pixels wide, as in resnet50; milabench's are 244.
    tags: [vision, classification, convnet, resnet, noio, monogpu]
    weight: 0
    dataset: null

  resnet152-ddp-gpus:
    description: ResNet-152 trained on JPEGs, data-parallel over all devices.
    differences: *files
    tags: [vision, classification, convnet, resnet, multigpu]
    layout: all-devices
    min_devices: 2
    requires: bf16
    unit: images/s
    weight: 0
    dataset: jpegs
    args: {<<: *imagenet, model: torchvision/resnet152, precision: bf16}
    sizes:
      debug: *thin-resnet
      small: {batch_size: 64}
      standard: {batch_size: 256}
    memory_gib: {small: 8, standard: 28}

  convnext_large-fp32: &convnext-32
    description: ConvNeXt-L trained on JPEGs in strict fp32.
    differences: *files
    tags: [vision, classification, convnet, precision-showcase, monogpu]
    unit: images/s
    weight: 0
    dataset: jpegs
    args: &convnext {<<: *imagenet, model: torchvision/convnext_large, precision: fp32}
    sizes:
      debug: &tiny-convnext {batch_size: 2, image_size: 32, classes: 8, model: torchvision/convnext_tiny}
      small: {batch_size: 16}
      standard: {batch_size: 128}
    memory_gib: {small: 9, standard: 52}

  convnext_large-tf32:
    <<: *convnext-32
    description: ConvNeXt-L trained on JPEGs with TF32 permitted.
    args: {<<: *convnext, precision: tf32}

  convnext_large-fp16: &convnext-16
    <<: *convnext-32
    description: ConvNeXt-L trained on JPEGs in mixed fp16.
    differences: >-
      The JPEGs are 500 x 375 and compress like photographs, where milabench's are 384 x 384 noise.
      fp16 is fp16 on every vendor, where milabench uses bf16 outside CUDA.
    args: {<<: *convnext, precision: fp16}
    sizes:
      debug: *tiny-convnext
      small: {batch_size: 32}
      standard: {batch_size: 128}
    memory_gib: {small: 10, standard: 30}

  convnext_large-tf32-fp16:
    <<: *convnext-16
    description: ConvNeXt-L trained on JPEGs in mixed fp16, with TF32 permitted for the rest.
    weight: 3
    args: {<<: *convnext, precision: tf32-fp16}

  regnet_y_128gf:
    description: RegNetY-128GF, a convolutional network of 645 million parameters, trained on JPEGs.
    differences: >-
      timm's implementation in place of torchvision's, with the same layers and parameter count.
      The JPEGs are 500 x 375 and compress like photographs, where milabench's are 384 x 384 noise.
    tags: [vision, classification, convnet, resnet, timm, monogpu]
    unit: images/s
    weight: 2
    dataset: jpegs
    args: {<<: *imagenet, model: timm/regnety_1280}
    sizes:
      debug: {batch_size: 4, image_size: 32, classes: 8, model: timm/regnety_002}
      small: {batch_size: 8}
      standard: {batch_size: 64}
    memory_gib: {small: 11, standard: 30}

  focalnet:
    description: FocalNet-B with large receptive fields, trained on JPEGs.
    differences: >-
      timm's model in orch's training loop, not timm's training script, so the only augmentation is a crop
      and a flip. It runs in mixed bf16, as recent milabench does.
    tags: [vision, classification, convnet, timm, monogpu]
    requires: bf16
    unit: images/s
    weight: 2
    dataset: jpegs
    args:
      <<: *imagenet
      model: timm/focalnet_base_lrf
      precision: bf16
      sgd: {lr: 1.0e-5, momentum: 0.9, nesterov: true}
      graph_capture: true
    sizes:
      debug: {batch_size: 2, image_size: 32, classes: 8, model: timm/focalnet_tiny_lrf}
      small: {batch_size: 48}
      standard: {batch_size: 128}
    memory_gib: {small: 11, standard: 24}
