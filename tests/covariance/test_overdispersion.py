"""The default covariance of counts and proportions."""

import numpy as np
import pandas as pd
import pytest
import standard_errors
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm


@pytest.fixture
def table():
    problem = standard_errors.draw_table(np.random.default_rng(0), "beta-binomial")
    return problem.model.frame.data.assign(rate=lambda d: d.y / d["size"])


@pytest.mark.parametrize(
    ("response", "family", "expected"),
    [
        ("y", "poisson", "moderated"),
        ("y", "negative_binomial", "moderated"),
        ("y + failures", "binomial", "moderated"),
        ("rate", "binomial", "moderated"),
        ("I(rate > 0.2)", "binomial", "nonrobust"),
        ("y", "quasipoisson", "nonrobust"),
        ("y", "gaussian", "nonrobust"),
    ],
)
def test_default_depends_on_the_family(table, response, family, expected):
    assert catglm.glm(f"{response} ~ a", table, family).fit().cov_type == expected


def test_large_sample_equals_the_sandwich():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=20_000)})
    data["y"] = standard_errors.draw_counts(rng, np.exp(0.3 * data.x), np.where(data.x > 1, 4, 0.5))
    expected = smf.glm("y ~ x", data, family=sm.families.Poisson()).fit(cov_type="HC0")
    assert_allclose(catglm.poisson("y ~ x", data).fit().bse, expected.bse, rtol=0.01)


def test_small_table_holds_its_size():
    rates = standard_errors.measure_design("table-negative-binomial", 50, default_only=True)
    assert 0.02 < rates["default"] < 0.09


def test_every_form_of_trials_gives_the_same_tests(table):
    expected = catglm.logit("y + failures ~ C(a) + b", table).fit(None)
    for option in ("var_weights", "freq_weights"):
        results = catglm.logit("rate ~ C(a) + b", table, **{option: "size"}).fit(None)
        assert_allclose(results.pvalues, expected.pvalues, rtol=1e-6)


def test_frequency_weights_equal_repeated_rows(table):
    counts = table.c + 1
    weighted = catglm.poisson("y ~ C(a) + b", table, freq_weights=counts).fit(None)
    repeated = catglm.poisson("y ~ C(a) + b", table.loc[table.index.repeat(counts)]).fit(None)
    assert_allclose(weighted.pvalues, repeated.pvalues, rtol=1e-6)


def test_saturated_table_has_nonrobust_errors(table):
    formula, rows = "y ~ C(a) * C(b)", table[table.c == 3].assign(y=lambda d: d.y + 1)
    results = catglm.poisson(formula, rows).fit(None)
    inverse = np.linalg.inv(results.model.exog)  # the coefficients are contrasts of log counts
    assert_allclose(results.bse**2, inverse**2 @ (1 / rows.y), rtol=1e-6)
    assert "assume a dispersion of 1" in str(results.summary())
    assert np.isfinite(results.wald_test_terms().table.pvalue).all()


def test_level_of_one_row_has_the_pooled_dispersion():
    y = 4 * np.random.default_rng(2).poisson(5, 2000)
    data = pd.DataFrame({"y": np.append(20, y), "single": np.arange(2001) == 0})
    results = catglm.poisson("y ~ single", data).fit()
    assert results.bse.iloc[1] == pytest.approx(np.sqrt(4 / 20), rel=0.1)
