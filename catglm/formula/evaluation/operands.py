"""The types of the row vectors that an operation receives and returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from catglm.data.columns import (
    convert_dates,
    is_boolean,
    is_categorical,
    is_integer,
    is_numeric,
    to_floats,
)
from catglm.data.levels import to_python_value
from catglm.formula import backend

type Columns = dict[str, pd.Series]  # by suffix; a single column has the suffix ''

COLUMN_TYPES = ("boolean", "integer", "float", "text", "datetime", "other")
MAX_EXACT_INTEGER = 2**53
# By float32 exponent: the largest power of ten whose inverse is at least the float's spacing.
_DECIMAL_SCALES = 10.0 ** np.clip(np.floor((150 - np.arange(256)) * np.log10(2)), 0, 22)


@dataclass(frozen=True, eq=False)
class Operand:
    """Normalized `values` with a RangeIndex. `is_array` if the code produced a numpy array."""

    values: pd.Series
    is_array: bool = False

    @cached_property
    def missing(self) -> np.ndarray:
        return self.values.isna().to_numpy()

    @cached_property
    def special_rows(self) -> list[int]:
        """The first missing row, and the rows of the minimum and the maximum of numbers."""
        rows = [int(self.missing.argmax())] if self.missing.any() else []
        if self.kind not in "biuf" or self.missing.all():
            return rows
        present = np.flatnonzero(~self.missing) if rows else range(len(self.values))
        values = np.asarray(self.values.array)
        values = values[present] if rows else values
        return [*rows, int(present[values.argmin()]), int(present[values.argmax()])]

    @property
    def kind(self) -> str:
        return self.values.dtype.kind

    def copy_values(self) -> Any:
        """A copy that the code may modify; pandas copies a Series only on writing."""
        return self.values.to_numpy(copy=True) if self.is_array else self.values.copy(deep=False)

    def take_rows(self, rows: np.ndarray) -> Operand:
        values = _to_series(self.values.array.take(rows))
        return Operand(normalize_values(values) if self.kind in "bi" else values, self.is_array)

    def cast_numbers(self, dtype: Any, kinds: str = "biu") -> Operand:
        """With values of the numpy `kinds` as `dtype`."""
        return replace(self, values=self.values.astype(dtype)) if self.kind in kinds else self


@dataclass(frozen=True, eq=False)
class Operation:
    """A function of named operands of equal length."""

    function: Callable[[Mapping[str, Any]], Any]
    operands: dict[str, Operand]

    @property
    def row_count(self) -> int:
        return len(next(iter(self.operands.values())).values)

    @cached_property
    def missing(self) -> np.ndarray:
        return np.logical_or.reduce([operand.missing for operand in self.operands.values()])

    @property
    def special_rows(self) -> list[int]:
        return [row for operand in self.operands.values() for row in operand.special_rows]

    def take_rows(self, rows: Any) -> Operation:
        return self.map_operands(lambda operand: operand.take_rows(np.asarray(rows, dtype=np.intp)))

    def map_operands(self, convert: Callable[[Operand], Operand]) -> Operation:
        return replace(self, operands={k: convert(v) for k, v in self.operands.items()})

    def cast_numbers(self, dtype: Any, kinds: str = "biu") -> Operation:
        return self.map_operands(lambda operand: operand.cast_numbers(dtype, kinds))

    def replace_operand(self, name: str, values: Any) -> Operation:
        operand = replace(self.operands[name], values=pd.Series(values))
        return replace(self, operands=self.operands | {name: operand})

    def compute_value(self) -> Any:
        return self.function({k: operand.copy_values() for k, operand in self.operands.items()})

    def compute_with_missing(self) -> Columns | None:
        """The result of code that expects NaN, and not ``pd.NA``, in numbers."""
        masked = [v for v in self.operands.values() if v.kind in "iu" and v.missing.any()]
        operation = self.map_operands(lambda v: v.cast_numbers(float) if v in masked else v)
        try:
            value = operation.compute_value()
        except TypeError, ValueError:
            value = operation.cast_numbers(float).compute_value()
        columns = to_columns(value, self.row_count)
        if columns is None or not any(v.kind in "iu" for v in self.operands.values()):
            return columns
        return {suffix: _restore_integers(values) for suffix, values in columns.items()}


def normalize_values(values: pd.Series) -> pd.Series:
    """Booleans, int64 and float64; the first two are nullable only if a value is missing."""
    if values.dtype in (bool, np.int64, np.float64):
        return values
    if values.dtype == object and isinstance(next(iter(values.array), None), str):
        return values  # neither numbers nor dates, without a pass over the values
    if not is_numeric(values):
        return convert_dates(values)
    if is_boolean(values):
        return values.astype("boolean" if values.hasnans else bool)
    if is_integer(values):
        is_narrow = values.dtype.kind == "i" or not (values.dropna().abs() >= 2**63).any()
        return values.astype("Int64" if values.hasnans else np.int64) if is_narrow else values
    if values.dtype.kind == "f" and values.dtype.itemsize == 4:
        return _to_series(_widen_float32(values.to_numpy(np.float32, na_value=np.nan)))
    return _to_series(to_floats(values, ""))


def _widen_float32(values: np.ndarray) -> np.ndarray:
    """The float64 of each value's short decimal form, if it has one: 0.08, not 0.0799999982."""
    scales = _DECIMAL_SCALES.take((values.view(np.uint32) >> 23).astype(np.uint8))
    decimals = np.rint(values * scales) / scales
    return np.where(decimals.astype(np.float32) == values, decimals, values)


def get_column_type(values: pd.Series) -> str:
    """The entry of `COLUMN_TYPES` for normalized `values`."""
    if not is_categorical(values) and types.infer_dtype(values) == "string":
        return "text"
    kinds = {"b": "boolean", "i": "integer", "u": "integer", "f": "float", "M": "datetime"}
    return kinds.get(values.dtype.kind, "other")


def cast_column(values: pd.Series, column_type: str, name: str) -> pd.Series:
    """Normalized `values` of new rows in the fitted `column_type`, where that loses nothing."""
    if column_type == "other" or column_type == get_column_type(values):
        return values
    if column_type == "text":
        labels = values.astype(object).map(lambda v: str(to_python_value(v)), na_action="ignore")
        return labels.astype("str")
    if column_type == "datetime":
        return pd.to_datetime(values.astype(object), format="ISO8601")
    floats = _to_series(to_floats(values, name))
    if column_type == "boolean" and floats.dropna().isin((0, 1)).all():
        return normalize_values(floats.astype("boolean"))
    return floats if column_type == "float" else _restore_integers(floats)


def _restore_integers(values: pd.Series) -> pd.Series:
    if values.dtype != float or (values % 1 > 0).any() or values.abs().max() > MAX_EXACT_INTEGER:
        return values
    return normalize_values(values.astype("Int64"))


def to_columns(value: Any, row_count: int) -> Columns | None:
    """`value` as normalized columns, or None if it does not have one entry for each row."""
    value = backend.unwrap_value(value)
    parts = {f"[{k}]": v for k, v in value.items()} if isinstance(value, dict) else {"": value}
    if not parts or not all(_is_vector(part, row_count) for part in parts.values()):
        return None
    return {suffix: normalize_values(_align_rows(part)) for suffix, part in parts.items()}


def _is_vector(value: Any, row_count: int) -> bool:
    if isinstance(value, list):
        return len(value) == row_count and all(map(types.is_hashable, value[:1]))
    return types.is_array_like(value) and getattr(value, "shape", None) == (row_count,)


def _align_rows(part: Any) -> pd.Series:
    """Undo a sort or a groupby, which leave the row labels in the last level of the index."""
    if not isinstance(part, pd.Series):
        return _to_series(part)
    labels, expected = part.index.get_level_values(-1), pd.RangeIndex(len(part))
    if labels.dtype.kind == "i" and not labels.equals(expected):
        order = labels.argsort()
        part = part.iloc[order] if labels[order].equals(expected) else part
    return _to_series(part.array)


def _to_series(values: Any) -> pd.Series:
    """Without inferring a dtype for objects, which would copy them."""
    is_object = types.is_object_dtype(getattr(values, "dtype", None))
    return pd.Series(values, dtype=object if is_object else None, copy=False)


def mask_rows(columns: Columns, missing: np.ndarray) -> Columns:
    """`columns`, missing in the masked rows."""
    if not missing.any():
        return columns
    return {suffix: _to_nullable(values).mask(missing) for suffix, values in columns.items()}


def expand_rows(columns: Columns, missing: np.ndarray) -> Columns:
    """`columns` of the rows that are not `missing`, on all rows."""
    if not missing.any():
        return columns
    indices = np.where(missing, -1, np.cumsum(~missing) - 1)
    return {
        suffix: _to_series(_to_nullable(values).array.take(indices, allow_fill=True))
        for suffix, values in columns.items()
    }


def _to_nullable(values: pd.Series) -> pd.Series:
    dtype = {"b": "boolean", "i": "Int64", "u": "UInt64"}.get(values.dtype.kind)
    return values if dtype is None else values.astype(dtype)


def find_matches(left: pd.Series, right: pd.Series) -> np.ndarray:
    """Where two columns are equal but for rounding, or both missing."""
    if is_numeric(left) and is_numeric(right):
        first, second = to_floats(left, ""), to_floats(right, "")
        tolerance = 1e-12 * np.abs(second[np.isfinite(second)]).max(initial=0)
        return np.isclose(first, second, 1e-7, tolerance, equal_nan=True)
    first, second = (v.astype(object).to_numpy(na_value=None) for v in (left, right))
    return first == second


def are_equal(left: Columns | None, right: Columns | None) -> bool:
    if left is None or right is None or left.keys() != right.keys():
        return False
    return all(find_matches(left[suffix], right[suffix]).all() for suffix in left)


def select_rows(columns: Columns, rows: Any) -> Columns:
    return {suffix: _to_series(values.array.take(rows)) for suffix, values in columns.items()}
