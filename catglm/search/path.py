"""Fuse's path: merge the minimum-cost neighbours, update the estimate, and repeat."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.spatial.distance import cdist

from catglm.engine.layout import Layout
from catglm.engine.linalg import invert_positive
from catglm.families.family import MIN_POSITIVE, Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.smooth import SmoothedFit


class MergeStep(NamedTuple):
    """Merges the groups with roots `left` and `right`; `forced` if a constraint requires it."""

    factor: int
    left: int
    right: int
    cost: float
    forced: bool


def get_level_columns(layout: Layout, factor: int) -> Array:
    """The column of each level (rows) in each slot, where every level has columns."""
    columns, level, slot, n_slots = layout.get_factor_columns(factor)
    table = np.empty((layout.n_levels[factor], n_slots), dtype=np.intp)
    table[level, slot] = columns
    return table


@dataclass(eq=False)
class _FactorState:
    """One factor's current groups, each identified by a root level."""

    target: GroupingConstraints
    columns: Array
    roots: Array
    sizes: Array
    best_step: MergeStep | None = None
    is_current: bool = False


def iterate_merges(
    smoothed: SmoothedFit, targets: Mapping[int, GroupingConstraints]
) -> Iterator[MergeStep]:
    """Yield the merges that the constraints force, then optional ones down to one group."""
    return iter(_MergePath(smoothed, targets))


class _MergePath:
    def __init__(self, smoothed: SmoothedFit, targets: Mapping[int, GroupingConstraints]) -> None:
        layout = smoothed.fit.layout
        self.coef, self.dispersion = smoothed.fit.coef.copy(), smoothed.dispersion
        self.covariance = smoothed.covariance.copy()
        self.coef_index = np.arange(layout.size)  # of each column in `coef`; -1 once merged
        self.groups = {
            f: _FactorState(
                target,
                get_level_columns(layout, f),
                target.sort_levels(),
                target.sizes.astype(float),
            )
            for f, target in targets.items()
        }
        self.partners = {
            f: {j for b in layout.blocks if f in b.factors for j in b.factors} & targets.keys()
            for f in targets
        }

    def __iter__(self) -> Iterator[MergeStep]:
        for factor in self.groups:
            self._update_best_step(factor)
        while proposals := [g.best_step for g in self.groups.values() if g.best_step is not None]:
            step = min(proposals, key=lambda proposal: (not proposal.forced, proposal.cost))
            # Other factors' merges change a cost little, so only the minimum is recomputed.
            if self.groups[step.factor].is_current:
                self._apply_merge(step)
                yield step
            self._update_best_step(step.factor)

    def _get_active_columns(self, groups: _FactorState, levels: Array) -> Array:
        indices = self.coef_index[groups.columns[levels]]
        return indices[:, indices[0] >= 0]

    def _update_best_step(self, factor: int) -> None:
        groups = self.groups[factor]
        count, target = len(groups.roots), groups.target
        undersized = target.is_undersized(groups.sizes[groups.roots])
        forced = bool(undersized.any() or not target.is_group_count_allowed(count))
        groups.best_step, groups.is_current = None, True
        if count == 1 or (target.n_groups is not None and not forced):
            return
        indices = self._get_active_columns(groups, groups.roots)
        left, right = _list_neighbor_pairs(self.coef[indices], target.order is not None)
        if undersized.any():
            is_required = undersized[left] | undersized[right]
            left, right = left[is_required], right[is_required]
        costs = self._compute_wald_costs(indices[left], indices[right])
        best_index = int(costs.argmin())
        first, second = sorted(groups.roots[[left[best_index], right[best_index]]].tolist())
        cost = float(costs[best_index]) / self.dispersion
        groups.best_step = MergeStep(factor, first, second, cost, forced)

    def _compute_wald_costs(self, left: Array, right: Array) -> Array:
        """The Wald statistic for the equality of each pair of rows of columns."""
        cov, delta = self.covariance, self.coef[left] - self.coef[right]
        between = cov[left[:, :, None], right[:, None, :]]
        variance = cov[left[:, :, None], left[:, None, :]] - between
        variance += cov[right[:, :, None], right[:, None, :]] - between.transpose(0, 2, 1)
        if delta.shape[1] == 1:
            return np.nan_to_num(delta[:, 0] ** 2 / np.maximum(variance[:, 0, 0], MIN_POSITIVE))
        variance += np.eye(delta.shape[1]) * (1e-12 * np.abs(variance).max() + MIN_POSITIVE)
        return np.abs((np.linalg.solve(variance, delta[:, :, None])[:, :, 0] * delta).sum(axis=1))

    def _apply_merge(self, step: MergeStep) -> None:
        groups = self.groups[step.factor]
        left, right = self._get_active_columns(groups, np.array([step.left, step.right]))
        cross_cov = self.covariance[left] - self.covariance[right]
        gain = invert_positive(cross_cov[:, left] - cross_cov[:, right]) @ cross_cov
        self.coef -= (self.coef[left] - self.coef[right]) @ gain
        blas.dgemm(-1.0, gain, cross_cov, 1.0, self.covariance.T, trans_a=True, overwrite_c=True)

        self.coef_index[groups.columns[step.right]] = -1
        groups.sizes[step.left] += groups.sizes[step.right]
        groups.roots = groups.roots[groups.roots != step.right]
        for factor, other in self.groups.items():
            other.is_current = False
            if other.best_step is not None and factor in self.partners[step.factor]:
                # A partner's cost decreases with its slot count: keep it a lower bound.
                shrinkage = len(groups.roots) / (len(groups.roots) + 1)
                other.best_step = other.best_step._replace(cost=other.best_step.cost * shrinkage)
        active = np.flatnonzero(self.coef_index >= 0)
        if len(active) < 0.8 * len(self.coef):
            indices = self.coef_index[active]
            self.coef = self.coef[indices]
            self.covariance = self.covariance[np.ix_(indices, indices)]
            self.coef_index[active] = np.arange(len(active))


def _list_neighbor_pairs(effects: Array, is_ordinal: bool) -> tuple[Array, Array]:
    """Pairs of groups (rows of `effects`) that may merge next."""
    count = len(effects)
    if is_ordinal or effects.shape[1] == 1:
        order = np.arange(count) if is_ordinal else effects[:, 0].argsort(kind="stable")
        return order[:-1], order[1:]
    distances = cdist(effects, effects, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argsort(axis=1, kind="stable")[:, : min(3, count - 1)]
    row_indices = np.arange(count)[:, None]
    pairs = np.unique(np.minimum(row_indices, nearest) * count + np.maximum(row_indices, nearest))
    return pairs // count, pairs % count
