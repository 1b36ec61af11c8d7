"""Results whose large one-hot factors were absorbed: `params` still has their dummies."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any

import pandas as pd

from catglm.engine.linalg import limit_blas_threads
from catglm.estimation.dummies import DummyEstimates, DummyExpansion
from catglm.formula.dummies import list_dummy_terms
from catglm.record import FitRecord
from catglm.record.fit import build_wald_table
from catglm.results import diagnostics, hypotheses, influence, margins, predictions
from catglm.results.adapter import forward_attribute
from catglm.results.base import BaseResults

# Up to this many coefficients, the marginal effects include those of the dummies.
_MAX_MARGINS_COEFFICIENTS = 4_000


def _delegate_to_dense(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method` on the results with the full covariance."""

    @wraps(method)
    def call_dense(results: DummyMembers, *args: Any, **kwargs: Any) -> Any:
        return method(results.dense_results, *args, **kwargs)

    return call_dense


def _delegate_test(method: Callable[..., Any]) -> Callable[..., Any]:
    """As `_delegate_to_dense`, unless the hypothesis is text without a dummy or intercept."""

    @wraps(method)
    def call_test(results: DummyMembers, r_matrix: Any, cov_p: Any = None, **kwargs: Any) -> Any:
        spec = results.coefficients.coding.spec
        labels = ["Intercept", *(f"{spec.factors[f].label}[" for f, _ in list_dummy_terms(spec))]
        texts = r_matrix if isinstance(r_matrix, list | dict) else [r_matrix]
        is_explicit = cov_p is None and all(
            isinstance(text, str) and not any(label in text for label in labels) for text in texts
        )
        return method(results if is_explicit else results.dense_results, r_matrix, cov_p, **kwargs)

    return call_test


class DummyMembers(BaseResults):
    """`coefficients` and `model` are those of the absorbed fit, without the dummies."""

    cov_params = _delegate_to_dense(BaseResults.cov_params)
    get_prediction = _delegate_to_dense(predictions.get_prediction)
    get_influence = _delegate_to_dense(influence.get_influence)
    to_statsmodels = _delegate_to_dense(diagnostics.to_statsmodels)
    wald_test_terms = _delegate_to_dense(hypotheses.wald_test_terms)
    t_test_pairwise = _delegate_to_dense(hypotheses.t_test_pairwise)
    t_test = _delegate_test(hypotheses.t_test)
    wald_test = _delegate_test(hypotheses.wald_test)
    f_test = _delegate_test(hypotheses.f_test)
    cov_params_default = forward_attribute("dense_results.cov_params_default")
    normalized_cov_params = forward_attribute("dense_results.normalized_cov_params")
    fvalue = forward_attribute("dense_results.fvalue")
    f_pvalue = forward_attribute("dense_results.f_pvalue")

    @wraps(margins.get_margeff)
    def get_margeff(self, *args: Any, **kwargs: Any) -> margins.Margins:
        if len(self._names) <= _MAX_MARGINS_COEFFICIENTS:
            return margins.get_margeff(self.dense_results, *args, **kwargs)
        effects = margins.get_margeff(self, *args, **kwargs)
        note = "Factors with thousands of levels are held at their observed values, and not listed."
        effects.note = f"{effects.note} {note}".strip()
        return effects

    @property
    @abstractmethod
    def dense_results(self) -> BaseResults:
        """The same estimates with a column for each dummy, and their full covariance."""

    @cached_property
    def expansion(self) -> DummyExpansion:
        return DummyExpansion(self.fitted)

    @property
    def params(self) -> pd.Series:
        with limit_blas_threads():
            return pd.Series(self._estimates.params, self._names, copy=True)

    def compute_wald_table(self, alpha: float) -> pd.DataFrame:
        with limit_blas_threads():
            estimates = self._estimates
            df = estimates.df if self.use_t else None
            return build_wald_table(self._names, estimates.params, estimates.variances, df, alpha)

    def build_saved_record(self) -> FitRecord:
        with limit_blas_threads():
            dummies = DummyEstimates._make(
                getattr(self._estimates, f) for f in DummyEstimates._fields
            )
        return replace(self.record, dummies=dummies)

    @property
    def _estimates(self) -> Any:
        return self.expansion if self.has_rows else self.record.dummies

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.coefficients.coding.with_dummies.names)
