description: >-
  Reinforcement learning on emulated Atari 2600 games. The emulator, ale-py, is licensed under GPL-2.0-only.
  Its package, and so this image and any kit that holds it, contains game ROMs: check your right to pass them on.
stack: torch

benchmarks:
  torchatari:
    description: >-
      PPO on 128 games of Breakout, with a network of three convolutions. The emulators run on the CPU, so the
      rate depends on the cores per device. A step is one action, which lasts four frames.
    differences: >-
      The emulator is ale-py's vector environment, not envpool. ale-py is licensed under GPL-2.0-only, and the
      image holds the game ROMs that come with it.
    host_bound: its emulators run on the CPU
    tags: [rl, gym, monogpu]
    unit: steps/s
    weight: 1
    args:
      game: breakout
      environments: 128
      rollout_steps: 128
      channels: 32
      hidden: 512
      minibatches: 16
      epochs: 4
      precision: fp32
      learning_rate: 2.5e-4
      discount: 0.99
      trace_decay: 0.95
      clip_range: 0.1
      value_weight: 0.5
      entropy_weight: 0.01
    sizes:
      debug: {environments: 2, rollout_steps: 8, channels: 4, hidden: 32, minibatches: 2, epochs: 2}
      small: {environments: 32, minibatches: 4}
      standard: {}
    memory_gib: {small: 3, standard: 4}
