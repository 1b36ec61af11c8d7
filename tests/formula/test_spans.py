"""Each kind of formula against formulaic's matrix and statsmodels' fit."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from tests.frames import G_GROUPS, have_same_span, make_grouped_frame

DATA = make_grouped_frame()[["y", "g", "h", "k", "x", "z"]]
NEW_DATA = (
    make_grouped_frame(30, seed=1).assign(z=np.linspace(1.5, 2.5, 30)).set_axis(range(130, 100, -1))
)
PATSY_FORMULAS = [
    *("g", "C(g) + C(k)", "g*h", "g:h", "g + g:h", "h:g + g", "g/h", "g/x", "(g + h + C(k))**2"),
    *("g*h*C(k)", "g*h - g", "g*x", "g:x", "x + g:x", "g:x:z", "g*h*x", "0 + g", "g + h - 1"),
    *("0 + g:h", "0 + x + g:x", "0 + g*h", "1", "x*z", "g + I(x**2)", "g*np.log(z)"),
    *("g + apply_tanh(x)", "g*center(x)", "g + standardize(z)", "g + C(x > 0)", "Q('g') + Q('x')"),
]
SPAN_ONLY_FORMULAS = [
    *(".", ". - z", ". + g:x", "(. - k - z)**2", "h %in% g", "(g + h)^2", "g + {x*z}", "`g`*`x`"),
    *("g + bs(z, df=5)", "g*bs(z, df=4)", "g + cr(z, df=4)", "0 + cc(z, df=4):g", "g*poly(x, 2)"),
    *("g:poly(x, 2):bs(z, df=3)", "g + scale(x) + log(z)", "hashed(g, 3) + x"),
    *("C(g, Treatment('c'))*h", "C(g, Treatment(reference='c'))", "C(g, contr.treatment('b'))*x"),
    "C(g, levels=['d', 'c', 'b', 'a']) + h",
]
ALL_FORMULAS = PATSY_FORMULAS + SPAN_ONLY_FORMULAS


def apply_tanh(values):
    return np.tanh(values)


def fit_with_formulaic(terms, data, new_data):
    """The matrix of `data`, and the least-squares predictions for `new`."""
    context = {"apply_tanh": apply_tanh}
    matrix = formulaic.model_matrix(f"y ~ {terms}", data, context=context).rhs
    coef = np.linalg.lstsq(matrix.to_numpy(float), data.y, rcond=1e-10)[0]
    return matrix, matrix.model_spec.get_model_matrix(new_data, context=context).to_numpy(
        float
    ) @ coef


@pytest.mark.parametrize("terms", ALL_FORMULAS)
def test_onehot_model_matches_formulaic(terms):
    res = catglm.ols(f"y ~ {terms}", DATA).fit(n_groups=None)
    matrix, predictions = fit_with_formulaic(terms, DATA, NEW_DATA)
    assert have_same_span(res.model.exog, matrix)
    assert_allclose(res.predict(NEW_DATA), predictions, atol=1e-8)
    refitted = catglm.ols(res.formula, DATA).fit(n_groups=None)
    assert have_same_span(refitted.model.exog, matrix)


@pytest.mark.parametrize("terms", PATSY_FORMULAS)
def test_onehot_names_and_coefficients_match_statsmodels(terms):
    actual = catglm.ols(f"y ~ {terms}", DATA).fit(n_groups=None).params
    expected = smf.ols(f"y ~ {terms}", DATA).fit().params
    pd.testing.assert_series_equal(actual.sort_index(), expected.sort_index(), atol=1e-8)


@pytest.mark.parametrize(
    "terms", [t for t in ALL_FORMULAS if "hashed" not in t and "levels" not in t]
)
def test_grouped_model_matches_formulaic_on_recoded_columns(terms):
    options = {"method": catglm.Binarize(restarts=2)}
    transformer = catglm.FormulaTransformer(f"y ~ {terms}", **options).fit(DATA)
    res = catglm.ols(f"y ~ {terms}", DATA).fit(inference="naive", **options)
    assert res.groups == transformer.groups_

    def recode_levels(data):
        for name, groups in res.groups.items():
            labels = {v: next((r for r in "cb" if r in g), g[0]) for g in groups for v in g}
            data = data.assign(**{name: data[name].map(labels)})
        return data

    matrix, predictions = fit_with_formulaic(
        terms.replace("'b'", "'c'"), recode_levels(DATA), recode_levels(NEW_DATA)
    )
    assert_allclose(res.predict(NEW_DATA), predictions, atol=1e-8)
    assert have_same_span(transformer.model_matrix(DATA), matrix)
    assert_allclose(
        transformer.model_matrix(NEW_DATA) @ res.params.fillna(0), predictions, atol=1e-8
    )
    exported = formulaic.model_matrix(
        transformer.formula_, transformer.transform(DATA), context={"apply_tanh": apply_tanh}
    )
    assert have_same_span(exported.rhs, matrix)


@pytest.mark.parametrize(
    "contrast",
    ["Treatment('c')", "Treatment(reference='c')", "Treatment(2)", "contr.treatment(base='c')"],
)
def test_explicit_reference_level(contrast):
    model = catglm.ols(f"y ~ C(g, {contrast})", DATA)
    means = DATA.groupby("g").y.mean()
    assert model.fit(n_groups=None).params["Intercept"] == pytest.approx(means["c"])
    assert model.fit(groups={"g": G_GROUPS}).groups["g"] == G_GROUPS[::-1]


def test_transforms_imported_from_patsy_are_stateful():
    from patsy.builtins import Treatment, center  # noqa: F401

    res = catglm.ols("y ~ C(g, Treatment('b')) + center(x)", DATA).fit(n_groups=None)
    assert_allclose(res.predict(NEW_DATA), smf.ols("y ~ g + x", DATA).fit().predict(NEW_DATA))


@pytest.mark.parametrize("contrast", ["Sum", "Helmert", "Poly()", "contr.sum", "contr.SAS()"])
def test_other_contrasts_are_rejected(contrast):
    with pytest.raises(catglm.CatglmError, match="only treatment contrasts"):
        catglm.ols(f"y ~ C(g, {contrast})", DATA)


def test_offset_term():
    data = make_grouped_frame()
    res = catglm.poisson("count ~ g + offset(np.log(z))", data).fit(n_groups=None)
    expected = smf.glm("count ~ g", data, family=sm.families.Poisson(), exposure=data.z).fit()
    assert_allclose(res.params, expected.params, atol=1e-8)
    assert_allclose(res.predict(NEW_DATA), expected.predict(NEW_DATA, exposure=NEW_DATA.z))


@pytest.mark.parametrize("response", ["count + failures", "cbind(count, failures)"])
def test_two_column_binomial_response(response):
    data = make_grouped_frame().assign(failures=lambda d: d.k)
    actual = catglm.logit(f"{response} ~ g + x", data).fit(n_groups=None, cov_type="nonrobust")
    expected = smf.glm("count + failures ~ g + x", data, family=sm.families.Binomial()).fit()
    assert_allclose([*actual.params, *actual.bse], [*expected.params, *expected.bse], rtol=1e-6)
    assert actual.llf == pytest.approx(expected.llf)
