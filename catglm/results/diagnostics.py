"""The residuals of `Results` and its plain statsmodels fit, both of which need the rows."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper
from statsmodels.tools.sm_exceptions import DomainWarning

from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError
from catglm.record.builder import RecordBuilder
from catglm.results.adapter import GroupedGLM, PlainResults
from catglm.results.base import BaseResults


def make_row_property(compute: Callable[[RecordBuilder], np.ndarray]) -> Any:
    """A property that labels the values of `compute` with the estimation rows' index."""

    def get_series(results: BaseResults) -> pd.Series:
        with limit_blas_threads():
            values = compute(results.model.builder)
        return pd.Series(values, results.model.data.row_labels, copy=True)

    return property(get_series, doc=compute.__doc__ or "One value for each row, as in statsmodels.")


def compute_response_residuals(fit: RecordBuilder) -> np.ndarray:
    return fit.n_trials * (fit.sample.y - fit.mu)


def compute_pearson_residuals(fit: RecordBuilder) -> np.ndarray:
    precision = fit.n_trials * fit.var_weights / fit.family.variance(fit.mu)
    return (fit.sample.y - fit.mu) * np.sqrt(precision)


def compute_working_residuals(fit: RecordBuilder) -> np.ndarray:
    """As R's; statsmodels multiplies them by the square of the binomial trials."""
    return (fit.sample.y - fit.mu) / fit.sample.family.compute_mean_derivative(fit.estimate.eta)


def compute_deviance_residuals(fit: RecordBuilder) -> np.ndarray:
    return fit.family.resid_dev(fit.sample.y, fit.mu, fit.var_weights)


def compute_anscombe_residuals(fit: RecordBuilder) -> np.ndarray:
    return fit.family.resid_anscombe(fit.sample.y, fit.mu, fit.var_weights)


def to_statsmodels(results: BaseResults) -> GLMResultsWrapper:
    """The maximum-likelihood fit of the grouped columns as a statsmodels GLM, for its diagnostics.

    It has a dense design without the omitted columns, and the covariance that `cov_type` names.
    """
    results.reject_fixed_effects("A statsmodels fit", "Use get_hat_matrix_diag() and the residuals")
    with limit_blas_threads():
        model = build_unadjusted_model(results)
        fit, builder = build_statsmodels_fit(model), model.builder
    kept = builder.estimate.basis.kept
    fit.cov_type, fit.cov_kwds = results.cov_type, results.cov_kwds
    fit.cov_params_default = builder.coefficients.reported_cov[np.ix_(kept, kept)]
    fit.df_resid_inference = builder.coefficients.df_inference
    covariance = builder.fitted.covariance
    if not covariance.clusters and covariance.maxlags is None:
        fit.score_cov_type = "HC0" if covariance.is_robust else "nonrobust"
    return GLMResultsWrapper(fit)


def build_unadjusted_model(results: BaseResults) -> GroupedGLM:
    """The model at its maximum-likelihood estimates, without protection or correction."""
    if results.fitted.context.shrinker is not None:
        raise CatglmError("This needs maximum-likelihood estimates. Fit without shrink=True.")
    builder = RecordBuilder(results.fitted.unadjusted_fit, None, None)
    return GroupedGLM(builder.coefficients, builder)


def build_statsmodels_fit(model: GroupedGLM) -> PlainResults:
    """The estimates of `model` with the nonrobust covariance."""
    fitted, index = model.builder.fitted, model.data.row_labels
    estimate, kept = fitted.estimate, fitted.estimate.basis.kept
    if not len(kept):
        raise CatglmError("The model has no estimable coefficient.")
    names = [model.exog_names[column] for column in kept]
    endog: Any = pd.Series(model.endog, index, name=model.endog_names)
    if fitted.context.frame.trials is not None:
        proportions = {"successes": model.endog, "failures": 1 - model.endog}
        endog = pd.DataFrame(proportions, index).mul(model.n_trials, axis=0)
    weights = {name: getattr(model, name) for name in ("freq_weights", "var_weights")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DomainWarning)
        plain = GLM(
            endog,
            pd.DataFrame(model.exog[:, kept], index, names),
            family=copy.copy(model.family),
            offset=model.offset,
            **{name: values for name, values in weights.items() if (values != 1).any()},
        )
    bread = estimate.basis.expand_covariance(estimate.bread)[np.ix_(kept, kept)]
    use_t = fitted.coefficients.use_t
    fit = PlainResults(plain, estimate.coef[kept], bread, estimate.scale, use_t=use_t)
    fit.fit_history = {"iteration": estimate.n_iter}
    return fit
