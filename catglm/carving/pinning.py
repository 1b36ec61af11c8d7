"""The levels that carving leaves to sample splitting, because they are too thin or too many."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from catglm.carving.randomization import Randomization
from catglm.engine.design import Design
from catglm.engine.irls import fit_irls
from catglm.engine.layout import Layout, build_cell_blocks
from catglm.engine.restrict import SEARCH_TOLERANCE
from catglm.families.family import MIN_POSITIVE, Array
from catglm.search.absorbed import remove_absorbed_effects
from catglm.search.problem import Problem

# A level's noise is near enough to Gaussian from this many sampling units.
_MIN_UNITS = 5
# The errors of that approximation add up over levels, so their count is limited: absolutely, and
# relative to the root of the effective sample size.
_MAX_LEVELS, _LEVELS_PER_ROOT = 300, 2.0
# Above those limits, a level is carved only if groups differ by this many of its standard errors.
_MIN_SEPARATION = 4.0
# The most columns of the local search's dense criterion.
_MAX_COLUMNS = 3_000


def find_pinned_levels(
    problem: Problem, groups: Mapping[int, Array], draw: Randomization, pooled: Collection[int]
) -> dict[int, Array]:
    """For each target, a mask of the levels that keep the method's group.

    The local search has no prior, so it may move only the resolved levels of a `pooled` factor.
    """
    sample = problem.sample
    limit = min(_MAX_LEVELS, _LEVELS_PER_ROOT * math.sqrt(_compute_effective_size(problem)))
    counts = {f: _count_units(problem, f, draw) for f in problem.targets}
    pinned = {f: (counts[f] < _MIN_UNITS) & (t.order is None) for f, t in problem.targets.items()}
    if large := [f for f in problem.targets if len(groups[f]) > limit or f in pooled]:
        for factor, separation in _compute_separations(problem, groups, large).items():
            pinned[factor] |= separation * math.sqrt(draw.fraction) < _MIN_SEPARATION
    while _count_columns(problem, groups, pinned) > _MAX_COLUMNS:
        factor = max(pinned, key=lambda f: np.count_nonzero(~pinned[f]))
        if pinned[factor].all():
            break
        sizes = sample.count_levels(factor)
        pinned[factor] |= sizes <= np.median(sizes[~pinned[factor]])
    for factor, target in problem.targets.items():
        # Moves of levels describe neither a monotone search nor one for connected groups.
        is_unmodelled = bool(target.signs) or target.edges is not None
        if is_unmodelled or (target.order is not None and pinned[factor].any()):
            pinned[factor][:] = True
    return pinned


def merge_pinned_levels(
    problem: Problem, groups: Mapping[int, Array], pinned: Mapping[int, Array]
) -> tuple[Problem, dict[int, Array]]:
    """The problem with one level for the pinned levels of each group, and each level's new one."""
    maps = {
        f: np.unique(np.where(mask, len(mask) + groups[f], np.arange(len(mask))), False, True)[1]
        for f, mask in pinned.items()
    }
    targets = {f: target.merge_levels(maps[f]) for f, target in problem.targets.items()}
    return replace(problem, sample=problem.sample.apply_groupings(maps), targets=targets), maps


def _compute_effective_size(problem: Problem) -> float:
    """The observations, or twice the events if those are fewer."""
    sample = problem.sample
    if not sample.family.has_fixed_scale:
        return sample.n_obs
    rate = sample.mean_response
    return sample.n_obs * min(1.0, 2 * (min(rate, 1 - rate) if sample.family.is_binomial else rate))


def _count_units(problem: Problem, factor: int, draw: Randomization) -> Array:
    if draw.units is None:
        return problem.sample.count_levels(factor)
    x = problem.sample.x
    cells = sparse.csr_array((np.ones(x.n_rows, dtype=bool), (draw.units, x.codes[factor])))
    return np.bincount(cells.indices, minlength=x.n_levels[factor])


def _count_columns(
    problem: Problem, groups: Mapping[int, Array], pinned: Mapping[int, Array]
) -> int:
    n_levels = list(problem.sample.x.n_levels)
    for factor, mask in pinned.items():
        n_levels[factor] = int((~mask).sum()) + len(np.unique(groups[factor][mask]))
    return Layout(build_cell_blocks(problem.terms), tuple(n_levels), problem.sample.x.widths).size


def _compute_separations(
    problem: Problem, groups: Mapping[int, Array], factors: list[int]
) -> dict[int, Array]:
    """The least distance between a factor's groups, in standard errors of each of its levels."""
    grouped = replace(problem, sample=problem.sample.apply_groupings(groups))
    grouped = remove_absorbed_effects(grouped)
    sample, layout = grouped.sample, grouped.build_layout(grouped.main_terms)
    design = Design.build(layout, sample.x)
    coef = fit_irls(design, sample, grouped.build_ridge(layout, 1.0), None, SEARCH_TOLERANCE).coef
    eta = sample.add_offset(design.matvec(coef))
    information = sample.compute_derivatives(eta).information
    dispersion = max(sample.estimate_dispersion(eta, layout.size), MIN_POSITIVE)
    separations = {}
    for factor in factors:
        effects = np.sort(np.append(0.0, coef[layout.get_factor_columns(factor).columns]))
        totals = np.bincount(problem.sample.x.codes[factor], information)
        gap = np.diff(effects).min() if len(effects) > 1 else 0.0
        separations[factor] = gap * np.sqrt(totals / dispersion)
    return separations
