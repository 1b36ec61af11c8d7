"""Nested models with few enough added columns to invert their information matrix."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg

from catglm.covariance.cluster import cross_codes
from catglm.engine.codes import is_nested, sum_by_code
from catglm.engine.design import Design, concatenate_designs
from catglm.engine.estimate import Basis, Estimate, fit_basis
from catglm.engine.leverage import (
    FULL_LEVERAGE,
    compute_quadratic_forms,
    compute_within_hat_values,
    scale_rows,
    to_dense,
)
from catglm.engine.linalg import (
    compute_cholesky,
    find_independent_columns,
    invert_positive,
    solve_positive,
)
from catglm.engine.sample import iterate_chunks
from catglm.families.family import MIN_POSITIVE
from catglm.postestimation.nesting import NestedModels, UnrestrictedFit, select_added_blocks
from catglm.postestimation.wild_bootstrap import Cumulants
from catglm.search.prepare import standardize_numerics


class DenseNestedModels(NestedModels):
    """The working design has the grouped model's columns and then `df` more, which are tested."""

    @cached_property
    def _all_columns(self) -> Design:
        basis, layout = self.grouped.basis, select_added_blocks(self.coding, self.factors)
        # Nearly collinear columns would make aliased ones seem independent.
        sample = standardize_numerics(self.sample, self.coding.active_terms)
        if basis.rotation is None:
            added = Design.build(layout, sample.x)
            added = added.select_columns(_find_nonzero_columns(added, sample.weights))
        else:
            added = Basis.from_layout(layout, sample).design
        if basis.projection is not None:
            added = basis.projection.project_design(added)
        return concatenate_designs([basis.design, added])

    @cached_property
    def _kept(self) -> np.ndarray:
        return find_independent_columns(self._all_columns.compute_gram(self.sample.support))

    @cached_property
    def _working_design(self) -> Design:
        return self._all_columns.select_columns(self._kept)

    @cached_property
    def df(self) -> int:
        return int((self._kept >= self.grouped.rank).sum())

    @cached_property
    def _whitening(self) -> np.ndarray:
        """Maps the score to the tested coefficients' step, with unit model-based covariance."""
        information = self._working_design.compute_gram(self.grouped.derivatives.information)
        rows = invert_positive(information)[-self.df :]
        return linalg.solve_triangular(compute_cholesky(rows[:, -self.df :]), rows, lower=True)

    @cached_property
    def whitened_score(self) -> np.ndarray:
        return self._whitening @ self._working_design.rmatvec(self.grouped.derivatives.score)

    @cached_property
    def whitened_covariance(self) -> np.ndarray:
        """The covariance of `whitened_score`, from the grouped model's residuals."""
        meat = self.covariance.compute_meat(self._working_design, self.grouped)
        return self._whitening @ meat @ self._whitening.T

    @cached_property
    def added_hat(self) -> np.ndarray:
        forms = compute_quadratic_forms(self._working_design, self._whitening.T @ self._whitening)
        return np.maximum(self.grouped.derivatives.information * forms, 0.0)

    @property
    def score_statistic(self) -> float:
        return float(self.whitened_score @ self.whitened_score)

    bootstrap_statistic = score_statistic

    def compute_cumulants(self, units: np.ndarray | None) -> Cumulants:
        design, whitening = self._working_design, self._whitening
        leverages = self._compute_unit_leverages(units)
        variances = np.where(leverages > FULL_LEVERAGE, np.inf, 1 - leverages)
        score = self.grouped.derivatives.score / np.sqrt(variances)
        if units is None:
            counts = self.counts
            meat = design.compute_gram(score**2 / counts)

            def compute_forms(matrix: np.ndarray) -> np.ndarray:
                return score**2 / counts * compute_quadratic_forms(design, matrix)
        else:
            counts, sums = 1.0, sum_by_code(scale_rows(design, score), units)
            parts = [sums[rows] for rows in iterate_chunks(sums.shape[0])]
            meat = sum(block.T @ block for block in map(to_dense, parts))

            def compute_forms(matrix: np.ndarray) -> np.ndarray:
                return np.concatenate([np.vecdot(part @ matrix, to_dense(part)) for part in parts])

        cov = whitening @ meat @ whitening.T
        diagonal = compute_forms(whitening.T @ whitening)
        square_diagonal = compute_forms(whitening.T @ cov @ whitening)
        corrections = diagonal / counts @ (2 * diagonal**2 / counts - 3 * square_diagonal)
        return Cumulants(
            diagonal.sum(),
            2 * (np.vdot(cov, cov) - diagonal / counts @ diagonal),
            8 * (np.vdot(cov @ cov, cov) + corrections),
        )

    def _compute_unit_leverages(self, units: np.ndarray | None) -> np.ndarray:
        """The fraction of a unit's variance along the tested columns that the fit removes.

        In a cluster, the rows of one level act as a single row of their group.
        """
        if units is None:
            return self.grouped_hat / self.counts
        information, absorbed = self.grouped.derivatives.information, self.sample.absorbed

        def sum_information(codes: np.ndarray) -> np.ndarray:
            return np.maximum(np.bincount(codes, information), MIN_POSITIVE).take(codes)

        leverages = compute_within_hat_values(self.grouped) / self.counts
        for factor in self.factors:
            cells = cross_codes(units, self.sample.x.codes[factor])
            fractions = sum_information(cells) / sum_information(
                self.grouped.sample.x.codes[factor]
            )
            leverages = np.maximum(leverages, fractions)
        # Effects that are nested in the units leave the units' scores unchanged.
        for codes in absorbed.codes if absorbed else ():
            if not is_nested(codes, units):
                leverages += (1 - leverages) * information / self.counts / sum_information(codes)
        return leverages

    @cached_property
    def _estimate(self) -> Estimate:
        grouped, design, start = self.grouped, self._working_design, None
        if grouped.separated is None and design.size == grouped.rank + self.df:
            start = np.append(grouped.working_coef, np.zeros(self.df))
        columns, aliases = np.arange(design.size), np.zeros((design.size, 0))
        basis = replace(grouped.basis, design=design, kept=columns, aliases=aliases, rotation=None)
        # The layout is never used to name the unrestricted model's columns.
        sample = replace(self.sample, x=grouped.sample.x)
        return fit_basis(grouped.layout, sample, basis, start, max_iter=100)

    def _fit_unrestricted(self) -> UnrestrictedFit | None:
        estimate = self._estimate
        fit = UnrestrictedFit(estimate.eta, estimate.separated is not None)
        return fit if estimate.converged else None

    def compute_wald_statistic(self) -> float | None:
        estimate, covariance = self._estimate, self.covariance
        cov = covariance.compute_covariance(estimate) if covariance.is_robust else estimate.bread
        coef, cov = estimate.working_coef[-self.df :], cov[-self.df :, -self.df :]
        return float(coef @ solve_positive(cov, coef)) if is_positive_definite(cov) else None


def is_positive_definite(matrix: np.ndarray) -> bool:
    return not linalg.lapack.dpotrf(matrix)[1]


def _find_nonzero_columns(design: Design, weights: np.ndarray) -> np.ndarray:
    """The columns that are not zero in every row; most cells of a large interaction are."""
    is_nonzero = np.ones(design.size, dtype=bool)
    for block in design.indexed_blocks:
        totals = np.bincount(block.codes, weights, len(block.columns) + 1)
        is_nonzero[block.columns] = totals[1:] > 0
    return np.flatnonzero(is_nonzero)
