"""Workloads and suites as frozen, validated models, and the selection of benchmarks from them."""
