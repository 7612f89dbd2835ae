"""The offline kit: one file with the images, the plan and orch itself, for a machine with no network."""
