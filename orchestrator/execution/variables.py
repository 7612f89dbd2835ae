"""Keep the values of `--env` out of a run's folder, and save them elsewhere for `--resume`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from orchestrator import safe_read
from orchestrator.catalog.secret_args import has_secret
from orchestrator.errors import InputError
from orchestrator.files import value_sha256, write_atomically
from orchestrator.harness.redaction import HIDDEN, is_secret, is_tuning, redact, spellings
from orchestrator.paths import Workspace
from orchestrator.schema.plan import Plan


def hidden_among(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables whose values may not be stored: all but known tuning variables that hold no secret."""
    hidden = {
        name: value for name, value in variables.items() if not is_tuning(name, value) or has_secret(value)
    }
    known = spellings(hidden)
    return hidden | {name: value for name, value in variables.items() if redact(value, known) != value}


def refuse_hidden_value(what: str, values: Mapping[str, object], secrets: Mapping[str, str]) -> None:
    """Raise InputError if one of these values, which a run would store, holds a hidden variable's."""
    if redact(text := json.dumps(list(values.values()), ensure_ascii=False), spellings(secrets)) != text:
        raise InputError(
            f"{what} holds a secret or a hidden variable's value, and would be stored with the run.",
            "Hand a secret to a workload with --env NAME, and to a registry with `docker login`. "
            "Give a variable that is no secret with --public-env.",
        )


def save_secrets(secrets: Mapping[str, str], run_id: str, workspace: Workspace) -> None:
    """Write a run's hidden values under `--base`, where only their owner can read them."""
    workspace.secrets.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(_file(run_id, workspace), json.dumps(dict(secrets)), mode=0o600)


def forget_secrets(run_id: str, workspace: Workspace) -> None:
    """Remove the saved values of a run that has nothing left to resume."""
    _file(run_id, workspace).unlink(missing_ok=True)


def secrets_to_resume(plan: Plan, given: Mapping[str, str], workspace: Workspace) -> dict[str, str]:
    """Return a run's hidden values: those that are given again, or else those that were saved.

    A token may be replaced, since it may have expired. Any other change could alter what is measured.
    """
    stored = {name: value for name, value in plan.request.env.items() if HIDDEN not in value}
    known = stored | (safe_read.read_object(_file(plan.run_id, workspace)) or {})
    if changed := [
        name
        for name, value in given.items()
        if name not in plan.request.env or (known.get(name, value) != value and not is_secret(name, value))
    ]:
        raise InputError(f"The run did not set {', '.join(changed)} so.", "Leave it out, or start a new run.")
    known |= given
    if lacking := [name for name in plan.request.env if name not in known]:
        raise InputError(
            f"The run's folder doesn't hold the values of {', '.join(lacking)}, and nor does {workspace.secrets}.",
            "Give each with --env, or give the --base that the run had.",
        )
    return {name: known[name] for name, shown in plan.request.shown_env.items() if shown == HIDDEN}


def _file(run_id: str, workspace: Workspace) -> Path:
    return workspace.secrets / f"{value_sha256(run_id)[:32]}.json"  # the id may be a stranger's text
