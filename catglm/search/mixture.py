"""Empirical Bayes priors for the means of a factor's levels, from their sufficient statistics.

A level is summarized by a `weight` and a `total`, both divided by the dispersion. Its
log-likelihood is that of one response ``total / weight`` with that weight, in the model's family.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catglm.families.family import MIN_POSITIVE, Array, Family

_MAX_COMPONENTS = 8
_MAX_EM_ITERATIONS, _EM_TOLERANCE = 300, 2e-3
# EM runs on bins of levels. Their widths: in log weight, and in standard errors of the mean.
_WEIGHT_BIN_WIDTH, _MEAN_BIN_WIDTH = 0.15, 0.2
# The relative distance that a mean keeps from a bound of the family's range.
_BOUND_MARGIN = 1e-3


@dataclass(frozen=True, eq=False)
class MeanScale:
    """A family's means around `center`, which is inside its range."""

    family: Family
    center: float

    def clip_means(self, means: Array) -> Array:
        if self.family.is_least_squares:
            return means
        upper = 1 - _BOUND_MARGIN * (1 - self.center) if self.family.is_binomial else np.inf
        return np.clip(means, _BOUND_MARGIN * self.center, upper)

    def compute_effects(self, means: Array) -> Array:
        """The shift of the linear predictor from `center` to each mean."""
        return self.family.link(means) - self.family.link(np.array([self.center]))

    @cached_property
    def variance(self) -> float:
        return float(self.family.compute_variance(np.array([self.center]))[0])

    def compute_log_likelihoods(self, means: Array, weights: Array, totals: Array) -> Array:
        """The log-likelihood ratio to `center`, for each mean (rows) and level (columns).

        Differences in deviance are linear in the response, so two responses determine them.
        """
        family, eta = self.family, self.family.link(np.append(self.center, means))
        if family.is_binomial:
            # Adjusting for covariates can put a total outside [0, weight], where the likelihood
            # would be unbounded as the mean tends to 0 or 1.
            totals = totals.clip(0.0, weights)
        step = np.ptp(eta) + 1e-100 if family.is_least_squares else -self.center / 2
        losses = [family.compute_loss(np.full(len(eta), self.center + s), eta) for s in (0, step)]
        at_center, at_step = ((loss[0] - loss[1:]) / 2 for loss in losses)
        coefficients = np.column_stack([at_center, (at_step - at_center) / step])
        return coefficients @ np.array([weights, totals - self.center * weights])


class CredibilityPrior(NamedTuple):
    """Bühlmann's linear prior, which assumes no distribution: `weight` units of data at `mean`."""

    scale: MeanScale
    mean: float
    weight: float

    def compute_means(self, weights: Array, totals: Array) -> Array:
        """Each level's posterior mean."""
        return self.scale.clip_means((totals + self.weight * self.mean) / (weights + self.weight))

    def compute_unexplained_fraction(self, weights: Array) -> float:
        """The levels' average posterior variance, over the prior variance."""
        return float(np.mean(self.weight / (weights + self.weight)))


class MixturePrior(NamedTuple):
    """A level has one of the `means`, with the given `probabilities`."""

    scale: MeanScale
    means: Array
    probabilities: Array

    def compute_posterior(self, weights: Array, totals: Array) -> tuple[Array, Array]:
        """Each component's probability (rows) for each level, and its log marginal likelihood."""
        joint = self.scale.compute_log_likelihoods(self.means, weights, totals)
        joint += np.log(self.probabilities)[:, None]
        peak = joint.max(axis=0)
        posterior = np.exp(joint - peak)
        marginal = posterior.sum(axis=0)
        return posterior / marginal, peak + np.log(marginal)

    def compute_means(self, weights: Array, totals: Array) -> Array:
        """Each level's posterior mean."""
        return self.means @ self.compute_posterior(weights, totals)[0]


def fit_credibility(scale: MeanScale, weights: Array, totals: Array) -> CredibilityPrior:
    """Estimate the variance between levels by the score equation of a normal random effect."""
    raw_means, prior_weight = totals / weights, float(weights.mean())
    for _ in range(12):
        credibility = weights / (weights + prior_weight)
        mean = float(np.average(raw_means, weights=credibility))
        excess = (raw_means - mean) ** 2 / scale.variance - 1 / weights
        variance = np.average(excess, weights=credibility**2)
        prior_weight = float(1 / max(variance, 1e-6 / weights.max()))
    return CredibilityPrior(scale, mean, prior_weight)


def fit_mixture(scale: MeanScale, weights: Array, totals: Array) -> MixturePrior:
    """Add components, and fit them by EM, while BIC on the marginal likelihood improves."""
    bins = _LevelBins.from_levels(scale, weights, totals)
    pooled_mean = scale.clip_means(np.array([totals.sum() / weights.sum()]))
    prior = MixturePrior(scale, pooled_mean, np.ones(1))
    while len(prior.means) < _MAX_COMPONENTS:
        larger = bins.run_em(bins.add_component(prior))
        gain = bins.compute_log_marginal(larger) - bins.compute_log_marginal(prior)
        if not gain > math.log(len(weights)):  # a component has two parameters
            break
        prior = larger
    return prior


class _LevelBins(NamedTuple):
    """Levels with nearly equal statistics: their count, and their average weight and total."""

    counts: Array
    weights: Array
    totals: Array

    @classmethod
    def from_levels(cls, scale: MeanScale, weights: Array, totals: Array) -> _LevelBins:
        weight_bins = np.round(np.log(weights) / _WEIGHT_BIN_WIDTH)
        errors = np.sqrt(scale.variance / np.exp(weight_bins * _WEIGHT_BIN_WIDTH))
        mean_bins = np.round((totals / weights - scale.center) / errors / _MEAN_BIN_WIDTH)
        keys = mean_bins * (np.ptp(weight_bins) + 1) + weight_bins
        _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return cls(
            counts, np.bincount(index, weights) / counts, np.bincount(index, totals) / counts
        )

    def compute_log_marginal(self, prior: MixturePrior) -> float:
        return float(self.counts @ prior.compute_posterior(self.weights, self.totals)[1])

    def add_component(self, prior: MixturePrior) -> MixturePrior:
        """The best start on a grid of new means and their probabilities."""
        scale = prior.scale
        grid = np.quantile(scale.clip_means(self.totals / self.weights), np.linspace(0, 1, 11))
        starts = (
            MixturePrior(
                scale,
                np.append(prior.means, mean),
                np.append(prior.probabilities * (1 - probability), probability),
            )
            for mean in grid
            for probability in (0.3, 0.03, 1 / self.counts.sum())
        )
        return max(starts, key=self.compute_log_marginal)

    def run_em(self, prior: MixturePrior) -> MixturePrior:
        previous = -np.inf
        for _ in range(_MAX_EM_ITERATIONS):
            posterior, log_marginals = prior.compute_posterior(self.weights, self.totals)
            if not (current := self.counts @ log_marginals) > previous + _EM_TOLERANCE:
                break
            members = posterior * self.counts + MIN_POSITIVE
            means = prior.scale.clip_means(members @ self.totals / (members @ self.weights))
            probabilities = members.sum(axis=1) / self.counts.sum()
            prior, previous = MixturePrior(prior.scale, means, probabilities), current
        return prior
