"""Define a benchmark's `likely` entry: its expected duration, for the estimate that a run prints first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from orchestrator.schema.fields import Amount, Name, Seconds, UserModel
from orchestrator.schema.plan import LikelyTime


class LikelyDefinition(UserModel):
    """The likely length of a launch's parts. It changes no measurement, and only `cases` changes a limit."""

    startup_seconds: Seconds | None = None
    """For imports, building the model and the checks."""
    compile_seconds: Amount | None = None
    """For a benchmark that compiles even without `--compile`."""
    cases: Annotated[int, Field(ge=1)] | Name = 1
    """How many cases a launch measures, or the name of the argument that lists or counts them."""
    case_seconds: Seconds | Name | None = None
    """How long each case takes, or the name of the argument that says so. The default is the meter's usual time."""

    def planned(self, args: Mapping[str, Any]) -> LikelyTime:
        """Return the figures for a launch with these arguments. One that `--set` gave another type is passed over."""
        cases, seconds = self.cases, self.case_seconds
        if isinstance(cases, str):
            named = args.get(cases)
            cases = max(
                1, len(named) if isinstance(named, list | tuple) else named if type(named) is int else 1
            )
        if isinstance(seconds, str):
            seconds = given if isinstance(given := args.get(seconds), int | float) and given > 0 else None
        return LikelyTime(
            startup_seconds=self.startup_seconds,
            compile_seconds=self.compile_seconds,
            cases=cases,
            case_seconds=seconds,
        )

    @property
    def arguments(self) -> list[str]:
        """Return the names of the arguments that it refers to."""
        return [value for value in (self.cases, self.case_seconds) if isinstance(value, str)]
