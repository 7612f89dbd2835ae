from orchestrator.results.run import Run


def render(run: Run) -> str:
    return ""
