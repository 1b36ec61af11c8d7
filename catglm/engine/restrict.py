"""Grouped models as linear restrictions of an unrestricted fit, with no pass over the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from catglm.engine.design import Design
from catglm.engine.irls import fit_irls
from catglm.engine.layout import Layout, LevelMap
from catglm.engine.linalg import invert_positive, solve_positive
from catglm.engine.sample import Sample
from catglm.families.family import Array

# The IRLS tolerance of searches. The last step is applied, so the final error is far smaller.
SEARCH_TOLERANCE = 0.05

LevelMaps = Sequence[LevelMap | None]


@dataclass(frozen=True, eq=False)
class ColumnMapping:
    """Maps each unrestricted column to one of `size` columns, or to `size` for none."""

    columns: Array
    size: int

    def expand_coefficients(self, coef: Array) -> Array:
        """Restricted coefficients (the last axis) as unrestricted ones."""
        padded = np.zeros((*coef.shape[:-1], self.size + 1))
        padded[..., :-1] = coef
        return padded.take(self.columns, axis=-1)

    def reduce_vector(self, values: Array) -> Array:
        return np.bincount(self.columns, values, self.size + 1)[:-1]

    def reduce_matrix(self, values: Array) -> Array:
        width = self.size + 1
        totals = np.bincount(self._cells, values.ravel(), width * width)
        return totals.reshape(width, width)[:-1, :-1].copy()

    @cached_property
    def _cells(self) -> Array:
        return np.add.outer(self.columns * (self.size + 1), self.columns).ravel()


class _RestrictedDesign(NamedTuple):
    design: Design
    mapping: ColumnMapping

    @property
    def size(self) -> int:
        return self.mapping.size

    def matvec(self, coef: Array) -> Array:
        return self.design.matvec(self.mapping.expand_coefficients(coef))

    def rmatvec(self, values: Array) -> Array:
        return self.mapping.reduce_vector(self.design.rmatvec(values))

    def solve(self, weights: Array, penalty: Array, rhs: Array) -> tuple[Array, Array]:
        hessian = self.mapping.reduce_matrix(self.design.compute_gram(weights)) + penalty
        return solve_positive(hessian, rhs), hessian


@dataclass(frozen=True, eq=False)
class RestrictedFit:
    """A fit restricted by groupings, with its coefficients and penalised information."""

    layout: Layout
    mapping: ColumnMapping
    coef: Array
    hessian: Array
    updated_covariance: Array | None = None  # set by `impose_grouping`

    @cached_property
    def expanded_coef(self) -> Array:
        return self.mapping.expand_coefficients(self.coef)

    @cached_property
    def covariance(self) -> Array:
        if self.updated_covariance is not None:
            return self.updated_covariance
        return invert_positive(self.hessian)

    def impose_grouping(self, factor: int, groups: LevelMap) -> RestrictedFit:
        """Restrict a factor's main effect by a low-rank update. The columns and `hessian` stay."""
        columns, contrasts = self.layout.get_factor_columns(factor).columns, build_contrasts(groups)
        cross = contrasts @ self.covariance[columns]
        gain = solve_positive(cross[:, columns] @ contrasts.T, cross)
        coef = self.coef - contrasts @ self.coef[columns] @ gain
        return replace(self, coef=coef, updated_covariance=self.covariance - cross.T @ gain)

    def estimate_candidates(self, factor: int, candidates: Array) -> tuple[Array, Array]:
        """Group one more factor in each of the ways in `candidates` (rows of level maps).

        Returns the one-step estimates, a row each, and their Wald costs. The factor's blocks
        must leave out its reference level.
        """
        columns, level, slot, n_slots = self.layout.get_factor_columns(factor)
        cross_covariance = self.covariance.take(columns, axis=0)
        precision = invert_positive(cross_covariance.take(columns, axis=1))
        factor_coef = self.coef[columns]
        targets = candidates[:, level] * n_slots + slot
        merged = np.arange(n_slots, (candidates.max() + 1) * n_slots)
        basis = (targets[:, None, :] == merged[:, None]).astype(float)
        weighted = basis @ precision
        normal, rhs = weighted @ basis.transpose(0, 2, 1), (weighted @ factor_coef)[:, :, None]
        # A candidate with fewer groups than the others has empty equations.
        if len(merged) == 1:
            group_coef = rhs / (normal + (normal == 0))
        else:
            group_coef = np.linalg.solve(normal + np.eye(len(merged)) * (normal == 0), rhs)
        change = (group_coef * basis).sum(axis=1) - factor_coef
        multipliers = change @ precision
        return self.coef + multipliers @ cross_covariance, (multipliers * change).sum(axis=1)


@dataclass(frozen=True, eq=False)
class UnrestrictedFit:
    """A penalised fit, with the `hessian` of its penalised deviance (halved)."""

    layout: Layout
    design: Design
    sample: Sample
    penalty: Array
    coef: Array
    hessian: Array

    @classmethod
    def from_layout(cls, layout: Layout, sample: Sample, penalty: Array) -> UnrestrictedFit:
        design, matrix = Design.build(layout, sample.x), np.diag(penalty)
        fit = fit_irls(design, sample, matrix, tolerance=SEARCH_TOLERANCE / 10, max_iter=50)
        assert fit.hessian is not None
        return cls(layout, design, sample, matrix, fit.coef, fit.hessian)

    @cached_property
    def eta(self) -> Array:
        return self.sample.add_offset(self.design.matvec(self.coef))

    @cached_property
    def _normal_rhs(self) -> Array:
        return self.hessian @ self.coef

    def apply_groupings(
        self, maps: LevelMaps, refit: bool = False, tolerance: float = SEARCH_TOLERANCE
    ) -> RestrictedFit:
        """The model under `maps` (None leaves a factor as it is), by one step or by a refit."""
        layout, columns = self.layout.apply_groupings(maps)
        mapping = ColumnMapping(columns, layout.size)
        hessian = mapping.reduce_matrix(self.hessian)
        coef = solve_positive(hessian, mapping.reduce_vector(self._normal_rhs))
        if not refit:
            return RestrictedFit(layout, mapping, coef, hessian)
        design = _RestrictedDesign(self.design, mapping)
        penalty = mapping.reduce_matrix(self.penalty)
        fit = fit_irls(design, self.sample, penalty, coef, tolerance, max_iter=50)
        assert fit.hessian is not None
        return RestrictedFit(layout, mapping, fit.coef, fit.hessian)

    def compute_wald_cost(self, coef: Array) -> float:
        """The increase in penalised deviance at `coef`, by its quadratic approximation."""
        change = coef - self.coef
        return float(change @ self.hessian @ change)

    def compute_exact_cost(self, coef: Array) -> float:
        return self._compute_objective(coef) - self._min_objective

    @cached_property
    def _min_objective(self) -> float:
        return self._compute_objective(self.coef)

    def _compute_objective(self, coef: Array) -> float:
        eta = self.sample.add_offset(self.design.matvec(coef))
        return float(self.sample.compute_deviance(eta) + coef @ self.penalty @ coef)


@lru_cache(maxsize=4096)
def build_contrasts(groups: LevelMap) -> Array:
    """Rows that equate each level's coefficient with that of its group's first level."""
    identity = np.eye(len(groups))
    first = np.array([groups.index(group) for group in groups])
    return (identity - identity[first])[first != np.arange(len(groups)), 1:]
