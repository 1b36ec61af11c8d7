"""Groups for factors with many thin levels, which are weighed by their evidence.

A method that sorted such levels by their own estimates would split off those that are extreme
by chance. They are sorted by their posterior means instead, and merged before the method runs.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from catglm.families.family import MIN_POSITIVE, Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.absorbed import remove_absorbed_effects
from catglm.search.cuts import cuts
from catglm.search.effects import bisect_levels
from catglm.search.evidence import LevelPosterior, RandomEffectsFit
from catglm.search.probes import CELL_RIDGE, list_partners
from catglm.search.problem import Problem

# Factors with more levels are large. Their posterior means are cut at the ends of this many parts.
MAX_SMALL_LEVELS = 64
# Where the rows leave less of the variance between levels unexplained, no prior is needed.
_MIN_UNEXPLAINED_FRACTION = 0.1
# The split-half z statistic from which a factor's levels differ in an interaction.
_MIN_INTERACTION_SCORE = 3.0
# From this noncentrality in the median level, a method can group levels by their interactions.
_MIN_INTERACTION_NONCENTRALITY = 1.0


def find_thin_factors(problem: Problem, factors: Collection[int]) -> dict[int, LevelPosterior]:
    """The posterior of each large nominal factor whose levels are measured with material error.

    A factor is left to the method if its levels differ clearly, or only, in an interaction.
    """
    n_levels = problem.sample.x.n_levels
    large = {f for t in problem.terms for f in t.factors if n_levels[f] > MAX_SMALL_LEVELS}
    candidates = [f for f in factors if f in large and problem.targets[f].order is None]
    if not candidates:
        return {}
    # Effects fitted beside thin levels would pass those levels' noise on as evidence.
    problem = remove_absorbed_effects(problem, projects=False, excluded=large)
    fit = RandomEffectsFit(problem, sorted(large))
    posteriors = {}
    for factor in candidates:
        posterior = fit.compute_posterior(factor)
        if posterior is None or not posterior.unexplained_fraction > _MIN_UNEXPLAINED_FRACTION:
            continue
        limit = _MIN_INTERACTION_NONCENTRALITY if posterior.component_count > 1 else 0.0
        if _measure_interactions(problem, factor, fit) <= limit * posterior.dispersion:
            posteriors[factor] = posterior
    return posteriors


def cut_posterior_means(
    posterior: LevelPosterior, target: GroupingConstraints, n_obs: float
) -> Array:
    """The feasible level map with the least expected loss, by cuts of the posterior means."""
    best_map, least_loss = np.zeros(len(posterior.means), dtype=np.intp), 0.0
    if posterior.component_count == 1:
        return best_map
    weights = posterior.weights / posterior.scale.variance
    effects = posterior.means - np.average(posterior.means, weights=weights)
    part_count = min(max(MAX_SMALL_LEVELS, target.n_groups or 0), len(effects))
    parts = bisect_levels(effects[:, None], weights[:, None], None, part_count)
    weights, totals = np.bincount(parts, weights), np.bincount(parts, weights * effects)
    target, effects = target.merge_levels(parts), totals / weights
    order, penalty = target.sort_levels(effects), 0.0 if target.n_groups else math.log(n_obs)
    for count in range(min(target.n_groups or posterior.component_count, part_count), 1, -1):
        for groups in cuts(target, order, count, effects[:, None], weights[:, None]):
            gain = np.sum(np.bincount(groups, totals) ** 2 / np.bincount(groups, weights))
            if (loss := penalty * (count - 2) - gain) < least_loss:
                best_map, least_loss = groups[parts], loss
        if target.n_groups and best_map.any():
            break
    return best_map


def average_posterior_effects(posterior: LevelPosterior, groups: Array) -> Array:
    """Each group's effect: the average of its levels' posterior means, on the link's scale."""
    weights, scale = posterior.weights, posterior.scale
    if posterior.component_count == 1:
        return np.zeros(groups.max() + 1)
    totals = np.bincount(groups, weights * posterior.means)
    return scale.compute_effects(totals / np.bincount(groups, weights))


def _measure_interactions(problem: Problem, factor: int, fit: RandomEffectsFit) -> float:
    """The noncentrality, at unit scale, of the median level's significant interactions.

    The product of a cell's scores in two random halves of the rows has no noise in its mean.
    """
    if not list_partners(factor, problem.terms):
        return 0.0
    (score, information), levels = fit.derivatives, fit.codes[factor]
    clusters = np.arange(len(levels)) if problem.clusters is None else problem.clusters
    half = problem.create_rng(3).integers(2, size=clusters.max() + 1)[clusters]
    level_halves = 2 * levels + half
    totals = np.maximum(np.bincount(level_halves, information), MIN_POSITIVE)
    residuals = score - information * (np.bincount(level_halves, score) / totals)[level_halves]
    noncentrality = 0.0
    for cells, cell_levels, values in _iterate_partner_columns(problem, factor, fit):
        weights, scores = information, residuals
        if values is not None:
            values = (
                values - (np.bincount(level_halves, information * values) / totals)[level_halves]
            )
            weights, scores = information * values**2, residuals * values
            scores -= weights * (scores.sum() / max(weights.sum(), MIN_POSITIVE))
        first, second = (np.bincount(cells, scores * (half == h)) for h in (0, 1))
        ridge = CELL_RIDGE * weights.sum() / problem.sample.n_obs + MIN_POSITIVE
        products = np.bincount(cell_levels, first * second / (np.bincount(cells, weights) + ridge))
        if products.sum() > _MIN_INTERACTION_SCORE * np.linalg.norm(products):
            noncentrality += 4 * products.sum()
    return noncentrality * np.median(np.bincount(levels, information)) / information.sum()


def _iterate_partner_columns(
    problem: Problem, factor: int, fit: RandomEffectsFit
) -> Iterator[tuple[Array, Array, Array | None]]:
    """Each row's cell, each cell's level, and for a slope each row's value."""
    x, levels = problem.sample.x, fit.codes[factor]
    level_count = x.n_levels[factor]
    for is_factor, variable in list_partners(factor, problem.terms):
        if not is_factor:
            yield from ((levels, np.arange(level_count), column) for column in x.numerics[variable])
            continue
        keys = x.codes[variable].astype(np.int64) * level_count + levels
        keys, cells = np.unique(keys, return_inverse=True)
        yield cells, keys % level_count, None
        if variable in fit.means:  # sparse cells give little power, so try the partner's effects
            yield levels, np.arange(level_count), fit.means[variable][fit.codes[variable]]
