"""The likelihood for AIC, BIC and stepwise selection."""

import numpy as np
from scipy import special

from catglm.engine.family_parameter import split_weights
from catglm.engine.sample import Sample
from catglm.families.family import MIN_POSITIVE
from catglm.families.tweedie import maximize_tweedie_loglike


def compute_minus_twice_loglike(sample: Sample, deviance: float, eta: np.ndarray) -> float:
    """-2 log-likelihood of a fit, such that differences between models equal those in R's AIC.

    Add ``2 * rank`` for AIC or ``log(sample.n_obs) * rank`` for BIC. R also counts an estimated
    dispersion as a parameter; statsmodels, Stata and catglm do not. NaN for a quasi family.
    """
    family, y, weights = sample.family, sample.y, sample.weights
    if family.is_quasi:
        return np.nan
    if family.has_fixed_scale:
        return deviance - 2.0 * _compute_saturated_loglike(sample)
    if deviance <= 0:
        return -np.inf
    power = family.variance_power or 0.0
    if 1 < power < 2:
        arrays = y, family.compute_mean(eta), *split_weights(sample)
        return -2.0 * maximize_tweedie_loglike(*arrays, power, estimates_power=False).loglike
    total = float(weights.sum())  # R's gamma and inverse Gaussian read any weight as a count
    if power == 2:
        shape = total / deviance
        at_mean = shape * (np.log(shape) - 1.0) - special.gammaln(shape)
        return float(total * (1.0 - 2.0 * at_mean) + 2.0 * weights @ np.log(y))
    if power == 3:
        return float(total * (np.log(2 * np.pi * deviance / total) + 1) + 3 * weights @ np.log(y))
    # Exact for the Gaussian, and the extended quasi-likelihood for other Tweedie powers.
    counts, precision = split_weights(sample)
    log_variance = power * np.log(np.where(y > 0, y, 1.0)) - np.log(precision)
    n_obs = sample.n_obs
    return float(n_obs * (np.log(2 * np.pi * deviance / n_obs) + 1) + counts @ log_variance)


def _compute_saturated_loglike(sample: Sample) -> float:
    y, family = sample.y, sample.family
    if not family.is_binomial:
        loglike = family.statsmodels_family.loglike_obs(y, np.maximum(y, MIN_POSITIVE))
        return float(sample.weights @ loglike)
    interior = np.flatnonzero((y > 0) & (y < 1))
    rate, counts, trials = (values[interior] for values in (y, *split_weights(sample)))
    log_choose = -np.log1p(trials) - special.betaln(trials * rate + 1, trials * (1 - rate) + 1)
    return float(counts @ (log_choose - trials * (special.entr(rate) + special.entr(1 - rate))))
