"""Name, build, pull and push workloads' container images."""
