"""Define the field types of users' YAML files, which accept each unambiguous way of writing a value."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from orchestrator.schema.yaml_scalars import argument

T = TypeVar("T")


class UserModel(BaseModel):
    """A part of a user's file. An unknown key is a mistake, and a key with no value is left at its default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        tidy = {}
        for key, value in data.items():
            known = str(key).lower()
            if known not in cls.model_fields or (known != key and (known in data or known in tidy)):
                tidy[key] = value
            elif value is not None:
                tidy[known] = value
        return tidy


def _as_written(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else getattr(value, "text", value)


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""A validator that ignores the case of a fixed word, so that `Per-Device` is `per-device`."""

OneOrMore = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
"""A list, which the user may also write as its only item."""

Word = Annotated[str, BeforeValidator(_as_written)]
"""A string that stays as it was written, even if it looks like a number."""

Arguments = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else argument(value))]
"""The arguments for a workload's program, whose values may be of any type."""


Layout = Literal["per-device", "all-devices", "multi-node"]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=80)]
Amount = Annotated[float, Field(ge=0)]
Seconds = Annotated[float, Field(gt=0)]
