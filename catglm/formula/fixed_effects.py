"""The fixed effects after '|' in a formula: their levels, and the level of each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from catglm.data.columns import clean_labels, factorize_values
from catglm.data.levels import find_level_indices, to_python_value
from catglm.errors import DataError, format_values
from catglm.formula.expression import Expression


class DummyTerm(NamedTuple):
    """The main effect that a fixed effect replaces: its factor, and its index among the terms."""

    factor: int
    position: int


@dataclass(frozen=True, eq=False)
class FixedEffect:
    """A factor, or the combinations of several. `labels` has the distinct values of each source.

    `cells` has a column for each level, with its index in each of the `labels`.
    """

    sources: tuple[Expression, ...]
    labels: tuple[pd.Index, ...]
    cells: np.ndarray
    dummy_term: DummyTerm | None = None

    @classmethod
    def from_data(
        cls, sources: Sequence[Expression], data: pd.DataFrame
    ) -> tuple[FixedEffect, np.ndarray]:
        """The effect, and each row's level, which is -1 where a value is missing."""
        parts, labels = zip(*(_read_source(source, data) for source in sources), strict=True)
        if len(parts) == 1:
            return cls(tuple(sources), labels, np.arange(len(labels[0]))[None]), parts[0]
        is_complete, codes = np.all([part >= 0 for part in parts], axis=0), np.full(len(data), -1)
        codes[is_complete] = 0
        for part, values in zip(parts, labels, strict=True):
            keys = (codes * len(values) + part)[is_complete]
            codes[is_complete] = pd.factorize(keys)[0]
        cells = np.zeros((len(parts), codes.max() + 1), dtype=np.intp)
        cells[:, codes[is_complete]] = [part[is_complete] for part in parts]
        return cls(tuple(sources), labels, cells), codes

    @property
    def source_names(self) -> list[str]:
        return [source.column or source.text for source in self.sources]

    @property
    def name(self) -> str:
        return ":".join(self.source_names)

    @property
    def level_count(self) -> int:
        return self.cells.shape[1]

    def build_index(self) -> pd.Index:
        """The levels as plain values; a MultiIndex for combinations."""
        parts = [
            pd.Index(list(map(to_python_value, values)), tupleize_cols=False).take(indices)
            for values, indices in zip(self.labels, self.cells, strict=True)
        ]
        index = pd.MultiIndex.from_arrays(parts) if len(parts) > 1 else parts[0]
        return index.set_names(self.source_names)

    def read_codes(self, data: pd.DataFrame, unseen: str, largest: int) -> np.ndarray:
        """As `Factor.read_codes`."""
        observed, codes = FixedEffect.from_data(self.sources, data)
        cells = [
            np.array(find_level_indices(values, list(map(to_python_value, known))), np.intp)[part]
            for values, known, part in zip(
                observed.labels, self.labels, observed.cells, strict=True
            )
        ]
        known_cells = pd.MultiIndex.from_arrays(list(self.cells))
        indices = known_cells.get_indexer(pd.MultiIndex.from_arrays(cells))
        if unseen == "raise" and (indices < 0).any():
            raise DataError(
                f"The fixed effect {self.name!r} holds levels that the model was not fitted on: "
                f"{format_values(observed.build_index()[indices < 0])}. Pass unseen='nan' to get "
                "NaN for those rows, or unseen='largest' for the effect of the largest level."
            )
        if unseen in ("largest", "nearest"):
            indices[indices < 0] = largest
        return np.append(indices, -1)[codes]


def _read_source(source: Expression, data: pd.DataFrame) -> tuple[np.ndarray, pd.Index]:
    """Codes in order of first appearance, which needs no sorting, and their values."""
    name, columns = source.column or source.text, source.evaluate(data)
    if len(columns) != 1:
        raise DataError(f"The fixed effect {name} has {len(columns)} columns; it must have one.")
    return factorize_values(clean_labels(next(iter(columns.values())), name), name)
