"""The kinds of value that a policy file holds, each refused with what is allowed."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        """The known keys are read all the same, so that one run shows every fault."""
        allowed = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(table, dict):
            raise ValueError(f"must be a table with the keys {', '.join(allowed)}")
        problems: list[Any] = [
            {"type": "value_error", "input": key, "ctx": {"error": cls.unknown(key, allowed)}}
            for key in table
            if key not in allowed
        ]
        try:
            section = read(table)
            if not problems:
                return section
        except ValidationError as error:
            problems += error.errors()
        raise ValidationError.from_exception_data(cls.__name__, problems)

    @classmethod
    def unknown(cls, key: str, allowed: Iterable[str]) -> str:
        return f"unknown key {key!r}; allowed: {', '.join(allowed)}"


def one_of(choices: Iterable[str]) -> Callable[[object], str]:
    """Reads one of these words in any letter case, and gives it as it is spelt here."""
    spellings = {choice.lower(): choice for choice in choices}

    def read(value: object) -> str:
        if isinstance(value, str) and (choice := spellings.get(value.strip().lower())):
            return choice
        raise ValueError(f"{value!r} is not allowed; use one of: {', '.join(spellings.values())}")

    return read


def number(least: float, most: float, *, whole: bool = False) -> Callable[[object], float]:
    def read(value: object) -> float:
        is_kind = type(value) is int or (type(value) is float and not whole)
        if is_kind and isinstance(value, int | float) and least <= value <= most:
            return value
        kind = "a whole number" if whole else "a number"
        allowed = f"{kind} from {least:g} to {most:g}, without quotes"
        raise ValueError(f"{value!r} is not allowed; use {allowed}")

    return read
