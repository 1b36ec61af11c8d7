"""What rendered tables show: labels, the last rows, and columns from other sources."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import catglm
from tests.report.samples import (
    TRUE_GROUPS,
    ParsedHtml,
    collapse_whitespace,
    get_rendered_labels,
    get_rendered_rows,
    make_data,
)

DATA = make_data()
FORMULA_SYNTAX = re.compile(r"C\(|\[T\.|\w~|…| \.\. ")


def get_row(table, label, offset=0):
    rows = get_rendered_rows(table)
    return rows[[row[0] for row in rows].index(label) + offset][1:]


def test_groups_are_whole_levels_or_letters_with_a_panel():
    levels = ["Armed Forces", "Business/Finance", "Construction", "Installation and Repair Work"]
    levels += ["Office Support", "Sales", "Transportation"]
    groups = [[0, 3], [1], [2, 4, 5, 6]]
    model = catglm.ols("wage ~ x + C(g)", make_data(levels))
    results = model.fit(groups={"g": [[levels[i] for i in group] for group in groups]})
    table = catglm.table(results, labels={"g": "Occupation"}, drop="Intercept", statistics="nobs")
    assert get_rendered_labels(table) == [
        "x",
        "Occupation (reference: A)",
        "B: Business/Finance",
        "C (4 levels)",
        "Observations",
    ]
    assert "A Armed Forces; Installation and Repair Work C Constr" in collapse_whitespace(table)
    named = catglm.table([results, results.name_groups({"g": ["Low", "Mid", "High"]})])
    assert get_rendered_labels(named)[2:5] == ["g (reference: Low)", "Mid", "High"]
    assert "Mid Business/Finance" in collapse_whitespace(named)


def test_each_reference_has_its_own_heading():
    model = catglm.ols("wage ~ g", DATA)
    fits = [model.fit(None), model.fit(groups={"g": [["a", "c"], ["b"], ["d"]]})]
    table = catglm.table(fits, drop="Intercept", statistics=[])
    assert get_rendered_labels(table) == ["g (reference: a)", *"bcd", "g (reference: a, c)", *"bd"]


def test_runs_and_bins_are_ranges_in_order():
    model = catglm.ols("wage ~ C(year)", DATA, ordered="year")
    cuts = [[5, 9], [5, 20]]
    groups = [{"year": [[*part] for part in np.split(np.arange(25), cut)]} for cut in cuts[::-1]]
    table = catglm.table([model.fit(groups=g) for g in groups], drop="Intercept", statistics=[])
    expected = ["year (reference: 0 to 4)", "5 to 19", "5 to 8", "9 to 24", "20 to 24"]
    assert get_rendered_labels(table) == expected
    data = DATA.assign(wage=DATA.wage + 9.0 * (DATA.year > 4) + 9.0 * (DATA.year > 15))
    table = catglm.table(catglm.ols("wage ~ bins(year)", data).fit(3), drop="Intercept")
    assert get_rendered_labels(table)[:3] == ["year (reference: ≤ 4)", "(4, 15]", "> 15"]


def test_expressions_and_indicators_have_readable_labels():
    data = DATA.assign(member=DATA.firm > 9, **{"size (m)": DATA.year + 1.0})
    results = catglm.ols("np.exp(wage) ~ I(x**2) + np.log(`size (m)`) + C(member)", data).fit(None)
    table = catglm.table(results, labels={"x": "Age", "wage": "Pay"})
    assert get_rendered_labels(table)[1:4] == ["Age²", "log(size (m))", "member"]
    assert table.notes[0].startswith("Dependent variable: exp(Pay).")


def test_the_order_of_an_interaction_does_not_split_its_row():
    fits = [catglm.ols(f"wage ~ {terms}", DATA).fit(None) for terms in ("g*x", "x*C(g)")]
    table = catglm.table([*fits, smf.ols("wage ~ x*g", DATA).fit()], keep="x:g")
    assert get_rendered_labels(table)[:4] == ["g × x (reference: a)", *"bcd"]
    assert len(set(get_row(table, "b"))) == 1
    assert table.to_frame().index[0] == "g[T.b]:x"


def test_no_format_shows_formula_syntax_or_a_truncated_name(german):
    formula = "y ~ (C(job) + C(personal_status) + C(credit_history))**2 + C(telephone) + age"
    model = catglm.logit(formula, german, keep="telephone")
    results = model.fit(method="tree", min_group_size=200)
    assert results.groups_table().group.str.contains("~").any()
    models = catglm.table([results, results.step(), results.get_margeff()])
    assert len(models.notes) <= 4
    assert "one-hot" in models.notes[1] and "telephone, age" in models.notes[1]
    for table in (models, results.groups_table(), results.compare_onehot()):
        for text in (table.to_text(), table.to_latex(), table.to_html(), table.to_markdown()):
            assert not FORMULA_SYNTAX.search(text)
    assert all(level in ParsedHtml(models.to_html()).text for level in german.personal_status)


def test_a_large_factor_is_a_count_of_members_or_a_fixed_effects_row():
    model = catglm.ols("wage ~ C(g) + x", make_data([f"p{i:03}" for i in range(120)], 2000))
    results = model.fit(method="tree")
    table = catglm.table([results, results.onehot], max_members=10)
    assert get_row(table, "G fixed effects") == ["Grouped", "Yes"]
    assert f"and {len(results.groups['g'][0]) - 5} more" in collapse_whitespace(table)
    assert len(str(table).splitlines()) < 40 and "C(g)[T.p119]" in table.to_frame().index
    assert "p119" in get_rendered_labels(catglm.table(results.onehot, keep="g"))


def test_few_clusters_name_their_correction():
    results = catglm.ols("wage ~ x", DATA.assign(firm=DATA.firm % 8)).fit(cluster="firm")
    table = catglm.table(results, intervals=True, digits=4)
    assert "clustered by firm (CR2, Satterthwaite" in table.notes[0]
    assert get_row(table, "x", 1) == ["[{:.4f}, {:.4f}]".format(*results.conf_int().loc["x"])]


def test_fixed_effects_extra_rows_and_statistics():
    formulas = ["wage ~ x", "wage ~ x + C(year)", "wage ~ x | year + firm:h"]
    fits = [catglm.ols(formula, DATA).fit(None) for formula in formulas]
    options = {"extra_rows": {"Controls": [False, 1 / 3, None]}, "statistics": ["Adj_R2", "N"]}
    table = catglm.table(fits, keep="x", labels={"h": "Half"}, **options)
    expected = smf.ols(formulas[1], DATA).fit().rsquared_adj
    assert get_rendered_rows(table)[3:6] == [
        ["Year fixed effects", "No", "Yes", "Yes"],
        ["Firm × Half fixed effects", "No", "No", "Yes"],
        ["Controls", "No", "0.333", ""],
    ]
    assert get_rendered_labels(table)[-2:] == ["Adjusted R-squared", "Observations"]
    assert get_row(table, "Adjusted R-squared")[1] == f"{expected:.3f}"
    assert "fixed effects" not in str(catglm.table(fits, fixed_effects=False))


def test_intervals_equal_statsmodels():
    oracle = smf.logit("y ~ x", DATA).fit(disp=False)
    fits = [catglm.logit("y ~ x", DATA).fit(), oracle]
    table = catglm.table(fits, intervals=True, alpha=0.1, ratios=[True, False])
    bounds = oracle.conf_int(0.1).loc["x"]
    assert get_row(table, "x", 1) == [f"[{a:.3f}, {b:.3f}]" for a, b in (np.exp(bounds), bounds)]
    assert "90% intervals in brackets." in table.notes[0]


@pytest.mark.parametrize(("scale", "decimals"), [(1, 3), (1000, 6), (0.001, 1), (0.0001, 0)])
def test_a_coefficient_has_the_decimals_of_its_error(scale, decimals):
    data = DATA.assign(x=DATA.x * scale)
    oracle = smf.ols("wage ~ x", data).fit()
    table = catglm.table(catglm.ols("wage ~ x", data).fit(), stars=None)
    assert get_row(table, "x") == [f"{oracle.params.x:.{decimals}f}"]
    assert get_row(table, "x", 1) == [f"({oracle.bse.x:.{decimals}f})"]


@pytest.mark.parametrize("spanners", [["OLS", "OLS", None], {"OLS": ["(1)", "(2)"]}])
def test_spanners_go_above_the_responses(spanners):
    fits = [catglm.ols(f"{response} ~ x", DATA).fit() for response in ("wage", "y", "y")]
    table = catglm.table(fits, spanners=spanners)
    assert get_rendered_rows(table)[:2] == [["", "OLS", ""], ["", "wage", "y"]]
    assert re.findall(r"cmidrule\(lr\)\{(.*?)\}", table.to_latex()) == ["2-3", "2-2", "3-4"]


def test_margins_share_the_rows_of_their_variables():
    results = catglm.logit("y ~ g + x", DATA).fit(groups=TRUE_GROUPS, protect=False)
    oracle = smf.logit("y ~ g + x", results.transform(DATA)).fit(disp=False).get_margeff(dummy=True)
    table = catglm.table([results, results.get_margeff(), oracle], stars=None)
    assert get_row(table, "x")[1:] == [f"{oracle.margeff[1]:.3f}"] * 2
    assert get_row(table, "b, d", 1)[1] == f"({oracle.margeff_se[0]:.3f})"
    assert "(2), (3): Entries are average marginal effects." in table.notes[0]


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_a_pyfixest_column_equals_the_same_model():
    pyfixest = pytest.importorskip("pyfixest")
    formula = "wage ~ C(g)*x | year"
    fits = [pyfixest.feols(formula, DATA, vcov="iid"), catglm.ols(formula, DATA).fit(None)]
    table = catglm.table(fits, statistics=["nobs", "rsquared", "rsquared_within"])
    assert all(len(set(row[1:])) < 2 for row in get_rendered_rows(table)[1:])
    assert get_row(table, "Year fixed effects") == ["Yes", "Yes"]
    table = catglm.table(pyfixest.feols("wage ~ i(g) | year^h", DATA, vcov={"CRV1": "firm+year"}))
    assert get_rendered_labels(table)[:5] == ["g (reference: a)", *"bcd", "Year × h fixed effects"]
    assert get_row(table, "Clusters") == ["40 × 25"]
    assert "clustered by firm and year" in table.notes[0]


def test_a_mistyped_label_is_reported_beside_valid_ones():
    results = catglm.ols("wage ~ x + h", DATA).fit()
    with pytest.warns(catglm.CatglmWarning, match="'wgae'.*Did you mean 'wage'"):
        catglm.table(results, labels={"x": "Age", "wgae": "Wage"})
    valid = {"x": "Age", "h": "Hidden row", "firm": "Unused column", "N": "Rows", "BIC": "Unused"}
    assert "Rows" in get_rendered_labels(
        catglm.table(results, labels=valid, keep="x", statistics="N")
    )


def test_result_frames_export_as_tables_and_remain_frames(tmp_path):
    results = catglm.ols("wage ~ g", DATA).fit(groups=TRUE_GROUPS).name_groups({"g": ["Lo", "Hi"]})
    groups, tests = results.groups_table(), results.compare_onehot()
    assert isinstance(groups, pd.DataFrame) and isinstance(tests, pd.DataFrame)
    high = DATA.wage[DATA.g.isin(["b", "d"])]
    assert get_row(groups, "Hi")[:2] == [str(len(high)), f"{high.mean():.3f}"]
    assert "Hi b; d" in collapse_whitespace(groups[["factor", "group", "rows"]].to_text())
    assert get_row(tests[["df", "lr_p"]], "g") == ["2", f"{tests.lr_p.g:.3f}"]
    assert "Job" in catglm.table(groups, labels={"g": "Job"}, title="Groups").to_latex()
    assert get_rendered_labels(results.onehot.groups_table()) == []
    tests.to_docx(tmp_path / "tests.docx")
    assert (tmp_path / "tests.docx").stat().st_size
    assert tests.to_latex(index=False) == pd.DataFrame(tests).to_latex(index=False)
