"""A workload's image: the recipe that names it, and building, pulling or pushing it."""
