description: The host's memory, and checkpoints and data sets on a file system that you name
stack: python
benchmarks:
  host-memory-bandwidth:
    description: Every CPU adds two arrays into a third, far larger than the caches. No accelerator is used.
    tags: [diagnostic, bandwidth, cpu, extended]
    layout: all-devices
    all_cores: true
    brief_seconds: 15
    unit: GB/s
    weight: 0
    args: {operation: memory}
    sizes:
      debug: {mib_per_cpu: 6, least_mib: 0}
      small: {mib_per_cpu: 96, least_mib: 1536}
      standard: {mib_per_cpu: 96, least_mib: 6144}
    memory_gib: {small: 0, standard: 0}

  checkpoint-write: &checkpoint
    description: >-
      Writes a checkpoint with a shard for each device, past the page cache, and counts each block once it is
      durable. At standard size it is as large as an 8B model with its optimizer. No accelerator is used.
    tags: [diagnostic, storage, io, extended]
    layout: all-devices
    brief_seconds: 30
    unit: GB/s
    weight: 0
    folders:
      storage: {scratch: true, skip_without: true}
    args: {operation: checkpoint-write}
    sizes:
      debug: {total_mib: 8, file_kib: 1024, block_kib: 256, workers_per_device: 1}
      small: {total_mib: 12288, file_kib: 1048576, block_kib: 16384, workers_per_device: 4}
      standard: {total_mib: 92160, file_kib: 1048576, block_kib: 16384, workers_per_device: 4}
    memory_gib: {small: 0, standard: 0}
  checkpoint-restore:
    <<: *checkpoint
    description: Reads such a checkpoint past the page cache, and checks every page. No accelerator is used.
    args: {operation: checkpoint-restore}
    likely: {standard: {startup_seconds: 90}}
  dataset-read:
    <<: *checkpoint
    description: >-
      Opens and reads files of 128 KiB in random order, past the page cache, and checks every page. Nothing is
      decoded, and no accelerator is used.
    args: {operation: dataset-read}
    sizes:
      debug: {total_mib: 2, file_kib: 128, files_per_step: 2, workers_per_device: 1}
      small: {total_mib: 2048, file_kib: 128, files_per_step: 32, workers_per_device: 8}
      standard: {total_mib: 16384, file_kib: 128, files_per_step: 32, workers_per_device: 8}
