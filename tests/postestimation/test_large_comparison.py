"""The wild bootstrap against explicit draws, and the sparse models against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.genmod import families

import catglm
from catglm.postestimation import onehot_comparison

COVARIANCES = {
    "rows": {"cov_type": "HC1"},
    "clusters": {"cluster": "firm"},
    "two-way": {"cluster": ["firm", "year"]},
    "serial": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
}


@pytest.fixture(params=["dense", "sparse"])
def storage(request, monkeypatch):
    if request.param == "sparse":
        for limit in ("_MAX_DENSE_COLUMNS", "_MAX_NARROW_COLUMNS"):
            monkeypatch.setattr(onehot_comparison, limit, 0)


def draw_data(rng, level_count, row_count):
    sizes = {"f": level_count, "g": 5, "firm": 60, "year": 40}
    data = pd.DataFrame({name: rng.integers(size, size=row_count) for name, size in sizes.items()})
    data["x"] = rng.normal(size=row_count) + data.f % 3
    data["y"] = data.f % 2 + data.x + rng.normal(size=row_count) * (1 + data.f % 3)
    return data.assign(count=rng.poisson(np.exp(2 + 0.3 * (data.f % 2) + 0.1 * data.x)))


def build_groups(data):
    return {"f": [levels.unique().tolist() for _, levels in data.f.groupby(data.f % 2)]}


@pytest.mark.parametrize("units", ["rows", "clusters"])
def test_p_value_approximates_explicit_sign_flips(storage, units):
    rng = np.random.default_rng(3)
    data = draw_data(rng, 80, 500)
    joint = catglm.ols("y ~ C(f)", data).fit(groups=build_groups(data), **COVARIANCES[units])
    dummies = [pd.get_dummies(codes).to_numpy(float) for codes in (data.f, data.f % 2)]
    onehot_hat, grouped_hat = (matrix @ np.linalg.pinv(matrix) for matrix in dummies)
    residuals, projection = data.y - grouped_hat @ data.y, onehot_hat - grouped_hat
    codes = data.firm if units == "clusters" else data.index
    draws = rng.choice([-1, 1], (4000, len(data)))[:, codes] * residuals.to_numpy()
    expected = np.mean(np.vecdot(draws @ projection, draws) > residuals @ projection @ residuals)
    assert "bootstrap" in joint.joint_test["note"]
    assert joint.joint_test["wald_p"] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("units", ["rows", "clusters", "two-way"])
def test_p_value_does_not_depend_on_row_order_or_seed(storage, units):
    data = draw_data(np.random.default_rng(0), 80, 500)
    first, second = (
        catglm.ols("y ~ C(f) + x", rows)
        .fit(groups=build_groups(data), seed=seed, **COVARIANCES[units])
        .joint_test["wald_p"]
        for seed, rows in enumerate([data, data.sample(frac=1, random_state=0)])
    )
    assert first == pytest.approx(second, rel=1e-8)


@pytest.mark.parametrize("units", COVARIANCES)
def test_bootstrap_rejects_a_wrong_grouping(storage, units):
    data = draw_data(np.random.default_rng(0), 80, 800)
    data["y"] += 2 * (data.f % 5 == 0)
    results = catglm.ols("y ~ C(f) + x", data).fit(groups=build_groups(data), **COVARIANCES[units])
    assert results.joint_test["wald_p"] < 0.01


def test_bootstrap_counts_frequency_weights_as_rows(storage):
    data = draw_data(np.random.default_rng(0), 80, 300).assign(n=1 + np.arange(300) % 3)
    weighted, repeated = (
        model.fit(groups=build_groups(data), cov_type="HC1").joint_test[["wald", "wald_p"]]
        for model in (
            catglm.ols("y ~ C(f) + x", data, freq_weights="n"),
            catglm.ols("y ~ C(f) + x", data.loc[data.index.repeat(data.n)]),
        )
    )
    assert_allclose(weighted.astype(float), repeated.astype(float))


@pytest.mark.parametrize(
    ("terms", "effects"),
    [("C(f) + C(g) + x", ""), ("C(f)*C(g)", ""), ("C(f)*x", ""), ("C(f) + x", "year")],
)
def test_model_based_tests_equal_statsmodels(storage, terms, effects):
    data = draw_data(np.random.default_rng(1), 12, 3000)
    model = catglm.poisson(f"count ~ {terms}" + (effects and f" | {effects}"), data)
    joint = model.fit(None, groups=build_groups(data), cov_type="nonrobust").joint_test
    formula = f"count ~ {terms}" + (effects and f" + C({effects})")
    onehot, grouped = (
        smf.glm(formula, rows, family=families.Poisson()).fit(tol=1e-12)
        for rows in (data, data.assign(f=data.f % 2))
    )
    embedding = np.linalg.lstsq(onehot.model.exog, grouped.model.exog)[0]
    constraints = np.linalg.svd(embedding)[0][:, embedding.shape[1] :].T
    restricted = embedding @ grouped.params
    score = onehot.model.score(restricted)
    expected = {
        "df": len(constraints),
        "wald": onehot.wald_test(constraints, scalar=True).statistic,
        "lr": grouped.deviance - onehot.deviance,
        "score": -score @ np.linalg.solve(onehot.model.hessian(restricted), score),
    }
    assert_allclose(joint[list(expected)].astype(float), list(expected.values()), rtol=1e-6)


def test_f_test_of_20_000_levels_equals_the_analysis_of_variance():
    data = draw_data(np.random.default_rng(0), 20_000, 60_000)
    results = catglm.ols("y ~ C(f)", data).fit(groups=build_groups(data))
    within = np.square(data.y - data.groupby("f").y.transform("mean")).sum()
    df = data.f.nunique() - 2
    expected = (results.ssr - within) / df / (within / (results.df_resid - df))
    assert results.joint_test["df"] == df
    assert_allclose(results.joint_test[["wald", "lr", "score"]].astype(float), expected)


def test_bootstrap_is_centered_for_levels_nested_in_fixed_effects():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(20):
        data = draw_data(rng, 600, 3000).assign(county=lambda rows: rows.f // 4)
        model = catglm.ols("y ~ C(f) + x | county", data)
        p_values.append(model.fit(groups=build_groups(data), cov_type="HC1").joint_test["wald_p"])
    assert 0.3 < np.mean(p_values) < 0.7
