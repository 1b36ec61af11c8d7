import re

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import catglm
from catglm.report.numbers import format_number
from tests.report.samples import TRUE_GROUPS, collapse_whitespace, get_rendered_labels, make_data

DATA = make_data()


@pytest.fixture(scope="module")
def grouped():
    return catglm.logit("y ~ C(g)*x + h", DATA).fit(groups=TRUE_GROUPS)


def get_cells(table, label):
    """A row and the one below it."""
    frame = table.to_frame()
    row = frame.index.tolist().index(label)
    return frame.iloc[row].tolist(), frame.iloc[min(row + 1, len(frame) - 1)].tolist()


def get_row_labels(table):
    index = table.to_frame().index.tolist()
    return [label for label in index[: index.index("N")] if label]


def test_a_one_hot_column_equals_statsmodels_and_shares_its_rows():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}}
    catglm_fit = catglm.ols("wage ~ C(g) + x", DATA).fit(None, **options)
    statsmodels_fit = smf.ols("wage ~ C(g) + x", DATA).fit(use_t=True, **options)
    table = catglm.table([catglm_fit, statsmodels_fit], names=["ours", "theirs"], digits=5)
    frame = table.to_frame()
    assert frame.ours.iloc[:13].tolist() == frame.theirs.iloc[:13].tolist()
    assert get_cells(table, "C(g)[T.b]") == (
        [f"{statsmodels_fit.params.iloc[1]:.5f}***"] * 2,
        [f"({statsmodels_fit.bse.iloc[1]:.5f})"] * 2,
    )
    assert get_cells(table, "N") == (["600"] * 2, ["40"] * 2)
    assert frame.loc["R-squared", "ours"] == f"{statsmodels_fit.rsquared:.3f}"
    assert frame.loc["BIC", "theirs"] == f"{statsmodels_fit.bic:.1f}"
    assert frame.loc["Categorical coefficients"].tolist() == ["3", ""]
    assert "ours: Standard errors, clustered by firm" in collapse_whitespace(table)


def test_the_comparison_with_one_hot(grouped):
    frame = catglm.table({"all": grouped.onehot, "few": grouped}).to_frame()
    assert frame.loc["Relative complexity"].tolist() == ["100.0%", "42.9%"]
    p = grouped.compare_onehot().loc["joint", "lr_p"]
    assert frame.loc["Test against one-hot (p)"].tolist() == ["", f"{p:.3f}"]


def test_groups_with_equal_labels_and_different_members_have_separate_rows():
    a, b, c, d = levels = [f"a long name for level {letter}" for letter in "abcd"]
    data = make_data(levels)
    data.loc[:200, "g"] = d
    model = catglm.ols("wage ~ g*x", data)
    first, second = (model.fit(groups={"g": g}) for g in ([[a, b], [c, d]], [[a, c], [b, d]]))
    name = first.params.index[1]
    assert name == second.params.index[1]
    table = catglm.table([first, second, first])
    assert [bool(cell) for cell in get_cells(table, f"{name} in (1), (3)")[0]] == [
        True,
        False,
        True,
    ]
    assert [bool(cell) for cell in get_cells(table, f"{name}:x in (2)")[0]] == [False, True, False]
    assert table.to_frame().attrs["groups"] == {
        "g in (1), (3)": {"A": f"{a}; {b}", "B": f"{c}; {d}"},
        "g in (2)": {"C": f"{a}; {c}", "D": f"{b}; {d}"},
    }
    assert a not in str(catglm.table(first, max_members=0))


def test_naive_models_have_an_inference_note():
    model = catglm.poisson("count ~ g", DATA)
    fits = [model.fit(inference=inference) for inference in ("carve", "naive", "split")]
    table = catglm.table(fits, notes="Source: simulated.")
    assert (
        "(2): Groups were chosen on the same rows: p-values ignore the search. (3)"
        in table.notes[1]
    )
    assert table.notes[1].startswith("(1): Groups were chosen from the data; errors allow")
    assert "AIC and BIC compare only models of the same rows." in table.notes[2]
    assert table.notes[-1] == "Source: simulated."


def test_keep_and_drop(grouped):
    assert get_row_labels(catglm.table(grouped, keep=["h", "Intercept"])) == ["h[T.v]", "Intercept"]
    assert get_row_labels(catglm.table(grouped, drop="g")) == ["Intercept", "x", "h[T.v]"]
    assert get_row_labels(catglm.table(grouped, keep="x", drop="C(g):x")) == ["x"]
    assert get_row_labels(catglm.table(grouped, keep=re.compile("^I"))) == ["Intercept"]
    assert "a, c" not in str(catglm.table(grouped, drop="g"))
    assert get_row_labels(catglm.table(grouped, keep=["x", "g"]))[-1] == "C(g)[T.b + d]:x"


def test_labels_apply_to_variables_coefficients_statistics_and_notes(grouped):
    labels = {"g": "Job", "x": "Age", "h[T.v]": "Owner", "y": "Default", "AIC": "Akaike"}
    plain = smf.logit("y ~ C(g):x", DATA).fit(disp=False)
    table = catglm.table([grouped, plain], labels=labels)
    assert get_row_labels(table)[:5] == [
        "Intercept",
        "Job: b + d",
        "Age",
        "Owner",
        "Job: b + d × Age",
    ]
    assert "Job: a × Age" in get_row_labels(table) and "Akaike" in table.to_frame().index
    assert table.notes[0].startswith("Dependent variable: Default.")
    assert {"Job (reference: a, c)", "Owner", "Akaike"} < set(get_rendered_labels(table))


def test_the_columns_of_a_spline_keep_their_numbers():
    table = catglm.table(catglm.ols("wage ~ poly(x, 2)", DATA).fit(), labels={"poly(x, 2)": "Age"})
    assert get_row_labels(table)[1:] == ["Age: 1", "Age: 2"]


def test_star_levels(grouped):
    p = grouped.pvalues["x"]
    table = catglm.table(grouped, stars=[p / 2, p * 1.01, 0.999])
    assert get_cells(table, "x")[0][0].count("*") == 2
    assert "* p<0.999" in str(table)
    assert "*" not in str(catglm.table(grouped, stars=None))


def test_ratios_with_delta_method_errors():
    odds = smf.logit("y ~ x", DATA).fit(disp=False)
    rates = smf.poisson("count ~ x", DATA).fit(disp=False)
    catglm_fit = [
        catglm.logit("y ~ x", DATA).fit(),
        catglm.poisson("count ~ x", DATA).fit(cov_type="nonrobust"),
    ]
    table = catglm.table([*catglm_fit, odds, rates], ratios=True, stars=None, digits=3)
    assert get_cells(table, "x") == (
        [f"{np.exp(fit.params.x):.3f}" for fit in (odds, rates)] * 2,
        [f"({np.exp(fit.params.x) * fit.bse.x:.3f})" for fit in (odds, rates)] * 2,
    )
    assert "(1), (3): Entries are odds ratios" in collapse_whitespace(table)
    assert "(2), (4): Entries are rate ratios" in collapse_whitespace(table)
    assert get_cells(table, "Dependent variable")[0] == ["y", "count"] * 2


def test_dispersion_parameter_is_not_exponentiated():
    fit = smf.negativebinomial("count ~ x", DATA).fit(disp=False)
    table = catglm.table(fit, ratios=True, stars=None)
    assert get_cells(table, "alpha")[0] == [f"{fit.params.alpha:.3f}"]


def test_links_without_ratios_are_refused(grouped):
    probit = catglm.probit("y ~ x", DATA).fit()
    with pytest.raises(catglm.CatglmError, match=r"'\(2\)' has neither"):
        catglm.table([grouped, probit], ratios=True)
    table = catglm.table([grouped, probit], ratios=[True, False], stars=None)
    assert get_cells(table, "x")[0] == [f"{np.exp(grouped.params.x):.3f}", f"{probit.params.x:.3f}"]


def test_omitted_and_infinite_coefficients():
    data = DATA.assign(twice=2 * DATA.x, y=DATA.y * (DATA.g != "d"))
    with pytest.warns(catglm.CatglmWarning):
        results = catglm.logit("y ~ g + x + twice", data).fit(None)
    frame = catglm.table([results, results], ratios=[False, True]).to_frame()
    assert frame.loc["g[T.d]"].tolist() == ["-inf", "0"]
    assert frame.loc["twice"].tolist() == ["(omitted)"] * 2


def test_other_statsmodels_results():
    two_way = {"groups": DATA[["firm", "year"]].to_numpy()}
    arrays = sm.OLS(DATA.wage.to_numpy(), DATA.x.to_numpy()).fit(
        cov_type="cluster", cov_kwds=two_way
    )
    weighted = smf.glm("wage ~ x", DATA, freq_weights=np.full(600, 2)).fit()
    fits = [weighted, smf.rlm("wage ~ x", DATA).fit(), smf.gee("wage ~ x", "firm", DATA).fit()]
    table = catglm.table([arrays, *fits], stars=None)
    assert get_cells(table, "x1")[0][0] == f"{arrays.params[0]:.3f}"
    assert get_cells(table, "x")[0][1:] == [f"{fit.params.x:.3f}" for fit in fits]
    assert get_cells(table, "N") == (["600", "1,200", "600", "600"], ["40 × 25", "", "", ""])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"results": []}, "at least one"),
        ({"results": catglm.ols("wage ~ x", DATA)}, r"Call its fit\(\)"),
        ({"results": DATA}, "takes fitted"),
        ({"names": ["a", "b"]}, "name for each of the 1 models"),
        ({"keep": "Intercpt"}, "Did you mean 'Intercept'"),
        ({"labels": {"intercept": "Constant"}}, "Did you mean 'Intercept'"),
        ({"labels": ["a"]}, "must be a dict"),
        ({"digits": -1}, "whole number"),
        ({"stars": [10, 5]}, "stars takes"),
        ({"ratios": "odds"}, "ratios takes"),
        ({"intervals": 0.9}, "alpha sets their level"),
        ({"statistics": ["aicc"]}, "Did you mean 'aic'"),
        ({"extra_rows": {"Controls": ["Yes", "No"]}}, "one cell for each of the 1 models"),
        ({"extra_rows": ["Controls"]}, "must be a dict"),
        ({"spanners": ["a", "b"]}, "one heading for each of the 1 models"),
        ({"spanners": {"OLS": ["(2)"]}}, "no column's name"),
    ],
)
def test_invalid_arguments_raise(grouped, options, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.table(**{"results": grouped, **options})


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.0, "0.000"), (-0.000123, "-0.00012"), (2.5e-9, "2.50e-09"), (1234.5, "1234.500")],
)
def test_nonzero_values_are_never_formatted_as_zero(value, text):
    assert format_number(value, 3) == text
