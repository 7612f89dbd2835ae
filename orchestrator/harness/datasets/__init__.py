"""Generated data: recipes that `orch prepare` runs, and the loaders that read what they wrote."""
