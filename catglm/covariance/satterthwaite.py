"""Degrees of freedom of cluster-robust tests, from the moments of the variance estimator."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from catglm.engine.linalg import compute_cholesky, solve_positive

# The most entries in an intermediate array of a joint test.
_MAX_ENTRIES = 30_000_000


@dataclass(frozen=True, eq=False)
class ClusterMoments:
    """The covariance, under a working model, of the clusters' contributions to a contrast c.

    The rows from ``starts[g]`` to ``starts[g + 1]`` belong to cluster g. On them let
    ``a = loadings @ c`` and ``f = factors.T @ a``. The covariance between clusters g and h is
    ``-f[g] @ kernel @ f[h]``, plus ``a @ a`` if they are the same.
    """

    loadings: np.ndarray
    factors: np.ndarray
    kernel: np.ndarray
    starts: np.ndarray

    def compute_df(self, contrasts: np.ndarray) -> float:
        """The degrees of freedom of the Wishart distribution with the estimator's total variance.

        This is Satterthwaite's formula for one contrast (row), and for several Pustejovsky and
        Tipton's HTZ approximation.
        """
        count, used = len(contrasts), contrasts.any(axis=0)
        cluster_count, rank = len(self.starts) - 1, len(self.kernel)
        entry_count = max(min(cluster_count, rank) ** 2, cluster_count) * count**2
        if count > 1 and entry_count > _MAX_ENTRIES:
            return min(self.compute_df(row[None]) for row in contrasts)
        values = self.loadings[:, used] @ contrasts[:, used].T
        indices = np.arange(len(values))
        sums = [sparse.csr_array((column, indices, self.starts)) for column in values.T]
        left = np.stack([matrix @ self.factors for matrix in sums], axis=1)
        grams = np.stack([matrix @ values for matrix in sums], axis=1)
        right = left @ self.kernel
        whitening = np.linalg.inv(compute_cholesky((grams - left @ right.mT).sum(axis=0)))
        left, right, grams = whitening @ left, whitening @ right, whitening @ grams @ whitening.T
        shared = left @ right.mT
        total = _sum_moments(grams - shared) - _sum_moments(shared) + _sum_pair_moments(left, right)
        return count * (count + 1) / total


def _sum_moments(blocks: np.ndarray) -> float:
    """The sum of ``trace(B @ B) + trace(B)**2`` over a stack of matrices B."""
    return float((blocks * blocks.mT).sum() + np.square(np.linalg.trace(blocks)).sum())


def _sum_pair_moments(left: np.ndarray, right: np.ndarray) -> float:
    """`_sum_moments` of ``left[g] @ right[h].T`` over all pairs of clusters."""
    if len(left) <= left.shape[2]:
        return _sum_moments(np.tensordot(left, right, (2, 2)).swapaxes(1, 2))
    first, second = (np.tensordot(values, values, (0, 0)) for values in (left, right))
    return float((first * (second + second.swapaxes(0, 2))).sum())


@dataclass(frozen=True, eq=False)
class VarianceComponent:
    """One stage's part `cov` of the covariance. It has `df` degrees of freedom for every
    contrast, unless `moments` gives them.
    """

    cov: np.ndarray
    df: float
    moments: ClusterMoments | None = None

    def transform(self, matrix: np.ndarray) -> VarianceComponent:
        """The component of ``matrix @ coefficients``."""
        moments = self.moments and replace(self.moments, loadings=self.moments.loadings @ matrix.T)
        return VarianceComponent(matrix @ self.cov @ matrix.T, self.df, moments)

    def compute_df(self, contrasts: np.ndarray) -> float:
        if self.moments is None:
            return self.df
        return float(np.clip(self.moments.compute_df(contrasts), 1.0, self.df + 1))


def combine_df(components: tuple[VarianceComponent, ...], contrasts: np.ndarray) -> float | None:
    """The harmonic mean of the components' degrees of freedom, weighted by their variances.

    Unlike Welch's formula, this does not assume that the components are independent. It is
    None if a contrast has no positive variance.
    """
    parts = [contrasts @ component.cov @ contrasts.T for component in components]
    total = np.sum(parts, axis=0)
    if not (total.diagonal() > 0).all():
        return None
    scales, inverse, weight = np.sqrt(total.diagonal())[:, None], 0.0, 0.0
    for component, part in zip(components, parts, strict=True):
        # Only the combinations of the contrasts that this component contributes to count.
        variances, axes = np.linalg.eigh(part / scales / scales.T)
        if (is_used := variances > 1e-10).any():
            fraction = np.trace(solve_positive(total, part))
            inverse += fraction / component.compute_df(axes[:, is_used].T @ (contrasts / scales))
            weight += fraction
    return float(weight / inverse)
