description: Data loading alone, to score a machine's CPUs and the storage under --base
stack: python

datasets:
  jpegs:
    command: [python, -m, orchestrator.harness.datasets.jpegs]
    sizes:
      debug: {count: 32, classes: 8, width: 64, height: 48}
      small: {count: 2000, classes: 1000, width: 500, height: 375}
      standard: {count: 8000, classes: 1000, width: 500, height: 375}
  counts:
    command: [python, sparse.py]
    sizes:
      debug: {rows: 256, columns: 2000, mean_entries: 100}
      small: {rows: 32768, columns: 60000, mean_entries: 2000}
      standard: {rows: 131072, columns: 60000, mean_entries: 2000}

benchmarks:
  dataloader-jpeg:
    description: >-
      A worker on each core reads JPEG files from storage, then decodes, crops, resizes and flips them into
      batches, as for ImageNet training. No accelerator is used.
    tags: [data, io, cpu]
    layout: all-devices
    unit: images/s
    weight: 0
    dataset: jpegs
    args: {source: jpegs, batch_size: 64, image_size: 224, workers: null, evict: true}
    sizes:
      debug: {batch_size: 4, image_size: 32, workers: 2}
      small: {}
      standard: {}
    memory_gib: {small: 0, standard: 0}

  dataloader-sparse:
    description: >-
      A worker on each core gathers random rows of a memory-mapped sparse matrix into batches, as for
      single-cell training. Rows come from storage, not from the page cache. No accelerator is used.
    tags: [data, io, cpu]
    layout: all-devices
    unit: rows/s
    weight: 0
    dataset: counts
    args: {source: sparse, batch_size: 64, workers: null, evict: true}
    sizes:
      debug: {batch_size: 8, workers: 2}
      small: {}
      standard: {}
    memory_gib: {small: 0, standard: 0}
