"""The prediction methods of `Results`. Given `data`, none needs the rows of the fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import align_values, require_finite, to_floats, to_pandas_frame
from catglm.engine.design import Design
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError, DataError, require_choice
from catglm.formula.spec import Offset
from catglm.postestimation.prediction import PredictionRows, build_prediction_rows
from catglm.results.base import BaseResults
from catglm.results.intervals import predict_average, predict_rows


def predict(
    results: BaseResults,
    data: Any = None,
    unseen: str = "raise",
    *,
    which: str = "mean",
    offset: Any = None,
    exposure: Any = None,
    exog: Any = None,
    transform: bool = True,
) -> pd.Series:
    """Predict from raw columns.

    Parameters
    ----------
    data : DataFrame, dict of columns, or Series for one row, optional
        By default, the estimation rows.
    unseen : {"raise", "nan", "largest", "nearest"}
        What to do with a level that was not fitted. "largest" uses the largest group; "nearest"
        does too, except that an ordinal factor uses the nearest level in order.
    which : {"mean", "linear"}
    offset, exposure : str, Series, array or number, optional
        By default, the columns that the model was fitted with.
    exog, transform
        statsmodels' name for `data`, and its flag, which must be true.

    Returns
    -------
    Series
        Indexed like `data`. NaN where a value is missing or the mean cannot be estimated.
    """
    require_choice("which", which, ("mean", "linear"))
    frame = _build_frame(data, exog, transform)
    with limit_blas_threads():
        rows, index = _select_prediction_rows(results, frame, unseen, offset, exposure)
        mean = results.coefficients.family.compute_mean
        return pd.Series(rows.eta if which == "linear" else mean(rows.eta), index, copy=True)


def get_prediction(
    results: BaseResults,
    data: Any = None,
    exposure: Any = None,
    offset: Any = None,
    transform: bool = True,
    which: str | None = None,
    average: bool = False,
    agg_weights: Any = None,
    row_labels: Any = None,
    *,
    unseen: str = "raise",
    exog: Any = None,
) -> Any:
    """Predictions with standard errors and intervals, under the fit's covariance.

    Parameters
    ----------
    data, exposure, offset, transform, which, unseen, exog
        As in `predict`.
    average : bool
        Give the average prediction over the rows.
    agg_weights : str, Series or array, optional
        The weights of that average.
    row_labels : optional
        By default, the index of `data`.

    Returns
    -------
    PredictionResults
        With statsmodels' `predicted_mean`, `se_mean`, `conf_int()` and `summary_frame()`.
        Least squares also has intervals for a new observation.
    """
    require_choice("which", which or "mean", ("mean", "linear"))
    results.reject_fixed_effects("get_prediction()", "Use predict()")
    frame, fit = _build_frame(data, exog, transform), results.coefficients
    distribution = {"df": fit.df_inference, "dist": "t" if results.use_t else "norm"}
    with limit_blas_threads():
        rows, index = _select_prediction_rows(results, frame, unseen, offset, exposure)
        if not average:
            labels = index if row_labels is None else row_labels
            return predict_rows(fit, rows, which, results.scale, row_labels=labels, **distribution)
        weights = results.model.freq_weights if frame is None else np.ones(len(index))
        if agg_weights is not None:
            source = get_estimation_frame(results) if frame is None else frame
            weights = to_floats(align_values(agg_weights, source, "agg_weights"), "agg_weights")
        if not 0 < weights.sum() < np.inf:
            raise DataError("An average needs rows, and finite weights with a positive sum.")
        return predict_average(fit, rows, which, weights, row_labels=row_labels, **distribution)


def get_distribution(
    results: BaseResults,
    exog: Any = None,
    exposure: Any = None,
    offset: Any = None,
    var_weights: Any = 1.0,
    n_trials: Any = 1,
) -> Any:
    """The frozen scipy distribution of each row's response, at the estimates."""
    if not hasattr(results.family, "get_distribution"):
        raise CatglmError(f"scipy has no {type(results.family).__name__} distribution.")
    mean = results.predict(exog, offset=offset, exposure=exposure).to_numpy()
    trials = {"n_trials": n_trials} if results.coefficients.family.is_binomial else {}
    return results.family.get_distribution(mean, results.scale, var_weights=var_weights, **trials)


def _select_prediction_rows(
    results: BaseResults, frame: pd.DataFrame | None, unseen: str, offset: Any, exposure: Any
) -> tuple[PredictionRows, pd.Index]:
    if exposure is not None and not results.coefficients.family.has_log_link:
        raise CatglmError("exposure= needs a log link. With another link, use offset=.")
    arguments = {"offset": offset, "exposure": exposure}
    if frame is not None:
        rows = build_prediction_rows(
            results.coefficients, results.effects, frame, unseen, arguments
        )
        return rows, frame.index
    estimate = results.fitted.estimate
    changes = (_compute_offset_change(results, k, v) for k, v in arguments.items() if v is not None)
    design, eta = Design.build(estimate.layout, estimate.sample.x), sum(changes, estimate.eta)
    return PredictionRows(estimate.sample.x, design, eta), results.model.data.row_labels


def _compute_offset_change(results: BaseResults, option: str, source: Any) -> np.ndarray:
    """The change of the fitted linear predictor when `source` replaces the argument `option`."""
    frame, reader = results.fitted.context.frame, Offset((), {})
    ((name, values),) = reader.read_parts(get_estimation_frame(results), {option: source}).items()
    require_finite(values, name)
    fitted = reader.read_parts(frame.data, {option: getattr(frame.options, option)})
    return values - sum(part[results.model.row_indices] for part in fitted.values())


def get_estimation_frame(results: BaseResults) -> pd.DataFrame:
    return results.fitted.context.frame.data.iloc[results.model.row_indices]


def _build_frame(data: Any, exog: Any, transform: bool) -> pd.DataFrame | None:
    if data is not None and exog is not None:
        raise CatglmError("exog= is another name for data=. Give one of them.")
    if not transform:
        raise CatglmError(
            "Predictions come from raw columns. For a design matrix, use "
            "results.model.predict(results.params, matrix)."
        )
    data = exog if data is None else data
    if isinstance(data, pd.Series):
        data = pd.DataFrame([data.to_dict()], index=None if data.name is None else [data.name])
    elif isinstance(data, Mapping):
        try:
            data = pd.DataFrame(dict(data) if any(map(np.ndim, data.values())) else [dict(data)])
        except ValueError as error:
            raise DataError(f"The dict of columns does not make a frame: {error}.") from None
    return None if data is None else to_pandas_frame(data)
