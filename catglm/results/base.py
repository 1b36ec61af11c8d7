"""The state of results, and statsmodels' coefficient and fit statistics computed from it."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError, require_choice, suggest_name
from catglm.estimation.coefficients import Coefficients
from catglm.estimation.fitted import FittedModel
from catglm.record import FitRecord, compute_wald_table
from catglm.record.builder import RecordBuilder
from catglm.report.numbers import check_alpha
from catglm.results.adapter import GroupedGLM, ResultsAdapter, UnavailableError, forward_attribute


def _make_column_property(name: str, doc: str) -> Any:
    return property(lambda self: self._wald_table[name].copy().rename(None), doc=doc)


class BaseResults(ResultsAdapter):
    """`source` is the record of a loaded model, or the builder of a fitted model's record."""

    method = "IRLS"
    converged = True

    nobs = forward_attribute("_statistics.nobs", "Estimation rows, with frequency weights.")
    df_resid = forward_attribute("_statistics.df_resid", "`nobs` less the estimable coefficients.")
    scale = forward_attribute("_statistics.scale", "1 if fixed, else Pearson's dispersion.")
    cov_type = forward_attribute("_statistics.cov_type", "The `cov_type` given to `fit`.")
    n_clusters = forward_attribute("_statistics.n_clusters", "Cluster counts, by dimension.")
    deviance = forward_attribute("_statistics.deviance")
    null_deviance = forward_attribute("_statistics.null_deviance")
    pearson_chi2 = forward_attribute("_statistics.pearson_chi2")
    llf = forward_attribute("_statistics.llf", "The log-likelihood, as statsmodels defines it.")
    llnull = forward_attribute("_statistics.llnull")
    aic = forward_attribute("_statistics.aic", "Differences between models equal R's.")
    bic = bic_llf = forward_attribute("_statistics.bic_llf")
    rsquared_within = forward_attribute(
        "_statistics.rsquared_within", "For least squares, the R-squared net of the fixed effects."
    )
    effects = forward_attribute("_source.effects", "What `get_fixed_effects` and `predict` use.")
    provenance = forward_attribute("_source.provenance", "How the groups were chosen.")
    mu = forward_attribute("model.builder.mu", "The fitted means.")
    null = forward_attribute("model.builder.null", "The fitted means of a constant and the offset.")
    grouping_result = forward_attribute("model.builder.grouping_result", "None without a search.")
    cov_params_default = forward_attribute("coefficients.reported_cov")
    bse = _make_column_property("bse", "The standard errors; NaN where withheld.")
    tvalues = _make_column_property("tvalues", "The coefficients over their standard errors.")
    pvalues = _make_column_property("pvalues", "Two-sided p-values of `tvalues`.")

    def __init__(self, source: FitRecord | RecordBuilder) -> None:
        builder = source if isinstance(source, RecordBuilder) else None
        self._source, self.has_rows = source, builder is not None
        self._statistics = source.statistics if isinstance(source, FitRecord) else source
        self.coefficients: Coefficients = source.coefficients
        self.model = model = GroupedGLM(self.coefficients, builder)
        self.family, self.k_constant = model.family, model.k_constant
        self.df_model = model.df_model = int(self.nobs - self.df_resid) - self.k_constant
        self.use_t = self.coefficients.use_t
        self.df_resid_inference = self.coefficients.df_inference
        self.cov_kwds = {"description": f"Standard errors are of the type {self.cov_type}."}

    @cached_property
    def record(self) -> FitRecord:
        """Everything that reports print and `save` writes; it holds no row of the data."""
        return self._source if isinstance(self._source, FitRecord) else self._source.build_record()

    @property
    def fitted(self) -> FittedModel:
        """The fit with its rows. Raises a `CatglmError` for a loaded model."""
        return self.model.builder.fitted

    @property
    def params(self) -> pd.Series:
        """The coefficients; NaN where omitted, and infinite where rows are predicted perfectly."""
        fit = self.coefficients
        return self.label_columns(np.where(fit.infinite, np.copysign(np.inf, fit.coef), fit.params))

    @cached_property
    def _wald_table(self) -> pd.DataFrame:
        return self.compute_wald_table(0.05)

    def compute_wald_table(self, alpha: float) -> pd.DataFrame:
        """Each coefficient's estimate, error, test and ``1 - alpha`` interval."""
        return compute_wald_table(self.coefficients, alpha)

    def build_saved_record(self) -> FitRecord:
        """`record`, with anything that only a saved model needs."""
        return self.record

    def reject_fixed_effects(self, feature: str, alternative: str) -> None:
        """Raise a `CatglmError` if the formula has fixed effects."""
        if self.coefficients.coding.spec.fixed_effects:
            raise CatglmError(
                f"{feature} needs the covariance of the fixed effects, which is not computed. "
                f"{alternative}, or write them as C(x) with keep=['x']."
            )

    def label_columns(self, values: np.ndarray) -> Any:
        """A vector or square matrix, labelled with the coefficient names."""
        return self.model.data.wrap_output(values.copy(), "columns" if values.ndim == 1 else "cov")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The limits of each coefficient's ``1 - alpha`` interval."""
        check_alpha(alpha)
        limits = self.compute_wald_table(alpha)[["lower", "upper"]]
        return pd.DataFrame(limits.to_numpy(), limits.index)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The covariance of the coefficients, of some `column`, or ``r_matrix @ cov @ other.T``."""
        if scale is not None:
            raise CatglmError("cov_params() takes no scale. Multiply normalized_cov_params by it.")
        if column is not None and r_matrix is not None:
            raise CatglmError("cov_params() takes column= or r_matrix=, not both.")
        if other is not None and r_matrix is None:
            raise CatglmError("cov_params() takes other= only with r_matrix=.")
        cov = np.asarray(self.cov_params_default if cov_p is None else cov_p)
        if cov.shape != self.coefficients.cov.shape:
            raise CatglmError(f"cov_p must have the shape {self.coefficients.cov.shape}.")
        if column is not None:
            indices = self._find_columns(column)
            return cov[indices][..., indices][()]
        if r_matrix is None:
            return self.label_columns(cov)
        left, right = np.asarray(r_matrix), np.asarray(r_matrix if other is None else other)
        if any(m.shape[-1:] != (len(cov),) or m.dtype.kind not in "biuf" for m in (left, right)):
            raise CatglmError(f"r_matrix and other must be numeric, with {len(cov)} columns.")
        # A NaN propagates only to the entries that give it nonzero weight.
        invalid = (left != 0) @ np.isnan(cov) @ (right != 0).T
        return np.where(invalid, np.nan, left @ np.nan_to_num(cov) @ right.T)

    def _find_columns(self, column: Any) -> np.ndarray:
        """The indices of one or more coefficients, given by name or by index."""
        names, keys = self.coefficients.coding.names, np.asarray(column, dtype=object)
        index_of = {key: i for i, name in enumerate(names) for key in (name, i, i - len(names))}
        for key in keys.flat:
            if isinstance(key, bool | np.bool_) or key not in index_of:
                raise CatglmError(
                    f"column has {key!r}, which is not the name or index of a coefficient. "
                    f"{suggest_name(key, names)}"
                )
        return np.array([index_of[key] for key in keys.flat], dtype=int).reshape(keys.shape)

    @property
    def normalized_cov_params(self) -> pd.DataFrame | None:
        """The model-based covariance at unit scale; None if a loaded model's is a robust one."""
        if self.cov_type == "nonrobust":
            return self.cov_params() / self.scale
        if not self.has_rows:
            return None
        estimate, fit = self.fitted.estimate, self.coefficients
        invalid = fit.omitted | fit.infinite | (fit.withheld is not None)
        cov = estimate.basis.expand_covariance(estimate.bread)
        return self.label_columns(np.where(invalid | invalid[:, None], np.nan, cov))

    @property
    def fit_history(self) -> dict[str, int]:
        """The number of iterations of the final fit."""
        return {"iteration": self.fitted.estimate.n_iter}

    def llf_scaled(self, scale: float | None = None) -> float:
        """The log-likelihood at a given dispersion."""
        return self.llf if scale is None else self.model.builder.compute_loglike(self.mu, scale)

    @property
    def bic_deviance(self) -> float:
        """The deviance less `df_resid` times log `nobs`."""
        return float(self.deviance - self.df_resid * np.log(self.nobs))

    def info_criteria(self, crit: str, scale: float | None = None, dk_params: int = 0) -> float:
        """`aic` or `bic` with `dk_params` more parameters, or "qaic" at the dispersion `scale`."""
        crit = str(crit).lower()
        require_choice("crit", crit, ("aic", "bic", "qaic"))
        if crit != "qaic":
            return getattr(self, crit) + dk_params * (2 if crit == "aic" else np.log(self.nobs))
        if scale is None or not self.coefficients.family.has_fixed_scale:
            raise CatglmError(
                "qaic needs scale=, and a binomial, Poisson or negative binomial fit."
            )
        return -2 * self.llf / scale + 2 * (self.nobs - self.df_resid + dk_params)

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """McFadden's ("mcf") or Cox and Snell's ("cs") measure, as statsmodels defines them."""
        kind = str(kind).lower()
        kind = "mcf" if kind.startswith("mcf") else "cs" if kind[:3] in ("cox", "lr") else kind
        require_choice("kind", kind, ("cs", "mcf"))
        with limit_blas_threads():
            if kind == "mcf":
                return float(1 - self.llf / np.float64(self.llnull))
            return float(1 - np.exp((self.llnull - self.llf) * 2 / self.nobs))

    @property
    def rsquared(self) -> float | None:
        """The fraction of the response's variance that least squares explains.

        It is uncentred without a constant, and leaves out what an offset explains.
        """
        self.require_least_squares("rsquared", "pseudo_rsquared()")
        return self._statistics.rsquared

    @property
    def rsquared_adj(self) -> float | None:
        """`rsquared`, adjusted for the degrees of freedom."""
        self.require_least_squares("rsquared_adj", "pseudo_rsquared()")
        return self._statistics.rsquared_adj

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals of least squares."""
        self.require_least_squares("ssr", "deviance")
        return self.deviance

    def require_least_squares(self, member: str, alternative: str) -> None:
        """Raise an error that suggests `alternative`, unless the fit is least squares."""
        if not self.coefficients.family.is_least_squares:
            raise UnavailableError(f"Only least squares has {member}. Use {alternative}.")
