"""Read and write container images in engines, archives and registries."""
