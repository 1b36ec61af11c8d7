"""The statistics that need the rows, each computed on first use, and the record of them."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, wraps
from typing import Any

import numpy as np
import pandas as pd

from catglm.engine.estimate import fit_estimate
from catglm.engine.layout import Layout, Term, build_treatment_blocks
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError
from catglm.estimation.criteria import compute_minus_twice_loglike
from catglm.estimation.fitted import FittedModel
from catglm.estimation.fixed_effects import EffectEstimates
from catglm.postestimation.complexity import count_onehot_categorical
from catglm.postestimation.onehot_comparison import compare_jointly
from catglm.record import comparison
from catglm.record.fit import FitRecord, FitStatistics, count_categorical, count_constants
from catglm.record.groups import compute_group_statistics
from catglm.record.provenance import Provenance
from catglm.selection.learning import GroupingResult


def cache_statistic[T](compute: Callable[[Any], T]) -> cached_property[T]:
    """A cached property that is computed under `limit_blas_threads`."""

    @wraps(compute)
    def compute_with_limit(self: Any) -> T:
        with limit_blas_threads():
            return compute(self)

    return cached_property(compute_with_limit)


@dataclass(eq=False)
class RecordBuilder:
    """Arrays have one value for each estimation row."""

    fitted: FittedModel
    grouping_result: GroupingResult | None
    history: pd.DataFrame | None

    def __post_init__(self) -> None:
        self.estimate, self.sample = self.fitted.estimate, self.fitted.estimate.sample
        self.nobs, self.df_resid = int(self.sample.n_obs), int(self.estimate.df_resid)
        self.coefficients = self.fitted.coefficients
        self.cov_type = self.fitted.covariance.cov_type
        if self.cov_type == "cluster" and self.coefficients.has_contrast_df:
            self.cov_type = "CR2"
        self.n_clusters = self.fitted.covariance.n_clusters
        self.is_bias_corrected = self.fitted.context.corrects_bias
        self.family = copy.copy(self.sample.family.statsmodels_family)
        if self.fitted.context.frame.trials is not None:
            self.family.n = self.n_trials

    def build_record(self) -> FitRecord:
        test = None
        with suppress(CatglmError):
            if comparison.has_merged_levels(self.fitted.coding):
                test = comparison.ComparisonRow(**self.joint_test)
        return FitRecord(
            self.coefficients,
            FitStatistics(**{f.name: getattr(self, f.name) for f in fields(FitStatistics)}),
            self.provenance,
            list(compute_group_statistics(self.fitted)),
            comparison.OnehotComparison(self.relative_complexity, test),
            self.history,
            self.effects,
        )

    @cache_statistic
    def effects(self) -> EffectEstimates | None:
        has_effects = bool(self.fitted.coding.spec.fixed_effects)
        return EffectEstimates.from_fit(self.fitted) if has_effects else None

    @cached_property
    def n_fixed_effects(self) -> dict[str, int]:
        counts = self.sample.absorbed.occupied_counts if self.sample.absorbed else []
        effects = self.fitted.coding.spec.fixed_effects
        return {effect.name: int(count) for effect, count in zip(effects, counts, strict=False)}

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance.from_fit(self.fitted, self.grouping_result, self.history is not None)

    @cached_property
    def freq_weights(self) -> np.ndarray:
        return np.ones(len(self.sample.y)) if self.sample.counts is None else self.sample.counts

    @cached_property
    def n_trials(self) -> np.ndarray:
        trials, rows = self.fitted.context.frame.trials, self.fitted.context.partition.estimation
        return np.ones(len(self.sample.y)) if trials is None else trials[rows.rows]

    @cached_property
    def var_weights(self) -> np.ndarray:
        return self.sample.weights / self.freq_weights / self.n_trials

    scale = cache_statistic(lambda self: self.estimate.scale)
    deviance = cache_statistic(lambda self: self.estimate.deviance)
    mu = cache_statistic(lambda self: self.sample.family.compute_mean(self.estimate.eta))
    pearson_chi2 = cache_statistic(lambda self: self.sample.compute_pearson_chi2(self.estimate.eta))
    llnull = cache_statistic(lambda self: self.compute_loglike(self.null, self.scale))
    joint_test = cache_statistic(lambda self: compare_jointly(self.fitted))

    @cache_statistic
    def null(self) -> np.ndarray:
        sample = replace(self.sample, absorbed=None)
        if sample.offset is None:
            return np.full(len(sample.y), sample.mean_response)
        constant = Layout(build_treatment_blocks((Term(),)), sample.x.n_levels, sample.x.widths)
        return sample.family.compute_mean(fit_estimate(constant, sample).eta)

    @cache_statistic
    def null_deviance(self) -> float:
        return float(self.sample.compute_deviance(self.family.link(self.null)))

    @cache_statistic
    def llf(self) -> float:
        scale = self.deviance / self.nobs if self.sample.family.is_least_squares else self.scale
        return self.compute_loglike(self.mu, scale)

    def compute_loglike(self, mean: np.ndarray, scale: float) -> float:
        weights = self.var_weights, self.freq_weights
        with limit_blas_threads():
            return float(self.family.loglike(self.sample.y, mean, *weights, scale))

    @cache_statistic
    def aic(self) -> float:
        penalty = 2 * self._parameter_count
        return compute_minus_twice_loglike(self.sample, self.deviance, self.estimate.eta) + penalty

    @cache_statistic
    def bic_llf(self) -> float:
        return float(self.aic + (np.log(self.nobs) - 2) * self._parameter_count)

    @property
    def _parameter_count(self) -> int:
        return self.estimate.parameter_count + (self.sample.family.estimated_parameter is not None)

    @cache_statistic
    def rsquared(self) -> float | None:
        if not self.sample.family.is_least_squares:
            return None
        if count_constants(self.fitted.coding):
            return float(1 - self.deviance / np.float64(self.null_deviance))
        total = self.sample.compute_deviance(self.sample.add_offset(np.zeros(len(self.sample.y))))
        return float(1 - self.deviance / np.float64(total))

    @cache_statistic
    def rsquared_adj(self) -> float | None:
        df_total = self.nobs - count_constants(self.fitted.coding)
        ratio = df_total / self.df_resid if self.df_resid else np.nan
        return None if self.rsquared is None else 1 - ratio * (1 - self.rsquared)

    @cache_statistic
    def rsquared_within(self) -> float | None:
        if self.rsquared is None or not self.n_fixed_effects:
            return None
        no_columns = replace(self.estimate.layout, blocks=())
        return float(1 - self.deviance / np.float64(fit_estimate(no_columns, self.sample).deviance))

    @cache_statistic
    def relative_complexity(self) -> float:
        coding = self.fitted.coding
        if not coding.groupings and coding.terms == coding.spec.terms:
            return 1.0
        count = count_categorical(self.coefficients, self.n_fixed_effects)
        absorbed_dummy_count = count - count_categorical(self.coefficients)
        onehot_count = count_onehot_categorical(self.fitted) + absorbed_dummy_count
        return count / onehot_count if onehot_count else 1.0
