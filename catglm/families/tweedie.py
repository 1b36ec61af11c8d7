"""The Tweedie likelihood for powers between 1 and 2, by Dunn and Smyth's series."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

POWER_BOUNDS = 1.01, 1.99
# The series terms that are summed, in strides from the largest.
_TERM_OFFSETS = np.arange(-17, 20)
_CHUNK_ROWS = 1 << 11


class TweedieFit(NamedTuple):
    power: float
    loglike: float


def maximize_tweedie_loglike(
    y: np.ndarray,
    mean: np.ndarray,
    counts: np.ndarray,
    precision: np.ndarray,
    power: float,
    estimates_power: bool,
) -> TweedieFit:
    """Maximize over the dispersion at fixed means; with `estimates_power`, over the power too."""
    # In units of the mean response, the dispersion is almost independent of the power.
    unit, n_obs = np.average(y, weights=counts * precision), counts.sum()
    y, mean = y / unit, np.maximum(mean / unit, 1e-100)
    positive, log_mean, weights = np.flatnonzero(y > 0), np.log(mean), counts * precision
    log_y, log_precision = np.log(y[positive]), np.log(precision[positive])

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        p, log_scale = parameters
        linear, cumulant = y * mean ** (1 - p) / (1 - p), mean ** (2 - p) / (2 - p)
        exponent = weights @ (linear - cumulant)
        slope = weights @ (linear * (1 / (1 - p) - log_mean) - cumulant * (1 / (2 - p) - log_mean))
        total = np.array([exponent, slope, -exponent]) / np.exp(log_scale)
        for start in range(0, len(positive), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            series = _sum_series(log_y[rows], log_scale - log_precision[rows], p)
            total += series @ counts[positive[rows]]
        return -total[0] / n_obs, -total[1:] / n_obs

    # Pearson's estimate, with a floor for exact fits.
    log_scale = np.log(max(weights @ ((y - mean) ** 2 / mean**power) / n_obs, 1e-10))
    bounds = [POWER_BOUNDS if estimates_power else (power, power), (log_scale - 12, log_scale + 8)]
    options = {"ftol": 1e-14, "gtol": 1e-8}
    result = optimize.minimize(
        compute_objective, [power, log_scale], jac=True, bounds=bounds, options=options
    )
    loglike = -n_obs * result.fun - counts[positive] @ (log_y + np.log(unit))
    return TweedieFit(float(result.x[0]), float(loglike))


def _sum_series(log_y: np.ndarray, log_scale: np.ndarray, power: float) -> np.ndarray:
    """The logarithm of each row's series, and its derivatives in `power` and `log_scale`."""
    shape, shape_slope = (2 - power) / (power - 1), -((power - 1) ** -2)
    log_ratio = log_y - np.log(power - 1) - log_scale
    log_base = shape * log_ratio - log_scale - np.log(2 - power)
    base_slope = shape_slope * log_ratio - shape / (power - 1) + 1 / (2 - power)
    peaks = np.rint(np.exp((2 - power) * log_y - log_scale) / (2 - power))
    peaks, codes = np.unique(peaks, return_inverse=True)
    # The terms form a bell curve, which the trapezoidal rule sums with a stride below its width.
    strides = np.maximum(np.floor(np.sqrt(peaks * (power - 1)) / 1.5), 1.0)[:, None]
    indices = np.maximum(peaks[:, None], 1 - strides * _TERM_OFFSETS[0]) + strides * _TERM_OFFSETS
    constants = np.log(strides) - special.gammaln(indices + 1) - special.gammaln(indices * shape)
    digammas, indices = (indices * special.digamma(indices * shape))[codes], indices[codes]
    terms = indices * log_base[:, None] + constants[codes]
    largest = terms.max(axis=1)
    terms = np.exp(terms - largest[:, None])
    totals = terms.sum(axis=1)
    mean_index, mean_digamma = (np.vecdot(terms, values) / totals for values in (indices, digammas))
    power_slope = mean_index * base_slope - shape_slope * mean_digamma
    return np.array([largest + np.log(totals), power_slope, -(1 + shape) * mean_index])
