"""The rows that select a model and the rows that estimate it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catglm.engine.sample import Sample


@dataclass(frozen=True, eq=False)
class RowSubset:
    """Row indices of a model frame, with new frequency weights where those were divided."""

    rows: np.ndarray
    counts: np.ndarray | None = None

    def select_from(self, sample: Sample) -> Sample:
        is_complete = len(self.rows) == len(sample.y) and self.counts is None
        return sample if is_complete else sample.take_rows(self.rows, self.counts)


@dataclass(frozen=True, eq=False)
class RowPartition:
    """`selection` is empty if no search has run. `unit` is rows, counts, clusters or time."""

    selection: RowSubset
    estimation: RowSubset
    unit: str = "rows"
    holdout: RowSubset | None = None  # the unselected rows, where all rows estimate

    @classmethod
    def without_selection(cls, row_count: int) -> Self:
        return cls(RowSubset(np.arange(0)), RowSubset(np.arange(row_count)))

    @property
    def has_overlap(self) -> bool:
        """Whether the estimation rows are the selection rows."""
        return self.selection is self.estimation

    @property
    def has_selection(self) -> bool:
        return len(self.selection.rows) > 0
