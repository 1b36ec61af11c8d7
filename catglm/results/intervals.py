"""Standard errors and intervals of predictions."""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from catglm.engine.leverage import compute_quadratic_forms
from catglm.errors import CatglmError, emit_warning, require_choice
from catglm.estimation.coefficients import UNMEASURED_FRACTION, Coefficients
from catglm.families.family import MIN_POSITIVE
from catglm.postestimation.hypotheses import warn_withheld
from catglm.postestimation.prediction import PredictionRows, find_dependent_rows
from catglm.report.numbers import check_alpha
from catglm.results.adapter import MeanPredictionAdapter, Prediction


class MeanPrediction(MeanPredictionAdapter):
    """Predicted means. Their intervals are the linear predictor's, so they stay in range."""

    columns = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper")

    @property
    def se_obs(self) -> np.ndarray:
        """For least squares, the standard error of a new observation of unit weight."""
        if self.var_resid is None:
            raise CatglmError("Only least squares has intervals for new observations.")
        return np.sqrt(self.var_pred + self.var_resid)

    def conf_int(self, method: str = "endpoint", alpha: float = 0.05, obs: bool = False) -> Any:
        """Lower and upper limits, by "endpoint" or "delta"; of a new observation if `obs`."""
        require_choice("method", method, ("endpoint", "delta"))
        check_alpha(alpha)
        if obs or method == "delta":
            errors = self.se_obs if obs else self.se
            return self.compute_symmetric_limits(errors, alpha)
        limits = self.linpred.conf_int(alpha=alpha)
        if isinstance(self.link, links.Power) and self.link.power != 1:
            # A power link is monotonic only on one side of zero.
            positive = self.linpred.predicted[:, None] > 0
            limits = np.where(positive, np.maximum(limits, 0.0), np.minimum(limits, -MIN_POSITIVE))
        with np.errstate(all="ignore"):
            return np.sort(self.link.inverse(limits), axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The means with their errors and intervals, indexed like the data."""
        values = np.column_stack([self.predicted, self.se, self.conf_int(alpha=alpha)])
        frame = pd.DataFrame(values, index=self.row_labels, columns=list(self.columns))
        if self.var_resid is not None:
            frame[["obs_ci_lower", "obs_ci_upper"]] = self.conf_int(alpha=alpha, obs=True)
        return frame


def predict_rows(
    fit: Coefficients, rows: PredictionRows, which: str | None, scale: float, **labels: Any
) -> Prediction:
    """A prediction for each row. `labels` are the `df`, `dist` and `row_labels` of the result."""
    variances = _compute_variances(fit, rows)
    linear = Prediction(rows.eta, variances, **labels)
    if which == "linear":
        return linear
    family = fit.family
    prediction = MeanPrediction(
        family.compute_mean(rows.eta),
        family.compute_mean_derivative(rows.eta) ** 2 * variances,
        scale if family.is_least_squares and which is None else None,
        linpred=linear,
        link=family.link,
        **labels,
    )
    if which == "mean":  # statsmodels names the columns differently when `which` is given
        prediction.columns = ("predicted", "se", "ci_lower", "ci_upper")
    return prediction


def predict_average(
    fit: Coefficients, rows: PredictionRows, which: str | None, weights: np.ndarray, **labels: Any
) -> Prediction:
    """The weighted average of the rows' predictions, with its delta-method error."""
    weights, values, slopes = weights / weights.sum(), rows.eta, np.ones(len(weights))
    if which != "linear":
        values = fit.family.compute_mean(rows.eta)
        slopes = fit.family.compute_mean_derivative(rows.eta)
    if unknown := int(np.isnan(values).sum()):
        raise CatglmError(f"{unknown:,} rows have no prediction to average. Drop those rows.")
    gradient = rows.design.rmatvec(weights * slopes)
    reasons = fit.get_withheld_reasons(gradient[None])
    warn_withheld(["the average"], reasons, "standard error")
    variance = np.nan if reasons[0] else gradient @ fit.cov @ gradient
    return Prediction(np.array([weights @ values]), np.array([variance]), **labels)


def _compute_variances(fit: Coefficients, rows: PredictionRows) -> np.ndarray:
    """The variances of the linear predictor; NaN, with a warning, where they are invalid."""
    if fit.withheld:
        emit_warning(f"The predictions have no standard errors: {fit.withheld}.")
        return np.full(len(rows.eta), np.nan)
    variances = compute_quadratic_forms(rows.design, fit.cov)
    invalid = (variances < 0) | find_dependent_rows(fit.divergent, fit, rows.x, rows.design)
    if fit.unmeasured is not None:
        unmeasured = compute_quadratic_forms(rows.design, fit.unmeasured @ fit.unmeasured.T)
        invalid |= unmeasured > UNMEASURED_FRACTION * variances
    unknown = np.isnan(rows.eta) | find_dependent_rows(fit.aliases, fit, rows.x, rows.design)
    if count := int((invalid & ~unknown).sum()):
        emit_warning(
            f"{count:,} predictions have no standard error: they depend on an infinite coefficient "
            "or on a single row or cluster, or their estimated variance is negative."
        )
    return np.where(invalid | unknown, np.nan, variances)
