"""Statistics and exports for which statsmodels is silently incorrect."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import catglm
from tests.frames import METHODS, get_method_name


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_robust_errors_match_r_sandwich(data, r_oracle, cov_type):
    res = catglm.logit("y ~ g + x", data).fit(n_groups=None, cov_type=cov_type)
    assert_allclose(res.bse, r_oracle["errors"][cov_type], rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "binomial"])
def test_aic_differences_match_r(data, r_oracle, family):
    response = "share" if family == "binomial" else "amount"
    restricted, unrestricted = (
        catglm.glm(f"{response} ~ {terms}", data, family, var_weights="trials").fit(n_groups=None)
        for terms in ("x", "g + x")
    )
    assert restricted.aic - unrestricted.aic == pytest.approx(
        r_oracle["aic_gain"][family], rel=1e-6
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("method", METHODS, ids=get_method_name)
def test_a_level_with_only_zeros(data, family, method):
    model = catglm.glm("y ~ g + x", data.assign(y=data.y * (data.g != "c")), family)
    with pytest.warns(catglm.CatglmWarning, match=r"'g\[T.c\]' is infinite"):
        res = model.fit(2, method, together={"g": [["a", "b"]]}, cov_type="HC1", inference="naive")
    assert res.pvalues.isna().tolist() == [False, True, False]
    (line,) = (line for line in str(res.summary()).splitlines() if line.startswith("g[T.c]"))
    assert "*" not in line


def test_lazy_attribute_warning_is_attributed_to_the_caller(data):
    model = catglm.logit("y ~ g", data.assign(y=data.y * (data.g != "c")))
    res = model.fit(groups={"g": [["a", "c"], ["b"]]})
    with pytest.warns(catglm.CatglmWarning, match="infinite") as caught:
        assert len(res.onehot.params) == 3
    assert caught[0].filename == __file__


@pytest.mark.parametrize("cell", ["au", "cv"])
def test_an_empty_cell(data, save_and_load, cell):
    in_cell = data.g + data.h == cell
    remaining = data[~in_cell].assign(cell=data.g + data.h)
    res = catglm.ols("amount ~ C(g)*C(h)", remaining).fit(n_groups=None, cov_type="HC1")
    expected = smf.ols("amount ~ cell", remaining).fit(cov_type="HC1")
    assert res.params.isna().sum() == res.bse.isna().sum() == 1
    assert (res.df_model, res.df_resid) == (expected.df_model, expected.df_resid)
    assert res.wald_test_terms().table.df_constraint["C(g):C(h)"] == 1
    errors = expected.get_prediction(remaining).se_mean
    assert_allclose(res.get_prediction(remaining).se_mean, errors)
    for model in (res, save_and_load(res)):
        with pytest.warns(catglm.CatglmWarning, match="10 rows lie in a cell"):
            predictions = model.predict(data)
        assert predictions.isna().equals(in_cell)
        assert_allclose(predictions[~in_cell], expected.fittedvalues)


def test_more_restrictions_than_clusters(data):
    data = data.assign(k=data.index % 10, firm=data.index // 15)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    res = catglm.ols("amount ~ C(k)", data).fit(n_groups=None, **options)
    with pytest.warns(catglm.CatglmWarning, match="clusters"):
        assert np.isnan(res.wald_test(np.eye(10)[1:]).pvalue)
    res = catglm.ols("amount ~ C(k)", data).fit(groups={"k": [range(10)]}, **options)
    joint = res.compare_onehot().loc["joint"]
    assert joint.df == 9
    assert joint[["wald_p", "lr_p", "score_p"]].isna().all()
    assert "clusters" in joint.note


def test_saved_model_contains_no_rows(data, tmp_path):
    sizes = []
    for copies in (1, 100):
        rows = pd.concat([data] * copies).assign(secret="private", x=lambda d: d.x + 0.000123)
        rows.index = "person " + rows.index.astype(str)
        catglm.ols("amount ~ g + x", rows).fit(groups={"g": [["a", "c"], ["b"]]}).save(
            tmp_path / "m"
        )
        text = (tmp_path / "m").read_text()
        assert not any(part in text for part in ["private", "person", *map(repr, rows.x[:60])])
        sizes.append(len(text))
    assert sizes[1] < 1.1 * sizes[0]


def test_labels_are_escaped(data):
    data["g"] = data.g.map({"a": "plain", "b": "R&D_5% $#", "c": r"x\y <b>|"})
    table = catglm.table([catglm.ols("amount ~ g", data).fit(n_groups=None)])
    assert r"R\&D\_5\% \$\#" in table.to_latex()
    assert r"x\textbackslash{}y \textless{}b\textgreater{}\textbar{}" in table.to_latex()
    assert "R&amp;D_5% $#" in table.to_html()
    assert "&lt;b&gt;|" in table.to_html()
    assert r"\|" in table.to_markdown()
    assert "R&D_5% $#" in str(table)


def test_stepwise_uses_the_same_rows_in_every_step(data):
    noise = np.random.default_rng(1).normal(size=60)
    data["noise"] = np.where(data.index < 15, np.nan, noise)
    res = catglm.ols("amount ~ g + x + noise", data).fit(n_groups=None, inference="naive").step()
    assert "noise" not in res.formula
    assert res.aic == pytest.approx(smf.ols(res.formula, data[15:]).fit().aic)


def test_margins_under_an_interaction():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 2, (4000, 2)), columns=["a", "b"])
    data["y"] = rng.binomial(1, expit(2 * data.a + 2 * data.b - 6 * data.a * data.b))
    margins = catglm.logit("y ~ C(a)*C(b)", data).fit().get_margeff()
    expected = smf.glm("y ~ a*b", data, family=sm.families.Binomial()).fit()

    def compute_effect(params):
        exog_one, exog_zero = (
            np.c_[np.ones(4000), np.full(4000, a), data.b, a * data.b] for a in (1, 0)
        )
        return np.mean(expit(exog_one @ params) - expit(exog_zero @ params))

    gradient = sm.tools.numdiff.approx_fprime(
        expected.params.to_numpy(), compute_effect, centered=True
    ).ravel()
    assert margins.margeff[0] == pytest.approx(compute_effect(expected.params.to_numpy()))
    assert margins.margeff[0] < -0.15
    assert margins.margeff_se[0] ** 2 == pytest.approx(
        gradient @ expected.cov_params() @ gradient, 1e-5
    )
