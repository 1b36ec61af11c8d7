"""A column's values as integer codes with plain Python labels."""

import re
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from catglm import limits
from catglm.data.columns import (
    factorize_values,
    is_blank,
    is_categorical,
    is_numeric,
    normalize_label,
)
from catglm.engine.codes import downcast_codes
from catglm.engine.sample import iterate_chunks
from catglm.errors import DataError, LimitError, emit_warning, format_values, suggest_name

_NUMBER_PATTERN = re.compile(r"\s*[-+]?[$€£]?\s*[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[%€]?\s*")


class EncodedColumn(NamedTuple):
    """`codes` index `levels`; a missing value has the code -1."""

    codes: np.ndarray
    levels: list[Any]

    def reorder_levels(self, order: Sequence[int] | np.ndarray) -> EncodedColumn:
        """Select the levels with the indices `order`; the others become missing."""
        new_codes = np.full(len(self.levels) + 1, -1)
        new_codes[np.asarray(order, dtype=np.intp)] = np.arange(len(order))
        codes = look_up_codes(downcast_codes(new_codes, len(order)), self.codes)
        return EncodedColumn(codes, [self.levels[i] for i in order])

    def drop_unused_levels(self) -> EncodedColumn:
        return self.reorder_levels(np.flatnonzero(self.count_levels()))

    def merge_spellings(self) -> EncodedColumn:
        """Merge the levels that are canonically equivalent in Unicode."""
        texts = [level for level in self.levels if isinstance(level, str) and not level.isascii()]
        if len(set(map(normalize_label, texts))) == len(texts):
            return self
        new_codes, levels = pd.factorize(pd.Series(map(normalize_label, self.levels), dtype=object))
        table = downcast_codes(np.append(new_codes, -1), len(levels))
        return EncodedColumn(look_up_codes(table, self.codes), levels.tolist())

    def count_levels(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each level's row count, or its sum of `weights`. No code may be missing."""
        counts = np.zeros(len(self.levels), dtype=int if weights is None else float)
        for rows in iterate_chunks(len(self.codes)):
            chunk_weights = None if weights is None else weights[rows]
            counts += np.bincount(self.codes[rows], chunk_weights, len(counts))
        return counts


def look_up_codes(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return ``table[codes]``, in chunks because numpy casts narrow indices to int64."""
    result = np.empty(len(codes), dtype=table.dtype)
    for rows in iterate_chunks(len(codes)):
        result[rows] = table.take(codes[rows])
    return result


def to_python_value(value: Any) -> Any:
    """Unwrap a numpy scalar; integral floats become ints, so that 1.0 prints as 1."""
    if isinstance(value, (np.number, np.bool_, np.str_)):
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def encode_levels(values: pd.Series, name: str) -> EncodedColumn:
    """Codes in category order, or else sorted. Blank strings are missing."""
    if is_categorical(values):
        codes, uniques = values.array.codes, values.array.categories
    else:
        codes, uniques = factorize_values(values, name)
    if len(uniques) > limits.LEVELS:
        raise LimitError(
            f"{name!r} has {len(uniques):,} levels, and the limit is {limits.LEVELS:,}. "
            "If it is a number, leave out C(); if it is an identifier, leave it out."
        )
    labels = uniques.tolist()
    if uniques.dtype.kind == "f" and uniques.dtype.itemsize == 4:
        # Stata's float 0.1 is the level 0.1, not 0.10000000149.
        labels = [
            label if label.is_integer() else float(str(np.float32(label))) for label in labels
        ]
    levels = [to_python_value(label) for label in labels]
    order = [i for i, level in enumerate(levels) if not is_blank(level)]
    if not is_categorical(values):
        try:
            order.sort(key=lambda i: normalize_label(levels[i]))
        except TypeError:
            order.sort(key=lambda i: str(levels[i]))
    return EncodedColumn(codes, levels).reorder_levels(order)


def find_level_indices(values: Iterable[Any], levels: Sequence[Any]) -> list[int]:
    """Return each value's index in `levels`, or -1. The string '1' matches the level 1."""
    index: dict[Any, int] = {_format_key(level): i for i, level in enumerate(levels)}
    index.update((level, i) for i, level in enumerate(levels))
    keys = [to_python_value(value) if is_hashable(value) else str(value) for value in values]
    return [index[key] if key in index else index.get(_format_key(key), -1) for key in keys]


def _format_key(level: Any) -> str:
    """Equal for equivalent Unicode, and for a date and its midnight."""
    return normalize_label(str(level)).removesuffix(" 00:00:00")


def require_level_indices(values: Iterable[Any], levels: Sequence[Any], option: str) -> list[int]:
    """As `find_level_indices`, but raise an error that names `option` for an unknown level."""
    values = list(values)
    result = find_level_indices(values, levels)
    if -1 in result:
        unknown = values[result.index(-1)]
        raise DataError(
            f"{option} names {unknown!r}, which is not a level in the rows used. "
            f"{suggest_name(unknown, levels)}"
        )
    return result


def find_level_order(levels: Sequence[Any], listed: Sequence[Any], name: str) -> np.ndarray:
    """Return the permutation that sorts `levels` into the order of `listed`."""
    ranks = find_level_indices(levels, [to_python_value(level) for level in listed])
    if -1 in ranks or len(set(map(str, listed))) < len(listed):
        absent = [level for level, rank in zip(levels, ranks, strict=True) if rank < 0]
        reason = f"lack {format_values(absent)}" if absent else "repeat a level"
        raise DataError(f"The levels listed for {name!r} {reason}. List each level once.")
    return np.argsort(ranks, kind="stable")


def find_nearest_level(value: Any, levels: Sequence[Any], order: Sequence[Any]) -> int:
    """The index of the level nearest to `value`, or -1. Of two, it is the one that comes first.

    The distance is the number of steps in `order` if that lists `value`, else the difference.
    """
    position, *positions = find_level_indices([value, *levels], order)
    if position >= 0:
        return int(np.argmin(np.abs(np.subtract(positions, position))))
    try:
        origin, *points = map(_to_coordinate, [value, *levels])
        distances = [abs(point - origin) for point in points]
    except TypeError, ValueError:
        return -1
    return distances.index(min(distances))


def _to_coordinate(level: Any) -> Any:
    if isinstance(level, pd.Period):
        return level.start_time
    level = level.mid if isinstance(level, pd.Interval) else normalize_label(level)
    return float(level) if isinstance(level, (str, Number)) else level  # type: ignore[arg-type]


def check_spelling(levels: Sequence[Any], name: str) -> None:
    """Reject levels with equal ``str()``; warn of those that differ only in case or spacing."""
    by_text: dict[str, list[Any]] = {}
    for level in levels:
        by_text.setdefault(" ".join(str(level).casefold().split()), []).append(level)
    similar = [group for group in by_text.values() if len(group) > 1]
    for group in similar:
        if len(set(map(str, group))) < len(group):
            raise DataError(
                f"{name!r} holds the levels {format_values(group)}, which print alike "
                "but differ in type. Convert the column to one type, such as with .astype(str)."
            )
    if similar:
        emit_warning(
            f"{name!r} has levels that differ only in case or spacing: "
            f"{format_values(similar, 3)}. To merge them, use .str.strip().str.lower()."
        )


def is_numeric_text(level: Any) -> bool:
    text = str(level)
    return len(text) < 40 and _NUMBER_PATTERN.fullmatch(text) is not None


def describe_numeric_text(values: pd.Series, name: str) -> str:
    """A sentence on a text column that holds mostly numbers; otherwise an empty string."""
    labels = [] if is_numeric(values) else values.dropna().astype(str).unique().tolist()
    others = [label for label in labels if not is_numeric_text(label)]
    if not labels or len(others) > len(labels) / 2:
        return ""
    cells = format_values(others or labels, 3)
    return f" {name!r} holds text such as {cells}. Convert it with pandas.to_numeric."


def check_implicit_factor(levels: Sequence[Any], n_rows: int, name: str) -> None:
    """Reject a factor outside ``C()`` whose levels suggest a number or an identifier."""
    hint = f"If it is a factor, write C({name if name.isidentifier() else f'`{name}`'})."
    numbers = [level for level in levels if is_numeric_text(level)]
    has_text = any(isinstance(level, str) for level in levels)
    is_formatted = any(isinstance(v, str) and not v.lstrip("-").isdigit() for v in numbers)
    if has_text and len(numbers) >= 0.8 * len(levels) and len(levels) > (2 if is_formatted else 10):
        others = [level for level in levels if not is_numeric_text(level)]
        cause = f"numbers as text or categories ({format_values(numbers[:3])})"
        cause = (
            f"{format_values(others, 3)} among numbers as text or categories" if others else cause
        )
        raise DataError(
            f"{name!r} holds {cause}, so it would become a factor of {len(levels):,} levels. "
            "Convert it (pandas.to_numeric; skiprows=, na_values= or decimal=',' in read_csv; "
            f"convert_categoricals=False in read_stata). {hint}"
        )
    if len(levels) > max(20, n_rows / 2):
        raise DataError(
            f"{name!r} has {len(levels):,} different values in {n_rows:,} rows, like an "
            f"identifier. Leave it out of the formula. {hint}"
        )
    labels = [level for level in levels if isinstance(level, str)]
    if labels and len(levels) - len(labels) > max(2, len(labels)):
        emit_warning(
            f"{name!r} holds mostly numbers, beside {format_values(labels, 3)}, and is treated as "
            "a factor. If it is numeric, use pandas.to_numeric(errors='coerce'), or "
            f"convert_categoricals=False in read_stata. {hint}"
        )
