"""The linear predictor of a grouped model under ``shrink=True``."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from catglm.families.family import MIN_POSITIVE, Array
from catglm.search.absorbed import remove_absorbed_effects
from catglm.search.pooling import MAX_SMALL_LEVELS, average_posterior_effects, find_thin_factors
from catglm.search.prepare import prepare_problem
from catglm.search.probes import list_partners
from catglm.search.problem import Problem, to_level_map
from catglm.search.smooth import build_reference, fit_smoothed

# A grouped factor in a term with more cells is merged into its groups before the smoothed fit.
_MAX_SMOOTHED_CELLS = 1000


def compute_shrunk_predictor(
    problem: Problem, maps: Mapping[int, Array], learned: Collection[int]
) -> Array:
    """The linear predictor, without its offset, of the smoothed model under the level `maps`.

    The `learned` groups of a factor with many thin levels get their average posterior mean.
    """
    sample = problem.sample
    large = {f: maps[f] for f in maps if f in learned and len(maps[f]) > MAX_SMALL_LEVELS}
    if not large or not (pooled := _compute_pooled_effects(problem, large)):
        return _fit_grouped_predictor(problem, maps, ())
    effect = np.sum(list(pooled.values()), axis=0)
    problem = replace(problem, sample=replace(sample, offset=sample.add_offset(effect)))
    dropped = {f: np.zeros_like(maps[f]) for f in pooled}
    linear = _fit_grouped_predictor(problem, {**maps, **dropped}, pooled)
    if crossed := {f: maps[f] for f in pooled if list_partners(f, problem.terms)}:
        # Add the groups' interactions, but not their refitted main effects.
        change = _fit_grouped_predictor(problem, {**maps, **dropped, **crossed}, pooled) - linear
        for factor, groups in crossed.items():
            codes = groups[sample.x.codes[factor]]
            totals = np.bincount(codes, sample.weights) + MIN_POSITIVE
            change -= (np.bincount(codes, sample.weights * change) / totals)[codes]
        linear += change
    return linear + effect


def _fit_grouped_predictor(
    problem: Problem, maps: Mapping[int, Array], merged: Collection[int]
) -> Array:
    """The grouped predictor whose means are nearest to those of the smoothed fit.

    The strengths come from the one-hot model, so the choice of groups does not weaken them.
    Factors in `merged`, and those with too many cells, enter that model as their groups.
    """
    n_levels = problem.sample.x.n_levels
    merged_maps = {
        factor: maps[factor]
        for term in problem.terms
        for factor in maps.keys() & term.factors
        if factor in merged or math.prod(n_levels[f] for f in term.factors) > _MAX_SMOOTHED_CELLS
    }
    prepared, level_index = prepare_problem(problem, merged_maps)
    prepared = remove_absorbed_effects(prepared)
    onehot_fit = build_reference(prepared, fit_smoothed(prepared, for_prediction=True)).fit
    state = [
        to_level_map(_get_prepared_groups(maps[f], level_index[f])) if f in maps else None
        for f in range(len(n_levels))
    ]
    grouped_fit = onehot_fit.apply_groupings(state, refit=True, tolerance=1e-8)
    return onehot_fit.design.matvec(grouped_fit.expanded_coef)


def _compute_pooled_effects(problem: Problem, maps: Mapping[int, Array]) -> dict[int, Array]:
    """For each thin factor in `maps`, its part of every row's linear predictor."""
    prepared, level_index = prepare_problem(problem, {})
    effects = {}
    for factor, posterior in find_thin_factors(
        prepared, [f for f in maps if maps[f].any()]
    ).items():
        groups = _get_prepared_groups(maps[factor], level_index[factor])
        level_effects = average_posterior_effects(posterior, groups)[groups]
        effects[factor] = level_effects[prepared.sample.x.codes[factor]]
    return effects


def _get_prepared_groups(groups: Array, level_index: Array) -> Array:
    """The group of each prepared level, from that of each original one."""
    is_observed = level_index >= 0
    prepared_groups = np.zeros(level_index.max() + 1, dtype=np.intp)
    prepared_groups[level_index[is_observed]] = groups[is_observed]
    return prepared_groups
