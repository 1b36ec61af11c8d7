"""The within transformation: columns less their weighted regression on absorbed factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from catglm import limits
from catglm.engine.design import Design, concatenate_designs
from catglm.engine.indexed_blocks import (
    IndexedColumnBlock,
    compute_sparse_gram,
    cross_tabulate_sparse,
)
from catglm.engine.linalg import add_penalty, invert_positive, to_dense
from catglm.engine.sample import AbsorbedFactors, iterate_chunks
from catglm.engine.schur import SchurSolver
from catglm.errors import LimitError
from catglm.families.family import MIN_POSITIVE, Array

# The relative residual of an iteratively solved projection.
_PROJECTION_TOLERANCE = 1e-10
# A column is collinear with the effects if they leave under this fraction of its sum of squares.
_COLLINEAR_FRACTION = 1e-12
# Dummies are projected explicitly up to this many, or up to this many rows times columns**2.
_MAX_EXPLICIT_DUMMIES, _MAX_EXPLICIT_OPERATIONS = 4, 2e7


def build_indicators(absorbed: AbsorbedFactors) -> Design:
    """A column for every level of every absorbed factor."""
    ends = np.cumsum(absorbed.n_levels)
    blocks = tuple(
        IndexedColumnBlock(np.arange(end - count, end), np.add(codes, 1, dtype=np.int32), None)
        for codes, count, end in zip(absorbed.codes, absorbed.n_levels, ends, strict=True)
    )
    return Design(int(ends[-1]), np.zeros((0, len(absorbed.codes[0]))), np.arange(0), blocks)


@dataclass(frozen=True, eq=False)
class Projection:
    """The regression on the `absorbed` factors under `weights`.

    With `keeps_mean`, a projected column keeps its overall mean. The intercept then stays an
    intercept, and a search can treat the design as an ordinary one.
    """

    absorbed: AbsorbedFactors
    weights: Array
    keeps_mean: bool = False

    def take_rows(self, rows: Array) -> Projection:
        return Projection(self.absorbed.take_rows(rows), self.weights.take(rows), self.keeps_mean)

    @cached_property
    def indicators(self) -> Design:
        return build_indicators(self.absorbed)

    @cached_property
    def solver(self) -> SchurSolver:
        penalty = np.zeros(self.indicators.size)
        return self.indicators.build_solver(self.weights, penalty, _PROJECTION_TOLERANCE)

    def fit_effects(self, values: Array) -> Array:
        """The coefficients of `indicators` that fit the vector `values`."""
        mean = self._compute_mean(values)  # a large constant would loosen the relative tolerance
        effects = self.solver.solve(self.indicators.rmatvec(self.weights * (values - mean)))
        effects[: self.absorbed.n_levels[0]] += mean
        return effects

    def compute_fitted(self, values: Array) -> Array:
        return self.indicators.matvec(self.fit_effects(values))

    def fit_columns(self, design: Design) -> Array:
        """`fit_effects` for each column of `design`, as columns."""
        return self.solver.solve(_cross_tabulate(self.indicators, design, self.weights).T).T

    def project_design(self, design: Design) -> Design:
        """The residuals of every column. Those collinear with the effects become exactly zero."""
        design = design.raw if isinstance(design, WithinDesign) else design
        dummy_count = design.size - len(design.dense)
        if dummy_count and (
            dummy_count <= _MAX_EXPLICIT_DUMMIES
            or design.n_rows * design.size**2 <= _MAX_EXPLICIT_OPERATIONS
        ):
            design = Design.from_array(np.ascontiguousarray(design.to_array().T))
        dense = np.empty(design.dense.shape)
        for residual, column in zip(dense, design.dense, strict=True):
            residual[:] = self._project_column(column)
        raw = replace(design, dense=dense)
        if not raw.indexed_blocks:
            return raw
        if self.indicators.size * design.size > limits.ABSORBED_CELLS:
            raise LimitError(
                f"The model has {design.size:,} columns and {self.indicators.size:,} fixed "
                f"effects, and the limit on their product is {limits.ABSORBED_CELLS:,}. Group "
                "the largest factor, or absorb it by writing it after '|'."
            )
        dummies = np.concatenate([block.columns for block in raw.indexed_blocks])
        cross = _cross_tabulate(self.indicators, raw, self.weights).T[dummies]
        loadings = np.zeros((self.indicators.size, raw.size))
        loadings[:, dummies] = self.solver.solve(cross).T
        if self.keeps_mean:
            first = slice(self.absorbed.n_levels[0])
            loadings[first, dummies] -= cross[:, first].sum(axis=1) / self._total_weight
        return WithinDesign(raw, self.indicators, loadings)

    def _project_column(self, column: Array) -> Array:
        centred = column - (mean := self._compute_mean(column))
        residual = centred - self.compute_fitted(centred)
        total = self.weights @ centred**2 + 1e-14 * self._total_weight * mean**2
        residual *= self.weights @ residual**2 > _COLLINEAR_FRACTION * total
        return residual + mean if self.keeps_mean else residual

    @cached_property
    def _total_weight(self) -> float:
        return max(float(self.weights.sum()), MIN_POSITIVE)

    def _compute_mean(self, values: Array) -> float:
        return float(self.weights @ values) / self._total_weight

    def compute_additive_leverage(self) -> Array:
        """Each row's fraction of its levels' weights, summed over the factors."""
        totals = np.maximum(self.indicators.rmatvec(self.weights), MIN_POSITIVE)
        return self.weights * self.indicators.matvec(1 / totals)

    @cached_property
    def leverage(self) -> Array:
        """Each row's leverage in the regression; additive past `limits.LEVERAGE_LEVELS`."""
        solver = self.solver
        if not 0 < len(solver.remaining) <= limits.LEVERAGE_LEVELS:
            return self.compute_additive_leverage()
        scale, position = np.empty(self.indicators.size), np.empty(self.indicators.size, np.intp)
        for columns, values in (
            (solver.eliminated, solver.eliminated_scale),
            (solver.remaining, solver.remaining_scale),
        ):
            scale[columns], position[columns] = values, np.arange(len(columns))
        complement = to_dense(solver.compute_complement())
        # The shift bounds the inverse along collinear effects, where no row has a component.
        inverse = invert_positive(add_penalty(complement, np.full(len(complement), 1e-8)))
        widest, *others = sorted(
            (block.columns.take(block.codes - 1) for block in self.indicators.indexed_blocks),
            key=lambda columns: columns[0] not in solver.eliminated,
        )
        forms = scale[widest] ** 2
        for left in others:
            for right in others:
                forms += scale[left] * scale[right] * inverse[position[left], position[right]]
        order = position[widest].argsort(kind="stable")
        for rows in (order[chunk] for chunk in iterate_chunks(len(order), 4096)):
            levels, index = np.unique(position[widest[rows]], return_inverse=True)
            cross, level_scale = solver.cross[levels], scale[widest[rows]]
            products = cross @ inverse
            forms[rows] += level_scale**2 * (cross * products).sum(axis=1)[index]
            for columns in (other[rows] for other in others):
                forms[rows] -= 2 * level_scale * scale[columns] * products[index, position[columns]]
        return self.weights * forms


class WithinDesign(Design):
    """`raw` less `indicators` times `loadings`. Reading `dense` forms every column."""

    raw: Design
    indicators: Design
    loadings: Array
    _last_gram: tuple[Array, Array] | None = None

    def __init__(self, raw: Design, indicators: Design, loadings: Array) -> None:
        vars(self).update(raw=raw, indicators=indicators, loadings=loadings, size=raw.size)
        vars(self).update(dense_columns=np.arange(raw.size), indexed_blocks=())

    @classmethod
    def concatenate(cls, designs: Sequence[Design]) -> Design:
        indicators: list[Design] = []
        for design in designs:
            if (
                isinstance(design, cls)
                and _find_design_index(indicators, design.indicators) is None
            ):
                indicators.append(design.indicators)
        parts = []
        for design in designs:
            blocks = [np.zeros((other.size, design.size)) for other in indicators]
            if isinstance(design, cls):
                blocks[_find_design_index(indicators, design.indicators) or 0] = design.loadings
            parts.append(np.vstack(blocks))
        raws = [design.raw if isinstance(design, cls) else design for design in designs]
        return cls(concatenate_designs(raws), concatenate_designs(indicators), np.hstack(parts))

    @cached_property
    def dense(self) -> Array:  # type: ignore[override]
        matrix = self.raw.to_array()
        for block in self.indicators.indexed_blocks:
            matrix -= self.loadings[block.columns.take(block.codes - 1)]
        return matrix.T

    def slice_rows(self, rows: slice) -> Design:
        return WithinDesign(
            self.raw.slice_rows(rows), self.indicators.slice_rows(rows), self.loadings
        )

    @property
    def n_rows(self) -> int:
        return self.raw.n_rows

    def matvec(self, coef: Array) -> Array:
        return self.raw.matvec(coef) - self.indicators.matvec(coef @ self.loadings.T)

    def rmatvec(self, values: Array) -> Array:
        return self.raw.rmatvec(values) - self.indicators.rmatvec(values) @ self.loadings

    def compute_gram(self, weights: Array) -> Array:
        """Least squares repeats the same `weights`, so the last result is cached."""
        if self._last_gram is None or not np.array_equal(self._last_gram[0], weights):
            vars(self)["_last_gram"] = weights.copy(), self._compute_uncached_gram(weights)
        return vars(self)["_last_gram"][1].copy()

    def _compute_uncached_gram(self, weights: Array) -> Array:
        inner = compute_sparse_gram(self.indicators.indexed_blocks, weights) @ self.loadings
        half = self.loadings.T @ (inner / 2 - _cross_tabulate(self.indicators, self.raw, weights))
        raw_gram = self.raw.compute_gram(weights)
        gram = raw_gram + half + half.T
        is_independent = gram.diagonal() > _COLLINEAR_FRACTION * raw_gram.diagonal()
        return gram * is_independent * is_independent[:, None]

    def compute_cross_products(self, block: IndexedColumnBlock, weights: Array) -> Array:
        tables = [
            cross_tabulate_sparse(block, other, weights) for other in self.indicators.indexed_blocks
        ]
        fitted = sparse.hstack(tables, format="csr") @ self.loadings
        return self.raw.compute_cross_products(block, weights) - fitted

    def select_columns(self, columns: Array) -> Design:
        if len(columns) == self.size:
            return self
        raw = self.raw.select_columns(columns)
        return WithinDesign(raw, self.indicators, self.loadings[:, columns])


def _cross_tabulate(indicators: Design, design: Design, weights: Array) -> Array:
    """indicators' diag(weights) design."""
    tables = [design.compute_cross_products(block, weights) for block in indicators.indexed_blocks]
    return np.vstack(tables)


def _find_design_index(candidates: Sequence[Design], indicators: Design) -> int | None:
    """The index of the candidate with the same blocks as `indicators`."""
    for index, candidate in enumerate(candidates):
        pairs = zip(candidate.indexed_blocks, indicators.indexed_blocks, strict=False)
        if candidate.size == indicators.size and all(
            np.array_equal(left.codes, right.codes) for left, right in pairs
        ):
            return index
    return None
