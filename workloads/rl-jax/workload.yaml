description: >-
  Reinforcement learning in JAX, with the simulator on the device. Products run at JAX's default precision, which
  permits TF32.
stack: jax

benchmarks:
  brax:
    description: brax's PPO trainer on the four-legged ant, with 8192 simulations on each device.
    differences: >-
      milabench divides 8192 environments among the devices, and here each device has 8192. As there, episodes
      end after 20 steps. The policy is not evaluated, and the two epochs that compile are not timed.
    tags: [rl, jax, gym, multigpu]
    layout: all-devices
    unit: steps/s
    weight: 1
    args:
      algorithm: brax
      environment: ant
      physics: generalized
      environments: 8192
      episode_steps: 20
      rollout_steps: 5
      rollouts: 4
      minibatches: 32
      epochs: 2
      updates_per_call: 1
      learning_rate: 3.0e-4
      discount: 0.97
      entropy_weight: 0.01
      reward_scale: 0.1
      optimize: true
    sizes:
      debug: {environment: inverted_pendulum, physics: spring, environments: 8, minibatches: 2, optimize: false}
      small: {environments: 2048}
      standard: {}
    memory_gib: {small: 3, standard: 5}

  dqn:
    description: Deep Q-learning on 128 games of MinAtar's Space Invaders, with replay batches of 65,536.
    differences: >-
      milabench's published figure comes from a step counter that was never reset, and from CartPole; its
      current game is this one. Here each step is counted once, and learning goes on from the first step.
    tags: [rl, jax, gym, monogpu]
    unit: steps/s
    weight: 1
    args:
      algorithm: dqn
      environment: SpaceInvaders-MinAtar
      environments: 128
      hidden: [120, 84]
      rollout_steps: 5
      replay_steps: 1024
      replay_batch: 65536
      exploration_steps: 2000
      target_updates: 25
      updates_per_call: 20
      learning_rate: 2.5e-4
      discount: 0.99
      optimize: true
    sizes:
      debug: {environment: CartPole-v1, environments: 8, replay_batch: 32, updates_per_call: 2, optimize: false}
      small: {replay_batch: 8192}
      standard: {}
    memory_gib: {small: 3, standard: 4}

  ppo:
    description: PPO on 128 of brax's one-legged hoppers, with an actor and a critic of two 256-wide layers.
    differences: >-
      milabench's published figure comes from a step counter that was never reset. Here each step is counted
      once. Rewards are scaled by a constant, where milabench scales them by a running deviation.
    tags: [rl, jax, gym, monogpu]
    unit: steps/s
    weight: 1
    args:
      algorithm: ppo
      environment: hopper
      physics: positional
      environments: 128
      episode_steps: 1000
      hidden: [256, 256]
      rollout_steps: 10
      minibatches: 32
      epochs: 4
      updates_per_call: 10
      learning_rate: 3.0e-4
      discount: 0.99
      trace_decay: 0.95
      clip_range: 0.2
      value_weight: 0.5
      entropy_weight: 0
      reward_scale: 0.1
      optimize: true
    sizes:
      debug:
        environment: inverted_pendulum
        physics: spring
        environments: 8
        hidden: [32]
        minibatches: 2
        updates_per_call: 1
        optimize: false
      small: {environments: 64}
      standard: {}
    memory_gib: {small: 2, standard: 2}
