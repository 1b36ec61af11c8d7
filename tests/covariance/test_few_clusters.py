"""CR2, CR3 and stratified errors, against tests/oracles/clusters.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import standard_errors
from numpy.testing import assert_allclose
from scipy import stats

import catglm

ORACLES = Path(__file__).parents[1] / "oracles"
CASES = json.loads((ORACLES / "clusters.json").read_text())
DATA = pd.read_csv(ORACLES / "inference.csv").assign(
    state=lambda d: np.sqrt(d.firm).astype(int),
    period=lambda d: d.year % 4,
    region=lambda d: d.firm % 6,
    weight=lambda d: d.w * (1 + d.year / 20),
    partial=lambda d: d.x.mask((d.firm == 7) | (d.year == 3)),
)
MODELS = {
    "ols": ("real", "gaussian", None),
    "logit": ("binary", "binomial", None),
    "poisson": ("count", "poisson", None),
    "gamma": ("positive", "gamma", "log"),
}
WEIGHTS = {
    "none": {},
    "var_weights": {"var_weights": "weight"},
    "freq_weights": {"freq_weights": "w"},
}
TERMS = {"plain": ["g + x"], "effects": ["g + x + C(state) + C(period)", "g + x | state + period"]}
SLOPES = ["g[T.v]", "g[T.w]", "x"]
CONTRAST = "g[T.v] - g[T.w] + 2*x"


def build_model(name, terms, **options):
    response, family, link = MODELS[name]
    return catglm.glm(f"{response} ~ {terms}", DATA, family, link=link, **options)


def assert_equals_club_sandwich(results, expected):
    assert_allclose(results.cov_params().loc[SLOPES, SLOPES].stack(), expected["cov"], rtol=1e-6)
    assert_allclose(results.t_test(SLOPES).df_denom, expected["df"], rtol=1e-6)
    assert_allclose(results.pvalues[SLOPES], expected["p"], rtol=1e-6)
    half_widths = stats.t.ppf(0.975, expected["df"]) * results.bse[SLOPES]
    assert_allclose((results.conf_int()[1] - results.params)[SLOPES], half_widths, rtol=1e-6)
    assert_allclose(results.t_test(CONTRAST).df_denom, expected["contrast_df"], rtol=1e-6)
    joint = results.wald_test(SLOPES[:2])
    assert_allclose([joint.statistic, joint.df_denom, joint.pvalue], expected["joint"], rtol=1e-6)


@pytest.mark.parametrize("case", CASES["clustered"])
def test_equals_club_sandwich(case):
    name, weights, design, cluster, cov_type = case.split(".")
    for terms in TERMS[design]:
        model = build_model(name, terms, **WEIGHTS[weights])
        results = model.fit(None, cov_type=cov_type, cluster=cluster, bias_correction=False)
        assert_equals_club_sandwich(results, CASES["clustered"][case])


def test_large_nested_effects_need_no_columns(monkeypatch):
    monkeypatch.setattr("catglm.covariance.working_model._MAX_NESTED_OPERATIONS", 0)
    results = build_model("ols", TERMS["effects"][1]).fit(None, cluster="state")
    assert_equals_club_sandwich(results, CASES["clustered"]["ols.none.effects.state.CR2"])


@pytest.mark.parametrize("name", ["ols", "poisson"])
def test_protected_terms_and_saved_models_keep_their_degrees_of_freedom(name, tmp_path):
    expected = CASES["clustered"][f"{name}.var_weights.effects.state.CR2"]
    model = build_model(name, TERMS["effects"][0], keep=["g", "state"], var_weights="weight")
    results = model.fit(cluster="state")
    assert len(results.groups["period"]) <= 2 and results.cov_type == "CR2"
    results.save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")
    assert_equals_club_sandwich(results, expected)
    assert_equals_club_sandwich(loaded, expected)
    assert "Satterthwaite" in str(loaded.summary())
    assert str(loaded.summary()) == str(results.summary())


def test_model_saved_without_moments_uses_the_smallest_degrees_of_freedom(tmp_path, monkeypatch):
    monkeypatch.setattr("catglm.storage.satterthwaite._MAX_ENTRIES", 0)
    expected = CASES["clustered"]["ols.none.plain.state.CR2"]
    build_model("ols", "g + x").fit(None, cluster="state").save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")
    assert_allclose(loaded.pvalues[SLOPES], expected["p"], rtol=1e-6)
    assert_allclose(loaded.t_test(CONTRAST).df_denom, min(expected["df"]), rtol=1e-6)


def test_marginal_effects_of_least_squares_have_the_coefficients_p_values():
    margins = build_model("ols", "g + x").fit(None, cluster="state").get_margeff()
    assert_allclose(margins.pvalues, CASES["clustered"]["ols.none.plain.state.CR2"]["p"], rtol=1e-5)


def test_default_is_conventional_unless_few_clusters_determine_a_coefficient():
    data = DATA.assign(rare=DATA.firm <= 3)
    for formula, cov_type in [
        ("real ~ x", "CR1"),
        ("real ~ x + C(firm)", "CR1"),
        ("real ~ x + rare", "CR2"),
        ("real ~ x + rare:x | firm", "CR2"),
    ]:
        model = catglm.ols(formula, data)
        results, expected = (model.fit(None, cluster="firm", cov_type=t) for t in (None, cov_type))
        assert_allclose(results.pvalues, expected.pvalues)
        assert f"Standard errors are {cov_type}" in str(results.summary())


def test_default_holds_its_size_with_three_treated_clusters():
    rates = standard_errors.measure_design("3-of-30", 120)
    assert rates["default"] < 0.09 < rates["CR1"] and rates["withheld"] == 0


@pytest.mark.parametrize("case", CASES["stratified"])
def test_equals_svyglm(case):
    (name, unit, numeric), expected = case.split("."), CASES["stratified"][case]
    model = build_model(name, f"g + {numeric}", sample_weights="weight")
    results = model.fit(None, strata="region", cluster=None if unit == "none" else unit)
    assert_allclose(results.params, expected["coef"], rtol=1e-6)
    assert_allclose(results.bse, expected["se"], rtol=1e-6)
    assert_allclose(results.pvalues, 2 * stats.t.sf(abs(results.tvalues), expected["df"]))


@pytest.mark.parametrize("inference", ["carve", "split", "naive"])
@pytest.mark.parametrize(
    "options",
    [{"cov_type": "CR2"}, {"cov_type": "CR3"}, {"strata": "region"}],
    ids=["CR2", "CR3", "strata"],
)
def test_searches_give_errors_close_to_conventional_ones(inference, options):
    model = build_model("poisson", "f + g + x", sample_weights="weight")
    options = options | {"method": "tree", "inference": inference, "cluster": "firm"}
    results, conventional = (
        model.fit(**options),
        model.fit(**options | {"cov_type": "CR1", "strata": None}),
    )
    assert_allclose(results.bse["x"], conventional.bse["x"], rtol=0.3)
    assert results.pvalues.notna().all() and results.step().pvalues.notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "CR2"}, "requires groups"),
        ({"cov_type": "CR3", "cluster": ["firm", "year"]}, "one cluster variable"),
        ({"cov_type": "HC1", "cluster": "firm"}, "ignores cluster="),
        ({"cov_type": "CR2", "cluster": "firm", "strata": "region"}, "ignores strata="),
        ({"cluster": "firm", "cov_kwds": {"groups": "year"}}, "Give one"),
        ({"cov_type": "survey"}, "requires strata="),
        ({"strata": "region", "cluster": ["firm", "year"]}, "primary sampling unit"),
    ],
)
def test_inconsistent_arguments_are_refused(options, message):
    with pytest.raises(catglm.CatglmError, match=message):
        build_model("ols", "x").fit(**options)
