"""Write docs/schemas from the models of the JSON that orch writes."""

from __future__ import annotations

import json
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.decisions.clauses import Acceptance
from orchestrator.decisions.comparison import Comparison
from orchestrator.decisions.verify import Verification
from orchestrator.harness.job import Job
from orchestrator.kit.manifest import Kit
from orchestrator.milabench.runs import MilabenchRun
from orchestrator.results.plan import Env, Plan
from orchestrator.results.result import LaunchResult
from orchestrator.results.summary import Summary

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "schemas"
MODELS: dict[str, type] = {
    "plan": Plan,
    "env": Env,
    "job": Job,
    "result": LaunchResult,
    "summary": Summary,
    "compare": Comparison,
    "check": Acceptance,
    "verify": Verification,
    "milabench": MilabenchRun,
    "kit": Kit,
}


def schemas() -> dict[str, str]:
    """The text of each, by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json.dumps(dialect | TypeAdapter(model).json_schema(), indent=1) + "\n"
        for name, model in MODELS.items()
    }


if __name__ == "__main__":
    for name, text in schemas().items():
        (FOLDER / name).write_text(text)
