"""Nested models of any size, in time and memory that follow the rows and the occupied cells."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from catglm.covariance.cluster import cross_codes
from catglm.engine.codes import sum_by_code
from catglm.engine.design import Design, concatenate_designs
from catglm.engine.indexed_blocks import IndexedColumnBlock, compute_squared_column_sums
from catglm.engine.irls import fit_irls
from catglm.engine.leverage import scale_rows
from catglm.families.family import MIN_POSITIVE
from catglm.postestimation.cell_design import CellDesign, build_cell_design
from catglm.postestimation.nesting import NestedModels, UnrestrictedFit
from catglm.postestimation.rank import Rank, compute_rank
from catglm.postestimation.wild_bootstrap import Cumulants

# The blocks of the grouped model, widest first, whose effect on the residuals is corrected for.
_NUISANCE_BLOCKS = 3
# A block shifts the statistic by at most its width. This is the shift ignored, in deviations.
_NEGLIGIBLE_SHIFT = 0.05
# Entries of a sparse product that are held at a time.
_MAX_PRODUCT_ENTRIES = 10_000_000


class SparseNestedModels(NestedModels):
    """The model-based statistics are exact. The bootstrap and the leverages take each tested
    term's information as diagonal: they compare every cell's mean residual with its group's.
    """

    @cached_property
    def _cell_designs(self) -> tuple[CellDesign, CellDesign]:
        """Those of the unrestricted and of the grouped model."""
        terms, information = self.coding.active_terms, self.grouped.derivatives.information
        return (
            build_cell_design(terms, self.sample, information),
            build_cell_design(terms, self.grouped.sample, information),
        )

    @cached_property
    def _rank_difference(self) -> Rank:
        support = (self.grouped.derivatives.information > 0).astype(float)
        full, grouped = (compute_rank(cells.design, support) for cells in self._cell_designs)
        return Rank(max(full.value - grouped.value, 0), full.is_exact and grouped.is_exact)

    @property
    def df(self) -> int:
        return self._rank_difference.value

    @property
    def is_df_exact(self) -> bool:
        return self._rank_difference.is_exact

    @cached_property
    def _step(self) -> np.ndarray:
        """The unrestricted model's scoring step from the grouped fit."""
        return _solve_normal_equations(self._cell_designs[0].design, *self.grouped.derivatives)

    @cached_property
    def score_statistic(self) -> float:
        change = self._cell_designs[0].design.matvec(self._step)
        score, information = self.grouped.derivatives
        # This form of score @ change has a second-order error in that of an iterative solution.
        return float(change @ (2 * score - information * change))

    def _fit_unrestricted(self) -> UnrestrictedFit | None:
        design, eta = self._cell_designs[0].design, self.grouped.eta
        if self.sample.family.is_least_squares:
            return UnrestrictedFit(eta + design.matvec(self._step), has_separation=False)
        fit = fit_irls(design, replace(self.sample, offset=eta), start=self._step, max_iter=100)
        has_separation = fit.separated is not None and self.sample.weights @ fit.separated > 0
        result = UnrestrictedFit(eta + design.matvec(fit.coef), has_separation)
        return result if fit.converged else None

    def compute_wald_statistic(self) -> float | None:
        """The residual sum of squares of the unrestricted predictor on the grouped model."""
        assert self.unrestricted is not None and not self.covariance.is_robust
        if self.sample.family.is_least_squares:
            return self.score_statistic
        design, change = self._cell_designs[1].design, self.unrestricted.eta - self.grouped.eta
        information = self.sample.compute_derivatives(self.unrestricted.eta).information
        fitted = design.matvec(_solve_normal_equations(design, information * change, information))
        return float(information @ (change - fitted) ** 2)

    @cached_property
    def _kernel(self) -> tuple[Any, np.ndarray]:
        """The tested cells and their groups as columns, with signed inverse informations."""
        designs, weights = [], []
        for sign, (design, factors) in zip((1, -1), self._cell_designs, strict=True):
            is_tested = [bool(self.factors.intersection(block)) for block in factors]
            for block in compress(design.indexed_blocks, is_tested):
                designs.append(_build_block_design(block))
                squares = compute_squared_column_sums(block, self.grouped.derivatives.information)
                weights.append(sign / squares)
        matrix = scale_rows(concatenate_designs(designs), np.ones(len(self.sample.y)))
        return matrix, np.concatenate(weights)

    @cached_property
    def added_hat(self) -> np.ndarray:
        matrix, weights = self._kernel
        hat = np.maximum(self.grouped.derivatives.information * (matrix.power(2) @ weights), 0.0)
        return np.minimum(hat * self.df / max(hat.sum(), MIN_POSITIVE), 1.0)

    @property
    def bootstrap_statistic(self) -> float:
        matrix, weights = self._kernel
        return float((self.grouped.derivatives.score @ matrix) ** 2 @ weights)

    def compute_cumulants(self, units: np.ndarray | None) -> Cumulants:
        (matrix, weights), score = self._kernel, self.grouped.derivatives.score
        if units is None:
            counts = np.broadcast_to(self.counts, score.shape)
            sums = sparse.diags_array(score / np.sqrt(counts)) @ matrix
        else:
            sums = sum_by_code(sparse.diags_array(score) @ matrix, units)
            counts = np.ones(sums.shape[0])
        squares = sums.power(2)
        diagonal = squares @ weights
        variance = 2 * (_compute_squared_norm(sums, weights) - diagonal / counts @ diagonal)
        # Two lower bounds: from the triples of units in one cell, and from equal eigenvalues.
        first, second, third = (counts ** (1.0 - k) @ squares.power(k) for k in (1, 2, 3))
        within_cells = 8 * np.maximum(weights, 0) ** 3 @ (first**3 - 3 * first * second + 2 * third)
        third_cumulant = max(within_cells, 2 * variance**2 / max(diagonal.sum(), MIN_POSITIVE))
        nuisance = self._cell_designs[1].design.indexed_blocks[:_NUISANCE_BLOCKS]
        blocks = [b for b in nuisance if len(b.columns) > _NEGLIGIBLE_SHIFT * np.sqrt(2 * self.df)]
        bias = max((self._compute_fitted_covariance(block, units) for block in blocks), default=0)
        return Cumulants(diagonal.sum() - bias, variance, third_cumulant)

    def _compute_fitted_covariance(
        self, block: IndexedColumnBlock, units: np.ndarray | None
    ) -> float:
        """The decrease in the form's mean from residuals that are orthogonal to `block`.

        It is large where the tested cells are nested in fixed effects.
        """
        (matrix, weights), (score, information) = self._kernel, self.grouped.derivatives
        counts = self.counts * (information > 0)
        pearson = score**2 / np.maximum(information * self.counts, MIN_POSITIVE)
        sizes = np.bincount(block.codes, counts, len(block.columns) + 1)
        dispersions = np.bincount(block.codes, pearson * counts, len(sizes)) / np.maximum(
            sizes - 1, 1
        )
        scales = np.append(0.0, dispersions[1:] / compute_squared_column_sums(block, information))
        values = information * np.sqrt(scales).take(block.codes)
        products = (
            sparse.diags_array(values if block.values is None else values * block.values) @ matrix
        )
        total = (sum_by_code(products, block.codes).power(2) @ weights).sum()
        if units is None:
            return total - (products.power(2) @ weights / self.counts).sum()
        return (
            total
            - (sum_by_code(products, cross_codes(units, block.codes)).power(2) @ weights).sum()
        )


def _solve_normal_equations(design: Design, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return design.solve(weights, np.zeros(design.size), design.rmatvec(values))[0]


def _build_block_design(block: IndexedColumnBlock) -> Design:
    width, no_columns = len(block.columns), np.zeros((0, len(block.codes)))
    return Design(width, no_columns, np.arange(0), (block._replace(columns=np.arange(width)),))


def _compute_squared_norm(matrix: Any, weights: np.ndarray) -> float:
    """The sum of squares of matrix diag(weights) matrix', through the sparser of two products."""
    transposed = matrix.T.tocsr()
    row_cost, column_cost = (
        np.square(np.diff(rows.indptr), dtype=float).sum() for rows in (matrix, transposed)
    )
    if row_cost <= column_cost:
        left, right, outer = transposed, matrix, weights
    else:
        left, right, outer = (
            matrix,
            sparse.diags_array(weights) @ transposed,
            np.ones(matrix.shape[0]),
        )
    chunk_count = 1 + int(min(row_cost, column_cost) // _MAX_PRODUCT_ENTRIES)
    # Interleaved chunks spread the densest rows, which are often adjacent.
    chunks = (slice(start, None, chunk_count) for start in range(chunk_count))
    return sum(outer[rows] @ ((left[rows] @ right).power(2) @ outer) for rows in chunks)
