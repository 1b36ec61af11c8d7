"""The grouped model, estimated with the protected terms as an offset."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from catglm.covariance.satterthwaite import VarianceComponent
from catglm.engine.design import Design, compute_cross_gram, concatenate_designs
from catglm.engine.estimate import Basis, Estimate, refit_effects
from catglm.engine.sample import Sample
from catglm.engine.within import Projection
from catglm.estimation.coefficients import Coefficients
from catglm.estimation.fitted import FitContext, FittedModel, require_residual_df
from catglm.estimation.monotone import project_onto_monotone
from catglm.estimation.partition import RowSubset
from catglm.estimation.protection import (
    Protection,
    describe_protection,
    find_shared_directions,
    fit_protection,
    list_merged_factors,
    list_protected_terms,
)
from catglm.grouping.coding import Coding


@dataclass(frozen=True, eq=False)
class TwoStageFit:
    """The first stage is `protection`, if any; the second fits the other columns of `coding`.

    Where `subset` is given, the second stage uses those estimation rows alone, each weighted by
    its entry of `multipliers`.
    """

    context: FitContext
    coding: Coding
    protection: Protection | None
    protection_note: str | None
    subset: RowSubset | None = None
    multipliers: np.ndarray | None = None

    @classmethod
    def from_coding(cls, context: FitContext, coding: Coding) -> Self:
        """Fit the first stage for the terms that `context.protect` selects."""
        coding, rows = context.prepare_coding(coding)
        terms = list_protected_terms(coding, context.protect)
        if not terms or not list_merged_factors(coding):
            return cls(context, coding, None, None)
        protection = fit_protection(coding, rows, terms, context.corrects_bias)
        note = describe_protection(coding, terms, protection)
        return cls(context, coding, protection if protection and protection.blocks else None, note)

    @cached_property
    def sample(self) -> Sample:
        rows = self.context.partition.estimation.select_from(self.context.frame.sample)
        return rows.apply_groupings(self.coding.maps)

    @cached_property
    def is_protected(self) -> np.ndarray:
        if self.protection is None:
            return np.zeros(self.coding.layout.size, dtype=bool)
        return self.protection.get_mask(self.coding.layout)

    @cached_property
    def second_stage(self) -> FittedModel:
        if self.context.shrinker is not None:
            return self.context.fit_coding(self.coding)
        context, layout, sample = self.context, self.coding.layout, self.sample
        if self.protection is not None:
            blocks = tuple(block for block, _, s in layout if not self.is_protected[s].any())
            layout = replace(layout, blocks=blocks)
            sample = replace(sample, offset=sample.add_offset(self.protection.predictor))
        if self.subset is not None and self.multipliers is not None:
            sample = self.subset.select_from(sample)
            precision = self._relative_multipliers * (
                1.0 if sample.precision is None else sample.precision
            )
            sample = replace(sample, precision=precision)
            context = replace(context, partition=replace(context.partition, estimation=self.subset))
        return FittedModel(context, self.coding, context.fit_layout(layout, sample))

    @cached_property
    def fitted_sample(self) -> Sample:
        """`sample` with the second stage's estimate of the family's parameter, if it has one."""
        family = self.second_stage.estimate.sample.family
        return self.sample if family is self.sample.family else replace(self.sample, family=family)

    @cached_property
    def design(self) -> Design:
        """The second stage's columns, omitted ones included, on all estimation rows."""
        return Design.build(self.second_stage.estimate.layout, self.sample.x)

    @cached_property
    def influence(self) -> list[tuple[Design, np.ndarray]]:
        """Designs, each with the matrix that maps its score to the error of all coefficients."""
        design, second_matrix = self._second_influence
        matrix = np.zeros((len(self.is_protected), design.size))
        matrix[~self.is_protected] = second_matrix
        if self.protection is None:
            return [(design, matrix)]
        protected_design, protected_matrix = self.protection.influence
        return [(design, matrix), (protected_design, self._propagation @ protected_matrix)]

    @cached_property
    def coefficients(self) -> Coefficients:
        second = self.second_stage.coefficients
        if self.multipliers is not None and not self.context.covariance.is_robust:
            estimate = self.second_stage.estimate
            weights = estimate.derivatives.information * self._relative_multipliers
            ratio = estimate.build_layout_design().compute_gram(weights)
            ratio = ratio @ estimate.basis.expand_covariance(estimate.bread)
            second = replace(second, cov=(second.cov @ ratio + ratio.T @ second.cov) / 2)
        if self.protection is None:
            return second
        first = FittedModel(self.context, self.coding, self.protection.estimate).coefficients
        columns = self.protection.columns

        def merge_stages(first_values: np.ndarray, second_values: np.ndarray) -> np.ndarray:
            shape = len(self.is_protected), *first_values.shape[1:]
            merged = np.zeros(shape, dtype=first_values.dtype)
            merged[self.is_protected] = first_values[columns]
            merged[~self.is_protected] = second_values
            return merged

        is_shared = partial(find_shared_directions, self.protection.estimate, columns)

        def merge_directions(first_values: np.ndarray, second_values: np.ndarray) -> np.ndarray:
            first_only = first_values[:, ~is_shared(first_values)]
            return merge_stages(
                np.pad(first_only, ((0, 0), (0, second_values.shape[1]))),
                np.pad(second_values, ((0, 0), (first_only.shape[1], 0))),
            )

        cov = self._propagation @ first.cov[np.ix_(columns, columns)] @ self._propagation.T
        cov[np.ix_(~self.is_protected, ~self.is_protected)] += second.cov
        withheld = first.withheld or second.withheld
        if self.context.covariance.is_robust and not withheld:
            cov += self._compute_cross_covariance()
        unmeasured = []
        if first.unmeasured is not None:
            unmeasured.append(
                merge_stages(first.unmeasured, self._project_directions(first.unmeasured))
            )
        if second.unmeasured is not None:
            zeros = np.zeros((len(columns), second.unmeasured.shape[1]))
            unmeasured.append(merge_stages(zeros, second.unmeasured))
        return replace(
            second,
            coef=merge_stages(first.coef, second.coef),
            cov=cov,
            omitted=merge_stages(first.omitted, second.omitted),
            aliases=merge_directions(first.aliases, second.aliases),
            divergent=merge_directions(first.divergent, second.divergent),
            df_default=min(first.df_default, second.df_default),
            components=self._merge_components(first, second),
            use_t=first.use_t or second.use_t,
            covariance_note=_merge_notes(first, second),
            withheld=withheld,
            unmeasured=np.hstack(unmeasured) if unmeasured else None,
        )

    def build_model(self, coefficients: Coefficients | None = None) -> FittedModel:
        """The fitted model that reports `coefficients`, by default the two stages' own.

        Those of a monotone factor are first projected onto its order.
        """
        model = self._assemble_model(coefficients or self.coefficients)
        projected = project_onto_monotone(model, self.is_protected) if self.context.signs else None
        return model if projected is None else self._assemble_model(projected)

    def _assemble_model(self, coefficients: Coefficients) -> FittedModel:
        if self.subset is None and coefficients is self.second_stage.coefficients:
            if self.protection_note is None:  # a copy would compute the covariance again
                return self.second_stage
            return replace(self.second_stage, protection_note=self.protection_note)
        kept, layout = np.flatnonzero(~coefficients.omitted), self.coding.layout
        design = Design.build(layout, self.sample.x).select_columns(kept)
        separated = None
        if coefficients.divergent.size and self.sample.absorbed is None:
            separated = find_loaded_rows(design, coefficients.divergent[kept], self.sample)
        basis, n_iter = Basis(design, kept, coefficients.aliases), self.second_stage.estimate.n_iter
        estimate = Estimate(
            layout, self.fitted_sample, basis, coefficients.coef[kept], True, n_iter, separated
        )
        require_residual_df(estimate)
        estimate = refit_effects(estimate)
        return FittedModel(self.context, self.coding, estimate, coefficients, self.protection_note)

    @cached_property
    def _relative_multipliers(self) -> np.ndarray:
        """With a mean of 1, so that the dispersion keeps its scale."""
        assert self.subset is not None and self.multipliers is not None
        return self.multipliers / np.average(self.multipliers, weights=self.subset.counts)

    def _regress_columns(self, design: Design) -> np.ndarray:
        """The second stage's coefficients for each column of `design`, on all estimation rows."""
        working, matrix = self._second_influence
        weights = self.complete_estimate.derivatives.information
        return matrix @ compute_cross_gram(working, design, weights)

    @cached_property
    def complete_estimate(self) -> Estimate:
        """The second stage's coefficients on all estimation rows."""
        estimate, sample = self.second_stage.estimate, self.fitted_sample
        if self.subset is None:
            return estimate
        if self.protection is not None:
            sample = replace(sample, offset=sample.add_offset(self.protection.predictor))
        basis = replace(estimate.basis, design=estimate.basis.transform_design(self.design))
        return refit_effects(replace(estimate, sample=sample, basis=basis, separated=None))

    @cached_property
    def _second_influence(self) -> tuple[Design, np.ndarray]:
        estimate = self.second_stage.estimate
        matrix = estimate.basis.expand_coefficients(estimate.bread)
        if self.multipliers is None:
            return estimate.basis.design, matrix
        scale = self._relative_multipliers[0] / self.multipliers[0]
        return self.complete_estimate.basis.design, scale * matrix

    @cached_property
    def _propagation(self) -> np.ndarray:
        """The change of all coefficients with each protected one."""
        assert self.protection is not None
        matrix = np.zeros((len(self.is_protected), self.protection.design.size))
        matrix[self.is_protected] = np.eye(self.protection.design.size)
        matrix[~self.is_protected] = -self._regress_columns(self.protection.design)
        return matrix

    def _project_directions(self, directions: np.ndarray) -> np.ndarray:
        """The second stage's change along directions of the first stage's coefficients."""
        assert self.protection is not None
        total = self._regress_columns(self.protection.estimate.build_layout_design()) @ directions
        return total + self._propagation[~self.is_protected] @ directions[self.protection.columns]

    def _merge_components(
        self, first: Coefficients, second: Coefficients
    ) -> tuple[VarianceComponent, ...]:
        """Each stage's part of the covariance, if either has Satterthwaite degrees of freedom."""
        assert self.protection is not None
        if not first.components and not second.components:
            return ()
        matrices = (
            self._propagation @ np.eye(len(first.coef))[self.protection.columns],
            np.eye(len(self.is_protected))[:, ~self.is_protected],
        )
        return tuple(
            component.transform(matrix)
            for stage, matrix in zip((first, second), matrices, strict=True)
            for component in stage.components or [VarianceComponent(stage.cov, stage.df_default)]
        )

    def _compute_cross_covariance(self) -> np.ndarray:
        """The covariance between the stages, which only a sandwich has, plus its transpose."""
        assert self.protection is not None
        (left, left_matrix), (right, right_matrix) = self.influence
        covariance = self.context.covariance.take_rows(self.context.partition.estimation.rows)
        meat = covariance.compute_meat(concatenate_designs([left, right]), self.protection.estimate)
        cross = left_matrix @ meat[: left.size, left.size :] @ right_matrix.T
        return cross + cross.T


def _merge_notes(first: Coefficients, second: Coefficients) -> str | None:
    if first.covariance_note == second.covariance_note:
        return first.covariance_note
    notes = {"Protected terms": first.covariance_note, "Other terms": second.covariance_note}
    return " ".join(f"{name}: {note[0].lower()}{note[1:]}" for name, note in notes.items() if note)


def find_loaded_rows(design: Design, directions: np.ndarray, sample: Sample) -> np.ndarray:
    """Which rows' linear predictors change along any of the directions (columns).

    A change that the absorbed effects of `sample` can offset does not count.
    """
    change = design.matvec(directions @ np.geomspace(1, np.e, directions.shape[1]))
    threshold = 1e-7 * np.abs(change).max()
    if sample.absorbed is not None:
        change -= Projection(sample.absorbed, sample.weights).compute_fitted(change)
    return np.abs(change) > threshold
