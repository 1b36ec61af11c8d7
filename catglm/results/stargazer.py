"""Registers how stargazer reads results. Its own reader gives three stars to a NaN p-value."""

import math
from contextlib import suppress
from typing import Any

from catglm.results.hypotheses import test_overall
from catglm.results.results import DummyResults, Results


def _extract_model_data(results: Results) -> dict[str, Any]:
    data, p_values = extract_model_data(results), results.pvalues
    data["cov_names"] = results.params.dropna().index.to_numpy()
    if p_values.hasnans:
        data["p_values"] = p_values.astype(object).where(p_values.notna(), None)
    if data["f_statistic"] is not None:  # least squares
        test = test_overall(results.dense_results if isinstance(results, DummyResults) else results)
        data["f_statistic"] = None if math.isnan(test.pvalue) else results.fvalue
        data["degree_freedom"], data["degree_freedom_resid"] = test.df_num, test.df_denom
        # stargazer prints one denominator for both statistics, and clusters give F another.
        has_same_df = test.df_denom == results.df_resid
        data["resid_std_err"] = math.sqrt(results.scale) if has_same_df else None
    return data


with suppress(ImportError):
    from stargazer.stargazer import RESULTS_CLASSES
    from stargazer.translators.statsmodels import extract_model_data

    RESULTS_CLASSES[Results] = _extract_model_data
