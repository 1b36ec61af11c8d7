import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm

GROUPS = {"f": [[0, 2], [1, 3]], "g": [[0], [1, 2]]}
P_VALUES = ["wald_p", "lr_p", "score_p"]


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 1200
    frame = pd.DataFrame({"f": rng.integers(4, size=n), "g": rng.integers(3, size=n)})
    frame = frame.assign(x=rng.normal(size=n), firm=rng.integers(4, size=n))
    return frame.assign(y=frame.f % 2 + rng.normal(size=n), event=rng.integers(2, size=n))


def test_table_has_the_documented_shape_and_is_a_copy(german):
    results = catglm.logit("y ~ C(job)*C(housing) + age", german).fit(method=catglm.Binarize(2))
    joint, table = results.joint_test, results.compare_onehot()
    assert set(table.index[:-1]) == {"job", "housing"} and table.index[-1] == "joint"
    assert list(table) == ["df", "wald", "wald_p", "lr", "lr_p", "score", "score_p", "note"]
    assert joint["score_p"] == table.loc["joint", "score_p"] > 0
    table.loc["joint", "score_p"] = -1
    assert results.compare_onehot().loc["joint", "score_p"] > 0


@pytest.mark.parametrize(
    "terms", ["C(f)*C(g)", "C(f):C(g)", "0 + C(f) + C(g)", "C(f)/x + C(g)", "C(f):x + C(g):x"]
)
@pytest.mark.parametrize("groups", [GROUPS, {"f": [[0, 1, 2, 3]], "g": [[0], [1, 2]]}])
def test_f_test_counts_df_by_rank_with_an_empty_reference_cell(data, terms, groups):
    data = data[(data.f > 0) | (data.g > 0)]
    results = catglm.ols(f"y ~ {terms}", data).fit(groups=groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        onehot = smf.ols(f"y ~ {terms}", data).fit()
    df = results.df_resid - onehot.df_resid
    statistic = (results.ssr - onehot.ssr) / df / onehot.scale
    assert results.joint_test["df"] == df
    assert_allclose(results.joint_test[["wald", "lr", "score"]].astype(float), statistic)


def test_badly_scaled_numerics_do_not_change_the_tests(data):
    tables = [
        catglm.ols("y ~ C(f)*x + C(g) + I(x**2)", data.assign(x=data.x + shift))
        .fit(groups=GROUPS, cov_type="HC3")
        .compare_onehot()
        for shift in (0, 2000)
    ]
    assert list(tables[0].df) == list(tables[1].df) == [4, 1, 5]
    assert_allclose(tables[0].score, tables[1].score, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_uncentered_slopes_do_not_add_degrees_of_freedom(data, seed):
    data = data.assign(x=data.x + 2000, f=np.random.default_rng(seed).integers(9, size=len(data)))
    groups = {"f": [[0, 2, 4, 6], [1, 3, 5, 7], [8]], "g": GROUPS["g"]}
    assert catglm.ols("y ~ C(f)/x + C(g)", data).fit(groups=groups).joint_test["df"] == 6 + 6 + 1


def test_frequency_weights_equal_repeated_rows(data):
    data = data.head(120).assign(n=1 + np.arange(120) % 3)
    for cov_type in ("nonrobust", "HC3"):
        weighted, repeated = (
            model.fit(groups=GROUPS, cov_type=cov_type).compare_onehot()
            for model in (
                catglm.logit("event ~ C(f)*C(g)", data, freq_weights="n"),
                catglm.logit("event ~ C(f)*C(g)", data.loc[data.index.repeat(data.n)]),
            )
        )
        pd.testing.assert_frame_equal(weighted, repeated)


def test_separated_level_has_a_one_step_wald_test(data):
    data.loc[data.f == 3, "event"] = 0
    row = catglm.logit("event ~ C(f) + C(g)", data).fit(groups=GROUPS).compare_onehot().loc["f"]
    assert row.wald_p < 1e-6 and "one scoring step" in row.note
    assert row.lr_p < 1e-6 and row.score_p < 1e-6


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_rows_that_the_groups_separate_are_left_out(data, cov_type):
    data.loc[data.f == 3, "event"] = 0
    groups = {**GROUPS, "f": [[0, 1, 2], [3]]}
    with pytest.warns(catglm.CatglmWarning, match="perfectly"):
        results = catglm.logit("event ~ C(f) + C(g)", data).fit(groups=groups, cov_type=cov_type)
    subset = catglm.logit("event ~ C(f) + C(g)", data[data.f < 3]).fit(
        groups=groups, cov_type=cov_type
    )
    actual, expected = (
        fit.joint_test[["df", "wald", "score"]].astype(float) for fit in (results, subset)
    )
    assert_allclose(actual, expected, rtol=1e-6 if cov_type == "nonrobust" else 0.01)
    assert "left out" in results.joint_test["note"]


def test_few_clusters_give_no_p_value(data):
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    joint = catglm.ols("y ~ C(f)*C(g)", data).fit(groups=GROUPS, **clustered).joint_test
    assert joint[P_VALUES].isna().all()
    assert "4 clusters are too few for 8 restrictions" in joint["note"]


def test_note_gives_the_reason_for_a_withheld_test(data):
    model = catglm.ols("y ~ C(f)*C(g)", data)
    fast_options = {"method": catglm.Binarize(2)}
    assert "too rarely" in model.fit(inference="naive", **fast_options).joint_test["note"]
    assert model.fit(**fast_options).joint_test["note"] == ""
    cases = {
        "shrink": model.fit(shrink=True, **fast_options),
        "no grouped factor": model.fit(None),
        "restrict nothing": model.fit(None, groups={"g": [[0], [1], [2]]}),
        "as many coefficients": catglm.ols("y ~ C(f)", data.groupby("f").head(1)).fit(
            groups={"f": GROUPS["f"]}
        ),
    }
    for reason, results in cases.items():
        assert results.joint_test[P_VALUES].isna().all() and reason in results.joint_test["note"]


def test_levels_nested_in_clusters_have_no_test(data):
    data = data.assign(state=data.index % 40)
    groups = {"state": [range(20), range(20, 40)]}
    joint = catglm.ols("y ~ C(state)", data).fit(groups=groups, cluster="state").joint_test
    assert joint[P_VALUES].isna().all() and "lies in one cluster" in joint["note"]


def test_factor_named_joint_keeps_its_row(data):
    results = catglm.ols("y ~ C(joint)", data.assign(joint=data.f)).fit(
        groups={"joint": GROUPS["f"]}
    )
    assert list(results.compare_onehot().index) == ["C(joint)", "joint"]


def test_robust_score_controls_size_with_levels_without_events():
    """Unadjusted, a level of 20 rows and no event adds 20 to the statistic, however common."""
    rng, rejections = np.random.default_rng(1), 0
    levels = np.arange(600) // 20
    groups = {"f": [list(range(15)), list(range(15, 30))]}
    for _ in range(40):
        data = pd.DataFrame({"f": levels, "y": rng.binomial(1, 0.06, 600)})
        joint = catglm.logit("y ~ C(f)", data).fit(groups=groups, cov_type="HC0").joint_test
        assert joint["wald_p"] == joint["score_p"] > 0
        rejections += joint["score_p"] < 0.05
    assert rejections <= 4
