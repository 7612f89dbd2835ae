"""Start launches on nodes: this machine, ssh hosts, Slurm allocations and Kubernetes pods, in any runtime."""
