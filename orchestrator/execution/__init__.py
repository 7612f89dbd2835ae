"""Plan a run, and start and watch its launches."""
