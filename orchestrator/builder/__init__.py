"""Build what a launch runs in (images, SIF files and virtual environments) from hashed locks."""
