"""The default for counts and proportions: HC2, moderated by a pooled dispersion."""

import numpy as np
from scipy import optimize

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.leverage import FULL_LEVERAGE, compute_hat_values
from catglm.engine.sample import MIN_DISPERSION_DF

# In each cell of the design, the pooled dispersion has the weight of this many residuals.
_PRIOR_DF = 10.0
# With fewer residual degrees of freedom, t is the default reference distribution.
_MIN_DF_FOR_NORMAL = 100
# Relative to the mean dispersion, the floor of the trend where it weights the regression.
_MIN_RELATIVE_TREND = 0.05


class ModeratedCovariance(CovarianceEstimator):
    """A sandwich in which each squared residual is shrunk towards a trend in the dispersion.

    The shrinkage grows with the row's leverage, so the estimator is HC2 on large cells and
    quasi-likelihood on small tables. Without residuals to estimate a dispersion, it is 1.
    """

    has_model_fallback = True

    @property
    def leverage_power(self) -> int:
        return 1

    def compute_residual_weights(self, estimate: Estimate) -> np.ndarray | float:
        if not _count_dispersion_df(estimate):
            return 0.0
        return _compute_moderation_weights(_compute_leverages(estimate)[1])

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        score, information = estimate.derivatives
        if not _count_dispersion_df(estimate):
            return design.compute_gram(information)
        counts, leverages = _compute_leverages(estimate)
        used = information > 0
        ratios = score**2 / np.where(used, information * counts * (1 - leverages), np.inf)
        trend = _fit_dispersion_trend(ratios, information / counts, used * counts * (1 - leverages))
        weights = _compute_moderation_weights(leverages)
        return design.compute_gram(information * (weights * ratios + (1 - weights) * trend))

    def get_reference_distribution(self, estimate: Estimate) -> tuple[float, bool]:
        df = _count_dispersion_df(estimate)
        return df or estimate.df_resid, 0 < df < _MIN_DF_FOR_NORMAL

    def describe_method(self, estimate: Estimate) -> str | None:
        if _count_dispersion_df(estimate):
            return None
        return (
            "Standard errors assume a dispersion of 1: the model fits exactly or has fewer than "
            f"{MIN_DISPERSION_DF} residual degrees of freedom."
        )


def _compute_leverages(estimate: Estimate) -> tuple[np.ndarray | float, np.ndarray]:
    """The observations in each row, and the leverage of one of them."""
    counts = estimate.sample.convert_trial_counts().counts
    divisor = 1.0 if counts is None else counts
    return divisor, np.clip(compute_hat_values(estimate) / divisor, 0.0, FULL_LEVERAGE)


def _compute_moderation_weights(leverages: np.ndarray) -> np.ndarray:
    """In a cell of m rows, this is (m - 1) / (m - 1 + `_PRIOR_DF`)."""
    return (1 - leverages) / (1 + (_PRIOR_DF - 1) * leverages)


def _count_dispersion_df(estimate: Estimate) -> float:
    """The residual degrees of freedom of the unseparated rows; 0 if they give no dispersion."""
    sample, (score, information) = estimate.sample.convert_trial_counts(), estimate.derivatives
    df = sample.n_obs - estimate.parameter_count + estimate.divergent.shape[1]
    if estimate.separated is not None:
        df -= np.sum(estimate.separated * (1.0 if sample.counts is None else sample.counts))
    is_exact = np.abs(score).sum() <= 1e-9 * information.sum()
    return 0.0 if is_exact or df < MIN_DISPERSION_DF else float(df)


def _fit_dispersion_trend(
    ratios: np.ndarray, information: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Regress squared Pearson residuals on a constant and the information, both nonnegative.

    The constant is quasi-likelihood's dispersion. The slope is that of a multiplicative random
    effect, as in the negative binomial and the beta-binomial.
    """
    mean = np.average(ratios, weights=weights)
    predictors = np.stack([np.ones(len(ratios)), information / information.mean()])
    trend = np.ones(len(ratios))
    for _ in range(2):
        weighted = predictors * (weights / np.maximum(trend, _MIN_RELATIVE_TREND) ** 2)
        # The least-squares solution of the normal equations, whitened, is the regression's.
        gram = weighted @ predictors.T
        root = np.linalg.cholesky(gram + np.diag(1e-10 * gram.diagonal()))
        target = np.linalg.solve(root, weighted @ ratios / mean)
        trend = optimize.nnls(root.T, target)[0] @ predictors
    return mean * trend
