"""Marginal effects, with the members of statsmodels' `DiscreteMargins`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.iolib.summary import summary_params

from catglm.engine.linalg import limit_blas_threads
from catglm.postestimation.hypotheses import warn_withheld
from catglm.postestimation.margins import METHODS, Effects, compute_marginal_effects
from catglm.report.cell_grid import CellGrid
from catglm.report.numbers import check_alpha
from catglm.report.summary import Summary
from catglm.results.base import BaseResults


class Margins:
    """What `Results.get_margeff` returns.

    Attributes
    ----------
    names : list of str
        A numeric column, or a factor's group against its reference.
    margeff, margeff_se, margeff_cov, tvalues, pvalues : ndarray
        NaN where a value is invalid.
    note : str
        The reason for each NaN.
    """

    def __init__(self, results: BaseResults, effects: Effects, options: dict[str, str]) -> None:
        self.results, self.margeff_options = results, options
        self.names, self.margeff, self.margeff_cov = effects.names, effects.values, effects.cov
        self.margeff_se = np.sqrt(effects.cov.diagonal())
        self._distribution = stats.t(effects.df) if results.use_t else stats.norm()
        self.tvalues = self.margeff / self.margeff_se
        self.pvalues = 2 * self._distribution.sf(np.abs(self.tvalues))
        self.note = warn_withheld(self.names, effects.withheld_reasons, "standard error")

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """The lower and upper limit of each effect."""
        check_alpha(alpha)
        half_width = self._distribution.isf(alpha / 2) * self.margeff_se
        return np.column_stack([self.margeff - half_width, self.margeff + half_width])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each effect, under statsmodels' column names."""
        letter = "t" if self.results.use_t else "z"
        columns = [METHODS[self.margeff_options["method"]], "Std. Err.", letter, f"Pr(>|{letter}|)"]
        columns += ["Conf. Int. Low", "Cont. Int. Hi."]  # as statsmodels spells it
        return pd.DataFrame(np.column_stack(self._get_columns(alpha)), self.names, columns)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The effects as a table, with how the model was chosen and what is withheld."""
        options, response = self.margeff_options, self.results.model.endog_names
        header = [
            ["Dep. Variable:", response],
            ["Method:", options["method"]],
            ["At:", options["at"]],
        ]
        tables = [CellGrid(header, "lr", n_header=0, wrap_column=1, title="Marginal Effects")]
        if self.names:
            values = self, *self._get_columns(alpha)
            rows = summary_params(values, response, self.names, alpha, self.results.use_t).data
            rows[0][1] = METHODS[options["method"]]
            cells = [[cell.strip() for cell in row] for row in rows]
            tables.append(CellGrid(cells, "lrrrrrr"))
        return Summary(tables, filter(None, [self.results.provenance.sentence, self.note]))

    def _get_columns(self, alpha: float) -> tuple[np.ndarray, ...]:
        return self.margeff, self.margeff_se, self.tvalues, self.pvalues, self.conf_int(alpha)

    def __repr__(self) -> str:
        return str(self.summary())


def get_margeff(
    results: BaseResults,
    at: str = "overall",
    method: str = "dydx",
    atexog: Mapping[str, Any] | None = None,
    dummy: bool = False,
    count: bool = False,
) -> Margins:
    """The effect of each raw variable on the mean, through every term that it enters.

    A factor's effect is the change in the prediction when all the estimation rows move from
    its reference group to another. A numeric column's is the derivative.

    Parameters
    ----------
    at : {"overall", "mean", "median", "zero"}
        Average the effect over the rows, with the model's weights, or take it at one point.
        Factors are then at their shares, their commonest group or their reference.
    method : {"dydx", "eyex", "dyex", "eydx"}
        "ey" uses the log of the mean, and "ex" the log of a continuous variable.
    atexog : dict, optional
        ``{column: value}`` to set in every row first.
    dummy, count : bool
        Move 0/1 columns from 0 to 1, and other whole numbers by one each way.

    Returns
    -------
    Margins
        With `margeff`, `margeff_se`, `summary()` and `summary_frame()`. The delta-method
        errors take the predictors as given.
    """
    with limit_blas_threads():
        effects = compute_marginal_effects(results.fitted, at, method, atexog, dummy, count)
        return Margins(results, effects, {"at": at, "method": method})
