"""Quasi families and estimated family parameters, against tests/oracles/families.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod import families

import catglm

ORACLES = Path(__file__).parents[1] / "oracles"
DATA = pd.read_csv(ORACLES / "families.csv")
CASES = json.loads((ORACLES / "families.json").read_text())
FIXED = {"groups": {"f": [["a", "b"], ["c", "d"]]}, "protect": False}
RESPONSES = {
    "quasipoisson": "count",
    "quasibinomial": "successes + failures",
    "negative_binomial": "count",
    "tweedie": "cost",
}


def build_model(family, data=DATA, **options):
    return catglm.glm(f"{RESPONSES[family]} ~ f + x", data, family, **options)


def assert_estimates_equal(results, expected):
    assert_allclose(results.params, expected["coef"], rtol=1e-6)
    assert_allclose(results.bse, expected["se"], rtol=1e-6)


@pytest.mark.parametrize("family", ["quasipoisson", "quasibinomial"])
def test_quasi_family_equals_r(family):
    results, expected = build_model(family).fit(**FIXED), CASES[family]
    assert_estimates_equal(results, expected)
    assert_allclose(results.pvalues, expected["p"], rtol=1e-5)
    assert_allclose(results.scale, expected["scale"], rtol=1e-6)
    assert_allclose(results.joint_test["lr_p"], expected["lr_p"], rtol=1e-6)
    assert np.isnan([results.llf, results.aic, results.bic]).all()


@pytest.mark.parametrize("weighting", [None, "freq_weights", "var_weights"])
def test_negative_binomial_equals_glm_nb(weighting):
    weights = {weighting: "w"} if weighting else {}
    model = build_model("negative_binomial", exposure="years", **weights)
    results = model.fit(cov_type="nonrobust", **FIXED)
    expected = CASES["negative_binomial" + (".weighted" if weighting else "")]
    assert_estimates_equal(results, expected)
    assert_allclose(results.family.alpha, expected["alpha"], rtol=1e-7)
    assert_allclose(results.aic, expected["aic"], rtol=1e-8)
    assert_allclose(results.onehot.family.alpha, expected["onehot"]["alpha"], rtol=1e-7)
    assert f"{expected['alpha']:.4f}" in str(results.summary())


@pytest.mark.parametrize("case", ["tweedie", "tweedie.weighted"])
def test_tweedie_power_maximizes_the_profile_likelihood(case):
    weights = {"var_weights": "w"} if "weighted" in case else {}
    results, expected = build_model("tweedie", **weights).fit(**FIXED), CASES[case]
    assert_estimates_equal(results, expected)
    assert_allclose(results.family.var_power, expected["power"], rtol=1e-6)
    assert_allclose(results.aic, 2 * 4 - 2 * expected["loglike"], rtol=1e-8)
    assert f"{expected['power']:.4f}" in str(results.summary())


def test_protected_coefficient_equals_the_onehot_fit_with_its_own_alpha():
    results = build_model("negative_binomial", exposure="years").fit(cov_type="nonrobust")
    expected = CASES["negative_binomial"]["onehot"]
    actual = results.params["x"], results.bse["x"]
    assert_allclose(actual, (expected["coef"][-1], expected["se"][-1]), rtol=1e-6)


def test_absorbed_effects_give_the_alpha_of_dummies():
    model = catglm.glm("count ~ x | f", DATA, "negative_binomial", exposure="years")
    results, expected = model.fit(cov_type="nonrobust"), CASES["negative_binomial"]["onehot"]
    actual = results.family.alpha, results.params["x"], results.bse["x"]
    assert_allclose(
        actual, (expected["alpha"], expected["coef"][-1], expected["se"][-1]), rtol=1e-6
    )


@pytest.mark.parametrize("family", RESPONSES)
def test_groups_are_learned_beside_absorbed_effects(family):
    results = catglm.glm(f"{RESPONSES[family]} ~ f + x | years", DATA, family).fit().step()
    assert "d" not in results.groups["f"][0] and 0 < results.joint_test["wald_p"] < 1


def test_family_instance_fixes_the_parameter():
    fixed = catglm.glm("count ~ f + x", DATA, families.NegativeBinomial(alpha=0.3)).fit()
    assert fixed.family.alpha == 0.3 and "(fixed)" in str(fixed.summary())
    assert fixed.aic == pytest.approx(2 * 3 - 2 * fixed.llf)


@pytest.mark.parametrize("mean", [0.5, 5e4])
def test_underdispersed_counts_give_the_poisson_fit(mean):
    counts = np.random.default_rng(0).binomial(int(2 * mean), 0.5, len(DATA))
    data = DATA.assign(count=counts)
    results = build_model("negative_binomial", data).fit(None)
    expected = catglm.poisson("count ~ f + x", data).fit(None)
    assert results.family.alpha <= 1e-6
    assert_allclose(results.params, expected.params, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"inference": "split"}, {"inference": "naive"}, {"shrink": True}], ids=str
)
@pytest.mark.parametrize("family", RESPONSES)
def test_selected_model_saves_and_loads(family, options, tmp_path):
    results = build_model(family).fit(**options)
    results = results if "shrink" in options else results.step()
    assert results.groups["f"][0][0] == "a" and "d" not in results.groups["f"][0]
    assert getattr(results.family, "alpha", None) != 1
    assert getattr(results.family, "var_power", None) != 1.5
    results.save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")
    assert str(loaded.summary()) == str(results.summary())
    assert_allclose(loaded.predict(DATA), results.predict(DATA))


def test_quasi_step_divides_the_deviance_by_the_full_model_dispersion():
    results = build_model("quasipoisson").fit(inference="naive", **FIXED)
    expected = results.deviance / CASES["quasipoisson"]["scale"] + 2 * 3
    assert results.step().history["AIC"].iloc[0] == pytest.approx(expected)


@pytest.mark.parametrize("family", RESPONSES)
def test_transformer_learns_the_naive_groups(family):
    transformer = catglm.FormulaTransformer(f"{RESPONSES[family]} ~ f + x", family).fit(DATA)
    assert transformer.groups_ == build_model(family).fit(inference="naive").groups
