"""The best runs of an ordinal factor under its constraints, by dynamic programming."""

import numpy as np

from catglm.families.family import Array
from catglm.search.level_scores import LevelScores

_MAX_POSITIONS = 256


def list_best_runs(scores: LevelScores, max_runs: int) -> list[Array]:
    """The best level map for each run count and direction. Floating levels stay single."""
    level_map = scores.target.merge_into_runs(_MAX_POSITIONS)
    merged = scores.merge_levels(level_map)
    target, length = merged.target, len(merged.target.chain)
    # Entry (i, j) of each matrix is about the run of positions i to j - 1.
    ends, total_ends = (
        np.insert(values[:length].cumsum(axis=0), 0, 0.0, axis=0)
        for values in (target.sizes, merged.totals)
    )
    run_sizes, totals = ends - ends[:, None], total_ends - total_ends[:, None]
    is_allowed = (run_sizes > 0) & ~target.is_undersized(run_sizes)
    for low, high in [] if target.apart is None else target.apart.tolist():
        is_allowed[: low + 1, high + 1 :] = False
    costs = np.full(run_sizes.shape, np.inf)
    costs[is_allowed] = -merged.compute_gains(totals[is_allowed])
    effects, floating = merged.compute_effects(totals), np.arange(target.floating_count)
    for signs in (target.signs, (0,)):  # `apart` can force a step against the direction
        candidates = [r for sign in signs for r in _find_runs(costs, sign * effects, max_runs)]
        if candidates:
            break
    return [np.append(runs, runs[-1] + 1 + floating)[level_map] for runs in candidates]


def _find_runs(costs: Array, effects: Array, max_runs: int) -> list[Array]:
    """For each feasible count, the run of each position such that `effects` do not decrease."""
    length, positions = len(costs) - 1, np.arange(len(costs))
    # For the runs that end at i: their starts by effect, and how many may precede the run (i, j).
    starts = effects.T.argsort(axis=1, kind="stable")
    sorted_effects = np.take_along_axis(effects.T, starts, axis=1)
    counts = np.array([sorted_effects[i].searchsorted(effects[i], "right") for i in positions])
    tables, candidates = [np.where(positions[:, None] == 0, costs, np.inf)], []
    while True:
        if np.isfinite(tables[-1][:, length]).any():
            boundaries = [length, int(tables[-1][:, length].argmin())]
            for table in tables[-2::-1]:
                end, start = boundaries[-2:]
                allowed = starts[start, : counts[start, end]]
                boundaries.append(int(allowed[table[allowed, start].argmin()]))
            candidates.append(np.searchsorted(boundaries[-2::-1], positions[:-1], side="right"))
        if len(tables) >= min(max_runs, length):
            return candidates
        best = np.minimum.accumulate(np.take_along_axis(tables[-1].T, starts, axis=1), axis=1)
        best = np.insert(best, 0, np.inf, axis=1)
        tables.append(costs + np.take_along_axis(best, counts, axis=1))
