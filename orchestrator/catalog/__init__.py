"""Read workloads and suites into frozen, validated models, and select benchmarks from them."""
