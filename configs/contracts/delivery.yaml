# Is the delivered machine the one that was quoted?
#   orch run --like quoted.zip --outdir delivered
#   orch check delivered --contract delivery.yaml --baseline quoted.zip
# With no `benchmarks`, the terms cover all that have a result in the quoted run.
description: Acceptance at delivery, against the quoted run
min_baseline_pct: 95
max_device_spread_pct: 8
no_slowdown: true
no_ecc_errors: true
repeats: 3
