"""The final fit: a coding, estimated on the estimation rows, under the chosen covariance."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from catglm.covariance.estimator import CovarianceEstimator
from catglm.covariance.satterthwaite import VarianceComponent
from catglm.engine.bias import correct_bias
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate, project_predictor
from catglm.engine.family_parameter import fit_joint_estimate, update_family_parameter
from catglm.engine.layout import Layout, Term
from catglm.engine.leverage import (
    compute_within_hat_values,
    find_constant_response_directions,
    find_full_leverage_directions,
)
from catglm.engine.sample import Sample
from catglm.errors import ConvergenceError, DataError
from catglm.estimation.coefficients import Coefficients
from catglm.estimation.partition import RowPartition
from catglm.estimation.row_order import RowOrder
from catglm.formula.dummies import absorb_large_factors, list_dummy_terms
from catglm.formula.frame import ModelFrame
from catglm.grouping.coding import Coding

# Gives the shrunk linear predictor of a coding on all of a frame's rows, without the offset.
Shrinker = Callable[[ModelFrame, Coding], np.ndarray]


@dataclass(frozen=True, eq=False)
class FitContext:
    """The inputs of a fit other than its coding. `covariance` is on all the frame's rows.

    `inference` names the strategy, which later searches use too.
    """

    frame: ModelFrame
    partition: RowPartition
    covariance: CovarianceEstimator
    row_order: RowOrder
    use_t: bool | None = None
    inference: str = "split"
    seed: int = 0
    shrinker: Shrinker | None = None
    protect: bool | tuple[Term, ...] = False
    bias_correction: bool = True
    signs: dict[int, tuple[int, ...]] = field(default_factory=dict)  # of the monotone factors

    @property
    def corrects_bias(self) -> bool:
        """Whether fits are corrected for the incidental parameters of a binary response."""
        sample = self.frame.sample
        is_affected = bool(self.frame.syntax.fixed_effects) and sample.is_binary
        return self.bias_correction and is_affected and self.shrinker is None

    def fit_layout(self, layout: Layout, sample: Sample) -> Estimate:
        estimate = fit_checked(layout, sample)
        return correct_bias(estimate) if self.corrects_bias else estimate

    def prepare_coding(self, coding: Coding) -> tuple[Coding, Sample]:
        """The coding with references that occur in the estimation rows, and those rows."""
        rows = self.partition.estimation.select_from(self.frame.sample)
        coding = coding.reassign_references(rows.x)
        coding.layout.check_coefficient_limit(
            "The model", "Group more factors, or drop interactions."
        )
        return coding, rows

    def fit_coding(self, coding: Coding) -> FittedModel:
        """The plain fit of `coding`, with no protection or correction."""
        coding, rows = self.prepare_coding(coding)
        sample = rows.apply_groupings(coding.maps)
        if self.shrinker is not None:
            linear = self.shrinker(self.frame, coding)
            sample = update_family_parameter(sample, sample.add_offset(linear))
            return FittedModel(self, coding, project_predictor(coding.layout, sample, linear))
        return FittedModel(self, coding, self.fit_layout(coding.layout, sample))


def require_residual_df(estimate: Estimate) -> None:
    layout, sample = estimate.layout, estimate.sample
    if estimate.df_resid <= 0 and not sample.allows_saturation:
        raise DataError(
            f"The model has {layout.size + sample.absorbed_df:,} coefficients for "
            f"{sample.n_obs:,.0f} estimation rows, which leaves no residual degrees of freedom. "
            "Use fewer terms or groups."
        )


def fit_checked(layout: Layout, sample: Sample) -> Estimate:
    """The maximum-likelihood estimate, or a `CatglmError` if it is not reliable."""
    estimate = fit_joint_estimate(layout, sample)
    require_residual_df(estimate)
    if estimate.has_negligible_weights:
        raise DataError(
            "A coefficient depends on rows whose weights are under 1e-13 of the others', too "
            "small for double precision. Drop those rows, or check var_weights and freq_weights."
        )
    if not estimate.converged:
        family = sample.family.statsmodels_family
        raise ConvergenceError(
            f"The fit did not converge in {estimate.n_iter} iterations. With the "
            f"{type(family.link).__name__} link, the best {type(family).__name__} fit may lie "
            "on the edge of the valid means. Use the log or logit link, or fewer terms."
        )
    return estimate


@dataclass(frozen=True, eq=False)
class FittedModel:
    """`adjusted` is set where the coefficients are not the maximum-likelihood estimates."""

    context: FitContext
    coding: Coding
    estimate: Estimate
    adjusted: Coefficients | None = None
    protection_note: str | None = None

    @cached_property
    def unadjusted_fit(self) -> FittedModel:
        """The maximum-likelihood fit of the same columns and rows."""
        if self.adjusted is None and not self.context.corrects_bias:
            return self
        return replace(self.context, bias_correction=False).fit_coding(self.coding)

    def fit_onehot(self) -> FittedModel:
        """The plain fit of the same terms and rows with no levels merged."""
        context, coding = self.context, self.coding.to_onehot()
        if context.shrinker is None:
            factors = {factor for term in coding.terms for factor in term.factors}
            context = replace(context, frame=absorb_large_factors(context.frame, factors))
            spec = context.frame.spec
            absorbed = {Term((term.factor,)) for term in list_dummy_terms(spec)}
            terms = tuple(term for term in coding.terms if term not in absorbed)
            coding = replace(coding, spec=spec, terms=terms)
        return context.fit_coding(coding)

    @cached_property
    def holdout_fit(self) -> FittedModel:
        """The plain fit on the rows that took no part in the search, if there are any."""
        if (holdout := self.context.partition.holdout) is None:
            return self.unadjusted_fit
        partition = replace(self.context.partition, estimation=holdout, holdout=None)
        context = replace(self.context, partition=partition, bias_correction=False)
        return context.fit_coding(self.coding)

    @cached_property
    def covariance(self) -> CovarianceEstimator:
        """The covariance estimator on the estimation rows."""
        return self.context.covariance.take_rows(self.context.partition.estimation.rows)

    @cached_property
    def offset(self) -> np.ndarray | None:
        """The part of the linear predictor that is not due to the coefficients."""
        estimate = self.estimate
        if not self.coding.spec.fixed_effects:
            return estimate.sample.offset
        return estimate.eta - Design.build(estimate.layout, estimate.sample.x).matvec(estimate.coef)

    @property
    def inference(self) -> str:
        """The name of the strategy, or "fixed" if no search has run.

        An uncorrected fit that includes the selection rows is "naive".
        """
        partition = self.context.partition
        if not partition.has_selection:
            return "fixed"
        return "naive" if partition.has_overlap or partition.holdout else self.context.inference

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are no more than rounding error."""
        sample = self.estimate.sample
        residuals = sample.y - sample.family.compute_mean(self.estimate.eta)
        return bool(np.abs(residuals).max() <= 1e-12 * np.abs(sample.y).max())

    @cached_property
    def coefficients(self) -> Coefficients:
        if self.adjusted is not None:
            return self.adjusted
        estimate, covariance = self.estimate, self.covariance
        withheld = None
        if self.context.shrinker is not None:
            withheld = "shrink=True biases the coefficients, so they have no errors or p-values"
        elif min(covariance.n_clusters.values(), default=2) < 2:
            withheld = "one cluster gives no clustered errors"
        elif estimate.df_resid <= 0 and not (
            estimate.sample.family.has_fixed_scale and covariance.has_model_fallback
        ):
            withheld = "the model has as many coefficients as rows"
        elif not estimate.sample.family.has_fixed_scale and self.is_exact:
            withheld = "the model fits every row exactly"
        coefficients = self._build_coefficients(covariance, withheld)
        if withheld or covariance.has_model_fallback:
            return coefficients
        hat = compute_within_hat_values(estimate)
        unmeasured = self._find_unmeasured(hat)
        coefficients = replace(coefficients, unmeasured=unmeasured)
        is_valid = np.isfinite(coefficients.reported_cov.diagonal())
        if unmeasured is not None:  # a cluster's own dummy does not affect the other errors
            is_valid &= np.square(unmeasured).sum(axis=1) < 1e-3 * coefficients.cov.diagonal()
        if (variant := covariance.select_variant(estimate, hat, is_valid)) is covariance:
            return coefficients
        return replace(self._build_coefficients(variant, None), unmeasured=unmeasured)

    @cached_property
    def _working_covariance(self) -> np.ndarray:
        return self.covariance.compute_covariance(self.estimate)

    def _build_coefficients(
        self, covariance: CovarianceEstimator, withheld: str | None
    ) -> Coefficients:
        estimate, use_t = self.estimate, self.context.use_t
        cov, moments = np.zeros((estimate.rank, estimate.rank)), None
        if not withheld:
            is_fitted_covariance = covariance is self.covariance
            cov = (
                self._working_covariance
                if is_fitted_covariance
                else covariance.compute_covariance(estimate)
            )
            moments = covariance.compute_moments(estimate)
        cov = estimate.basis.expand_covariance(cov)
        df, prefers_t = covariance.get_reference_distribution(estimate)
        omitted = np.ones(estimate.layout.size, dtype=bool)
        omitted[estimate.basis.kept] = False
        return Coefficients(
            self.coding,
            estimate.sample.family,
            estimate.coef,
            cov,
            omitted,
            estimate.basis.aliases,
            estimate.divergent,
            df,
            bool(prefers_t or estimate.sample.family.is_quasi if use_t is None else use_t),
            withheld,
            n_clusters=min(covariance.n_clusters.values(), default=None),
            covariance_note=None if withheld else covariance.describe_method(estimate),
            components=() if moments is None else (VarianceComponent(cov, df, moments),),
        )

    def _find_unmeasured(self, hat: np.ndarray) -> np.ndarray | None:
        """See `Coefficients.unmeasured`."""
        estimate, cov = self.estimate, self._working_covariance
        units = self.covariance.clusters.values() or (None,)
        dispersion = estimate.sample.compute_pearson_chi2(estimate.eta) / estimate.df_resid
        exact = [find_full_leverage_directions(estimate, hat, codes) for codes in units]
        constant = find_constant_response_directions(estimate, cov, dispersion)
        directions = np.hstack([*exact, constant])
        if not directions.shape[1]:
            return None
        scale = max(dispersion, estimate.scale)
        return estimate.basis.expand_coefficients(directions) * np.sqrt(scale)
