"""The response as numbers that its family can model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import (
    check_magnitude,
    is_boolean,
    is_categorical,
    is_numeric,
    read_numbers,
    require_finite,
    to_floats,
)
from catglm.data.levels import (
    EncodedColumn,
    check_spelling,
    encode_levels,
    is_numeric_text,
    require_level_indices,
    to_python_value,
)
from catglm.errors import DataError, FormulaError, format_values
from catglm.families.family import Family
from catglm.formula.expression import Expression


@dataclass(frozen=True)
class Response:
    """One expression, or successes and failures. `event` is the modelled class, if it has one."""

    sources: tuple[Expression, ...]
    event: Any = None

    @property
    def name(self) -> str:
        return " + ".join(source.column or source.text for source in self.sources)


class ResponseColumns:
    """The response on all rows, read before it is known which rows are complete."""

    def __init__(
        self, sources: tuple[Expression, ...], data: pd.DataFrame, family: Family, event: Any
    ) -> None:
        self.sources, self.family, self.event = sources, family, event
        self.name = Response(sources).name
        columns = [values for source in sources for values in source.evaluate(data).values()]
        if len(columns) > 2 or len(columns) == 2 and not (family.is_binomial and event is None):
            raise FormulaError(
                f"The response {self.name} has {len(columns)} columns. Only a binomial model "
                "takes two, successes + failures, and then no event=. For a sum, write I(a + b)."
            )
        self.encoded: EncodedColumn | None = None
        self.is_boolean_dtype = is_boolean(columns[0])
        if len(columns) == 1 and (event is not None or not is_numeric(columns[0])):
            self.encoded = encode_levels(columns[0], self.name).merge_spellings()
            self.column = columns[0]
            self.missing = self.encoded.codes < 0
        else:
            self.numbers = read_numbers(columns, self.name)
            self.missing = np.isnan(self.numbers).any(axis=0)
        self.zero_trials = np.zeros(len(data), bool)
        if len(columns) == 2:
            self.zero_trials = (self.numbers == 0).all(axis=0)

    def select_rows(self, rows: np.ndarray) -> tuple[Response, np.ndarray, np.ndarray | None]:
        """Return the `Response`, its values in `rows`, and their binomial trials."""
        event, trials = None, None
        if self.encoded is not None:
            y, event = self._convert_labels(self.encoded, rows)
        else:
            uses_all_rows = len(rows) == len(self.missing)
            numbers = self.numbers if uses_all_rows else self.numbers.take(rows, axis=1)
            require_finite(numbers, self.name)
            y = numbers[0]
            if len(numbers) == 2:
                self._reject_values(numbers, numbers < 0, "counts of successes and failures")
                trials = numbers.sum(axis=0)
                y = y / trials
        self._check_range(y)
        if event is None and trials is None and self.family.is_binomial:
            event = (True if self.is_boolean_dtype else 1) if ((y == 0) | (y == 1)).all() else None
        check_magnitude(y, self.name)
        if y.min() == y.max():
            raise DataError(
                f"The response {self.name!r} is constant in the {len(y):,} rows used. "
                "Check the column and any filter on the rows."
            )
        return Response(self.sources, event), y, trials

    def _convert_labels(self, encoded: EncodedColumn, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        codes, levels = EncodedColumn(encoded.codes[rows], encoded.levels).drop_unused_levels()
        if self.event is None and not self._are_class_labels(levels):
            y = to_floats(self.column.iloc[rows], self.name)
            require_finite(y, self.name)
            return y, None
        check_spelling(levels, self.name)
        if len(levels) > 2:
            raise DataError(
                f"The response {self.name!r} has {len(levels):,} values ({format_values(levels)}), "
                f"but needs two. Recode it, or select a class with I({self.name} == {levels[0]!r})."
            )
        if self.event is not None:
            (index,) = require_level_indices([self.event], levels, f"event= for {self.name!r}")
        elif is_categorical(self.column):
            index = len(levels) - 1
        else:
            index = max(range(len(levels)), key=lambda i: str(levels[i]).strip().casefold())
        return (codes == index).astype(float), levels[index]

    def _are_class_labels(self, levels: list[Any]) -> bool:
        """Whether labels are classes, and not numbers stored as strings or categories."""
        if all(isinstance(level, (int, float)) for level in levels):
            return self.family.is_binomial and len(levels) == 2 and set(levels) != {0, 1}
        are_numbers = all(map(is_numeric_text, levels)) and set(map(str, levels)) != {"0", "1"}
        return self.family.is_binomial or (len(levels) <= 2 and not are_numbers)

    def _check_range(self, y: np.ndarray) -> None:
        if self.family.is_binomial:
            expected = "0 and 1, or proportions. If it has two values, select one with event="
            self._reject_values(y, (y < 0) | (y > 1), expected)
        elif self.family.requires_positive_response:
            self._reject_values(y, y <= 0, "positive values. For zeros, use Tweedie or Poisson")
        elif not self.family.is_gaussian:
            self._reject_values(y, y < 0, "non-negative values. Set missing-value codes to NaN")

    def _reject_values(self, values: np.ndarray, invalid: np.ndarray, expected: str) -> None:
        if invalid.any():
            distinct = np.unique(values)
            examples = distinct if len(distinct) == 2 else np.unique(values[invalid])
            listed = format_values(map(to_python_value, examples))
            raise DataError(
                f"The response {self.name!r} holds {listed}, "
                f"but the {self.family.name} family needs {expected}."
            )
