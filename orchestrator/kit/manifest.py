"""Define kit.json, which says what a kit holds and what it asks of whoever runs it."""

from __future__ import annotations

from pydantic import Field, ValidationError

from orchestrator import safe_read
from orchestrator.errors import InputError
from orchestrator.schema.base import FORMAT, Document, Record
from orchestrator.schema.environment import Environment, Target
from orchestrator.schema.experiment import Experiment

# The names in a kit. start.sh knows the first two.
PYTHON = "python.tar.gz"
WHEELS = "wheels"
IMAGES = "images.tar.zst"
WEIGHTS = "weights"
FILES = "files"
"""The folder that stays under `--base` once the kit is loaded. The names below are inside it."""
MANIFEST = "kit.json"
WORKLOADS = "workloads"
CONTRACT = "contract.yaml"
BASELINE = "baseline.tar.gz"


class Orch(Record):
    """The orch that made the kit, and that it carries."""

    version: str
    commit: str | None = None
    sha256: str
    """The hash of its code, workloads, stacks and suites."""
    pythons: tuple[str, ...]
    """The releases of Python that there are wheels for."""
    carries_python: bool


class Kit(Document):
    created_unix_seconds: float
    orch: Orch
    target: Target
    plan: Experiment
    rehearsal: Experiment
    environments: dict[str, Environment]
    """The images, by workload."""
    named_images: dict[str, str] = Field(default_factory=dict)
    """The identities that stand for `--base-image` and `--stack-image` in the images' hashes."""
    images_bytes: int
    """The size of the images before compression."""
    weights: dict[str, str] = Field(default_factory=dict)
    """The repository and hash of each benchmark's weights, as in a run's env.json."""


def parse_manifest(content: bytes, kit_name: str) -> Kit:
    """Parse kit.json, or raise InputError if it is damaged or of a later format."""
    found = (safe_read.parse_object(content) or {}).get("format")
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"{kit_name} has format {found}, and this orch reads format {FORMAT}.",
            f"Upgrade orch, or use the one that the kit carries: `sh {kit_name} help`.",
        )
    try:
        return Kit.model_validate_json(content)
    except ValidationError as error:
        raise InputError(f"The {MANIFEST} of {kit_name} is damaged.", "Ask for the kit again.") from error
