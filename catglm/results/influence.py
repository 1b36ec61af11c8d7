"""Leverage and influence in the maximum-likelihood fit of the grouped columns."""

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.outliers_influence import GLMInfluence

from catglm.engine.leverage import FULL_LEVERAGE, compute_hat_values, compute_quadratic_forms
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError
from catglm.results.adapter import GroupedGLM
from catglm.results.base import BaseResults
from catglm.results.diagnostics import build_statsmodels_fit, build_unadjusted_model


class Influence(GLMInfluence):
    """statsmodels' measures of deleting a row, with all of its frequency weight.

    They are NaN for a row of leverage 1. `d_params` is the one-step change of the coefficients.
    """

    def __init__(self, model: GroupedGLM, weights: np.ndarray, bread: np.ndarray) -> None:
        estimate, fit = model.builder.estimate, build_statsmodels_fit(model)
        design, kept = estimate.basis.design, estimate.basis.kept
        hat = np.clip(weights * compute_quadratic_forms(design, bread), 0.0, 1.0)
        pearson = np.asarray(fit.resid_pearson) * np.sqrt(model.freq_weights)
        pearson = np.where(hat < FULL_LEVERAGE, pearson, np.nan)
        super().__init__(fit, pearson / np.sqrt(estimate.scale), hat_matrix_diag=hat)
        directions = design.matvec(estimate.basis.expand_coefficients(bread)[kept])
        self._changes = (directions * np.sqrt(weights) * pearson / (1 - hat)).T
        self._slopes = estimate.sample.family.compute_mean_derivative(estimate.eta)

    @property
    def d_params(self) -> np.ndarray:
        return self._changes

    @property
    def d_linpred_scaled(self) -> np.ndarray:
        hat = self.hat_matrix_diag
        return self.resid_studentized * np.sqrt(hat) / np.sqrt(1 - hat)

    @property
    def cooks_distance(self) -> tuple[np.ndarray, np.ndarray]:
        distance = self.d_linpred_scaled**2 / self.k_vars
        return distance, stats.f.sf(distance, self.k_vars, self.results.df_resid)

    @property
    def d_fittedvalues_scaled(self) -> np.ndarray:
        return self.d_linpred_scaled * np.sign(self._slopes)

    def summary_frame(self) -> pd.DataFrame:
        """One row for each estimation row, under statsmodels' column names."""
        data = self.results.model.data
        columns = {f"dfb_{name}": v for name, v in zip(data.xnames, self.dfbetas.T, strict=True)}
        columns |= {
            "cooks_d": self.cooks_distance[0],
            "standard_resid": self.resid_studentized,
            "hat_diag": self.hat_matrix_diag,
            "dffits_internal": self.d_fittedvalues_scaled,
        }
        return pd.DataFrame(columns, data.row_labels)


def get_hat_matrix_diag(results: BaseResults, observed: bool = False) -> np.ndarray:
    """Each row's leverage, as R's ``hatvalues``; `observed` uses the observed information."""
    with limit_blas_threads():
        model = build_unadjusted_model(results)
        estimate = model.builder.estimate
        if not observed or estimate.sample.family.is_canonical:
            return compute_hat_values(estimate)
        results.reject_fixed_effects("The observed leverage", "Pass observed=False")
        weights, bread = _compute_information(model, observed)
        return weights * compute_quadratic_forms(estimate.basis.design, bread)


def get_influence(results: BaseResults, observed: bool = False) -> Influence:
    """statsmodels' measures of influence, given the groups and without omitted columns.

    Leverage, standardized residuals and Cook's distance are R's; see `get_hat_matrix_diag`.
    """
    results.reject_fixed_effects("Influence", "Use get_hat_matrix_diag() and the residuals")
    with limit_blas_threads():
        model = build_unadjusted_model(results)
        fitted = model.builder.fitted
        if fitted.estimate.separated is not None:
            raise CatglmError("Influence is not defined while some coefficients are infinite.")
        if fitted.estimate.df_resid <= 0 or fitted.is_exact:
            raise CatglmError("Influence is not defined, as the model fits every row exactly.")
        return Influence(model, *_compute_information(model, observed))


def _compute_information(model: GroupedGLM, observed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's information, and the inverse information of the working coefficients."""
    estimate = model.builder.estimate
    weights = estimate.derivatives.information
    if not observed or estimate.sample.family.is_canonical:
        return weights, estimate.bread
    weights = np.where(weights > 0, model.hessian_factor(estimate.coef, 1.0), 0.0)
    if negative_count := np.count_nonzero(weights < 0):
        raise CatglmError(
            f"The observed information is negative in {negative_count:,} rows, which therefore "
            "have no leverage. Pass observed=False."
        )
    identified = np.ix_(*[estimate.bread.diagonal() > 0] * 2)
    bread = np.zeros_like(estimate.bread)
    bread[identified] = np.linalg.inv(estimate.basis.design.compute_gram(weights)[identified])
    return weights, bread
