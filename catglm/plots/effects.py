"""The plotted estimates, with their intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from catglm.estimation.coefficients import Coefficients
from catglm.plots.source import PlotSource


@dataclass(frozen=True, eq=False)
class Effects:
    """`value` is NaN where it cannot be estimated, and may be infinite.

    `margin` is half the interval's width, and NaN where there is no valid interval.
    """

    value: np.ndarray
    margin: np.ndarray

    def take_rows(self, rows: np.ndarray) -> Effects:
        return Effects(self.value[rows], self.margin[rows])


def compute_contrasts(coefficients: Coefficients, weights: np.ndarray, alpha: float) -> Effects:
    """The combinations of coefficients in the rows of `weights`."""
    value = weights @ coefficients.coef
    variance = np.einsum("ij,ij->i", weights @ coefficients.cov, weights)
    aliased = find_dependent_rows(weights, coefficients.aliases)
    infinite = find_dependent_rows(weights, coefficients.divergent)
    is_valid = ~aliased & ~infinite & (variance > 0) & (coefficients.withheld is None)
    is_valid &= ~coefficients.has_understated_variance(weights, variance)
    value = np.where(aliased, np.nan, np.where(infinite, np.copysign(np.inf, value), value))
    df = np.ones(len(weights))
    df[is_valid] = coefficients.compute_df(weights[is_valid])
    distribution = stats.t(df) if coefficients.use_t else stats.norm
    return Effects(
        value, distribution.isf(alpha / 2) * np.sqrt(np.where(is_valid, variance, np.nan))
    )


def find_dependent_rows(weights: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (np.abs(weights @ directions) > 1e-7).any(axis=1)


def describe_inference(source: PlotSource) -> list[str]:
    """A note if the intervals and stars are withheld, or invalid under naive inference."""
    if withheld := source.coefficients.withheld:
        return [f"No intervals or stars: {withheld}."]
    if source.provenance.inference == "naive":
        return ["Naive inference: intervals and stars ignore the search."]
    return []
