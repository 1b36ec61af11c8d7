"""Wald, likelihood-ratio and score tests of a grouped model against the one-hot model."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from catglm.engine.codes import is_nested
from catglm.engine.linalg import solve_positive
from catglm.errors import CatglmError, ConvergenceError, format_values
from catglm.estimation.fitted import FittedModel
from catglm.postestimation.dense_nesting import DenseNestedModels, is_positive_definite
from catglm.postestimation.nesting import NestedModels, select_added_blocks
from catglm.postestimation.size_corrections import SizeCorrections, is_size_controlled
from catglm.postestimation.sparse_nesting import SparseNestedModels
from catglm.postestimation.wild_bootstrap import combine_cumulants

JOINT = "joint"
COLUMNS = ("df", "wald", "wald_p", "lr", "lr_p", "score", "score_p", "note")
# A variance below this fraction of the average variance counts as zero.
_MIN_VARIANCE = 1e-9
# The most added columns for dense matrices; more if no block has over a quarter of them.
_MAX_DENSE_COLUMNS, _MAX_NARROW_COLUMNS = 500, 2_000
# The most rows times added columns, which absorbed effects make dense.
_MAX_PROJECTED_ENTRIES = 20_000_000
# From this many clusters, the wild bootstrap tests any number of restrictions.
_MIN_BOOTSTRAP_CLUSTERS = 20


def compare_jointly(fitted: FittedModel) -> pd.Series:
    """The row of `compare_each_factor` in which all grouped factors are one-hot."""
    return pd.Series(_compare_models(fitted, fitted.coding.groupings), name=JOINT, dtype=object)


def compare_each_factor(fitted: FittedModel, joint: pd.Series) -> pd.DataFrame:
    """A row for each grouped factor, tested with only that factor one-hot, then `joint`."""
    groupings = fitted.coding.groupings
    rows = {}
    for index, grouping in groupings.items():
        name = f"C({JOINT})" if grouping.factor.name == JOINT else grouping.factor.name
        rows[name] = _compare_models(fitted, [index]) if len(groupings) > 1 else joint.to_dict()
    return pd.DataFrame.from_dict({**rows, JOINT: joint.to_dict()}, orient="index")


def _compare_models(fitted: FittedModel, onehot_factors: Collection[int]) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(COLUMNS, np.nan)
    if fitted.context.shrinker is not None:
        return row | {"note": "No test: shrink=True gives no p-values."}
    factors = frozenset(
        f for term in fitted.coding.terms for f in term.factors if f in onehot_factors
    )
    if not factors:
        return row | {"df": 0, "note": "No test: there is no grouped factor here."}
    try:
        fitted = fitted.holdout_fit
    except CatglmError:
        return row | {"note": "No test: the grouped model cannot be fitted to the unselected rows."}
    models = _build_nested_models(fitted, factors)
    row["df"] = models.df
    if reason := _get_withheld_reason(fitted, models):
        return row | {"note": f"No test: {reason}."}
    tests = _ComparisonTests(models)
    try:
        if fitted.covariance.is_robust:
            tests.run_robust()
        else:
            tests.run_model_based()
    except ConvergenceError:
        return row | {"note": "No test: the one-hot model's normal equations do not converge."}
    for name, result in tests.results.items():
        row[name], row[f"{name}_p"] = result
    if not models.is_df_exact:
        tests.notes.append("The df is an upper bound, on which the p-values do not depend.")
    if fitted.estimate.separated is not None:
        tests.notes.append("Rows that the grouped model predicts perfectly are left out.")
    if fitted.context.partition.has_overlap:
        tests.notes.append("The same rows chose the model, so these tests reject too rarely.")
    return row | {"note": " ".join(tests.notes)}


def _build_nested_models(fitted: FittedModel, factors: frozenset[int]) -> NestedModels:
    coding, sample = NestedModels.free_factors(fitted, factors)
    added = select_added_blocks(coding, factors)
    is_narrow = all(4 * math.prod(shape) <= added.size for shape in added.shapes)
    is_dense = added.size <= (_MAX_NARROW_COLUMNS if is_narrow else _MAX_DENSE_COLUMNS)
    if sample.absorbed is not None:
        is_dense &= len(sample.y) * added.size <= _MAX_PROJECTED_ENTRIES
    models = DenseNestedModels if is_dense else SparseNestedModels
    return models(fitted.estimate, fitted.covariance, coding, factors, sample)


def _get_withheld_reason(fitted: FittedModel, models: NestedModels) -> str | None:
    if not models.df:
        return "the groups restrict nothing on these rows"
    if fitted.coefficients.withheld:
        return fitted.coefficients.withheld
    covariance, has_fixed_scale = fitted.covariance, models.sample.family.has_fixed_scale
    if fitted.estimate.df_resid <= models.df and (covariance.is_robust or not has_fixed_scale):
        remedy = ", which only cov_type='nonrobust' can test" if has_fixed_scale else ""
        return f"the one-hot model has as many coefficients as rows{remedy}"
    cluster_count = min(covariance.n_clusters.values(), default=math.inf)
    if cluster_count <= models.df and cluster_count < _MIN_BOOTSTRAP_CLUSTERS:
        return f"{cluster_count:,} clusters are too few for {models.df:,} restrictions"
    if names := [
        grouping.factor.name
        for factor, grouping in fitted.coding.groupings.items()
        if factor in models.factors
        and grouping.n_groups < len(grouping.group_of)
        and any(is_nested(models.sample.x.codes[factor], c) for c in covariance.clusters.values())
    ]:
        return f"each level of {format_values(names)} lies in one cluster, whose effect it shares"
    return None


class _TestResult(NamedTuple):
    statistic: float
    p_value: float


@dataclass
class _ComparisonTests:
    """Fills in `results` with the valid tests, and `notes` with how they depart from the usual."""

    models: NestedModels
    results: dict[str, _TestResult] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def run_model_based(self) -> None:
        models, df, grouped = self.models, self.models.df, self.models.grouped
        corrections = SizeCorrections(models, grouped.scale)
        if not (models.is_df_exact and is_size_controlled(df, corrections.incidental_excess)):
            self._run_bootstrap("wald", "score")
            self.notes.append("No LR test: the models have too many coefficients for it.")
            return
        is_lr_valid = is_size_controlled(df, corrections.lr_excess)
        is_wald_valid = is_lr_valid and is_size_controlled(df, corrections.wald_excess)
        unrestricted = models.unrestricted if is_lr_valid else None
        scale = np.float64(1.0)
        if not models.sample.family.has_fixed_scale:
            # As in R's anova, the unrestricted model's; on thin cells, after one scoring step.
            if unrestricted is not None and is_wald_valid:
                chi2 = models.sample.compute_pearson_chi2(unrestricted.eta)
            else:
                chi2 = max(self._pearson_chi2 - models.score_statistic, 0.0)
            scale *= chi2 / (grouped.df_resid - df)

        ratio = corrections.score_variance_ratio
        if is_size_controlled(df, variance_ratio=max(ratio, 1 / ratio)):
            ratio = 1.0
        else:
            self.notes.append("The score p-value allows for the variance of thin cells.")
        self._record_test("score", models.score_statistic / scale, ratio)
        if unrestricted is None:
            cause = "fit does not converge" if is_lr_valid else "model's cells are too thin"
            self.notes.append(f"No LR test: the one-hot {cause}.")
        else:
            deviance = models.sample.compute_deviance(unrestricted.eta)
            self._record_test("lr", (grouped.deviance - deviance) / scale)
        if is_wald_valid and (wald := self._compute_wald_statistic()) is not None:
            self._record_test("wald", wald / scale)
        else:
            self.results["wald"] = self.results["score"]
            self.notes.append("The Wald test takes one scoring step, so it equals the score test.")

    def run_robust(self) -> None:
        models = self.models
        if isinstance(models, DenseNestedModels):
            self._run_sandwich_tests(models)
        self._run_bootstrap(*(name for name in ("wald", "score") if name not in self.results))
        cov_type = models.covariance.cov_type
        self.notes.append(f"No LR test: it does not hold under cov_type={cov_type!r}.")

    def _run_sandwich_tests(self, models: DenseNestedModels) -> None:
        """The tests that invert a sandwich, where its noise leaves them valid."""
        if models.df >= min(models.covariance.n_clusters.values(), default=math.inf):
            return
        df, score, cov = models.df, models.whitened_score, models.whitened_covariance
        dispersion = self._pearson_chi2 / models.grouped.df_resid
        average = max(cov.diagonal().mean(), dispersion)
        if not is_positive_definite(cov - _MIN_VARIANCE * average * np.eye(df)):
            return
        corrections = SizeCorrections(models, max(models.grouped.scale, dispersion))
        score_excess = corrections.compute_robust_score_excess(average / dispersion)
        if is_size_controlled(df, score_excess):
            self._record_test("score", score @ solve_positive(cov, score))
        is_wald_valid = is_size_controlled(df, score_excess + corrections.covariance_noise)
        if is_wald_valid and (wald := self._compute_wald_statistic()) is not None:
            self._record_test("wald", wald)

    def _run_bootstrap(self, *names: str) -> None:
        if not names:
            return
        models, label = self.models, " and ".join(names).replace("wald", "Wald")
        cumulants = combine_cumulants(
            models.compute_cumulants, models.covariance, len(models.sample.y)
        )
        if not (cumulants.mean > 0 and cumulants.variance > _MIN_VARIANCE * cumulants.mean**2):
            self.notes.append(f"No {label} test: too few independent residuals share a cell.")
            return
        statistic = max(models.bootstrap_statistic, 0.0)
        unit = models.df if models.sample.family.has_fixed_scale else 1
        result = _TestResult(
            unit * statistic / cumulants.mean, cumulants.compute_p_value(statistic)
        )
        self.results |= dict.fromkeys(names, result)
        self.notes.append(
            f"{label[0].upper()}{label[1:]}: a one-step statistic with pooled variances and a wild "
            "bootstrap p-value, as cells are thin or errors skewed."
        )

    def _compute_wald_statistic(self) -> float | None:
        """None if the one-hot fit has no finite estimates."""
        unrestricted = self.models.unrestricted
        is_finite = unrestricted is not None and not unrestricted.has_separation
        return self.models.compute_wald_statistic() if is_finite else None

    @cached_property
    def _pearson_chi2(self) -> float:
        return self.models.sample.compute_pearson_chi2(self.models.grouped.eta)

    def _record_test(self, name: str, chi_squared: float, variance_ratio: float = 1.0) -> None:
        """A `variance_ratio` other than 1 gives Satterthwaite's scaled distribution."""
        models, df, statistic = self.models, self.models.df, max(float(chi_squared), 0.0)
        if models.sample.family.has_fixed_scale:
            p_value = special.chdtrc(df / variance_ratio, statistic / variance_ratio)
        else:
            statistic /= df
            df_denominator = models.covariance.get_inference_df(models.grouped.df_resid - df)
            p_value = special.fdtrc(df / variance_ratio, df_denominator, statistic)
        self.results[name] = _TestResult(statistic, float(p_value))
