description: >-
  Self-supervised video pretraining with V-JEPA. PyAV's package, and so this image, holds FFmpeg and its codecs,
  some of them (x264, x265) under the GPL.
stack: torch

datasets:
  videos:
    command: [python, videos.py]
    sizes:
      debug: {count: 8, frames: 10, width: 96, height: 64}
      small: {count: 64, frames: 72, width: 640, height: 480}
      standard: {count: 256, frames: 72, width: 640, height: 480}

benchmarks:
  vjepa-single: &vjepa
    description: >-
      A ViT-H/16 encodes the unmasked tokens of 16-frame clips, and a predictor estimates the features that a
      moving-average encoder gives the masked ones. The small size is a ViT-B/16.
    differences: >-
      The videos are 256 MPEG-4 files that pan across generated pictures, where milabench has 1000 of noise.
      PyAV decodes them, not decord. Both kinds of mask go through a layer together. The learning rate and momentum are constant.
    tags: [video, transformer, self-supervised, monogpu]
    unit: clips/s
    weight: 1
    requires: bf16
    dataset: videos
    args:
      encoder: {width: 1280, layers: 32, heads: 16}
      predictor: {width: 384, layers: 12, heads: 16}
      masks: [{blocks: 8, area: 0.15}, {blocks: 2, area: 0.7}]
      batch_size: 24
      frames: 16
      frame_stride: 4
      image_size: 224
      target_momentum: 0.998
      precision: bf16
      learning_rate: 2.0e-4
    sizes:
      debug:
        encoder: {width: 24, layers: 2, heads: 2}
        predictor: {width: 12, layers: 1, heads: 2}
        batch_size: 2
        frames: 4
        frame_stride: 2
        image_size: 64
      small:
        encoder: {width: 768, layers: 12, heads: 12}
        predictor: {width: 384, layers: 12, heads: 12}
        batch_size: 8
      standard: {}
    memory_gib: {small: 11, standard: 50}

  vjepa-gpus:
    <<: *vjepa
    description: vjepa-single on all devices, with DDP.
    tags: [video, transformer, self-supervised, multigpu]
    layout: all-devices
    min_devices: 2
    memory_gib: {small: 12, standard: 55}
