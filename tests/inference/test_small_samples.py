"""Small-sample designs on which uncorrected p-values are invalid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import catglm


def test_proportions_with_frequency_weights_are_split_by_whole_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(72) % 12, "n": 40, "y": rng.binomial(40, 0.3, 72) / 40})
    results = catglm.logit("y ~ C(g)", data, freq_weights="n").fit(inference="split")
    assert not set(results.selection_rows) & set(results.estimation_rows)
    carved = catglm.logit("y ~ C(g)", data, freq_weights="n").fit()
    assert carved.provenance.n_selection == 40 * len(carved.selection_rows)


@pytest.mark.parametrize("cov_type", ["HC1", "HC3"])
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + x"])
def test_a_small_group_with_a_constant_response_has_no_robust_error(formula, cov_type):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": ["a"] * 200 + ["b"] * 200 + ["c"] * 6, "x": rng.normal(size=406)})
    data["y"] = rng.binomial(1, 0.15, 406) * (data["g"] != "c")
    standard_errors = catglm.ols(formula, data).fit(None, cov_type=cov_type).bse
    assert standard_errors.index[standard_errors.isna()].tolist() == ["g[T.c]"]


@pytest.mark.parametrize(("n_clusters", "reference"), [(10, stats.t(9)), (60, stats.norm)])
def test_few_clusters_use_the_t_distribution(german, n_clusters, reference):
    clusters = {"groups": np.arange(1000) % n_clusters}
    results = catglm.logit("y ~ age", german).fit(cov_type="CR1", cov_kwds=clusters)
    assert results.pvalues["age"] == pytest.approx(2 * reference.sf(abs(results.tvalues["age"])))
