"""The subclasses of statsmodels' classes, and every use of their private members."""

import copy
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base._prediction_inference import PredictionResultsBase, PredictionResultsMean
from statsmodels.base.data import PandasData
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper

from catglm.engine.design import Design
from catglm.errors import CatglmError
from catglm.estimation.coefficients import Coefficients
from catglm.record.builder import RecordBuilder
from catglm.record.fit import count_constants


class UnavailableError(CatglmError, AttributeError):
    """A member that these results do not have; `hasattr` is false for it."""


def make_unsupported_method(message: str) -> Callable[..., NoReturn]:
    """A replacement for a statsmodels method that would be invalid here."""

    def raise_error(*args: Any, **kwargs: Any) -> NoReturn:
        raise CatglmError(message)

    raise_error.__doc__ = message
    return raise_error


def forward_attribute(path: str, doc: str | None = None) -> Any:
    """A read-only property that returns the attribute at the dotted `path`."""
    return property(attrgetter(path), doc=doc)


class ResultsAdapter(GLMResultsWrapper):
    """The type that stargazer dispatches on, without the forwarding to a wrapped object."""

    __getattribute__ = object.__getattribute__
    __dir__ = object.__dir__

    load = make_unsupported_method(
        "Read a saved model with catglm.load(path), which runs no code from it."
    )
    remove_data = make_unsupported_method("Use save(path): the file holds no row of the data.")
    initialize = make_unsupported_method("Results are immutable. Call fit() on the catglm model.")
    summary2 = make_unsupported_method(
        "Use summary(), or catglm.table([results]) for LaTeX, HTML and frames."
    )
    score_test = make_unsupported_method(
        "Use compare_onehot() to test the groups, or to_statsmodels().score_test() for a "
        "test of other variables."
    )
    plot_added_variable = plot_partial_residuals = plot_ceres_residuals = make_unsupported_method(
        "This plot needs a plain statsmodels fit. Call it on results.to_statsmodels()."
    )


class PlainResults(GLMResults):
    """A statsmodels fit. `score_cov_type` is the score test's covariance, if it has a valid one."""

    method, converged = "IRLS", True
    score_cov_type: str | None = None

    def score_test(
        self,
        exog_extra: Any = None,
        params_constrained: Any = None,
        hypothesis: str = "joint",
        cov_type: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """statsmodels' score test, by default robust if the fit's covariance is."""
        if (cov_type := cov_type or self.score_cov_type) is None:
            raise CatglmError(
                f"statsmodels has no score test under cov_type={self.cov_type!r}. Fit with the "
                "further variables and use wald_test(), or pass cov_type='HC0'."
            )
        arguments = exog_extra, params_constrained, hypothesis, cov_type, *args
        return super().score_test(*arguments, **kwargs)


class Prediction(PredictionResultsBase):
    """Predictions with symmetric intervals."""


class MeanPredictionAdapter(PredictionResultsMean):
    """The base of predicted means."""

    def compute_symmetric_limits(self, errors: np.ndarray, alpha: float) -> np.ndarray:
        """The ``1 - alpha`` limits around the means, for the given standard errors."""
        return self._conf_int_generic(self.predicted, errors, alpha, self.dist_args)


class _Labels(PandasData):
    """The response, column and row labels."""

    def __init__(self, response: str, names: list[str], rows: pd.Index | None) -> None:
        self._cache = {"ynames": response, "xnames": names, "row_labels": rows}
        self._param_names, self._cov_names = names, None


class GroupedGLM(GLM):
    """The grouped model on the estimation rows. Its arrays are computed on first use."""

    exposure = None  # its log is part of `offset`
    scaletype = None
    _optim_hessian = None
    _exposure_name = _offset_name = _freq_weights_name = _var_weights_name = None

    fit = fit_constrained = fit_regularized = initialize = make_unsupported_method(
        "results.model cannot be refitted. Call fit() on the catglm model, or use "
        "results.to_statsmodels().model."
    )
    from_formula = make_unsupported_method("Make a new model with catglm.glm(formula, data).")
    score_test = make_unsupported_method(
        "Use results.compare_onehot(), or results.to_statsmodels().score_test()."
    )

    endog = forward_attribute("builder.sample.y")
    offset = forward_attribute("builder.fitted.offset", "Offsets, log exposure and fixed effects.")
    freq_weights = forward_attribute("builder.freq_weights")
    var_weights = forward_attribute("builder.var_weights")
    n_trials = forward_attribute("builder.n_trials")
    wnobs = forward_attribute("builder.sample.n_obs")
    df_resid = forward_attribute("builder.estimate.df_resid")
    nobs = forward_attribute("endog.size")

    def __init__(self, coefficients: Coefficients, builder: RecordBuilder | None) -> None:
        self._builder, self._coefficients, coding = builder, coefficients, coefficients.coding
        self.family = copy.copy(
            (builder and builder.family) or coefficients.family.statsmodels_family
        )
        self.formula = coding.format_formula()
        index = builder and builder.fitted.context.frame.data.index[self.row_indices]
        self.data = _Labels(coding.spec.response.name, coding.names, index)
        self.k_constant = count_constants(coding)

    @property
    def builder(self) -> RecordBuilder:
        """The source of everything that is computed from the rows."""
        if self._builder is None:
            raise UnavailableError(
                "This needs the rows of the data, which a saved model does not hold. Refit it "
                "on the data; fit(groups=results.groups) reuses the groups."
            )
        return self._builder

    @property
    def row_indices(self) -> np.ndarray:
        """The indices of the estimation rows in the user's frame."""
        context = self.builder.fitted.context
        return context.frame.rows[context.partition.estimation.rows]

    @cached_property
    def exog(self) -> np.ndarray:
        return self._design.to_array()

    @property
    def iweights(self) -> np.ndarray:
        return self.freq_weights * self.var_weights

    def predict(
        self,
        params: Any,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
    ) -> np.ndarray:
        """As statsmodels, from a design matrix; omitted coefficients count as zero."""
        if exog is None and offset is None and exposure is None:
            offset = self.offset
        exog = self.exog if exog is None else np.asarray(exog)
        offset = 0.0 if offset is None else offset
        offset = offset if exposure is None else offset + np.log(exposure)
        return super().predict(self._fill_nonfinite(params), exog, None, offset, which)

    def loglike(self, params: Any, scale: float | None = None) -> float:
        return super().loglike(self._fill_nonfinite(params), scale)

    def score(self, params: Any, scale: float | None = None) -> np.ndarray:
        return self._design.rmatvec(self.score_factor(params, scale))

    def _fill_nonfinite(self, params: Any) -> np.ndarray:
        fit = self._coefficients
        return np.where((fit.omitted | fit.infinite) & ~np.isfinite(params), fit.coef, params)

    @property
    def _design(self) -> Design:
        return Design.build(self.builder.fitted.coding.layout, self.builder.sample.x)

    @property
    def _offset_exposure(self) -> np.ndarray | float:
        return 0.0 if self.offset is None else self.offset

    @property
    def _tmp_like_exog(self) -> np.ndarray:
        return np.empty_like(self.exog)
