"""Normalizes a problem, runs a method, and maps its outcome back to the original levels.

The normalized problem is invariant to level labels, level order and the scale of a numeric.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from catglm.engine.codes import downcast_codes
from catglm.engine.layout import Term
from catglm.engine.sample import Sample
from catglm.families.family import Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.absorbed import assign_sampling_units, remove_absorbed_effects
from catglm.search.effects import coarsen_factors
from catglm.search.pooling import cut_posterior_means, find_thin_factors
from catglm.search.problem import Method, Outcome, Problem
from catglm.search.sizes import check_search_size, plan_coarsening


@dataclass(frozen=True, eq=False)
class Solution:
    """An outcome in the problem's original levels. `unsearched` levels had no selection rows."""

    outcome: Outcome
    unsearched: dict[int, Array]


def run_search(method: Method, problem: Problem, together: Mapping[int, Array]) -> Solution:
    """Run `method`. `together` has a level map for each target whose levels are already tied."""
    prepared, indices = prepare_problem(problem, together)
    check_search_size(method, prepared)
    pooled = {
        f: cut_posterior_means(posterior, prepared.targets[f], prepared.sample.n_obs)
        for f, posterior in find_thin_factors(prepared, prepared.targets).items()
    }
    prepared, indices = _merge_prepared_levels(prepared, indices, pooled, count_members=False)
    if part_counts := plan_coarsening(method, prepared):
        parts = coarsen_factors(remove_absorbed_effects(prepared), part_counts)
        prepared, indices = _merge_prepared_levels(prepared, indices, parts, count_members=True)
    # A method that minimizes deviance builds its designs; others may read the rows directly.
    prepared = remove_absorbed_effects(assign_sampling_units(prepared), method.allows_local_search)
    searchable = {f: target for f, target in prepared.targets.items() if len(target.sizes) > 1}
    result = method.search(replace(prepared, targets=searchable)) if searchable else Outcome({})

    def expand_groups(factor: int, groups: Sequence[int] | Array) -> Array:
        return _assign_unseen_levels(np.asarray(groups), indices[factor], problem.targets[factor])

    def find_level(factor: int, prepared_level: int) -> int:
        return int(np.argmax(indices[factor] == prepared_level))

    outcome = Outcome(
        {f: expand_groups(f, result.maps.get(f, (0,))) for f in problem.targets},
        {
            f: expand_groups(f, downcast_codes(maps, maps.shape[1]))
            for f, maps in result.restarts.items()
        },
        {
            f: np.pad(matrix, (0, 1), constant_values=np.nan)[np.ix_(indices[f], indices[f])]
            for f, matrix in result.dissimilarity.items()
            if len(indices[f]) <= 1000
        },
        tuple(
            m._replace(left=find_level(m.factor, m.left), right=find_level(m.factor, m.right))
            for m in result.path
        ),
        result.penalty,
        result.dispersion,
        frozenset(pooled),
        result.reference,
    )
    return Solution(outcome, {f: np.flatnonzero(indices[f] < 0) for f in problem.targets})


def prepare_problem(
    problem: Problem, together: Mapping[int, Array]
) -> tuple[Problem, dict[int, Array]]:
    """The prepared problem, and each original level's index in it (-1 if it has no rows)."""
    terms = add_marginal_terms(problem.terms)
    problem = replace(problem, terms=terms, sample=standardize_numerics(problem.sample, terms))
    n_levels = problem.sample.x.n_levels
    level_maps = {f: together.get(f, np.arange(n)) for f, n in enumerate(n_levels)}
    return _merge_levels(problem, level_maps, count_members=False)


def _merge_prepared_levels(
    problem: Problem, indices: dict[int, Array], maps: Mapping[int, Array], count_members: bool
) -> tuple[Problem, dict[int, Array]]:
    problem, merged = _merge_levels(problem, maps, count_members)
    return problem, indices | {f: np.append(merged[f], -1)[indices[f]] for f in maps}


def add_marginal_terms(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Add the terms that drop factors from a term, which its columns span already."""
    margins = [
        Term(subset, term.numerics)
        for term in terms
        for size in range(len(term.factors) + 1)
        for subset in combinations(term.factors, size)
    ]
    return tuple(sorted(dict.fromkeys(margins), key=lambda t: (len(t.factors), bool(t.numerics))))


def standardize_numerics(sample: Sample, terms: Sequence[Term]) -> Sample:
    """Scale every numeric, and centre it where that leaves the model's span as it is."""
    weights = sample.weights / sample.weights.sum()
    numerics = []
    for index, values in enumerate(sample.x.numerics):
        reduced_terms = [
            Term(term.factors, tuple(v for v in term.numerics if v != index))
            for term in terms
            if index in term.numerics
        ]
        magnitude = np.sqrt(values**2 @ weights)[:, None]
        if set(reduced_terms) <= set(terms):
            values = values - (values @ weights)[:, None]
        deviation = np.sqrt(values**2 @ weights)[:, None]
        numerics.append(values / np.where(deviation > 1e-13 * magnitude, deviation, np.inf))
    return replace(sample, x=replace(sample.x, numerics=tuple(numerics)))


def _merge_levels(
    problem: Problem, maps: Mapping[int, Array], count_members: bool
) -> tuple[Problem, dict[int, Array]]:
    """Merge levels by `maps`, and number the merged levels by size, then by first appearance."""
    sample, targets, renumbered = problem.sample, dict(problem.targets), {}
    for factor, keys in maps.items():
        counts = np.bincount(keys, sample.count_levels(factor))
        first_row = np.full(len(counts), len(sample.y))
        np.minimum.at(first_row, keys, sample.x.find_first_rows(factor))
        rank = np.lexsort((first_row, -counts)).argsort()
        renumbered[factor] = new_index = np.where(counts > 0, rank, -1)[keys]
        if (target := targets.get(factor)) is not None:
            targets[factor] = target.merge_levels(new_index, count_members)
    return replace(problem, sample=sample.apply_groupings(renumbered), targets=targets), renumbered


def _assign_unseen_levels(groups: Array, indices: Array, target: GroupingConstraints) -> Array:
    """Each original level's group. One with no rows joins the largest, or an ordinal neighbour."""
    is_observed = indices >= 0
    if is_observed.all():
        return groups[..., indices]
    if target.order is None:
        sizes = np.bincount(indices[is_observed], target.sizes[is_observed])
        rows = [np.append(row, np.bincount(row, sizes).argmax()) for row in np.atleast_2d(groups)]
        return np.array(rows, groups.dtype)[:, indices].reshape(*groups.shape[:-1], -1)
    ranks = np.flatnonzero(is_observed[target.order])
    ends = np.searchsorted(ranks, np.arange(len(indices)), side="right")
    filled = np.empty_like(indices)
    filled[target.order] = indices[target.order[ranks[np.maximum(ends - 1, 0)]]]
    return groups[..., filled]
