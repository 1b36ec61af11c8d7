"""Covariances and tests on fixed groups, against tests/oracles/inference.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import catglm

ORACLES = Path(__file__).parents[1] / "oracles"
DATA = pd.read_csv(ORACLES / "inference.csv")
CASES = json.loads((ORACLES / "inference.json").read_text())
GROUPS = {"f": [["a", "b"], ["c", "d"]], "g": [["u"], ["v", "w"]]}
MODELS = {
    "logit": ("binary", families.Binomial()),
    "probit": ("binary", families.Binomial(links.Probit())),
    "poisson": ("count", families.Poisson()),
    "gaussian": ("real", families.Gaussian()),
    "gamma": ("positive", families.Gamma(links.Log())),
    "inverse_gaussian": ("positive", families.InverseGaussian(links.Log())),
    "negative_binomial": ("count", families.NegativeBinomial(alpha=1.0)),
}
COVARIANCES = {
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}},
    "twoway": {"cov_type": "cluster", "cov_kwds": {"groups": ["firm", "year"]}},
    "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}},
}


def build_model(case):
    name, weighting = case.split(".")
    response, family = MODELS[name]
    weights = {} if weighting == "none" else {weighting: "w"}
    return catglm.glm(f"{response} ~ f*g + x", DATA, family, **weights)


def iterate_fits(case):
    model = build_model(case)
    for cov_name in CASES[case]["cov"]:
        options = COVARIANCES.get(cov_name, {"cov_type": cov_name})
        yield cov_name, model.fit(groups=GROUPS, protect=False, **options)


@pytest.mark.parametrize("case", CASES)
def test_covariances_and_constraints(case):
    expected = CASES[case]
    for cov_name, results in iterate_fits(case):
        assert_allclose(results.params, expected["coef"], rtol=1e-6, atol=1e-8)
        cov = results.cov_params().to_numpy()
        assert_allclose(cov[np.tril_indices(5)], expected["cov"][cov_name], rtol=1e-6, atol=1e-9)
        test = results.wald_test("f[T.c + d] + g[T.v + w] = 0.1, x = 2*f[T.c + d]:g[T.v + w]")
        assert_allclose(test.statistic, expected["wald"][cov_name], rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_comparison_with_one_hot(case, monkeypatch):
    # Disable the size check, so that every statistic can be compared with R.
    monkeypatch.setattr(
        "catglm.postestimation.onehot_comparison.is_size_controlled", lambda *_, **__: True
    )
    uses_f = case.startswith(("gaussian", "gamma", "inverse_gaussian"))
    for cov_name, results in iterate_fits(case):
        for name, row in results.compare_onehot().iterrows():
            expected = CASES[case]["onehot"][name]
            df = expected["df"]
            assert row["df"] == df
            clusters = {"cluster": 59, "twoway": 39}
            distribution = (
                stats.f(df, clusters.get(cov_name, expected["df_resid"])) if uses_f else None
            )
            for test in ("wald", "score"):
                if cov_name == "twoway" and "bootstrap" in row["note"]:
                    # R inverts an indefinite covariance, and can report a negative statistic.
                    assert 0 < row[f"{test}_p"] < 1
                elif cov_name in expected[test]:
                    statistic = expected[test][cov_name] / (df if uses_f else 1)
                    p_value = distribution.sf(statistic) if uses_f else stats.chi2.sf(statistic, df)
                    assert_allclose(row[test], statistic, rtol=1e-6, err_msg=f"{cov_name} {test}")
                    assert_allclose(row[f"{test}_p"], p_value, rtol=1e-5, atol=1e-7)
            if cov_name == "nonrobust":
                assert_allclose(row["lr"], expected["lr"] / (df if uses_f else 1), rtol=1e-6)
                assert_allclose(row["lr_p"], expected["lr_p"], rtol=1e-6)
            else:
                assert np.isnan(row["lr_p"]) and "No LR test" in row["note"]


@pytest.mark.parametrize("case", CASES)
def test_criteria_predictions_and_leverage(case):
    expected = CASES[case]
    results = build_model(case).fit(groups=GROUPS, protect=False, cov_type="nonrobust")
    increases = results.onehot.aic - results.aic, results.onehot.bic - results.bic
    joint = expected["onehot"]["joint"]
    assert_allclose(increases, (joint["aic_rise"], joint["bic_rise"]), rtol=1e-6)
    prediction = results.get_prediction(DATA.head(3))
    assert_allclose(prediction.predicted_mean, expected["predicted"], rtol=1e-6)
    assert_allclose(prediction.se_mean, expected["predicted_se"], rtol=1e-6)
    if "freq" not in case:
        assert_allclose(results.get_hat_matrix_diag(observed=False)[:3], expected["hat"], rtol=1e-6)
