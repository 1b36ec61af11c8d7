"""The members of results that the plots read."""

from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from catglm.estimation.coefficients import Coefficients
from catglm.estimation.fitted import FittedModel
from catglm.record import Provenance
from catglm.selection.learning import GroupingResult


@dataclass(frozen=True)  # read-only members, which properties can implement
class PlotSource(Protocol):
    """Not the whole `FitRecord`, because building one fits the one-hot model."""

    coefficients: Coefficients
    provenance: Provenance
    has_rows: bool
    fitted: FittedModel  # raises a CatglmError if the model has no rows
    grouping_result: GroupingResult | None
    path: pd.DataFrame

    def proximity(self, column: str) -> pd.DataFrame: ...
