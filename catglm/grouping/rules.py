"""`monotone`, `adjacent` and `apart` for one factor, in terms of its levels."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np
from pandas.api.types import is_hashable
from scipy.sparse import csgraph

from catglm import limits
from catglm.data.levels import to_python_value
from catglm.errors import (
    CatglmError,
    DataError,
    LimitError,
    emit_warning,
    format_values,
    require_choice,
)
from catglm.formula.spec import Factor
from catglm.grouping.constraints import GroupingConstraints
from catglm.grouping.graphs import build_adjacency, find_components, map_edges
from catglm.grouping.grouping import Grouping

_SIGNS = {"increasing": (1,), "decreasing": (-1,), "auto": (1, -1)}


@dataclass(frozen=True, eq=False)
class LevelRules:
    """`edges` and `apart` hold pairs of indices into `levels`.

    Those are the factor's, and then the `absent` ones that the options name but no row has.
    """

    factor: Factor
    signs: tuple[int, ...] = ()
    edges: np.ndarray | None = None
    apart: np.ndarray | None = None
    absent: tuple[Any, ...] = ()

    @classmethod
    def from_options(
        cls, factor: Factor, monotone: Any, adjacent: list[list] | None, apart: list[list] | None
    ) -> LevelRules:
        name, absent = factor.name, dict[Any, int]()
        if monotone is not None:
            require_choice(f"monotone[{name!r}]", monotone, _SIGNS)
            if not factor.ordinal:
                raise CatglmError(
                    f"monotone= names {name!r}, which has no order. List it in ordered=, or "
                    f"write bins({name})."
                )
        if adjacent is not None and factor.ordinal:
            raise CatglmError(f"adjacent= names {name!r}, whose order already defines adjacency.")
        for pair in (pair for pair in adjacent or () if len(pair) != 2):
            raise CatglmError(f"adjacent[{name!r}] must hold pairs of levels, not {pair!r}.")
        if sum(len(members) ** 2 for members in apart or ()) > 2 * limits.APART_PAIRS:
            raise LimitError(
                f"apart[{name!r}] separates more than {limits.APART_PAIRS:,} pairs of levels, "
                "which is the limit. Use keep= to leave all levels apart."
            )
        edges = None if adjacent is None else _list_pairs(factor, adjacent, "adjacent", absent)
        if edges is not None and absent:
            isolated = [factor.levels[i] for i in np.setdiff1d(range(len(factor.levels)), edges)]
            if isolated:
                emit_warning(
                    f"adjacent[{name!r}] lacks {format_values(isolated)}, "
                    f"which stay alone, and names {format_values(absent)}, which no row has. "
                    "Check their spelling."
                )
        pairs = None if apart is None else _list_pairs(factor, apart, "apart", absent)
        for level in [] if pairs is None else pairs[pairs[:, 0] == pairs[:, 1], 0]:
            raise DataError(
                f"apart[{name!r}] names the level {[*factor.levels, *absent][level]} twice in one "
                "list. Numbers in one candidate interval of bins() are one level."
            )
        return cls(factor, _SIGNS.get(monotone, ()), edges, pairs, tuple(absent))

    @cached_property
    def constraints(self) -> GroupingConstraints:
        """Without a group count or a minimum size."""
        factor = self.factor
        present = np.append(np.arange(len(factor.levels)), np.full(len(self.absent), -1))
        edges, apart = (p if p is None else map_edges(p, present) for p in (self.edges, self.apart))
        return replace(
            GroupingConstraints.from_sizes(np.array(factor.counts), factor.ordinal),
            floating_count=len(factor.floating_levels),
            edges=edges,
            apart=apart,
            signs=self.signs,
        )

    @property
    def allows_one_group(self) -> bool:
        return bool(self.constraints.is_feasible(np.zeros((1, len(self.factor.levels)), int))[0])

    def connect_ties(self, keys: np.ndarray) -> np.ndarray:
        """The tie `keys` of `together`, with the levels on a shortest path within each set."""
        edges, apart, keys = self.constraints.edges, self.constraints.apart, keys.copy()
        while edges is not None and (isolated := self._find_disconnected(keys)):
            is_tied = keys == keys[isolated[0]]
            excluded = [] if apart is None else apart[:, ::-1][is_tied[apart]]
            is_open = ~np.isin(keys, keys[excluded]) | is_tied
            graph = build_adjacency(edges[is_open[edges].all(axis=1)], len(keys))
            parents = csgraph.breadth_first_order(graph, isolated[0])[1]
            if parents[isolated[1]] < 0:
                self._raise_conflict("together= ties", isolated, "adjacent= cannot connect")
            path = [isolated[1]]
            while path[-1] != isolated[0]:
                path.append(parents[path[-1]])
            keys[np.isin(keys, keys[path])] = keys[path].min()
        return keys

    def check_groups(self, keys: np.ndarray, option: str) -> None:
        """Reject the groups `keys` of `option` if they join levels that must not be joined."""
        if self.apart is not None:
            pairs = self.apart[self.apart[:, 1] < len(keys)]
            for pair in pairs[keys[pairs[:, 0]] == keys[pairs[:, 1]]]:
                self._raise_conflict(f"{option}= joins", pair, "apart= separates")
        if self.edges is not None and (isolated := self._find_disconnected(keys)):
            self._raise_conflict(
                f"{option}= joins", isolated, "adjacent= does not connect in a group"
            )

    def check_components(self, n_groups: int | None, min_size: float) -> None:
        """Reject a graph whose components need more groups, or smaller ones, than are allowed."""
        if (edges := self.constraints.edges) is None:
            return
        components = find_components(edges, len(self.factor.levels))
        if components.max() >= (n_groups or len(components)):
            examples = np.unique(components, return_index=True)[1]
            cause = f"n_groups={n_groups} allows too few groups for"
            self._raise_conflict(cause, examples, "adjacent= does not connect")
        sizes = np.bincount(components, self.factor.counts)
        if sizes.min() < min_size:
            cause = f"min_group_size={min_size:,} exceeds the rows of"
            levels = np.flatnonzero(components == sizes.argmin())
            self._raise_conflict(cause, levels, "adjacent= connects to no other level")

    def build_infeasible_error(self, target: GroupingConstraints) -> DataError:
        apart, n_groups, min_size = target.apart, target.n_groups, target.min_size
        pairs = [] if apart is None else [tuple(self.factor.levels[i] for i in p) for p in apart]
        return DataError(
            f"No grouping of {self.factor.name!r} was found that keeps {format_values(pairs)} "
            f"apart under its other constraints (n_groups={n_groups or 'auto'!r}, min_group_size="
            f"{min_size:,}). Allow more or smaller groups, or shorten apart= or together=."
        )

    def assign_absent_levels(self, grouping: Grouping) -> Iterator[tuple[Any, int]]:
        """For each absent level, a level of the largest group that it may join, or -1."""
        if not self.absent:
            return
        count = len(grouping.group_of)
        groups = np.append(grouping.group_of, np.full(len(self.absent), -1))
        neighbors, conflicts = (
            build_adjacency(np.zeros((0, 2), int) if p is None else p, len(groups)).tolil().rows
            for p in (self.edges, self.apart)
        )
        queue = deque(range(count, len(groups)))
        while queue:
            if groups[node := queue.popleft()] >= 0:
                continue
            allowed = range(grouping.n_groups) if self.edges is None else groups[neighbors[node]]
            if choices := sorted(set(allowed) - {-1, *groups[conflicts[node]]}):
                groups[node] = max(choices, key=grouping.sizes.__getitem__)
                queue.extend(neighbors[node])
        for level, group in zip(self.absent, groups[count:], strict=True):
            yield level, grouping.level_indices[group][0] if group >= 0 else -1

    def _find_disconnected(self, keys: np.ndarray) -> list[int]:
        """Two levels with one key that no path within that key connects, if there are any."""
        edges = self.constraints.neighbors
        components = find_components(edges[keys[edges[:, 0]] == keys[edges[:, 1]]], len(keys))
        _, first_levels, inverse = np.unique(keys, return_index=True, return_inverse=True)
        isolated = np.flatnonzero(components != components[first_levels[inverse]])
        return [int(first_levels[inverse[isolated[0]]]), int(isolated[0])] if len(isolated) else []

    def _raise_conflict(self, cause: str, levels: Sequence[int] | np.ndarray, rule: str) -> None:
        names = format_values(self.factor.levels[level] for level in levels)
        raise DataError(
            f"{cause} the levels {names} of {self.factor.name!r}, which {rule}. "
            "Change one of the two."
        )


def _list_pairs(
    factor: Factor, lists: list[list], option: str, absent: dict[Any, int]
) -> np.ndarray:
    """The pairs of indices within each of the `lists`. Unknown levels are added to `absent`."""
    members = [member for members in lists for member in members]
    indices = factor.find_levels(members) if all(map(is_hashable, members)) else []
    if len(indices) != len(members) or max(indices, default=0) < 0:
        raise DataError(
            f"{option}[{factor.name!r}] must list single levels in the rows used, such as "
            f"{format_values(factor.levels, 3)}, but has {format_values(members, 3)}."
        )
    nodes = iter(
        absent.setdefault(to_python_value(member), len(factor.levels) + len(absent)) if i < 0 else i
        for member, i in zip(members, indices, strict=True)
    )
    pairs = [pair for members in lists for pair in combinations(islice(nodes, len(members)), 2)]
    return np.unique(np.sort(np.array(pairs, dtype=np.intp).reshape(-1, 2), axis=1), axis=0)
