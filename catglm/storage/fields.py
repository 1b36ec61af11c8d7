"""Checked access to the fields of a parsed file."""

from collections.abc import Collection
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any, Union, get_args, get_origin

import numpy as np

from catglm.errors import CatglmError, format_values

_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "an integer",
}


@dataclass(frozen=True)
class Field:
    """A JSON value and its path in the file, which error messages name."""

    value: Any
    path: str = ""

    def __getitem__(self, key: str) -> Field:
        field = Field(self._require_type(dict).get(key), f"{self.path}.{key}".lstrip("."))
        field.require(key in self.value, "is missing")
        return field

    @property
    def is_null(self) -> bool:
        return self.value is None

    def require(self, condition: Any, message: str) -> None:
        if not condition:
            raise CatglmError(f"{self.path} {message}")

    def read_list(self, length: int | None = None) -> list[Field]:
        values = self._require_type(list)
        self.require(length in (None, len(values)), f"has {len(values):,} entries, not {length}")
        return [Field(value, f"{self.path}[{i}]") for i, value in enumerate(values)]

    def read_object(self) -> dict[str, Field]:
        return {key: self[key] for key in self._require_type(dict)}

    def read_string(self) -> str:
        return self._require_type(str)

    def read_optional_string(self) -> str | None:
        return None if self.is_null else self.read_string()

    def read_strings(self) -> tuple[str, ...]:
        return tuple(entry.read_string() for entry in self.read_list())

    def read_choice(self, choices: Collection[str]) -> str:
        self.require(
            self.read_string() in choices, f"is {self.value!r}, not {format_values(choices, 20)}"
        )
        return self.value

    def read_boolean(self) -> bool:
        return self._require_type(bool)

    def read_count(self) -> int:
        self.require(self._require_type(int) >= 0, "is negative")
        return self.value

    def read_index(self, length: int) -> int:
        self.require(self.read_count() < length, f"is {self.value}, but must be below {length}")
        return self.value

    def read_indices(self, length: int) -> tuple[int, ...]:
        indices = tuple(entry.read_index(length) for entry in self.read_list())
        self.require(len(set(indices)) == len(indices), "repeats an index")
        return indices

    def read_number(self) -> float:
        """A number, or "nan", "inf" or "-inf", which JSON cannot represent as numbers."""
        if self.value in ("nan", "inf", "-inf"):
            return float(self.value)
        self.require(type(self.value) in (int, float), "must be a number")
        return self.value

    def read_vector(self, length: int) -> np.ndarray:
        values = self._require_type(list)
        self.require(len(values) == length, f"has {len(values):,} entries, not {length:,}")
        self.require(set(map(type, values)) <= {int, float}, "must hold numbers only")
        vector = np.array(values, dtype=float)
        self.require(np.isfinite(vector).all(), "must hold finite numbers")
        return vector

    def read_as(self, annotation: Any) -> Any:
        """The inverse of `write_dataclass`. A missing key takes its field's default, if any."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Union:  # T | None
            return None if self.is_null else self.read_as(arguments[0])
        if origin is dict:
            return {key: item.read_as(arguments[1]) for key, item in self.read_object().items()}
        if origin in (list, tuple):
            return origin(item.read_as(arguments[0]) for item in self.read_list())
        if isinstance(annotation, type) and is_dataclass(annotation):
            keys = self.read_object()
            required = [
                f
                for f in fields(annotation)
                if f.name in keys or f.default is f.default_factory is MISSING
            ]
            return annotation(**{f.name: self[f.name].read_as(f.type) for f in required})
        if annotation is float:
            return self.read_number()
        return self.read_count() if annotation is int else self._require_type(annotation)

    def _require_type(self, expected_type: type) -> Any:
        self.require(type(self.value) is expected_type, f"must be {_TYPE_NAMES[expected_type]}")
        return self.value


def write_number(value: Any) -> float | str:
    """What `Field.read_number` reads."""
    return np.asarray(value).item() if np.isfinite(value) else str(float(value))


def write_dataclass(value: Any) -> Any:
    """A dataclass of numbers, strings, lists, dicts and dataclasses, as JSON."""
    value = (
        {f.name: getattr(value, f.name) for f in fields(value)} if is_dataclass(value) else value
    )
    if isinstance(value, dict):
        return {key: write_dataclass(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [write_dataclass(item) for item in value]
    return value if value is None or isinstance(value, str) else write_number(value)
