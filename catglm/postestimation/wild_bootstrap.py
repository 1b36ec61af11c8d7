"""The wild bootstrap of a quadratic form in the score, from its cumulants and without draws.

The form is the sum of A[g, h] over pairs of independent units, where A[g, h] is the product of
their scores. Under random signs on the units, its mean is the trace of A and its higher cumulants
come from the entries off the diagonal. No cell needs a variance estimate of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from catglm.covariance.cluster import cross_codes
from catglm.covariance.estimator import CovarianceEstimator

# Under this skewness, the reference distribution is the normal.
_MIN_SKEWNESS = 1e-3


class Cumulants(NamedTuple):
    mean: float
    variance: float
    third: float

    def compute_p_value(self, statistic: float) -> float:
        """The upper tail of the shifted gamma distribution that has these cumulants."""
        z = (statistic - self.mean) / np.sqrt(self.variance)
        shape = 4 / max(self.third / self.variance**1.5, _MIN_SKEWNESS) ** 2
        return float(special.gammaincc(shape, max(shape + z * np.sqrt(shape), 0.0)))


def combine_cumulants(
    compute_cumulants: Callable[[np.ndarray | None], Cumulants],
    covariance: CovarianceEstimator,
    row_count: int,
) -> Cumulants:
    """The cumulants under the dependence that `covariance` allows.

    `compute_cumulants` takes each row's unit, or None for independent rows.
    """
    dimensions = list(covariance.clusters.values())
    if covariance.maxlags:
        # Rows within `maxlags` share a block in one of two staggered partitions.
        blocks = np.arange(row_count) // (covariance.maxlags + 1)
        dimensions = [blocks // 2, (blocks + 1) // 2]
    if len(dimensions) < 2:
        return compute_cumulants(dimensions[0] if dimensions else None)
    means, variances, thirds = np.transpose(
        [compute_cumulants(units) for units in (*dimensions, cross_codes(*dimensions))]
    )
    signs, deviations = np.array([1, 1, -1]), np.sqrt(np.maximum(variances, 0.0))
    deviation = max(signs @ deviations, *deviations[:2])
    skewness = max(thirds / deviations**3)
    return Cumulants(signs @ means, deviation**2, skewness * deviation**3)
