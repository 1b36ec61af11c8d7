"""Searches, protection and the bias correction under absorbed effects."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from fixed_effects import SLOPE, Design
from numpy.testing import assert_allclose

import catglm
from tests.test_fixed_effects import make_panel

TRUE_GROUPS = [["a", "c", "e"], ["b", "d", "f"]]


@pytest.fixture(scope="module")
def panel():
    """Across firms, the later jobs have lower responses; within them, the odd jobs have higher."""
    data = make_panel(200)
    return data.assign(y=data.y - 2 * data.groupby("firm").x.transform("mean"))


def sort_groups(groups):
    return sorted(map(sorted, groups))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_groups": "auto"},
        {"method": "binarize", "cluster": "firm"},
        {"method": "tree", "inference": "split"},
        {"n_groups": 2, "shrink": True},
    ],
    ids=str,
)
def test_a_confounded_factor_is_grouped_on_its_within_effect(panel, options):
    results = catglm.ols("y ~ x + job | firm + year", panel).fit(**options)
    assert sort_groups(results.groups["job"]) == TRUE_GROUPS
    assert_allclose(results.params.abs(), [0.4, 0.8], atol=0.15)
    assert results.predict(panel).notna().all()


def test_the_transformer_groups_within_and_keeps_the_effects(panel):
    transformer = catglm.FormulaTransformer("y ~ x + job | firm + year:shift").fit(panel)
    assert sort_groups(transformer.groups_["job"]) == TRUE_GROUPS
    assert transformer.formula_ == "y ~ x + C(job) | firm + year^shift"
    pooled = catglm.FormulaTransformer("y ~ job").fit(panel)
    assert sort_groups(pooled.groups_["job"]) != TRUE_GROUPS


def test_a_protected_slope_is_that_of_the_model_with_dummies(panel):
    results = catglm.ols("y ~ x + job | firm + year", panel).fit()
    expected = smf.ols("y ~ x + job + C(firm) + C(year)", panel).fit()
    assert_allclose([results.params.x, results.bse.x], [expected.params.x, expected.bse.x])
    selected = panel.firm.iloc[results.selection_rows]
    assert panel.firm.isin(selected).sum() == len(selected) < len(panel)


@pytest.mark.parametrize("treatment", ["treat", "C(treat)"])
def test_slopes_are_grouped_by_an_absorbed_factor(treatment):
    data = Design(unit_count=10, period_count=200, gap=1.5, has_slopes=True).simulate_data(0)
    results = catglm.ols(f"y ~ x + {treatment} * C(unit) | unit", data).fit()
    assert sort_groups(results.groups["unit"]) == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    assert len(results.params) == 3 and abs(abs(results.params.iloc[2]) - 1.5) < 0.25


def test_a_factor_within_the_effects_is_omitted_and_not_grouped(panel):
    results = catglm.ols("y ~ C(region) | firm", panel.assign(region=panel.firm % 4)).fit()
    assert results.groups == {} and results.params.isna().all()
    assert "Omitted: 3 of 3" in str(results.summary())


def test_a_model_of_fixed_effects_alone_fits_their_means(panel):
    results = catglm.ols("y ~ 1 | firm", panel).fit()
    assert_allclose(results.get_fixed_effects()["firm"], panel.groupby("firm").y.mean())
    assert "200 (firm)" in str(results.summary())


def test_stepwise_deviances_are_those_of_dummies():
    data, options = make_panel(40), {"inference": "naive", "cov_type": "nonrobust"}
    results = catglm.poisson("count ~ x + w + C(shift) | firm", data).fit(None, **options).step()
    rows, terms = data.iloc[results.estimation_rows], "count ~ x + w + C(shift) + C(firm)"
    assert len(results.history) > 1
    for _, step in results.history.iterrows():
        terms += f" {step['Step']}"
        expected = smf.glm(terms, rows, family=sm.families.Poisson()).fit()
        assert_allclose(
            step[["Resid. Df", "Resid. Dev"]].tolist(), [expected.df_resid, expected.deviance]
        )


def test_the_correction_removes_the_bias_of_a_logit_with_ten_rows_a_level():
    design = Design("binomial", 4000, 10, 0)
    model = catglm.logit(design.formula, design.simulate_data(0))
    corrected, plain = model.fit(), model.fit(bias_correction=False)
    assert abs(corrected.params.x - SLOPE) < 2.5 * corrected.bse.x < plain.params.x - SLOPE
    assert np.isclose(corrected.fittedvalues.mean(), plain.fittedvalues.mean())
    assert "Bias correction" in str(corrected.summary())
