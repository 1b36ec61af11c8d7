import maketables
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col

import catglm


@pytest.fixture(params=["fitted", "loaded"])
def models(request, data, groups, tmp_path):
    """Two grouped fits, and statsmodels' own fit of the first on the recoded rows."""
    grouped = [
        catglm.ols("wage ~ job + age", data).fit(groups=groups, protect=False),
        catglm.logit("y ~ job + age", data).fit(groups=groups),
    ]
    reference = smf.ols("wage ~ job + age", grouped[0].transform(data)).fit()
    if request.param == "loaded":
        for i, results in enumerate(grouped):
            results.save(tmp_path / "model.json")
            grouped[i] = catglm.load(tmp_path / "model.json")
    return [*grouped, reference]


def test_summary_col(models):
    table = summary_col(models, stars=True, info_dict={"N": lambda r: f"{r.nobs:.0f}"}).tables[0]
    assert table.iloc[:, 0].tolist() == table.iloc[:, 2].tolist()
    assert table.loc["job[T.farmer + nurse]"].iloc[1] == f"{models[1].params.iloc[1]:.4f}***"
    assert table.loc["N"].tolist() == ["800"] * 3


def test_stargazer(models):
    table = Stargazer(models)
    grouped, logit, expected = table.model_data
    for key in ("cov_values", "cov_std_err", "p_values", "nobs", "r2", "r2_adj", "f_statistic"):
        assert_allclose(grouped[key], expected[key], atol=1e-12)
    for text in (table.render_latex(), table.render_html()):
        assert f"({models[1].bse['age']:.3f})" in text
        assert text.count(f"{models[2].params.iloc[1]:.3f}") == 2


def test_maketables(models):
    table = maketables.ETable(models, model_stats=["N"])
    assert table.df.iloc[:, 0].tolist() == table.df.iloc[:, 2].tolist()
    assert f"({models[1].bse['age']:.3f})" in table.make(type="tex")


@pytest.mark.parametrize("formula", ["wage ~ 0 + age + t", "wage ~ 0 + job + age"])
def test_stargazer_statistics_without_an_intercept(data, formula):
    (actual,) = Stargazer([catglm.ols(formula, data, var_weights="t").fit(None)]).model_data
    expected = smf.wls(formula, data, weights=data.t).fit()
    keys = "degree_freedom", "degree_freedom_resid", "f_statistic", "resid_std_err"
    values = expected.df_model, expected.df_resid, expected.fvalue, expected.scale**0.5
    assert_allclose([actual[key] for key in keys], values)


@pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")
def test_withheld_values_have_no_stars_and_infinite_ones_no_number(data):
    data = data.assign(y=data.y * (data.job != "miner"), twice=2 * data.age, region=data.firm % 3)
    separated = catglm.logit("y ~ job + age + twice", data).fit(None)
    few_clusters = catglm.ols("wage ~ job + age", data).fit(None, cluster="region")
    shrunk = catglm.ols("wage ~ job + age", data).fit(shrink=True)
    assert summary_col([separated], stars=True).tables[0].loc["job[T.miner]"].iloc[0] == "-inf"
    html = Stargazer([separated, few_clusters]).render_html()
    assert "-inf<sup></sup>" in html and "nan<sup>" not in html and "twice" not in html
    assert "*" not in Stargazer([shrunk]).render_html().partition("Note:")[0]
