"""statsmodels' arguments, infinite coefficients and escaping, on fitted and loaded results."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from tests.frames import make_grouped_frame
from tests.report.samples import SPECIAL_LEVELS, ParsedHtml, make_data

DATA = make_grouped_frame()


@pytest.fixture(params=["fitted", "loaded"])
def convert(request, tmp_path):
    def save_and_load(results):
        results.save(tmp_path / "model.json", remove_data=False)
        return catglm.load(tmp_path / "model.json")

    return save_and_load if request.param == "loaded" else lambda results: results


def test_summary_takes_labels(convert):
    results = convert(catglm.ols("y ~ g + x", DATA).fit())
    header, coefficients, _ = results.summary(yname="Pay <b>", xname=["a", "b", "c"]).tables
    assert header.data[0][:2] == ["Dep. Variable:", "Pay <b>"]
    assert [row[0] for row in coefficients.data[1:]] == ["a", "b", "c"]
    for xname in (["a"], "abc"):
        with pytest.raises(catglm.CatglmError, match="each of the 3 coefficients"):
            results.summary(xname=xname)


def test_cov_params_takes_names(convert):
    results = convert(catglm.ols("y ~ g + x", DATA).fit(None))
    expected = smf.ols("y ~ g + x", DATA).fit().cov_params()
    assert_allclose([results.cov_params(column=key) for key in ("x", -1)], expected.x.x)
    names = ["x", "g[T.b]"]
    assert_allclose(results.cov_params(column=names), expected.loc[names, names])
    for options, message in [
        ({"column": "X"}, "Did you mean 'x'"),
        ({"column": [0, 5]}, "has 5, which is not"),
        ({"r_matrix": [1, 0]}, "5 columns"),
        ({"r_matrix": "x"}, "5 columns"),
        ({"cov_p": np.eye(2)}, "shape"),
    ]:
        with pytest.raises(catglm.CatglmError, match=message):
            results.cov_params(**options)


def test_unusable_paths_raise_catglm_errors(tmp_path):
    results = catglm.ols("y ~ x", DATA).fit()
    for call in (catglm.load, results.save):
        with pytest.raises(catglm.CatglmError, match="does not exist") as caught:
            call(tmp_path / "absent" / "model.json")
        assert isinstance(caught.value, FileNotFoundError)
        with pytest.raises(catglm.CatglmError, match="directory"):
            call(tmp_path)


@pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")
@pytest.mark.parametrize("response", [0, 1])
def test_infinite_coefficient_is_never_finite(convert, response):
    data, limit = DATA.assign(event=DATA.event.mask(DATA.g == "c", response)), np.inf
    limit *= 1 if response else -1
    fitted = catglm.logit("event ~ g + x", data).fit(None)
    results = convert(fitted)
    expected = smf.logit("event ~ g + x", data[data.g != "c"]).fit(disp=False).params
    assert results.params["g[T.c]"] == results.t_test("g[T.c]").effect[0] == limit
    assert_allclose(results.params.drop("g[T.c]"), expected, rtol=1e-6)
    assert results.t_test_pairwise("g").result_frame.coef["d-c"] == -limit
    assert_allclose(fitted.model.predict(fitted.params)[data.g == "c"], response, atol=1e-8)
    semielasticity = fitted.get_margeff(method="eydx").margeff[1]
    assert np.isfinite(semielasticity) if response else semielasticity == limit


def test_df_model_without_an_intercept(convert):
    for formula in ("y ~ 0 + x + z", "y ~ 0 + g + x"):
        results = convert(catglm.ols(formula, DATA).fit(None))
        expected = smf.ols(formula, DATA).fit().df_model
        assert results.df_model == results.record.df_model == expected


def test_margins_escape_labels():
    data = make_data(SPECIAL_LEVELS).rename(columns={"wage": "<b>&"})
    margins = catglm.ols("`<b>&` ~ g", data).fit(None).get_margeff()
    summary = margins.summary()
    for markup in (summary.as_html(), summary._repr_html_()):
        parsed = ParsedHtml(markup)
        assert parsed.tags.isdisjoint("biu") and parsed.rows[0] == ["Dep. Variable:", "<b>&"]
        assert [row[0] for row in parsed.rows[4:]] == margins.names
    assert r"R\&D\_50\%" in summary.as_latex() and "<" not in summary.as_latex()
    assert '"g[T.=1,""2""]"' in summary.as_csv()
