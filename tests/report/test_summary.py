import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

import catglm
from catglm.errors import ConvergenceError
from tests.report.samples import (
    SPECIAL_LEVELS,
    TRUE_GROUPS,
    ParsedHtml,
    collapse_whitespace,
    make_data,
)


def get_header_values(summary):
    cells = [cell for row in summary.tables[0].data for cell in row]
    return dict(zip(cells[::2], cells[1::2], strict=True))


def get_coefficient_cells(summary):
    return {name: cells for name, *cells in summary.tables[1].data[1:]}


def test_values_equal_statsmodels_on_the_same_groups():
    data = make_data()
    results = catglm.logit("y ~ g + x + h", data).fit(groups=TRUE_GROUPS, protect=False)
    summary = results.summary(alpha=0.1)
    data["second"] = data.g.isin(["b", "d"]) * 1
    data["v"] = (data.h == "v") * 1
    oracle = smf.glm("y ~ second + x + v", data, family=sm.families.Binomial()).fit()
    onehot = smf.glm("y ~ g + x + h", data, family=sm.families.Binomial()).fit()
    assert isinstance(summary, Summary)
    assert all(isinstance(table, SimpleTable) for table in summary.tables)
    assert summary.tables[1].data[0][3:7] == ["z", "P>|z|", "[0.05", "0.95]"]
    columns = [oracle.params, oracle.bse, oracle.tvalues, oracle.pvalues, oracle.conf_int(0.1)]
    shown = list(get_coefficient_cells(summary).values())
    errors = np.array([row[:6] for row in shown], float) - np.column_stack(columns)
    assert (abs(errors) <= 0.51 * 10.0 ** -np.array([4, 4, 2, 3, 3, 3])).all()
    assert [len(row[6]) for row in shown] == [
        sum(p < level for level in (0.1, 0.05, 0.01)) for p in oracle.pvalues
    ]
    header = get_header_values(summary)
    assert (header["AIC:"], header["Deviance:"]) == (f"{oracle.aic:.2f}", f"{oracle.deviance:.2f}")
    assert header["Relative complexity:"] == "50.0%"
    assert header["P vs one-hot (LR):"] == f"{np.exp((onehot.deviance - oracle.deviance) / 2):.3f}"
    assert summary.tables[2].data[2][1:] == [
        "b + d",
        "",
        str(data.second.sum()),
        f"{data.y[data.second == 1].mean():.3f}",
    ]


def test_least_squares_has_t_and_r_squared():
    data = make_data()
    summary = catglm.ols("wage ~ g + x", data).fit(None).summary()
    oracle = smf.ols("wage ~ g + x", data).fit()
    assert "P>|t|" in str(summary)
    assert get_header_values(summary)["R-squared:"] == f"{oracle.rsquared:.3f}"
    assert get_header_values(summary)["Adj. R-squared:"] == f"{oracle.rsquared_adj:.3f}"
    assert len(summary.tables) == 2 and "against one-hot" not in str(summary)


def test_more_groups_are_advised_only_if_the_test_rejects():
    model = catglm.ols("wage ~ g + x", make_data())
    assert "more groups" not in collapse_whitespace(model.fit(groups=TRUE_GROUPS).summary())
    misgrouped = model.fit(groups={"g": [["a", "b"], ["c", "d"]]})
    assert "more groups are needed" in collapse_whitespace(misgrouped.summary())


def test_inference_mode_is_stated():
    model = catglm.poisson("count ~ g + x", make_data())
    assert "(seed 0) and estimated on all 600; errors allow for the search" in collapse_whitespace(
        model.fit().summary()
    )
    assert "on 300 rows (seed 0), estimated and tested on the other 300" in collapse_whitespace(
        model.fit(inference="split").summary()
    )
    assert "p-values ignore the search" in collapse_whitespace(
        model.fit(inference="naive").summary()
    )
    shrunk = model.fit(shrink=True).summary()
    assert "withheld: shrink=True" in collapse_whitespace(shrunk) and "*" not in str(shrunk)


def test_assumptions_and_omissions_are_listed():
    data = make_data()
    data["y"] = data.y.map({0: "no", 1: "yes"})
    data["g"] = pd.Categorical(data.g, list("abcdz"))
    data["grade"] = np.array(["low", "mid", "top"])[data.firm % 3]
    data["country"] = "ES"
    data.loc[:6, "x"] = np.nan
    model = catglm.logit(
        "y ~ g + grade + country + h + x", data, ordered={"grade": ["top", "mid", "low"]}
    )
    results = model.fit(
        groups={**TRUE_GROUPS, "grade": [["top", "mid", "low"]]},
        cov_type="cluster",
        cov_kwds={"groups": "firm"},
    )
    text = collapse_whitespace(results.summary())
    for expected in (
        "Modelled event: y = yes",
        "Covariance Type: cluster",
        "Clusters: 40 (firm)",
        "Rows dropped: 7 for missing values",
        "Order of grade: top < mid < low",
        "Categories of g with no rows: 'z'",
        "one level in the rows used: country (ES)",
        "fell into one group: grade",
        "h = u",
    ):
        assert expected in text


def test_unsearched_level_is_listed():
    data = make_data()
    data.loc[590:, "g"] = "late"
    results = catglm.ols("wage ~ g", data).fit(
        inference="split", cov_type="HAC", cov_kwds={"maxlags": 1}
    )
    assert "'late' not seen by the search, so put in the largest allowed" in collapse_whitespace(
        results.summary()
    )


def test_factor_removed_by_step_is_not_reported_as_merged():
    results = catglm.ols("wage ~ g + C(year) + x", make_data()).fit(None).step("bic")
    assert "Dropped by step(): year." in collapse_whitespace(results.summary())
    assert "one group" not in collapse_whitespace(results.summary())


def test_omitted_and_infinite_coefficients_have_no_statistics():
    data = make_data().assign(twice=lambda d: 2 * d.x)
    data.loc[data.g == "d", "y"] = 0
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        summary = catglm.logit("y ~ g + x + twice", data).fit(None, cov_type="HC0").summary()
    assert get_coefficient_cells(summary)["twice"] == ["(omitted)", *[""] * 6]
    assert get_coefficient_cells(summary)["g[T.d]"] == ["-inf", *[""] * 6]
    assert "perfectly predicted: 'g[T.d]'" in collapse_whitespace(summary)


def test_withheld_standard_error_has_a_reason():
    data = make_data()
    data.loc[0, "g"] = "single"
    summary = catglm.ols("wage ~ g", data).fit(None, cov_type="HC1").summary()
    assert get_coefficient_cells(summary)["g[T.single]"][1:] == [""] * 6
    assert "depends on a single row" in collapse_whitespace(summary)


def test_summary_tests_thousands_of_levels():
    levels = [f"z{i}" for i in range(7000)]
    data = make_data(n_rows=14000).assign(g=levels * 2)
    results = catglm.logit("y ~ C(g)", data).fit(groups={"g": [levels[::2], levels[1::2]]})
    summary = results.summary()
    assert get_header_values(summary)["Relative complexity:"] == "<0.1%"
    assert "score test, 6,998 df" in collapse_whitespace(summary)
    assert "and 3,475 more}" in collapse_whitespace(summary)
    assert len(str(summary).splitlines()) < 40


def test_summary_succeeds_if_the_onehot_fit_fails(monkeypatch):
    def raise_error(_):
        raise ConvergenceError("no maximum")

    results = catglm.logit("y ~ g", make_data()).fit(groups=TRUE_GROUPS)
    monkeypatch.setattr("catglm.record.builder.compare_jointly", raise_error)
    assert "could not be fitted" in collapse_whitespace(results.summary())


def test_long_names_are_unbroken_within_100_columns(german):
    results = catglm.logit("y ~ C(job)*C(housing) + age", german).fit()
    summary = results.summary()
    assert max(map(len, str(summary).splitlines())) <= 100
    assert all(name in str(summary) for name in results.params.index)
    members = " ".join(row[1] for row in summary.tables[2].data)
    assert all(level in members for level in {*german.job, *german.housing})


@pytest.mark.parametrize("options", [{}, {"n_groups": None}, {"shrink": True}])
def test_a_loaded_model_prints_the_same(tmp_path, options):
    results = catglm.ols("wage ~ g*h + x", make_data()).fit(**options)
    results.save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")
    assert str(loaded.summary()) == str(results.summary())
    assert str(catglm.table(loaded)) == str(catglm.table(results))


def test_user_text_is_escaped_in_html_csv_and_latex():
    data = make_data(SPECIAL_LEVELS).rename(columns={"wage": "<b>&"})
    results = catglm.ols("`<b>&` ~ g", data).fit(
        groups={"g": [[level] for level in SPECIAL_LEVELS]}
    )
    summary = results.summary(title="<u>50% & more")
    cells = [row for table in summary.tables for row in table.data]
    parsed = ParsedHtml(summary._repr_html_())
    assert parsed.rows == cells and "<u>50% & more" in parsed.text
    assert parsed.tags.isdisjoint("biu")
    csv_rows = list(csv.reader(io.StringIO(summary.as_csv())))
    assert all(row in csv_rows for row in cells)
    assert r"R\&D\_50\%" in summary.as_latex() and "<" not in summary.as_latex()


@pytest.mark.parametrize("alpha", [0, 95, "0.05", float("nan")])
def test_invalid_alpha_raises(alpha):
    with pytest.raises(catglm.CatglmError, match="alpha must lie between"):
        catglm.ols("wage ~ x", make_data()).fit().summary(alpha=alpha)
