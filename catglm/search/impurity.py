"""The impurity of groups of levels, from totals that add over levels, and two-way splits by it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import entr
from statsmodels.genmod import families

from catglm.engine.irls import compute_central_mean
from catglm.engine.sample import Predictors, Sample
from catglm.families.family import Array, Family, build_family

CRITERIA = ("sse", "gini", "entropy", "deviance")

_CLASS_IMPURITIES: dict[str, Callable[[Array], Array]] = {
    "gini": lambda proportions: (proportions * (1.0 - proportions)).sum(axis=-1),
    "entropy": lambda proportions: entr(proportions).sum(axis=-1) / math.log(2),
    "deviance": lambda proportions: 2.0 * entr(proportions).sum(axis=-1),
}


class Splits(NamedTuple):
    """Two-way splits and their impurities: the cuts of an `order`, or the rows of `left`."""

    scores: Array
    order: Array | None = None  # for cuts: split i sends the first i + 1 of these levels left
    left: Array | None = None  # for listed splits: a (splits, levels) mask

    def get_sides(self, split: int) -> tuple[Array, Array]:
        """The levels on the left and on the right."""
        if self.order is not None:
            return self.order[: split + 1], self.order[split + 1 :]
        assert self.left is not None
        return np.flatnonzero(self.left[split]), np.flatnonzero(~self.left[split])

    def compute_left_totals(self, values: Array) -> Array:
        """For each split, the sum of the left levels' values."""
        return values[self.order].cumsum()[:-1] if self.left is None else self.left @ values


@dataclass(frozen=True, eq=False)
class Impurity:
    """A grouping's impurity is `base` plus each group's weight times `unit_impurity(means)`.

    `totals` has a row for each level: its weight, then its weighted response or class weights.
    """

    totals: Array
    unit_impurity: Callable[[Array], Array]
    base: float = 0.0

    @classmethod
    def from_classes(cls, criterion: str, class_weights: Array) -> Impurity:
        """Gini, entropy in bits or multinomial deviance, from a (levels, classes) table."""
        totals = np.column_stack([class_weights.sum(axis=1), class_weights])
        return cls(totals, _CLASS_IMPURITIES[criterion])

    @classmethod
    def from_response(
        cls, family: Family | None, codes: Array, y: Array, weights: Array
    ) -> Impurity:
        """A family's deviance about the group means; without a family, the squared error."""
        if family is None:
            family, y = build_family(families.Gaussian()), y - np.average(y, weights=weights)
        rows = Sample(family, Predictors(len(y), (), (), ()), y, precision=weights)
        # The deviance about any one mean is that within the groups plus that between them.
        centre = family.link(np.array([compute_central_mean(rows)]))
        totals = np.column_stack([np.bincount(codes, weights), np.bincount(codes, weights * y)])
        base = float(rows.compute_deviance(centre))
        return cls(totals, partial(_compute_negative_deviance, family, centre), base)

    @property
    def is_sortable(self) -> bool:
        """Whether a cut of the levels, sorted by their means, is the best of all splits."""
        return self.totals.shape[1] <= 3

    @property
    def unsplit_impurity(self) -> float:
        return float(self.base + self._compute_costs(self.totals.sum(axis=0, keepdims=True))[0])

    def select_levels(self, levels: Array) -> Impurity:
        return replace(self, totals=self.totals[levels])

    def list_cuts(self, ordered: bool) -> Splits:
        """The K - 1 cuts of the levels, in their own order or else sorted by their means."""
        order = np.arange(len(self.totals))
        if not ordered:
            order = (self.totals[:, -1] / self.totals[:, 0]).argsort(kind="stable")
        totals = self.totals[order]
        left, right = totals.cumsum(axis=0)[:-1], totals[::-1].cumsum(axis=0)[-2::-1]
        return Splits(self.base + self._compute_costs(left) + self._compute_costs(right), order)

    def list_all_splits(self) -> Splits:
        """The 2**(K - 1) - 1 splits, each with the first level on its left."""
        n_levels = len(self.totals)
        subsets = 2 * np.arange(2 ** (n_levels - 1) - 1) + 1
        left = (subsets[:, None] >> np.arange(n_levels) & 1).astype(bool)
        costs = self._compute_costs(left @ self.totals) + self._compute_costs(~left @ self.totals)
        return Splits(self.base + costs, left=left)

    def _compute_costs(self, totals: Array) -> Array:
        return totals[:, 0] * self.unit_impurity(totals[:, 1:] / totals[:, :1])


def _compute_negative_deviance(family: Family, centre: Array, means: Array) -> Array:
    mean = means[:, 0]
    return -(family.compute_loss(mean, centre) + family.compute_saturated_term(mean))
