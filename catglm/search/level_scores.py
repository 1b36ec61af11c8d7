"""A quadratic approximation of the criterion in one factor's groups, given all other terms."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catglm.families.family import MIN_POSITIVE, Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.fuse import compute_search_penalty

# The cost of a group under a fixed count, so that a tie goes to fewer groups.
MIN_GROUP_COST = 1e-7


@dataclass(frozen=True, eq=False)
class LevelScores:
    """`totals` has a row for each level, in units of the dispersion, and adds up over levels.

    A row holds the level's score in each of its `rank` coefficients, the main effect first, and
    then their flattened information matrix.
    """

    target: GroupingConstraints
    totals: Array
    group_cost: float
    penalizes_search: bool = True

    @cached_property
    def rank(self) -> int:
        return math.isqrt(self.totals.shape[1])

    @cached_property
    def _ridge(self) -> Array:
        return 1e-12 * self.totals[:, self.rank :: self.rank + 1].sum(axis=0) + MIN_POSITIVE

    def merge_levels(self, level_map: Array) -> LevelScores:
        target = self.target.merge_levels(level_map)
        return replace(self, target=target, totals=self.sum_groups(level_map))

    def sum_groups(self, groups: Array) -> Array:
        return np.transpose([np.bincount(groups, column) for column in self.totals.T])

    def compute_gains(self, totals: Array) -> Array:
        """The decrease in deviance from fitting each set of levels, given its totals."""
        if self.rank == 1:
            return totals[..., 0] * self.compute_effects(totals)
        score = totals[..., : self.rank]
        information = totals[..., self.rank :].reshape(*score.shape, self.rank)
        coef = np.linalg.solve(information + np.diag(self._ridge), score[..., None])
        return np.vecdot(score, coef[..., 0])

    def compute_effects(self, totals: Array) -> Array:
        return totals[..., 0] / (np.abs(totals[..., self.rank]) + self._ridge[0])

    def compute_merge_costs(self, left: Array, right: Array) -> Array:
        """The increase in deviance from merging sets with the totals `left` and `right`."""
        gains = self.compute_gains(np.array([left, right, left + right]))
        return gains[0] + gains[1] - gains[2]

    def compute_penalty(self, groups: Array) -> float:
        count = np.count_nonzero(np.bincount(groups))
        search_penalty = compute_search_penalty(self.target, groups) if self.penalizes_search else 0
        return self.group_cost * count + search_penalty

    def compute_criterion(self, groups: Array) -> tuple[bool, float]:
        """Whether `groups` violate monotonicity, and their penalized deviance; lower is better."""
        totals = self.sum_groups(groups)
        is_monotone = self.target.is_monotone(groups, self.compute_effects(totals))
        return not is_monotone, self.compute_penalty(groups) - self.compute_gains(totals).sum()
