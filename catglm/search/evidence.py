"""Statistics for the levels of large factors, given the model's other main effects."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catglm.engine.design import Design
from catglm.engine.irls import compute_central_mean, fit_irls
from catglm.engine.sample import Sample
from catglm.families.family import MIN_POSITIVE, Array
from catglm.search.mixture import (
    CredibilityPrior,
    MeanScale,
    MixturePrior,
    fit_credibility,
    fit_mixture,
)
from catglm.search.problem import MAIN_RIDGE, Problem

_MAX_SWEEPS = 15
# Backfitting stops once the effects move by this many standard errors, in root mean square.
_SWEEP_TOLERANCE = 0.05
# Replicates within levels are used if they give this many degrees of freedom for each level.
_MIN_REPLICATION = 0.25
# The leave-one-out score statistic that shows an effect. Each pair of units enters it twice, so
# under the null hypothesis its standard deviation is the root of 2, and the size is about 1%.
_MIN_VALIDATION_SCORE = 3.3
_MAX_STANDARDIZED_RESIDUAL = 2.0


class LevelPosterior(NamedTuple):
    """The posterior `means` of a factor's levels, with their statistics' `weights`.

    `component_count` is 1 if there is no evidence that the levels differ.
    """

    scale: MeanScale
    means: Array
    weights: Array
    component_count: int
    unexplained_fraction: float
    dispersion: float


@dataclass(frozen=True, eq=False)
class _Units:
    """A factor's independent units: rows, or the cells of its levels and the clusters.

    Each has a `score` and `information` at its level's current mean, in `means`.
    """

    scale: MeanScale
    means: Array
    levels: Array
    score: Array
    information: Array
    counts: Array | None

    @cached_property
    def _level_sums(self) -> tuple[Array, Array]:
        information = np.bincount(self.levels, self.information, len(self.means))
        score = np.bincount(self.levels, self.score, len(self.means))
        return score, np.maximum(information, 1e-12 * information.mean() + MIN_POSITIVE)

    @cached_property
    def replicate_count(self) -> float:
        unit_count = len(self.levels) if self.counts is None else self.counts.sum()
        return float(unit_count) - len(self.means)

    @property
    def is_replicated(self) -> bool:
        return self.replicate_count >= _MIN_REPLICATION * len(self.means)

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate within levels."""
        if not self.is_replicated:
            return 1.0
        score, information = self._level_sums
        residuals = self.score - self.information * (score / information)[self.levels]
        chi2 = residuals @ (residuals / np.maximum(self.information, MIN_POSITIVE))
        # An exact fit leaves only rounding error, which must not count as evidence.
        rounding = 1e-20 * np.mean(self.means**2) / self.scale.variance + 1e-200
        floor = 1.0 if self.scale.family.has_fixed_scale else rounding
        return float(max(chi2 / self.replicate_count, floor))

    @cached_property
    def statistics(self) -> tuple[Array, Array]:
        """Each level's weight and total."""
        return self._convert_scores(*self._level_sums, slice(None))

    def compute_validation(self, prior: CredibilityPrior | MixturePrior) -> tuple[float, float]:
        """Predict each unit from the rest of its level: the decrease in squared error, and the
        score statistic of those predictions.
        """
        counts = 1.0 if self.counts is None else np.maximum(self.counts, 1.0)
        weights, totals = self._convert_scores(self.score, self.information, self.levels)
        level_weights, level_totals = (values[self.levels] for values in self.statistics)
        predicted = prior.compute_means(
            level_weights - weights / counts, level_totals - totals / counts
        )
        predicted -= np.average(predicted, weights=weights)
        residuals = totals - weights * (totals.sum() / weights.sum())
        products = predicted * residuals
        robust_score = products.sum() / (np.sqrt(products @ (products / counts)) + MIN_POSITIVE)
        # That score is at most the root of the unit count, which would hide a few extreme
        # levels. Clipped residuals with the model's variance detect those.
        bounds = _MAX_STANDARDIZED_RESIDUAL * np.sqrt(weights * counts * self.scale.variance)
        squares = weights @ predicted**2
        clipped = residuals.clip(-bounds, bounds)
        # Unequal sample weights make the scores more variable than their information implies.
        variance = max(self.scale.variance, clipped @ (clipped / counts) / weights.sum())
        clipped_score = predicted @ clipped / (np.sqrt(squares * variance) + MIN_POSITIVE)
        return 2 * products.sum() - squares, max(robust_score, clipped_score)

    def _convert_scores(
        self, score: Array, information: Array, levels: Array | slice
    ) -> tuple[Array, Array]:
        """The weights and totals that have the given score and information at the current means."""
        family = self.scale.family
        slopes = family.compute_mean_derivative(family.link(self.means))
        ratios = (family.compute_variance(self.means) / slopes / self.dispersion)[levels]
        weights = information * ratios / slopes[levels]
        return weights, weights * self.means[levels] + score * ratios


class RandomEffectsFit:
    """The main effects, with a random effect for each of `factors`, by backfitting.

    No table of two factors' levels is formed, so the cost is linear in rows and levels.
    """

    def __init__(self, problem: Problem, factors: Collection[int]) -> None:
        self.sample = sample = problem.sample
        self.scale = MeanScale(sample.family, compute_central_mean(sample))
        # Of two nested factors, the coarser is updated first, and so gets their common effect.
        factors = sorted(factors, key=sample.x.n_levels.__getitem__)
        self.codes = {f: sample.x.codes[f].astype(np.intp) for f in factors}
        self.means = {f: np.full(sample.x.n_levels[f], self.scale.center) for f in factors}
        self.cells = {f: _find_cells(self.codes[f], problem.clusters) for f in factors}
        terms = tuple(t for t in problem.main_terms if not set(t.factors) & set(factors))
        layout = problem.build_layout(terms)
        design, ridge = Design.build(layout, sample.x), problem.build_ridge(layout, MAIN_RIDGE)
        offset, coef = sample.add_offset(np.zeros(len(sample.y))), None
        for _ in range(_MAX_SWEEPS):
            rows = replace(sample, offset=offset)
            coef = fit_irls(design, rows, ridge, coef, max_iter=2 if coef is None else 1).coef
            linear = design.matvec(coef)
            self.eta = offset + linear
            change = max([self._update_factor(factor) for factor in factors])
            offset = self.eta - linear
            if change < _SWEEP_TOLERANCE:
                break
        self.derivatives = sample.compute_derivatives(self.eta)

    def compute_posterior(self, factor: int) -> LevelPosterior | None:
        """The posterior under the prior that predicts better; None if the dispersion is unknown."""
        units = self._build_units(factor, *self.derivatives)
        if not (units.is_replicated or self.sample.family.has_fixed_scale):
            return None
        statistics = units.statistics
        mixture = fit_mixture(self.scale, *statistics)
        credibility = fit_credibility(self.scale, *statistics)
        prior: CredibilityPrior | MixturePrior = mixture
        count = len(mixture.means)
        # Skewed or heavy-tailed responses in thin levels imitate components, but do not replicate.
        if units.is_replicated:
            priors = [mixture] * (count > 1) + [credibility]
            validations = [units.compute_validation(candidate) for candidate in priors]
            best = int(np.argmax([gain for gain, _ in validations]))
            has_effect = validations[best][1] > _MIN_VALIDATION_SCORE
            prior, count = priors[best], max(count, 2) if has_effect else 1
        means = prior.compute_means(*statistics)
        unexplained = credibility.compute_unexplained_fraction(statistics[0])
        return LevelPosterior(
            self.scale, means, statistics[0], count, unexplained, units.dispersion
        )

    def _build_units(self, factor: int, score: Array, information: Array) -> _Units:
        levels, counts = self.codes[factor], self.sample.counts
        if (cells := self.cells[factor]) is not None:
            levels, counts = cells[0], None
            score, information = np.bincount(cells[1], score), np.bincount(cells[1], information)
        return _Units(self.scale, self.means[factor], levels, score, information, counts)

    def _update_factor(self, factor: int) -> float:
        """Move to the credibility estimates; return the mean step in standard errors."""
        units = self._build_units(factor, *self.sample.compute_derivatives(self.eta))
        weights, totals = units.statistics
        step = fit_credibility(self.scale, weights, totals).compute_means(weights, totals)
        step -= units.means
        for _ in range(20):
            means = units.means + step
            effects = self.scale.compute_effects(means) - self.scale.compute_effects(units.means)
            eta = self.eta + effects[self.codes[factor]]
            if _is_valid_predictor(self.sample, eta):
                self.means[factor], self.eta = means, eta
                break
            step /= 2
        return float(np.sqrt(np.mean(weights * step**2) / self.scale.variance))


def _is_valid_predictor(sample: Sample, eta: Array) -> bool:
    """Whether every mean is in the family's range. Links are monotone, so the extremes decide."""
    extremes = np.array([eta.min(), eta.max()])
    responses = np.full(2, compute_central_mean(sample))
    return bool(np.isfinite(sample.family.compute_loss(responses, extremes)).all())


def _find_cells(codes: Array, clusters: Array | None) -> tuple[Array, Array] | None:
    """The level of each cell of levels and clusters, and each row's cell.

    None if nearly every level lies in one cluster: the cluster's noise is then its effect.
    """
    if clusters is None:
        return None
    level_count = int(codes.max()) + 1
    cells, index = np.unique(clusters.astype(np.int64) * level_count + codes, return_inverse=True)
    is_replicated = len(cells) >= (1 + _MIN_REPLICATION) * level_count
    return (cells % level_count, index) if is_replicated else None
