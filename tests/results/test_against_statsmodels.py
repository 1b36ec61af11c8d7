"""Every family and link, against statsmodels on the transformed estimation rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import catglm

FAMILIES = [
    *(("real", families.Gaussian(k())) for k in (links.Identity, links.Log, links.InversePower)),
    *(
        ("binary", families.Binomial(link()))
        for link in (links.Logit, links.Probit, links.Cauchy, links.CLogLog, links.LogLog)
        + (links.Log, links.LogC, links.Identity)
    ),
    *(("count", families.Poisson(link())) for link in (links.Log, links.Identity, links.Sqrt)),
    *(("real", families.Gamma(k())) for k in (links.InversePower, links.Log, links.Identity)),
    *(
        ("real", families.InverseGaussian(link()))
        for link in (links.InverseSquared, links.InversePower, links.Log, links.Identity)
    ),
    *(
        ("count", families.NegativeBinomial(link, alpha=0.5))
        for link in (links.Log(), links.Identity(), links.NegativeBinomial(0.5), links.Sqrt())
    ),
    ("claims", families.Tweedie(var_power=1.5)),
    ("claims", families.Tweedie(links.Power(0.5), var_power=1.2)),
    ("wins + losses", families.Binomial()),
    ("wins + losses", families.Binomial(links.Probit())),
]


def make_data(n=500):
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"f": rng.choice(list("abcde"), n), "x": rng.uniform(-1, 1, n)})
    mean = np.exp(1 + 0.3 * data.f.isin(["b", "d"]) + 0.1 * data.x)
    wins = rng.binomial(4, mean / 8)
    return data.assign(
        real=rng.gamma(8, mean / 8),
        binary=rng.binomial(1, mean / 8),
        count=rng.poisson(mean),
        claims=rng.gamma(rng.poisson(mean / 2), 2.0),
        wins=wins,
        losses=4 - wins + rng.integers(0, 2, n),
        repeats=rng.integers(1, 4, n),
        precision=rng.uniform(0.5, 2, n),
        shift=rng.uniform(0, 0.01, n),
        years=rng.uniform(0.9, 1.1, n),
    )


DATA = make_data()


def format_test_id(value):
    return (
        value if isinstance(value, str) else f"{type(value).__name__}-{type(value.link).__name__}"
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("response", "family"), FAMILIES, ids=format_test_id)
def test_fit_equals_statsmodels(response, family, weighted):
    options = {}
    if weighted:
        options = {"freq_weights": "repeats", "var_weights": "precision", "offset": "shift"}
        if isinstance(family.link, links.Log):
            options["exposure"] = "years"
    # The split divides frequency weights, which the rows' positions alone do not show.
    results = catglm.glm(f"{response} ~ f + x", DATA, family, **options).fit(
        method=catglm.Grasp(restarts=2),
        inference="naive" if weighted else "split",
        cov_type="nonrobust",
    )
    rows = results.transform(DATA).iloc[results.estimation_rows]
    formula = f"{response} ~ {'f + x' if len(results.params) == 3 else 'x'}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = smf.glm(formula, rows, family=family, **{k: rows[v] for k, v in options.items()})
        reference = model.fit(
            start_params=results.params.to_numpy() * 1.001, atol=0, rtol=0, maxiter=15
        )
        members = [
            "params",
            "bse",
            "pvalues",
            "llf",
            "deviance",
            "scale",
            "pearson_chi2",
            "df_resid",
        ]
        members += ["fittedvalues", "resid_response", "resid_pearson", "resid_deviance"]
        members += ["resid_anscombe", "null_deviance", "llnull", "bic_deviance", "df_model"]
        members += ["normalized_cov_params"] + ["resid_working"] * ("+" not in response)
        expected = {member: getattr(reference, member) for member in members}
        # statsmodels fails where a row's observed information is negative.
        observed = bool(model.hessian_factor(reference.params).min() > 0)
        leverage = reference.get_hat_matrix_diag(observed)
    assert_allclose(results.get_hat_matrix_diag(observed), leverage, rtol=1e-5)
    for member, value in expected.items():
        assert_allclose(getattr(results, member), value, rtol=1e-6, atol=1e-6, err_msg=member)
    for method in ("loglike", "score", "hessian", "predict", "score_obs"):
        point = reference.params.to_numpy() * 1.001
        actual, expected_value = (getattr(fit.model, method)(point) for fit in (results, reference))
        assert_allclose(actual, expected_value, rtol=1e-6, atol=1e-8, err_msg=method)
    if not weighted and results.scale == 1:
        assert_allclose([results.aic, results.bic], [reference.aic, reference.bic_llf], rtol=1e-6)


def compute_compound_poisson_loglike(y, mean, scale, power):
    """From the definition: a Poisson number of gamma amounts."""
    rate = mean ** (2 - power) / (scale * (2 - power))
    shape, unit = (2 - power) / (power - 1), scale * (power - 1) * mean ** (power - 1)
    number = np.arange(1, 80)[:, None]
    density = (stats.poisson.pmf(number, rate) * stats.gamma.pdf(y, number * shape, 0, unit)).sum(0)
    return np.log(np.where(y > 0, density, np.exp(-rate))).sum()


def test_tweedie_likelihood_is_the_compound_poisson():
    data = DATA.head(150)
    results = catglm.glm(
        "claims ~ x", data, families.Tweedie(var_power=1.5), var_weights="precision"
    ).fit()
    y, mean, precision = data.claims.to_numpy(), results.mu, data.precision.to_numpy()

    def compute_loss(scale):
        return -2 * compute_compound_poisson_loglike(y, mean, scale / precision, 1.5)

    assert_allclose(-2 * results.llf, compute_loss(results.scale), rtol=1e-9)
    assert_allclose(
        results.aic, optimize.minimize_scalar(compute_loss, bounds=(1, 6)).fun + 4, rtol=1e-8
    )


@pytest.mark.parametrize("terms", ["f + x", "0 + f + x", "0 + x", "f*x"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_least_squares_members(terms, cov_type):
    results = catglm.ols(f"real ~ {terms}", DATA, var_weights="precision").fit(
        None, cov_type=cov_type
    )
    reference = smf.wls(f"real ~ {terms}", DATA, weights=DATA.precision)
    reference = reference.fit(cov_type=cov_type, use_t=True)
    for member in ("rsquared", "rsquared_adj", "ssr", "resid", "pvalues", "aic", "bic", "llf"):
        assert_allclose(
            getattr(results, member), getattr(reference, member), rtol=1e-8, err_msg=member
        )
    if terms.startswith("0 + f"):  # statsmodels has no robust F with an implicit constant
        reference = smf.wls("real ~ f + x", DATA, weights=DATA.precision).fit(cov_type=cov_type)
    assert_allclose(
        [results.fvalue, results.f_pvalue], [reference.fvalue, reference.f_pvalue], rtol=1e-6
    )
    if not terms.startswith("0 + f"):
        frames = (
            fit.get_prediction(DATA.head()).summary_frame(0.1) for fit in (results, reference)
        )
        pd.testing.assert_frame_equal(*frames)


def test_tests_and_predictions_equal_statsmodels():
    results = catglm.logit("binary ~ C(f)*x", DATA).fit(None)
    reference = smf.glm("binary ~ C(f)*x", DATA, family=sm.families.Binomial()).fit(tol=1e-13)
    for call in (
        lambda fit: fit.t_test("x = 1, C(f)[T.b] + C(f)[T.c]:x").summary_frame(),
        lambda fit: fit.wald_test_terms(combine_terms=["x"], scalar=True).summary_frame(),
        lambda fit: fit.t_test_pairwise("C(f)").result_frame,
        lambda fit: fit.get_prediction().summary_frame(),
        lambda fit: fit.get_prediction(DATA.tail(), which="mean").summary_frame(),
        lambda fit: fit.get_prediction(DATA.tail(), which="linear").summary_frame(),
        lambda fit: fit.get_prediction(DATA, which="mean", average=True).summary_frame(),
        lambda fit: fit.get_influence().summary_frame(),
    ):
        actual, expected_value = call(results), call(reference)
        assert list(actual.columns) == list(expected_value.columns)
        assert_allclose(
            actual.to_numpy(float), expected_value.to_numpy(float), rtol=1e-5, atol=1e-8
        )
    for kind in ("cs", "mcf"):
        assert_allclose(results.pseudo_rsquared(kind), reference.pseudo_rsquared(kind))
    for arguments in (("aic", None, 1), ("BIC", None, 2), ("qaic", 1.5, 1)):
        assert_allclose(results.info_criteria(*arguments), reference.info_criteria(*arguments))
    assert_allclose(results.get_distribution(DATA.head()).mean(), reference.predict(DATA.head()))


def test_working_residuals_of_grouped_trials_are_on_the_link_scale():
    results = catglm.logit("wins + losses ~ x", DATA).fit()
    mean, proportion = results.fittedvalues, DATA.wins / (DATA.wins + DATA.losses)
    assert_allclose(results.resid_working, (proportion - mean) / (mean * (1 - mean)))
    assert_allclose(results.to_statsmodels().llf, results.llf)
