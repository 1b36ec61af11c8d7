"""The best feasible groups of one factor: by enumeration, or by merging and moving levels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from catglm import limits
from catglm.engine.codes import renumber_codes
from catglm.families.family import Array
from catglm.grouping.graphs import build_adjacency, map_edges
from catglm.search.level_scores import LevelScores
from catglm.search.runs import list_best_runs

_MAX_PARTITIONS = 30_000
# With more groups, one step of a path merges many pairs.
_MAX_STEPWISE_GROUPS = 32
# With up to this many levels, each pair of groups is split again.
_MAX_REGROUPED_LEVELS = 64
_START_COUNT, _RANDOM_START_COUNT, _EXTRA_RUN_COUNT, _MAX_SWEEPS = 3, 100, 8, 30
_SPLIT_COUNT, _MIN_IMPROVEMENT = 2, 1e-8
# About what the search penalty adds for a cut edge; it only shortlists moves.
_EDGE_PENALTY = 1.5


def find_best_groups(scores: LevelScores, current: Array, rng: np.random.Generator) -> Array | None:
    """A feasible level map with a low criterion, or None. `current` need not be feasible."""
    target, n_levels = scores.target, len(current)
    if n_levels <= limits.ENUMERATED_LEVELS:
        partitions = _list_partitions(n_levels, min(target.n_groups or n_levels, n_levels))
        if partitions is not None:
            return _find_by_enumeration(scores, partitions)
    is_singleton = ~target.is_free | (n_levels <= _MAX_REGROUPED_LEVELS)
    if target.apart is not None:
        is_singleton[target.apart] = True
    if target.order is not None:
        starts = list_best_runs(scores, target.n_groups or 2 * current.max() + _EXTRA_RUN_COUNT)
        starts.sort(key=scores.compute_criterion)
        paths = [_iterate_merges(scores, g) for g in starts[: _START_COUNT + target.floating_count]]
    elif target.edges is not None:
        paths = [_iterate_merges(scores, np.arange(n_levels), per_edge) for per_edge in (0, 1)]
    else:
        paths = [_iterate_merges(scores, _split_off_levels(current, is_singleton))]
    candidates = [best for path in [[current], *paths] for best in _select_best(scores, path)]
    for _ in range(_RANDOM_START_COUNT):
        if candidates:
            break
        start = _split_off_levels(current, is_singleton)
        candidates = _select_best(scores, _iterate_merges(scores, start, rng=rng))
    if not candidates:
        return None
    best = min(
        (_move_levels(scores, groups) for groups in candidates), key=scores.compute_criterion
    )
    if target.order is None and n_levels <= _MAX_REGROUPED_LEVELS:
        return _regroup_pairs(scores, best)
    return best


def _find_by_enumeration(scores: LevelScores, partitions: Array) -> Array | None:
    partitions = partitions[scores.target.is_feasible(partitions)]
    members = partitions[:, None] == np.arange(partitions.max(initial=0) + 1)[:, None]
    bounds = scores.group_cost * (partitions.max(axis=1) + 1)
    bits = 1 << np.arange(partitions.shape[1])
    subsets = (np.arange(2 * bits[-1])[:, None] & bits) > 0
    bounds -= scores.compute_gains(subsets @ scores.totals)[members @ bits].sum(axis=1)
    best, best_value = None, (True, np.inf)
    for index in bounds.argsort(kind="stable"):
        if (False, bounds[index]) >= best_value:
            break
        if (value := scores.compute_criterion(partitions[index])) < best_value:
            best, best_value = partitions[index], value
    return best


@lru_cache(maxsize=16)
def _list_partitions(n_levels: int, max_groups: int) -> Array | None:
    """All level maps into at most `max_groups` groups, unless there are too many."""
    partitions = np.zeros((1, 1), dtype=np.intp)
    for _ in range(n_levels - 1):
        rows, groups = np.nonzero(np.arange(max_groups) <= partitions.max(axis=1)[:, None] + 1)
        if len(rows) > _MAX_PARTITIONS:
            return None
        partitions = np.column_stack([partitions[rows], groups])
    return partitions


def _split_off_levels(groups: Array, is_singleton: Array) -> Array:
    return renumber_codes(np.where(is_singleton, len(groups) + np.arange(len(groups)), groups))


def _select_best(scores: LevelScores, candidates: Iterable[Array]) -> list[Array]:
    """The best feasible candidate, if there is one."""
    target = scores.target
    allowed = (g for g in candidates if target.is_group_count_allowed(g.max() + 1))
    for groups in sorted(allowed, key=scores.compute_criterion):
        if target.is_feasible(groups[None])[0]:
            return [groups]
    return []


def _iterate_merges(
    scores: LevelScores, groups: Array, per_edge: int = 0, rng: np.random.Generator | None = None
) -> Iterator[Array]:
    """Yield `groups`, then merge the lowest-cost pairs for as long as any may merge.

    With `per_edge`, a cost is divided by the length of the boundary, which favours compact
    regions. With `rng`, merges are random, and aim only at a feasible grouping.
    """
    target = scores.target
    while True:
        yield groups
        pairs, edge_counts = target.list_mergeable_pairs(groups)
        if not len(pairs):
            return
        totals, sizes = scores.sum_groups(groups), np.bincount(groups, target.sizes)
        costs = scores.compute_merge_costs(*totals[pairs.T]) / edge_counts**per_edge
        if rng is not None:
            costs = rng.random(len(pairs))
            if target.apart is not None:  # groups with a common conflict add no new one
                conflicts = build_adjacency(map_edges(target.apart, groups), len(sizes))
                costs -= (conflicts @ conflicts)[*pairs.T] > 0
        is_optional = ~target.is_undersized(sizes[pairs].min(axis=1))
        # A level without selection rows has zero cost, and joins the largest group.
        ranking = np.lexsort((-sizes[pairs].max(axis=1), costs.round(9), is_optional))
        pairs = pairs[ranking[: len(pairs) // 3 + 1 if len(sizes) > _MAX_STEPWISE_GROUPS else 1]]
        # Merge the pairs that are the first choice of both their groups.
        is_first = np.zeros(pairs.size, dtype=bool)
        is_first[np.unique(pairs, return_index=True)[1]] = True
        pairs = pairs[is_first.reshape(-1, 2).all(axis=1)]
        roots = np.arange(len(sizes))
        roots[pairs[:, 1]] = pairs[:, 0]
        groups = renumber_codes(roots[groups])


def _list_moves(scores: LevelScores, groups: Array) -> Array:
    """Rows of a level and its destination: the moves that may lower the criterion, best first."""
    target, count = scores.target, int(groups.max()) + 1
    levels, others = np.vstack([target.neighbors, target.neighbors[:, ::-1]]).T
    free, chain_groups = np.flatnonzero(target.is_free), groups[others]
    keys = np.append(levels * count + chain_groups, free[:, None] * count + np.arange(count))
    keys, edge_counts = np.unique(keys, return_counts=True)
    level, destination = np.divmod(keys, count)
    totals, moved = scores.sum_groups(groups), scores.totals[level]
    change = scores.compute_merge_costs(totals[destination], moved)
    change -= scores.compute_merge_costs(totals[groups[level]] - moved, moved)
    if target.edges is not None and target.n_groups is None:  # the penalty counts cut edges
        inner_counts = np.bincount(levels, groups[levels] == chain_groups, len(groups))
        change += _EDGE_PENALTY * (inner_counts[level] - edge_counts)
    chosen = np.flatnonzero((change < -_MIN_IMPROVEMENT) & (destination != groups[level]))
    return np.column_stack([level, destination])[chosen[change[chosen].argsort(kind="stable")]]


def _move_levels(scores: LevelScores, groups: Array) -> Array:
    """Apply improving moves, as many at a time as keep `groups` feasible."""
    value = scores.compute_criterion(groups)
    for _ in range(_MAX_SWEEPS):
        start_value, batches = value, [_list_moves(scores, groups)]
        while batches and len(moves := batches.pop()):
            candidate = groups.copy()
            candidate[moves[::-1, 0]] = moves[::-1, 1]
            new_value = scores.compute_criterion(candidate)
            if new_value < value and scores.target.is_feasible(candidate[None])[0]:
                groups, value = candidate, new_value
            elif len(moves) > 1:
                batches += np.array_split(moves, 2)[::-1]
        groups = renumber_codes(groups)
        if value == start_value:
            break
    return groups


def _regroup_pairs(scores: LevelScores, groups: Array) -> Array:
    """Split one or two groups and merge again, for as long as that lowers the criterion."""
    for _ in range(_MAX_SWEEPS):
        count, (_, value) = int(groups.max()) + 1, scores.compute_criterion(groups)
        pairs = replace(scores.target, apart=None).list_mergeable_pairs(groups)[0]
        for chosen in [*range(count), *pairs[:_MAX_STEPWISE_GROUPS]]:
            for start in _list_best_splits(scores, groups, np.isin(groups, chosen)):
                for candidate in _select_best(scores, _iterate_merges(scores, start)):
                    candidate = _move_levels(scores, candidate)
                    groups = min(groups, candidate, key=scores.compute_criterion)
        if scores.compute_criterion(groups)[1] > value - _MIN_IMPROVEMENT:
            break
    return groups


def _list_best_splits(scores: LevelScores, groups: Array, is_chosen: Array) -> list[Array]:
    """`groups` with the chosen levels in two parts, of which one grows greedily from each level."""
    target, levels = scores.target, np.flatnonzero(is_chosen)
    if len(levels) < 2:
        return []
    is_adjacent = np.ones((len(groups),) * 2, dtype=bool)
    if target.edges is not None:
        is_adjacent = build_adjacency(target.edges, len(groups)).toarray() > 0
    totals, is_adjacent = scores.totals[levels], is_adjacent[np.ix_(levels, levels)]
    parts = [np.eye(len(levels), dtype=bool)]
    while len(parts) < len(levels) - 1:
        grown = (parts[-1] @ totals)[:, None] + totals
        gains = scores.compute_merge_costs(grown, totals.sum(axis=0) - grown)
        gains[parts[-1] | ~(parts[-1] @ is_adjacent)] = -np.inf
        parts.append(parts[-1] | parts[0][gains.argmax(axis=1)])
    masks = np.vstack(parts)
    masks = np.unique(masks ^ masks[:, :1], axis=0)
    candidates = np.tile(groups, (len(masks), 1))
    candidates[:, levels] = groups.max() + 1 + masks
    gains = scores.compute_merge_costs(masks @ totals, ~masks @ totals)
    is_feasible = replace(target, n_groups=None).is_feasible(candidates)
    best = candidates[is_feasible][np.argsort(-gains[is_feasible], kind="stable")[:_SPLIT_COUNT]]
    return list(map(renumber_codes, best))
