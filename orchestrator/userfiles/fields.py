"""Model fields that take a value in any of the unambiguous ways that people write it."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

T = TypeVar("T")


class UserModel(BaseModel):
    """A part of a user's file. An unknown key is a mistake, and a key with no value is left at its default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_values(cls, data: Any) -> Any:
        if data is None:
            return {}
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        return data


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""For fixed words: `Per-Device` is `per-device`."""

OneOrMore = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
"""A list, or its only item."""

Word = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]
"""One argument of a command."""

Arguments = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
