description: A FlashCart interatomic potential on diamond
stack: torch

benchmarks:
  atomistic-inference:
    description: >-
      Energy and forces of a 1000-atom diamond cell (158,000 edges) from the 1.1M-parameter equivariant potential,
      in float32. The argument `backend` may be set to triton.
    tags: [science, atomistic, inference, monogpu]
    unit: atoms/s
    weight: 0
    args: {phase: inference, model: 1.1M, cells: 5, backend: pytorch}
    sizes:
      debug: {model: tiny, cells: 1}
      small: {model: 69k}
      standard: {}
    memory_gib: {small: 7, standard: 28}

  atomistic-training:
    description: >-
      The energy and force loss of a 512-atom diamond cell and its gradients, which take second derivatives, with
      the same potential. No optimizer step is taken.
    tags: [science, atomistic, monogpu]
    unit: atoms/s
    weight: 0
    args: {phase: training, model: 1.1M, cells: 4, backend: pytorch}
    sizes:
      debug: {model: tiny, cells: 1}
      small: {model: 69k}
      standard: {}
    memory_gib: {small: 6, standard: 26}
