"""Maximum likelihood for the negative binomial's alpha, where variance = mean + alpha mean**2."""

import numpy as np
from scipy import optimize, special

_MAX_ALPHA = 1e6


def estimate_alpha(y: np.ndarray, mean: np.ndarray, weights: np.ndarray) -> float:
    """The estimate at fixed means. Counts without overdispersion give at most 1e-6."""
    values, codes = np.unique(y, return_inverse=True)
    value_weights = np.bincount(codes, weights)

    def compute_score(log_alpha: float) -> float:
        """The derivative of the log-likelihood in 1 / alpha, over alpha."""
        shape = np.exp(-log_alpha)
        digamma_sum = value_weights @ (special.digamma(values + shape) - special.digamma(shape))
        return shape * (
            digamma_sum + weights @ ((mean - y) / (mean + shape) - np.log1p(mean / shape))
        )

    # Below this alpha, the score is rounding error.
    min_alpha = float(np.clip(1e-4 / max(np.average(y, weights=weights), 1.0), 1e-8, 1e-6))
    lower, upper = np.log([min_alpha, _MAX_ALPHA])
    if not compute_score(lower) < 0:
        return min_alpha
    if not compute_score(upper) > 0:
        return _MAX_ALPHA
    return float(np.exp(optimize.brentq(compute_score, lower, upper, xtol=1e-11)))
