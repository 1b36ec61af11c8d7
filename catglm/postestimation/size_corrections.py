"""Size distortions of tests from sparse cells and few clusters.

Each correction is a second-order term, computed from the leverages and the grouped fit. None
depends on the test statistic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import special

from catglm.covariance.cluster import cross_codes
from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.estimate import Estimate
from catglm.engine.leverage import compute_quadratic_forms
from catglm.engine.linalg import solve_positive
from catglm.families.family import MIN_POSITIVE
from catglm.postestimation.nesting import NestedModels

# A test is valid if its predicted false rejection rate at the 5% level stays below this.
_MAX_SIZE = 0.06
# The excess of a squared robust t statistic in a cell of m rows is about this over m,
# less 1 for each power of the leverage correction.
_CELL_EXCESS = 3.0
# Binary cells of one or two rows take the variance of the score statistic towards zero.
_MIN_VARIANCE_RATIO = 0.25


def is_size_controlled(
    df: int,
    mean_excess: float = 0.0,
    variance_ratio: float = 1.0,
    tolerated: float = _MAX_SIZE,
) -> bool:
    """Whether a chi-squared test has size below `tolerated`, given `mean_excess` and variance."""
    critical = special.chdtri(df, 0.05) / (1 + max(mean_excess, 0.0) / df)
    return bool(special.chdtrc(df / variance_ratio, critical / variance_ratio) < tolerated)


def compute_covariance_noise(
    estimate: Estimate, covariance: CovarianceEstimator, constraints: np.ndarray
) -> float:
    """The increase in the mean of a robust Wald statistic for `constraints` on a fitted model."""
    basis, counts = estimate.basis, estimate.sample.counts
    working = constraints[:, basis.kept]
    working = working if basis.rotation is None else working @ basis.rotation
    influence = working @ estimate.bread
    projection = influence.T @ solve_positive(influence @ working.T, influence)
    leverages = estimate.derivatives.information * compute_quadratic_forms(basis.design, projection)
    leverages *= covariance.compute_residual_weights(estimate)
    return _compute_hotelling_term(leverages, len(constraints), counts, covariance, None)


def _compute_hotelling_term(
    leverages: np.ndarray,
    df: int,
    counts: np.ndarray | None,
    covariance: CovarianceEstimator,
    get_cells: Callable[[np.ndarray], np.ndarray] | None,
) -> float:
    """Hotelling's term, from each row's leverage on the restrictions."""
    squares = (leverages**2 if counts is None else leverages**2 / counts).sum()
    noise = (_CELL_EXCESS - covariance.leverage_power) * squares
    units = list(covariance.clusters.values())
    if covariance.maxlags is not None:
        units = [np.arange(len(leverages)) // (covariance.maxlags + 1)]
    for codes in units:
        by_cluster = np.square(np.bincount(codes, leverages)).sum()
        by_cell = np.square(np.bincount(get_cells(codes), leverages)).sum() if get_cells else 0
        noise = max(noise, by_cluster + 2 * max(by_cell, by_cluster / df))
    return float(noise)


@dataclass(frozen=True, eq=False)
class SizeCorrections:
    """Increases in the mean or variance of the three statistics, at dispersion `scale`."""

    nesting: NestedModels
    scale: float

    @property
    def score_variance_ratio(self) -> float:
        """The variance of the model-based score statistic over the chi-squared's.

        It is conditional on the grouped estimates, as in McCullagh (1985).
        """
        if self.nesting.sample.family.is_gaussian:
            return 1.0
        nesting, (skewness, kurtosis) = self.nesting, self._moments
        grouped, hat, counts = nesting.grouped, nesting.added_hat, nesting.counts
        if not grouped.sample.family.has_fixed_scale:
            # The dispersion's estimate cancels the mean leverage, and is itself in the F test.
            fraction = nesting.df / grouped.df_resid
            hat = (hat - fraction * (counts - nesting.grouped_hat)) / np.sqrt(1 - fraction)
        information = grouped.derivatives.information
        values = hat * skewness * np.sqrt(information / counts)
        totals = grouped.basis.design.rmatvec(values)
        excess = self._sum_products(hat**2 * kurtosis) - totals @ grouped.bread @ totals
        if (projection := grouped.basis.projection) is not None:
            working = values / np.maximum(information, MIN_POSITIVE)
            excess -= values @ projection.compute_fitted(working)
        return max(1 + excess / (2 * nesting.df), _MIN_VARIANCE_RATIO)

    @property
    def incidental_excess(self) -> float:
        """The increase in the model-based score statistic's mean from the grouped coefficients.

        Fitted binomial variances are too small by the fraction of each trial's leverage.
        """
        nesting, sample = self.nesting, self.nesting.sample
        if not (sample.family.is_binomial and sample.family.has_fixed_scale):
            return 0.0
        hat = nesting.grouped_hat / np.maximum(sample.weights, self.nesting.counts)
        return float(nesting.added_hat @ (hat / np.maximum(1 - hat, 0.1)))

    @property
    def lr_excess(self) -> float:
        """Bartlett's term, in the form that is exact for a model of cell means."""
        if self.nesting.sample.family.is_gaussian:
            return 0.0
        added, grouped = self.nesting.added_hat, self.nesting.grouped_hat
        skewness, kurtosis = self._moments
        return self._sum_products(
            added * (added + 2 * grouped) * (5 * skewness**2 - 3 * kurtosis) / 12
        )

    @property
    def wald_excess(self) -> float:
        family = self.nesting.sample.family
        # Sparse cells shrink the Wald statistic of counts only if the link is unbounded at zero.
        is_unbounded = family.has_fixed_scale and family.link(np.array([1e-9]))[0] < -2
        return self.lr_excess * (1 if is_unbounded else 6)

    def compute_robust_score_excess(self, design_effect: float) -> float:
        """With skewed errors, a cell's sum of residuals is large where their squares are small."""
        return self._skewness * max(design_effect, 1.0) + self._shrinkage

    @property
    def covariance_noise(self) -> float:
        """The noise in a robust covariance, and the variance that the one-hot fit absorbs."""
        nesting, sample = self.nesting, self.nesting.sample
        levels = [sample.x.codes[factor] for factor in nesting.factors]
        return _compute_hotelling_term(
            nesting.added_hat,
            nesting.df,
            sample.counts,
            nesting.covariance,
            lambda clusters: reduce(cross_codes, levels, clusters),
        )

    @cached_property
    def _pearson(self) -> np.ndarray:
        """The Pearson residual of each observation; zero in separated rows."""
        score, information = self.nesting.grouped.derivatives
        return np.nan_to_num(score / np.sqrt(information * self.nesting.counts), posinf=0, neginf=0)

    @cached_property
    def _skewness(self) -> float:
        """By the family's skewness, or by the residuals' where that is greater."""
        added = self.nesting.added_hat
        counts = self.nesting.counts * (self.nesting.grouped.derivatives.information > 0)
        second, third = (np.average(self._pearson**power, weights=counts) for power in (2, 3))
        observed = self._sum_products(added**2) * third**2 / second**3
        return 2 * max(self._sum_products((added * self._moments[0]) ** 2), observed)

    @property
    def _shrinkage(self) -> float:
        """Residuals are smaller than errors, unless the covariance corrects for that."""
        covariance, nesting = self.nesting.covariance, self.nesting
        if covariance.leverage_power:
            return 0.0
        shrinkage = self._sum_products(nesting.added_hat * nesting.grouped_hat) / nesting.df
        correction = covariance.use_correction * nesting.grouped.rank / nesting.sample.n_obs
        return nesting.df * max((1 - correction) / max(1 - shrinkage, 1e-9) - 1, 0.0)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The skewness and the excess kurtosis of each row's response, by the family."""
        grouped = self.nesting.grouped
        family = grouped.sample.family
        mean = family.compute_mean(grouped.eta)
        step = 1e-2 * (np.minimum(mean, 1 - mean) if family.is_binomial else np.abs(mean))
        below, center, above = (
            family.compute_variance(mean + shift) for shift in (-step, 0.0, step)
        )
        dispersion = self.scale * self.nesting.counts / grouped.sample.weights
        skewness = np.sqrt(dispersion / center) * (above - below) / (2 * step)
        kurtosis = skewness**2 + dispersion * (above - 2 * center + below) / step**2
        is_finite = np.isfinite(kurtosis)
        return np.where(is_finite, skewness, 0.0), np.where(is_finite, kurtosis, 0.0)

    def _sum_products(self, products: np.ndarray) -> float:
        """Sum products of two leverages over observations, of which a row may represent several."""
        return float((products / self.nesting.counts).sum())
