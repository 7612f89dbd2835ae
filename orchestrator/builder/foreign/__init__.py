"""Run workloads in third-party images, by mounting their code and the supervisor into them."""
