"""The public `Results` class."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from catglm import storage
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError, emit_warning, format_values
from catglm.estimation.fitted import FittedModel
from catglm.formula.dummies import list_dummy_terms
from catglm.formula.variables import to_list
from catglm.inference.registry import STRATEGIES
from catglm.parallel import Workers
from catglm.plots import Plots
from catglm.postestimation.onehot_comparison import compare_each_factor
from catglm.postestimation.stability import compute_comembership, compute_stability
from catglm.record.builder import RecordBuilder, cache_statistic
from catglm.record.fit import FitRecord, compute_wald_table, count_categorical
from catglm.record.groups import build_groups_table, compute_group_statistics
from catglm.report.frames import ReportFrame, build_groups_frame
from catglm.report.numbers import check_alpha
from catglm.report.summary import Summary, build_summary
from catglm.results import diagnostics, hypotheses, influence, margins, predictions
from catglm.results.adapter import forward_attribute
from catglm.results.base import BaseResults
from catglm.results.diagnostics import make_row_property
from catglm.results.dummies import DummyMembers
from catglm.selection.learning import GroupingResult
from catglm.selection.stepwise import StepwiseOptions


class Results(BaseResults, Plots):
    """A fitted or loaded model: the members of statsmodels' `GLMResults`, and the groups."""

    predict = predictions.predict
    get_prediction = predictions.get_prediction
    get_distribution = predictions.get_distribution
    t_test = hypotheses.t_test
    wald_test = hypotheses.wald_test
    f_test = hypotheses.f_test
    wald_test_terms = hypotheses.wald_test_terms
    t_test_pairwise = hypotheses.t_test_pairwise
    get_margeff = margins.get_margeff
    get_hat_matrix_diag = influence.get_hat_matrix_diag
    get_influence = influence.get_influence
    to_statsmodels = diagnostics.to_statsmodels

    fittedvalues = make_row_property(lambda fit: fit.mu)
    resid_response = make_row_property(diagnostics.compute_response_residuals)
    resid_pearson = make_row_property(diagnostics.compute_pearson_residuals)
    resid_working = make_row_property(diagnostics.compute_working_residuals)
    resid_deviance = make_row_property(diagnostics.compute_deviance_residuals)
    resid_anscombe_unscaled = make_row_property(diagnostics.compute_anscombe_residuals)

    groups = forward_attribute(
        "coefficients.coding.groups",
        "``{column: [[levels], ...]}`` for every grouped factor, reference group first.",
    )
    formula = forward_attribute("model.formula", "The model's terms, without one-group factors.")
    estimation_rows = forward_attribute("model.row_indices", "Their indices in the data.")
    _overall_test = cached_property(hypotheses.test_overall)
    fvalue = property(
        lambda self: float(self._overall_test.statistic),
        doc="For least squares, the F statistic of all but the constant, under `cov_type`.",
    )
    f_pvalue = property(lambda self: float(self._overall_test.pvalue), doc="That of `fvalue`.")
    resid_anscombe = resid_anscombe_scaled = make_row_property(
        lambda fit: diagnostics.compute_anscombe_residuals(fit) / np.sqrt(fit.scale)
    )

    @property
    def resid(self) -> pd.Series:
        """The residuals of least squares."""
        self.require_least_squares("resid", "resid_response, resid_pearson or resid_deviance")
        return self.resid_response

    @property
    def selection_rows(self) -> np.ndarray:
        """Indices in the data of the rows that chose the groups and the terms."""
        context = self.fitted.context
        return context.frame.rows[context.partition.selection.rows]

    @cached_property
    def onehot(self) -> Results:
        """The one-hot fit of the same terms on the same estimation rows."""
        with limit_blas_threads():
            return build_results(self.fitted.fit_onehot(), None, self._source.history)

    def step(self, criterion: str = "aic", direction: str = "both", keep: Any = None) -> Results:
        """Select terms one at a time, as R's ``step`` does, with the groups fixed.

        The selection rows choose the terms, and are drawn now if no search has run. By default
        all rows then estimate them, corrected for the search; under ``inference="split"`` the
        other rows do. Under ``"naive"`` all rows do both, and the p-values ignore the search.

        Parameters
        ----------
        criterion : {"aic", "bic"}
        direction : {"both", "backward", "forward"}
            "forward" starts from the intercept and the kept terms, the others from this model.
            No search goes beyond this model's terms.
        keep : list of str, optional
            Terms that stay, with the terms that they contain: ``["age", "job:housing"]``.

        Returns
        -------
        Results
            With the selected terms in `formula` and the trace in `history`. A grouped factor
            that is left in no term has one group.
        """
        with limit_blas_threads():
            strategy = STRATEGIES[self.fitted.context.inference]
            if self.grouping_result is not None:
                keep = to_list(keep) + self.grouping_result.list_required_terms(self.fitted.coding)
            fitted, history = strategy.fit_terms(
                self.fitted, StepwiseOptions(criterion, direction, keep)
            )
            return build_results(fitted, self.grouping_result, history)

    @property
    def history(self) -> pd.DataFrame:
        """The moves by which `step` chose the terms, measured on the selection rows."""
        if self._source.history is None:
            raise CatglmError("Only the results that step() returns have a history. Call step().")
        return self._source.history.copy()

    @property
    def n_categorical(self) -> int:
        """The number of estimable coefficients on categorical terms."""
        return count_categorical(self.coefficients, self._statistics.n_fixed_effects)

    @property
    def relative_complexity(self) -> float:
        """`n_categorical` as a fraction of that of the formula's full one-hot model.

        With three or more terms of thousands of cells, that model's rank is an upper bound.
        """
        saved = None if self.has_rows else self.record.comparison.relative_complexity
        return self.model.builder.relative_complexity if saved is None else saved

    def name_groups(self, names: Mapping[str, Sequence[str]]) -> Results:
        """New results whose groups carry your names, in coefficients, frames, reports and files.

        Parameters
        ----------
        names : dict
            ``{column: [names]}``, with one name for each group in the order of `groups`.

        Returns
        -------
        Results
        """
        coding = self.coefficients.coding.name_groups(names)
        coefficients = replace(self.coefficients, coding=coding)
        if not self.has_rows:
            return wrap_source(replace(self.record, coefficients=coefficients))
        adjusted = None if self.fitted.adjusted is None else coefficients
        fitted = replace(self.fitted, coding=coding, adjusted=adjusted)
        with limit_blas_threads():
            return wrap_source(RecordBuilder(fitted, self.grouping_result, self._source.history))

    def get_fixed_effects(self) -> dict[str, pd.Series]:
        """The estimate for each level of each fixed effect, on the scale of the link.

        The first level of every effect but the first is zero. Levels whose rows were dropped are
        left out, and only levels in one connected set can be compared.
        """
        if self.effects is None:
            raise CatglmError("The model has no fixed effects. Write them as in 'y ~ x | firm'.")
        return self.effects.build_series(self.coefficients.coding.spec)

    def groups_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each group: its members, rows, mean response, coefficient and interval.

        The coefficient is the main effect, so in an interaction it holds at the other variables'
        reference. Under an exposure, `mean_response` is the rate, and the table adds `exposure`
        and `relativity`, the rate ratio to the reference.

        Parameters
        ----------
        alpha : float
            The interval from `lower` to `upper` has the level ``1 - alpha``.
        """
        check_alpha(alpha)
        groups = compute_group_statistics(self.fitted) if self.has_rows else self.record.groups
        wald_table = compute_wald_table(self.coefficients, alpha)
        table = build_groups_table(self.coefficients.coding, groups, wald_table)
        return build_groups_frame(table, self.coefficients.coding)

    def compare_onehot(self) -> pd.DataFrame:
        """Wald, likelihood-ratio and score tests of the groups against the one-hot model.

        A factor's row tests the fitted model against the one in which that factor alone is
        one-hot, in all its terms; the row "joint" frees every factor. A small p-value says that
        more groups are needed.

        Returns
        -------
        DataFrame
            Columns `df`, `wald`, `wald_p`, `lr`, `lr_p`, `score`, `score_p` and `note`. The
            statistics are F where the scale is estimated and chi-squared otherwise. `note` says
            where thin cells changed a test's reference distribution, and why a test is NaN.
        """
        return ReportFrame(self._comparison, copy=True)

    @property
    def joint_test(self) -> pd.Series:
        """The row "joint" of `compare_onehot`, without the cost of the other rows."""
        saved = None if self.has_rows else self.record.comparison.joint_test
        return pd.Series(asdict(saved), name="joint") if saved else self.model.builder.joint_test

    @cache_statistic
    def _comparison(self) -> pd.DataFrame:
        return compare_each_factor(self.fitted, self.joint_test)

    def transform(self, data: Any, unseen: str = "raise") -> Any:
        """A copy of `data` with each grouped factor replaced by its group."""
        return self.coefficients.coding.transform_frame(data, unseen)

    def proximity(self, column: str) -> pd.DataFrame:
        """Levels by levels: the fraction of the search's restarts in which two share a group."""
        spec = self.fitted.coding.spec
        index = spec.get_factor_index(column, "proximity")
        if self.grouping_result is None or index not in self.grouping_result.outcome.restarts:
            raise CatglmError(
                f"{column!r} was not grouped by Grasp or Binarize, so it has no restarts. "
                "stability() gives the same shares over bootstrap resamples, for any method."
            )
        return compute_comembership(
            spec.factors[index], self.grouping_result.outcome.restarts[index]
        )

    def stability(
        self,
        n_boot: int = 100,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> dict[str, pd.DataFrame]:
        """How often two levels share a group when the search is rerun on bootstrap resamples.

        The selection rows are resampled: as whole clusters under clustered errors, as blocks
        under HAC, and as observations under frequency weights. `step` is not repeated.

        Parameters
        ----------
        n_boot : int
        seed : int
            The same seed gives the same shares, whatever `n_jobs` is.
        n_jobs, progress : optional
            As in `Model.fit`.

        Returns
        -------
        dict of DataFrame
            Levels by levels, for each factor whose groups were learned. A share is of the
            resamples that hold both levels, and NaN if none does.
        """
        workers = Workers(n_jobs, progress)
        with limit_blas_threads():
            return compute_stability(
                self.fitted.context, self.grouping_result, n_boot, seed, workers
            )

    @property
    def path(self) -> pd.DataFrame:
        """Fuse's merges in order, with their cost and the model's size and criterion after each."""
        factors = self.fitted.coding.spec.factors
        if self.grouping_result is None or not self.grouping_result.outcome.path:
            raise CatglmError("Only Fuse has a path. Fit with n_groups='auto' or method='fuse'.")
        steps = [
            (factors[f].name, factors[f].levels[left], factors[f].levels[right], *values)
            for f, left, right, *values in self.grouping_result.outcome.path
        ]
        return pd.DataFrame(steps, columns=["factor", "left", "right", "cost", "size", "criterion"])

    def summary(
        self,
        alpha: float = 0.05,
        title: str | None = None,
        *,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
    ) -> Summary:
        """The fit, the coefficients with stars and ``1 - alpha`` intervals, and the groups.

        `yname` labels the response, and `xname` the coefficients in the order of `params`.
        """
        return build_summary(self.record, alpha, title, yname, xname)

    def save(self, path: str | os.PathLike[str], remove_data: bool = True) -> None:
        """Write the model as versioned JSON; see `catglm.load`.

        The file holds no row of the data, whatever statsmodels' flag `remove_data` is.
        """
        row_count = len(self.fitted.context.frame.data) if self.has_rows else None
        storage.save_record(self.build_saved_record(), path, row_count)

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class DummyResults(DummyMembers, Results):
    """`Results` of a model with a one-hot factor of more than 1,000 levels."""

    @cache_statistic
    def dense_results(self) -> Results:
        return Results(RecordBuilder(self.expansion.dense_model, None, None))


def wrap_source(source: FitRecord | RecordBuilder) -> Results:
    has_dummies = list_dummy_terms(source.coefficients.coding.spec)
    return DummyResults(source) if has_dummies else Results(source)


def build_results(
    fitted: FittedModel, grouping_result: GroupingResult | None, history: pd.DataFrame | None = None
) -> Results:
    """Labelled results, with a warning if a coefficient is infinite."""
    coefficients = fitted.coefficients
    if coefficients.infinite.any():
        names = np.array(fitted.coding.names)[coefficients.infinite].tolist()
        emit_warning(
            f"The response is perfectly predicted in some rows, so {format_values(names, 4)} "
            f"{'is' if len(names) == 1 else 'are'} infinite, with no standard error or stars. "
            "Larger groups (min_group_size=) or shrink=True give finite coefficients."
        )
    return wrap_source(RecordBuilder(fitted, grouping_result, history))
