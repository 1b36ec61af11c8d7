"""The coefficients and errors of large one-hot factors, from the fit that absorbed them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from catglm import limits
from catglm.covariance.heteroskedastic import HeteroskedasticCovariance
from catglm.covariance.model_based import ModelBasedCovariance
from catglm.covariance.moderated import ModeratedCovariance
from catglm.engine.design import Design, concatenate_designs
from catglm.engine.estimate import Basis, Estimate, refit_effects
from catglm.engine.within import Projection
from catglm.estimation.fitted import FittedModel
from catglm.formula.dummies import list_dummy_terms
from catglm.grouping.coding import Coding

# The length of an `unmeasured` direction, in standard errors of its coefficient.
_UNMEASURED_LENGTH = 1e3
# Their meat is one weighted Gram matrix.
_ROWWISE_ESTIMATORS = (ModelBasedCovariance, HeteroskedasticCovariance, ModeratedCovariance)


class DummyEstimates(NamedTuple):
    """For every column of `Coding.with_dummies`; NaN where omitted or withheld."""

    params: np.ndarray
    variances: np.ndarray
    df: np.ndarray


class _BorderedDesign(Design):
    """Dense columns and one indexed block, whose Gram matrix is returned in part.

    The part has the products of every column with the dense ones, and then the diagonal.
    """

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        (block,), dense = self.indexed_blocks, Design.from_array(self.dense)
        inner, cross = dense.compute_gram(weights), dense.compute_cross_products(block, weights)
        squares = np.append(inner.diagonal(), self.rmatvec(weights)[block.columns])
        return np.column_stack([np.vstack([inner, cross]), squares])


@dataclass(frozen=True, eq=False)
class DummyExpansion:
    """Each effect is a weighted mean of its rows, less `_loadings` times the coefficients.

    `_contrasts` maps the coefficients and the effects to the columns of `coding`.
    """

    fitted: FittedModel

    @cached_property
    def coding(self) -> Coding:
        return self.fitted.coding.with_dummies

    @cached_property
    def params(self) -> np.ndarray:
        fit = self.fitted.coefficients
        limit = np.copysign(np.inf, self._coef)
        is_infinite = self._depends_on(fit.infinite, self._is_separated)
        return np.where(self._omitted, np.nan, np.where(is_infinite, limit, self._coef))

    @cached_property
    def variances(self) -> np.ndarray:
        """By the full covariance only where the levels' means are correlated."""
        fit, covariance = self.fitted.coefficients, self.fitted.covariance
        variances = self._insert_values(fit.reported_cov.diagonal(), np.nan)
        is_valid = self._insert_values(np.zeros(len(fit.coef)), 1.0).astype(bool)
        is_valid &= np.isfinite(self.params)
        is_valid &= ~self._depends_on(np.zeros(len(fit.coef)), self._is_unmeasured)
        if fit.withheld or not is_valid.any():
            return variances
        if len(self._projection.absorbed.codes) == 1 and isinstance(
            covariance, _ROWWISE_ESTIMATORS
        ):
            return np.where(is_valid, self._compute_independent_variances(), variances)
        if len(variances) > limits.COEFFICIENTS:
            return variances
        return self.dense_model.coefficients.reported_cov.diagonal()

    @cached_property
    def df(self) -> np.ndarray:
        fit = self.fitted.coefficients
        return self._insert_values(fit.column_df, fit.df_inference)

    @cached_property
    def dense_model(self) -> FittedModel:
        """The same estimates with dummies as columns, and their full covariance."""
        fitted, fit, layout = self.fitted, self.fitted.coefficients, self.coding.layout
        layout.check_coefficient_limit(
            "The covariance matrix is not formed, as the model",
            "Its diagonal is in bse, and tests by name of the other coefficients need no more.",
        )
        size, projection = len(fit.coef), self._projection
        design = concatenate_designs([Design.from_array(self._influence), projection.indicators])
        meat = fitted.covariance.compute_meat(design, fitted.estimate)
        for _ in range(2):  # rows, then columns
            meat[:, size:] = projection.solver.solve(meat[:, size:])
            meat = meat.T
        meat[:size, :size] = fit.cov
        for _ in range(2):
            meat = self._expand_changes(meat[:size], meat[size:]).T

        def expand_directions(directions: np.ndarray | None, levels: np.ndarray) -> np.ndarray:
            directions = np.zeros((size, 0)) if directions is None else directions
            expanded = self._expand_changes(
                directions, np.zeros((len(levels), directions.shape[1]))
            )
            expanded[np.abs(expanded) < 1e-9 * np.abs(expanded).max(axis=0, initial=0)] = 0.0
            return np.hstack([expanded, self._contrasts[:, size:][:, levels].toarray()])

        length = _UNMEASURED_LENGTH * np.sqrt(np.abs(meat.diagonal()).max())
        unmeasured = expand_directions(fit.unmeasured, self._is_unmeasured)
        unmeasured[:, unmeasured.shape[1] - self._is_unmeasured.sum() :] *= length
        coefficients = replace(
            fit,
            coding=self.coding,
            coef=np.where(self._omitted, 0.0, self._coef),
            cov=meat * ~self._omitted * ~self._omitted[:, None],
            omitted=self._omitted,
            aliases=expand_directions(fit.aliases, self._sizes == 0),
            divergent=expand_directions(fit.divergent, self._is_separated),
            unmeasured=unmeasured if unmeasured.size else None,
            components=(),
            stored_df=self.df if fit.has_contrast_df else None,
        )
        frame, kept = fitted.context.frame, np.flatnonzero(~self._omitted)
        sample, frame_sample = (
            replace(rows, absorbed=rows.absorbed and rows.absorbed.select_declared())
            for rows in (fitted.estimate.sample, frame.sample)
        )
        basis = Basis(
            Design.build(layout, sample.x).select_columns(kept), kept, coefficients.aliases
        )
        n_iter, separated = fitted.estimate.n_iter, fitted.estimate.separated
        estimate = Estimate(layout, sample, basis, self._coef[kept], True, n_iter, separated)
        frame = replace(frame, spec=self.coding.spec, sample=frame_sample)
        return replace(
            fitted,
            context=replace(fitted.context, frame=frame),
            coding=self.coding,
            estimate=refit_effects(estimate),
            adjusted=coefficients,
        )

    def _compute_independent_variances(self) -> np.ndarray:
        """The variances of the intercept and the dummies, where the rows are independent."""
        fit, projection = self.fitted.coefficients, self._projection
        size, (block,) = len(fit.coef), projection.indicators.indexed_blocks
        means = self._contrasts[:, size:] @ sparse.diags_array(
            projection.solver.eliminated_scale**2
        )
        shifted = block._replace(columns=block.columns + size)
        design = _BorderedDesign(
            size + len(block.columns), self._influence, np.arange(size), (shifted,)
        )
        meat = self.fitted.covariance.compute_meat(design, self.fitted.estimate)[size:]
        slopes = -self._contrasts[:, size:] @ self._loadings
        cross = 2 * (means @ meat[:, :size]) + slopes @ fit.cov
        return means.power(2) @ meat[:, -1] + (cross * slopes).sum(axis=1)

    def _expand_changes(self, coefficients: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Changes (columns) of the coefficients and the means, as those of `coding`."""
        return self._contrasts @ np.vstack([coefficients, means - self._loadings @ coefficients])

    def _insert_values(self, explicit: np.ndarray, value: float) -> np.ndarray:
        """The values of the explicit columns, with `value` for the intercept and the dummies."""
        selection = self._contrasts[:, : len(explicit)]
        return np.where(np.diff(selection.indptr), selection @ explicit, value)

    def _depends_on(self, coefficients: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return abs(self._contrasts) @ np.append(coefficients, levels) > 0

    @property
    def _projection(self) -> Projection:
        assert self.fitted.estimate.basis.projection is not None
        return self.fitted.estimate.basis.projection

    @cached_property
    def _design(self) -> Design:
        return Design.build(self.fitted.coding.layout, self.fitted.estimate.sample.x)

    @cached_property
    def _influence(self) -> np.ndarray:
        """The change of each coefficient (a row) with the score of each row of the sample."""
        estimate = self.fitted.estimate
        return estimate.basis.design.matvec(estimate.basis.expand_coefficients(estimate.bread))

    @cached_property
    def _loadings(self) -> np.ndarray:
        return self._projection.fit_columns(self._design)

    @cached_property
    def _sizes(self) -> np.ndarray:
        sample = self.fitted.estimate.sample
        counts = np.ones(len(sample.y)) if sample.counts is None else sample.counts
        return self._projection.indicators.rmatvec(counts)

    @cached_property
    def _is_separated(self) -> np.ndarray:
        return (self._projection.indicators.rmatvec(self._projection.weights) == 0) & (
            self._sizes > 0
        )

    @cached_property
    def _is_unmeasured(self) -> np.ndarray:
        """The levels whose residuals cannot show the variance of their mean."""
        covariance, absorbed = self.fitted.covariance, self._projection.absorbed
        is_unmeasured = (self._sizes == 1) & (not covariance.has_model_fallback)
        for clusters in covariance.clusters.values():
            parts = []
            for codes, count in zip(absorbed.codes, absorbed.n_levels, strict=True):
                cluster_of = np.zeros(count, dtype=clusters.dtype)
                cluster_of[codes] = clusters
                parts.append(np.bincount(codes, cluster_of[codes] != clusters, count) == 0)
            is_unmeasured |= np.concatenate(parts)
        is_unmeasured[: sum(absorbed.n_levels[: absorbed.n_declared])] = False
        return is_unmeasured

    @cached_property
    def _omitted(self) -> np.ndarray:
        return self._depends_on(self.fitted.coefficients.omitted, self._sizes == 0)

    @cached_property
    def _coef(self) -> np.ndarray:
        estimate, projection = self.fitted.estimate, self._projection
        if not projection.weights.all():
            projection = Projection(projection.absorbed, estimate.sample.weights)
        linear = estimate.eta - estimate.sample.add_offset(self._design.matvec(estimate.coef))
        return self._contrasts @ np.append(estimate.coef, projection.fit_effects(linear))

    @cached_property
    def _contrasts(self) -> Any:
        coding, absorbed = self.fitted.coding, self._projection.absorbed
        size = coding.layout.size
        starts = np.cumsum([size, *absorbed.n_levels])
        factors = (term.factor for term in list_dummy_terms(coding.spec))
        start_of = dict(zip(factors, starts[absorbed.n_declared :], strict=False))
        span_of = {block[1:]: span for block, _, span in coding.layout}
        identity, rows = sparse.eye_array(starts[-1], format="csr"), []
        for block in self.coding.layout.blocks:
            if block[1:] in span_of:
                rows.append(identity[span_of[block[1:]]])
            elif block.factors:  # the codes of a one-hot factor put its reference first
                first = start_of[block.factors[0]]
                levels = first + np.argsort(self.coding.all_groupings[block.factors[0]].group_of)
                rows.append(identity[levels[1:]] - identity[np.full(len(levels) - 1, levels[0])])
            else:
                references = [
                    start + self.coding.all_groupings[factor].group_of.index(0)
                    for factor, start in start_of.items()
                ]
                rows.append(sparse.csr_array(identity[references].sum(axis=0)[None]))
        return sparse.vstack(rows, format="csr")
