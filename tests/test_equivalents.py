"""docs/equivalents.md against the output of its own R code, from tests/oracles/equivalents.R."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.genmod import families

import catglm

TESTS = Path(__file__).parent
ORACLE = json.loads((TESTS / "oracles" / "equivalents.json").read_text())
DATA, FORMULA = pd.DataFrame(ORACLE.pop("data")), "y ~ job + x + z"
GROUPS = {"job": [["baker", "clerk"], ["miner", "nurse"]]}


def read_section(title):
    """Each piece of R code in a section's table, with the first catglm code of its row."""
    text = (TESTS.parent / "docs" / "equivalents.md").read_text().split(f"## {title}\n")[1]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", text.split("\n## ")[0], re.MULTILINE)
    return {code: own.split("`")[1] for own, r in rows for code in re.findall("`(.+?)`", r)}


@functools.cache
def build_model(name):
    data = DATA.assign(y=DATA.binary if name == "logit" else DATA.positive)
    if name == "gamma":
        return catglm.glm(FORMULA, data, "gamma")
    return getattr(catglm, name)(FORMULA, data)


def fit_model(name, **options):
    return build_model(name).fit(groups=GROUPS, protect=False, **options)


@pytest.mark.parametrize("title", ORACLE)
def test_oracle_has_all_the_r_code(title):
    assert set(read_section(title)) == set(ORACLE[title])


@pytest.mark.parametrize(("code", "call"), read_section("Models").items())
def test_models(code, call):
    expected = ORACLE["Models"][code]
    namespace = vars(families) | vars(catglm)
    model = eval(call, namespace, {"f": FORMULA, "d": DATA.assign(y=DATA[expected["response"]])})
    results = model.fit(None, cov_type="nonrobust")
    assert_allclose([*results.params, *results.bse], expected["values"], rtol=1e-4)


@pytest.mark.parametrize(("code", "formula"), read_section("Formulas").items())
def test_formulas(code, formula):
    family = "binomial" if "cbind" in code else "gaussian"
    results = catglm.glm(formula, DATA.assign(y=DATA.positive), family).fit(None)
    actual = [results.params.iloc[0], *results.fittedvalues[:5]]
    assert_allclose(actual, ORACLE["Formulas"][code], rtol=1e-6)


@pytest.mark.parametrize(("code", "arguments"), read_section("Covariances").items())
def test_covariances(code, arguments):
    for name, expected in ORACLE["Covariances"][code].items():
        cov = fit_model(name, **eval(f"dict({arguments})")).cov_params()
        assert_allclose(np.ravel(cov), expected, rtol=1e-5, atol=1e-10)


def read_summary(name):
    results = fit_model(name, use_t=name != "logit")
    return [*results.params, *results.bse, *results.tvalues, *results.pvalues]


def predict_rows(results, **options):
    prediction = results.get_prediction(DATA.head(), **options)
    return [*prediction.predicted, *prediction.se]


def read_table(results):
    text = catglm.table([results]).to_text()
    return [float(number) for number in re.findall(r"-?\d+\.\d{3}", text)[:8]]


def read_plot(results):
    axes = Figure().subplots()
    results.plot_coefficients(ax=axes)
    points = (line.get_xdata() for line in axes.lines if line.get_marker() == "o")
    return np.concatenate(list(points))


def reload_results(results, directory):
    results.save(directory / "model.json")
    return catglm.load(directory / "model.json")


def compute_after_fit(code, name, directory):
    """catglm's values for a piece of R code, in the order in which the script lists R's."""
    res = fit_model(name, inference="naive")
    calls = {
        "summary(m)": lambda: read_summary(name),
        "coef(m)": lambda: res.params,
        "vcov(m)": res.cov_params,
        "confint.default(m)": lambda: res.conf_int().T,
        "confint(m)": lambda: res.conf_int().T,
        "AIC(m) - AIC(onehot)": lambda: res.aic - res.onehot.aic,
        "BIC(m) - BIC(onehot)": lambda: res.bic - res.onehot.bic,
        'car::linearHypothesis(m, "x = z")': lambda: res.t_test("x = z").pvalue,
        'car::linearHypothesis(m, c("x", "z"))': lambda: res.wald_test("x = 0, z = 0").pvalue,
        'car::Anova(m, type = 3, test.statistic = "Wald")': lambda: (
            res.wald_test_terms().table.pvalue
        ),
        'anova(m, onehot, test = "LRT")': lambda: res.compare_onehot().lr_p["joint"],
        'anova(m, onehot, test = "Rao")': lambda: res.compare_onehot().score_p["joint"],
        'anova(m, onehot, test = "F")': lambda: res.compare_onehot().lr_p["joint"],
        "step(m)": lambda: res.step().fittedvalues[:5],
        "step(m, k = log(nobs(m)))": lambda: res.step("bic").fittedvalues[:5],
        'predict(m, d, type = "response")': lambda: res.predict(DATA.head()),
        'predict(m, d, type = "response", se.fit = TRUE)': lambda: predict_rows(res),
        "predict(m, d, se.fit = TRUE)": lambda: predict_rows(res, which="linear"),
        "marginaleffects::avg_slopes(m)": lambda: res.get_margeff().summary_frame().iloc[:, :2].T,
        "hatvalues(m)": lambda: res.get_influence().hat_matrix_diag[:5],
        "cooks.distance(m)": lambda: res.get_influence().cooks_distance[0][:5],
        'rstandard(m, type = "pearson")': lambda: res.get_influence().resid_studentized[:5],
        'modelsummary::modelsummary(m, "data.frame")': lambda: read_table(res),
        "modelsummary::modelplot(m)": lambda: read_plot(res),
        "saveRDS(m, path); readRDS(path)": lambda: reload_results(res, directory).predict(DATA)[:5],
    }
    return np.ravel(calls[code]())


@pytest.mark.parametrize("code", read_section("After the fit"))
def test_after_the_fit(code, tmp_path):
    for name, expected in ORACLE["After the fit"][code].items():
        # catglm's plot leaves out the intercept.
        expected = expected[1:] if "modelplot" in code else expected
        tolerance = 1e-3 if "marginaleffects" in code else 1e-5  # R uses finite differences
        actual = compute_after_fit(code, name, tmp_path)
        assert_allclose(actual, expected, rtol=tolerance, atol=1e-12, err_msg=name)


def test_grouping():
    collapsed, is_with_first_row = ORACLE["Grouping"].values()
    assert_allclose(fit_model("ols").transform(DATA).job.cat.codes[:40] + 1, collapsed)
    results = catglm.ols("positive ~ job", DATA).fit(method="tree", inference="naive")
    groups = results.transform(DATA).job[:40]
    assert_allclose(groups == groups[0], is_with_first_row)
