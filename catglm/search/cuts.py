"""Cuts of a sequence of levels into runs: all of them, or a shortlist by dynamic programming."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from catglm.families.family import MIN_POSITIVE, Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.problem import relabel_groups

_MAX_ENUMERATED_CUTS = 256


def cuts(
    target: GroupingConstraints, order: Array, n_runs: int, effects: Array, weights: Array
) -> Array:
    """Level maps (rows) that cut `order` into exactly `n_runs` runs, feasible at that count.

    Above `_MAX_ENUMERATED_CUTS`, each boundary gets the cut through it that minimizes the
    weighted sum of squares in `effects` (levels by columns, like `weights`).
    """
    if n_runs > len(order):
        return np.zeros((0, len(order)), dtype=np.intp)
    if can_enumerate(len(order), n_runs):
        runs = enumerate_runs(len(order), n_runs)
    else:
        costs = _compute_run_costs(effects[order], weights[order])
        ends = np.append(0, target.sizes[order].cumsum())
        run_sizes = ends - ends[:, None]
        costs[(run_sizes < 1e-9) | target.is_undersized(run_sizes)] = np.inf
        runs = _find_best_runs(costs, n_runs)
    if not len(runs):
        return runs
    candidates = relabel_groups(runs[:, order.argsort()])
    return candidates[replace(target, n_groups=n_runs).is_feasible(candidates)]


def can_enumerate(n_levels: int, n_runs: int) -> bool:
    return math.comb(n_levels - 1, n_runs - 1) <= _MAX_ENUMERATED_CUTS


@lru_cache(maxsize=256)
def enumerate_runs(n_levels: int, n_runs: int) -> Array:
    """The run of each position (columns) under every cut (rows)."""
    return _expand_boundaries(list(combinations(range(1, n_levels), n_runs - 1)), n_levels)


def _expand_boundaries(boundaries: list[tuple[int, ...]], n_levels: int) -> Array:
    if not boundaries:
        return np.zeros((0, n_levels), dtype=np.intp)
    return (np.array(boundaries)[:, :, None] <= np.arange(n_levels)).sum(axis=1)


def _compute_run_costs(effects: Array, weights: Array) -> Array:
    """Entry (i, j): the within sum of squares of positions i to j - 1, less a constant."""
    costs = np.zeros((len(effects) + 1,) * 2)
    for effect, weight in zip(effects.T, weights.T, strict=True):
        sums = np.append(0, (effect * weight).cumsum())
        totals = np.append(0, weight.cumsum())
        costs -= (sums - sums[:, None]) ** 2 / np.maximum(totals - totals[:, None], MIN_POSITIVE)
    return costs


def _find_best_runs(costs: Array, n_runs: int) -> Array:
    n_levels = len(costs) - 1
    prefix, prefix_pointers = _compute_prefix_costs(costs, n_runs)
    suffix, suffix_pointers = _compute_prefix_costs(costs[::-1, ::-1].T, n_runs)
    cut_set = set()
    for boundary in range(1, n_levels):
        totals = prefix[1:n_runs, boundary] + suffix[n_runs - 1 : 0 : -1, n_levels - boundary]
        if np.isfinite(totals.min()):
            run_count = int(totals.argmin()) + 1
            suffix_ends = _trace_ends(suffix_pointers, n_runs - run_count, n_levels - boundary)
            prefix_ends = _trace_ends(prefix_pointers, run_count, boundary)
            cut_set.add(tuple(sorted({*prefix_ends, *(n_levels - end for end in suffix_ends)})))
    return _expand_boundaries(sorted(cut_set), n_levels)


def _compute_prefix_costs(costs: Array, n_runs: int) -> tuple[Array, Array]:
    """Entry (r, j): the minimum cost of the first j positions in r runs, and its last boundary."""
    best = np.full((n_runs, len(costs)), np.inf)
    previous = np.zeros(best.shape, dtype=np.intp)
    best[0, 0] = 0.0
    for runs in range(1, n_runs):
        totals = best[runs - 1][:, None] + costs
        best[runs], previous[runs] = totals.min(axis=0), totals.argmin(axis=0)
    return best, previous


def _trace_ends(previous: Array, n_runs: int, end: int) -> list[int]:
    ends = [end]
    for runs in range(n_runs, 1, -1):
        ends.append(int(previous[runs, ends[-1]]))
    return ends
