"""The feasibility rule for one factor's groupings. Arrays only."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catglm.families.family import Array
from catglm.grouping.graphs import count_connected_parts, map_edges


@dataclass(frozen=True, eq=False)
class GroupingConstraints:
    """The constraints on the level maps of a factor, which every search consults."""

    n_groups: int | None  # the maximum group count; None lets the method choose
    sizes: Array  # observations of each level, in all rows: what `min_size` counts
    member_counts: Array  # original levels in each level, which may have been merged already
    order: Array | None = None  # an ordinal factor's levels, lowest first
    min_size: float = 0
    floating_count: int = 0  # the last levels of `order` that may join any group
    edges: Array | None = None  # every group is connected by these pairs of levels
    apart: Array | None = None  # pairs of levels that may not share a group
    signs: tuple[int, ...] = ()  # of a monotone factor's steps: (1,), (-1,) or either

    @classmethod
    def from_sizes(
        cls, sizes: Array, is_ordinal: bool, n_groups: int | None = None, min_size: float = 0
    ) -> GroupingConstraints:
        """Constraints on unmerged levels, which are in ascending order if `is_ordinal`."""
        order = np.arange(len(sizes)) if is_ordinal else None
        return cls(n_groups, sizes, np.ones(len(sizes)), order, min_size)

    @cached_property
    def chain(self) -> Array:
        """The levels of `order` that form runs."""
        return np.arange(0) if self.order is None else self.order[: -self.floating_count or None]

    @cached_property
    def is_free(self) -> Array:
        """Whether each level may join any group."""
        is_free = np.full(len(self.sizes), self.edges is None)
        is_free[self.chain] = False
        return is_free

    @cached_property
    def neighbors(self) -> Array:
        """The edges that connect the levels that are not free: `chain` is a path graph."""
        return (
            np.column_stack([self.chain[:-1], self.chain[1:]]) if self.edges is None else self.edges
        )

    @property
    def has_extra_constraints(self) -> bool:
        return self.edges is not None or self.apart is not None or bool(self.signs)

    def drop_extra_constraints(self) -> GroupingConstraints:
        """Without the extra constraints, which are enforced after a method has run."""
        return replace(self, edges=None, apart=None, signs=())

    def merge_levels(self, level_map: Array, count_members: bool = True) -> GroupingConstraints:
        """The constraints on the merged levels; -1 in `level_map` removes a level."""
        is_kept, order, floating_count = level_map >= 0, self.order, 0
        sizes, members = (
            np.bincount(level_map[is_kept], values[is_kept])
            for values in (self.sizes, self.member_counts)
        )
        if order is not None:
            order = np.array(list(dict.fromkeys(level_map[order[is_kept[order]]].tolist())))
            chain_length = len(np.unique(level_map[is_kept & ~self.is_free]))
            floating_count = len(order) - max(chain_length, 1)
        edges, apart = (
            p if p is None else map_edges(p, level_map) for p in (self.edges, self.apart)
        )
        return replace(
            self,
            sizes=sizes,
            member_counts=members if count_members else np.ones(len(members)),
            order=order,
            floating_count=floating_count,
            edges=edges,
            apart=apart,
        )

    def is_feasible(self, candidates: Array) -> Array:
        """Whether each level map (a row) satisfies all but `signs`, which needs the effects."""
        width = int(candidates.max(initial=0)) + 1
        cells = candidates + width * np.arange(len(candidates))[:, None]

        def sum_by_group(values: Array) -> Array:
            weights = np.broadcast_to(values, cells.shape).ravel()
            return np.bincount(cells.ravel(), weights, len(cells) * width).reshape(-1, width)

        is_nonempty = sum_by_group(np.ones(1)) > 0
        group_counts = is_nonempty.sum(axis=1)
        feasible = self.is_group_count_allowed(group_counts)
        if self.min_size:
            feasible &= ~(self.is_undersized(sum_by_group(self.sizes)) & is_nonempty).any(axis=1)
        if self.apart is not None:
            feasible &= (candidates[:, self.apart[:, 0]] != candidates[:, self.apart[:, 1]]).all(1)
        if self.order is not None:  # contiguous groups have one boundary fewer than groups
            if self.floating_count:
                group_counts = np.count_nonzero(sum_by_group(~self.is_free), axis=1)
            feasible &= np.count_nonzero(np.diff(candidates[:, self.chain]), axis=1) < group_counts
        if self.edges is not None and feasible.any():
            part_counts = count_connected_parts(self.edges, candidates[feasible])
            feasible[feasible] = part_counts == group_counts[feasible]
        return feasible

    def is_monotone(self, groups: Array, effects: Array) -> bool:
        """Whether the `effects` of the groups satisfy `signs`."""
        steps = np.diff(effects[groups[self.chain]])
        return not self.signs or any((sign * steps >= 0).all() for sign in self.signs)

    def is_group_count_allowed(self, group_counts: Array | int) -> Array:
        return np.asarray(group_counts) <= (self.n_groups or len(self.sizes))

    def is_undersized(self, group_sizes: Array) -> Array:
        return group_sizes < self.min_size

    def list_mergeable_pairs(self, groups: Array) -> tuple[Array, Array]:
        """The pairs of groups that may merge, and the number of edges between them."""
        count = int(groups.max()) + 1
        pairs = map_edges(self.neighbors, groups)
        if len(free := np.flatnonzero(np.bincount(groups, ~self.is_free) == 0)):
            all_pairs = np.column_stack([free.repeat(count), np.tile(np.arange(count), len(free))])
            pairs = np.vstack([pairs, map_edges(all_pairs, np.arange(count))])
        keys, edge_counts = np.unique(pairs @ (count, 1), return_counts=True)
        if self.apart is not None:
            is_allowed = ~np.isin(keys, map_edges(self.apart, groups) @ (count, 1))
            keys, edge_counts = keys[is_allowed], edge_counts[is_allowed]
        return np.column_stack(np.divmod(keys, count)), edge_counts

    def compute_log_region_count(self, groups: Array) -> float:
        """Roughly, the log of the number of connected groupings with as many cut edges.

        The groups are pieces of a spanning tree, and each further cut edge has about e positions.
        """
        n_levels, cut_count = len(groups), np.count_nonzero(np.bincount(groups)) - 1
        tree_cuts = (
            math.lgamma(n_levels) - math.lgamma(cut_count + 1) - math.lgamma(n_levels - cut_count)
        )
        return tree_cuts + max(np.count_nonzero(np.diff(groups[self.neighbors])) - cut_count, 0)

    def sort_levels(self, effects: Array | None = None) -> Array:
        """The level sequence to cut: `order` if ordinal, else by `effects`, else by index."""
        if self.order is not None:
            return self.order
        return np.arange(len(self.sizes)) if effects is None else effects.argsort(kind="stable")

    def merge_into_runs(self, max_runs: int) -> Array:
        """A level map that cuts `chain` into runs of similar size, without using the response.

        Floating levels stay single, and each level in `apart` starts a run.
        """
        sizes = self.sizes[self.chain]
        sizes = np.minimum(sizes, sizes.sum() / max_runs)
        quantiles = (sizes.cumsum() - sizes) * (max_runs / sizes.sum()) + 1e-9
        starts = np.ones(len(self.sizes), dtype=bool)
        if len(sizes) > max_runs:
            starts[1 : len(sizes)] = np.diff(quantiles.astype(int)) > 0
        if self.apart is not None:
            starts |= np.isin(self.sort_levels(), self.apart)
        return (starts.cumsum() - 1)[self.sort_levels().argsort()]
