"""Results as a model that the marginaleffects package accepts."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from catglm.data.columns import (
    align_values,
    get_column,
    is_categorical,
    is_numeric,
    to_floats,
    to_pandas_frame,
)
from catglm.data.levels import encode_levels
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError, DataError, emit_warning, require_extra
from catglm.postestimation.prediction import build_prediction_rows
from catglm.results import Results
from catglm.results.predictions import get_estimation_frame

if TYPE_CHECKING:
    import polars as pl
    from marginaleffects import classes
else:
    classes = require_extra("marginaleffects.classes", "marginaleffects")
    pl = require_extra("polars", "marginaleffects")

__all__ = ["Adapter"]

_MAX_REPEATED_ROWS = 1_000_000
_NARROW_INTEGERS = pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32


class Adapter(classes.ModelAbstract):
    """Wrap results for marginaleffects, as in ``avg_slopes(Adapter(results))``.

    Predictions go from the raw variables through the groups, with the fit's covariance and
    its t or normal distribution. They default to the estimation rows. A row with a whole-number
    weight is repeated that many times, which makes averages those of `Results.get_margeff`. Other
    weights, and totals above a million, need ``wts="model_weights"``.

    Parameters
    ----------
    results : Results
    data : DataFrame, optional
        The default rows, in place of the estimation rows. A loaded model needs it.
    weights : str, Series or array, optional
        The weights of the rows of `data`.
    """

    def __init__(self, results: Results, data: Any = None, weights: Any = None) -> None:
        self._results = results
        self._coefficients = coefficients = results.coefficients
        coding, self._estimable = coefficients.coding, ~coefficients.omitted
        self.df_resid = float(coefficients.df_inference) if coefficients.use_t else np.inf
        variables = [v for term in coding.active_terms for v in coding.spec.get_variables(term)]
        predictors = list(dict.fromkeys(c for v in variables for c in v.source.columns))
        model_data = _build_model_data(results, data, predictors)
        self._predictors = predictors
        vault = classes.ModelVault(
            coef=coefficients.coef[self._estimable],
            coefnames=np.array(coding.names)[self._estimable],
            # marginaleffects reads only the names of the columns from its formula.
            formula="response ~ " + " + ".join(["1", *(f"`{name}`" for name in predictors)]),
            modeldata=_apply_weights(model_data, _read_weights(results, data, weights)),
            package="catglm",
            variable_names=model_data.columns,
        )
        super().__init__(results, vault)
        for factor in (f for f in coding.spec.factors if not f.is_binned):
            if self.get_variable_type(factor.source.column) in ("integer", "numeric"):
                self.set_variable_type(factor.source.column, "character")

    def find_response(self) -> str:
        """The response's name. `find_variables` has only the columns that predictions read."""
        return self._coefficients.coding.spec.response.name

    def find_predictors(self) -> list[str]:
        """The columns of the model's terms, without those of offsets and fixed effects."""
        return self._predictors

    def get_exog(self, newdata: pl.DataFrame) -> np.ndarray:
        """The estimable columns of the design, and last the offset."""
        with limit_blas_threads():
            rows = build_prediction_rows(
                self._coefficients, self._results.effects, to_pandas_frame(newdata), "raise", {}
            )
            offset = rows.eta - rows.design.matvec(self._coefficients.coef)
            return np.column_stack([rows.design.to_array()[:, self._estimable], offset])

    def get_predict(self, params: np.ndarray, newdata: np.ndarray) -> pl.DataFrame:
        """The means of the rows from `get_exog` under the coefficients `params`."""
        if missing_count := np.isnan(newdata[:, -1]).sum():
            raise CatglmError(
                f"The model cannot estimate the mean of {missing_count:,} rows, as a value is "
                "missing or their cell had no estimation rows. Leave them out of newdata=."
            )
        with limit_blas_threads():
            mean = self._coefficients.family.compute_mean(newdata @ np.append(params, 1.0))
        return pl.DataFrame({"rowid": np.arange(len(mean), dtype=np.int32), "estimate": mean})

    def get_vcov(self, vcov: Any = True) -> np.ndarray | None:
        """The covariance that the model was fitted with; None for ``vcov=False``."""
        if vcov is False:
            return None
        if vcov is not True:
            raise CatglmError(
                f"vcov={vcov!r} cannot be set afterwards. Choose cov_type= in fit(), which also "
                "decides how the rows are split."
            )
        self._results.reject_fixed_effects("marginaleffects", "Use get_margeff() or vcov=False")
        cov = self._coefficients.reported_cov[np.ix_(self._estimable, self._estimable)]
        if np.isnan(cov).any():
            reason = self._coefficients.withheld or "a coefficient is infinite or has no variance"
            raise CatglmError(f"There are no valid standard errors: {reason}. Pass vcov=False.")
        return cov

    def get_df(self) -> float:
        """The denominator degrees of freedom of joint tests."""
        return self._coefficients.df_inference


def _build_model_data(results: Results, data: Any, predictors: list[str]) -> pl.DataFrame:
    spec = results.coefficients.coding.spec
    offset = spec.offset
    sources = [*offset.terms, *(s for effect in spec.fixed_effects for s in effect.sources)]
    names = [*predictors, *(name for source in sources for name in source.columns)]
    for option, name in offset.arguments.items():
        if name is None:
            raise CatglmError(f"marginaleffects needs the {option} as a column. Refit by its name.")
        names.append(name)
    frame = get_estimation_frame(results) if data is None else to_pandas_frame(data)
    return pl.DataFrame({name: _to_polars_series(get_column(frame, name), name) for name in names})


def _read_weights(results: Results, data: Any, weights: Any) -> np.ndarray | None:
    if data is None:
        if weights is not None:
            raise CatglmError("weights= belongs to the rows of data=. Give both or neither.")
        return results.fitted.estimate.sample.weights
    if weights is None:
        return None
    values = to_floats(align_values(weights, to_pandas_frame(data), "weights"), "weights")
    if not ((values >= 0).all() and 0 < values.sum() < np.inf):
        raise DataError("weights must be finite and nonnegative, with a positive sum.")
    return values


def _apply_weights(rows: pl.DataFrame, weights: np.ndarray | None) -> pl.DataFrame:
    """Repeat the rows if `weights` allow that, and add what remains of them as columns."""
    if weights is None or not rows.width:
        return rows
    if np.ptp(weights) and (weights.sum() > _MAX_REPEATED_ROWS or (weights % 1).any()):
        emit_warning(
            'marginaleffects ignores these weights unless each call has wts="model_weights". '
            "get_margeff() always applies them."
        )
    elif np.ptp(weights):
        rows = rows[np.repeat(np.arange(len(rows)), weights.astype(int))]
        weights = np.ones(len(rows))
    return rows.with_columns(
        pl.Series(name, weights) for name in ("model_weights", "freq_weights") if name not in rows
    )


def _to_polars_series(values: pd.Series, name: str) -> pl.Series:
    """Numbers in 64 bits, dates as they are, and labels as an Enum in the model's order."""
    if is_categorical(values) and is_numeric(values.cat.categories.to_series()):
        values = values.astype(values.cat.categories.dtype)
    if is_numeric(values) or values.dtype.kind in "mM":
        series = pl.Series(values.infer_objects())
        if series.dtype == pl.Float32:  # through text, so that 0.08 stays 0.08
            return series.cast(pl.String).cast(pl.Float64)
        return series.cast(pl.Int64) if series.dtype in _NARROW_INTEGERS else series
    codes, levels = encode_levels(values, name)
    labels = [str(levels[code]) for code in np.unique(codes[codes >= 0])]
    texts = np.array([*map(str, levels), None], dtype=object)[codes]
    return pl.Series(texts.tolist(), dtype=pl.Enum(labels))
