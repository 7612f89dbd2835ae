description: Graph neural networks on molecules
stack: torch

datasets:
  molecules:
    command: [python, molecules.py]
    sizes:
      debug: {count: 64}
      small: {count: 10000}
      standard: {count: 100000}

benchmarks:
  dimenet:
    description: DimeNet, with 6 blocks of width 64, learns a property of molecules from their distances and angles.
    differences: >-
      The molecules are generated, at the size of PCQM4Mv2's. Neighbours and triplets are found in plain torch,
      without torch-cluster or torch-sparse.
    host_bound: its batch of 16 molecules takes thousands of tiny kernels, whose shapes differ in every step
    tags: [graph, monogpu]
    unit: molecules/s
    weight: 1
    dataset: molecules
    args:
      network: dimenet
      model: {hidden_channels: 64, num_blocks: 6, num_bilinear: 8, num_spherical: 7, num_radial: 6}
      batch_size: 16
      precision: fp32
      learning_rate: 1.0e-4
    sizes:
      debug:
        model: {hidden_channels: 16, num_blocks: 1, num_bilinear: 2, num_spherical: 2, num_radial: 2}
        batch_size: 4
      small: {}
      standard: {}
    memory_gib: {small: 3, standard: 3}

  pna:
    description: Principal neighbourhood aggregation, 64 layers of width 64, on batches of 4096 molecules.
    differences: >-
      The molecules are generated, at the size of PCQM4Mv2's. Atoms are embedded, and each layer has batch
      normalization, without which the first layers get no gradient. Its weight is 0 because milabench's published
      table lacks it.
    tags: [graph, monogpu]
    unit: molecules/s
    weight: 0
    dataset: molecules
    args:
      network: pna
      model: {hidden_channels: 64, num_layers: 64}
      batch_size: 4096
      precision: fp32
      learning_rate: 1.0e-4
    sizes:
      debug: {model: {hidden_channels: 16, num_layers: 2}, batch_size: 8}
      small: {batch_size: 512}
      standard: {}
    memory_gib: {small: 6, standard: 33}

  recursiongfn:
    description: >-
      A GFlowNet samples 128 molecules of up to 9 fragments with a 4-layer graph transformer, and trains on
      trajectory balance. The unit is a node of any state along those trajectories.
    differences: >-
      The reward comes from a seeded, frozen graph network in place of the downloaded sEH proxy. One action
      chooses a fragment and where it attaches. Sampling runs on the device, without RDKit or worker processes,
      and from the initial policy, so that the molecules do not grow as training goes on.
    host_bound: it samples small graphs a node at a time, and the host reads each round's choices
    tags: [graph, monogpu]
    unit: nodes/s
    weight: 1
    args:
      network: gflownet
      model: {width: 128, layers: 4}
      fragments: 72
      max_nodes: 9
      batch_size: 128
      precision: fp32
      learning_rate: 1.0e-4
    sizes:
      debug: {model: {width: 16, layers: 1}, fragments: 8, max_nodes: 4, batch_size: 4}
      small: {batch_size: 64}
      standard: {}
    memory_gib: {small: 2, standard: 3}
