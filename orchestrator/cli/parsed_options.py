"""Turn the options that click has parsed into the values that a run takes."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from orchestrator.catalog.selection import Selection, load_selection
from orchestrator.cli.run_options import KUBERNETES
from orchestrator.errors import InputError
from orchestrator.execution.variables import hidden_among, refuse_hidden_value
from orchestrator.harness.redaction import HIDDEN, redact, spellings
from orchestrator.schema.environment import BuildOptions, traits
from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions

SUBMITTED = "ORCH_SECRET_"
"""`orch submit` hands a job each hidden value under its name with this prefix, so that it affects only launches."""


class RunOptions(NamedTuple):
    """What to run, how to measure it and where, in the order in which a run's source takes them."""

    select: SelectOptions
    measure: MeasureOptions
    where: ClusterOptions
    secrets: dict[str, str]
    """The values of the variables that `measure.env` hides."""


def options_from(given: Mapping[str, Any]) -> RunOptions:
    """Check the options that were typed, and sort them into their groups."""
    variables, public = (
        _variables("--env", given.get("env", ())),
        _variables("--public-env", given.get("public_env", ())),
    )
    if both := variables.keys() & public.keys():
        raise InputError(f"{', '.join(sorted(both))} is given with --env and with --public-env.", "Give one.")
    for name in ("base_image", "stack_image", "registry"):
        if re.search(r"@(?!sha\d+:)", given.get(name) or ""):
            raise InputError(
                f"--{name.replace('_', '-')} holds a user or a password, which would be stored with the run.",
                "Leave out all up to the @, and give it to the registry with `docker login`.",
            )
    for_pods = [flag for name, flag in KUBERNETES.items() if given.get(name)]
    if for_pods and not traits(given["runtime"]).in_pods:
        raise InputError(f"{for_pods[0]} is for Kubernetes.", "Add --runtime kubernetes.")
    secrets, build = hidden_among(variables), BuildOptions(**given)
    refuse_hidden_value("An image's or a registry's name", build.model_dump(), secrets)
    stored = {"env": variables | dict.fromkeys(secrets, HIDDEN) | public, "public_env": tuple(public)}
    return RunOptions(
        SelectOptions(**{**given, "select": given.get("select", ()) + given.get("examples", ())}),
        MeasureOptions(**{**given, **stored}),
        ClusterOptions(**given, build=build),
        secrets,
    )


def selection_from(given: Mapping[str, Any]) -> Selection:
    """Return the benchmarks that `--config`, `--select`, `--exclude` and `--workloads` pick."""
    return load_selection(SelectOptions(**given))


def one_device(given: Mapping[str, Any]) -> ClusterOptions:
    """Return the options of a command that uses one device of this machine."""
    devices = (given["device"],) if given["device"] else ()
    return ClusterOptions(**given, devices=devices, build=BuildOptions(**given))


def command_line(secrets: Mapping[str, str]) -> Iterator[str]:
    """Yield the words that the user typed, without hidden values."""
    known = spellings(secrets)
    yield "orch"
    for before, word in pairwise(sys.argv):
        option, name, value = re.fullmatch(r"(?s)(--env=)?([^=]*)(?:=(.*))?", word).groups()  # type: ignore[union-attr]
        is_assigned = (option or before == "--env") and value is not None
        is_hidden = is_assigned and (name in secrets or hidden_among({name: value}))
        yield f"{option or ''}{name}={HIDDEN}" if is_hidden else redact(word, known)


def _variables(option: str, assignments: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for position, assignment in enumerate(assignments, start=1):
        name, equals, typed = assignment.partition("=")
        value = typed if equals else os.environ.get(SUBMITTED + name, os.environ.get(name))
        if value is None or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            # `--env $TOKEN` puts a value where the name belongs.
            which = name if re.fullmatch(r"[A-Z][A-Z_]{,30}\d?", name) else f"number {position}"
            raise InputError(
                f"{option} {which}: this is neither NAME=VALUE nor the name of a variable that is set."
            )
        found[name] = value
    return found
