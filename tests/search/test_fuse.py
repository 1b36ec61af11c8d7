from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

import catglm
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.fuse import compute_log_grouping_count
from catglm.search.problem import to_level_map


def simulate_data(family, n_levels, n_groups, interaction=0.0, effect_size=1.0, per_level=400):
    rng = np.random.default_rng(n_levels)
    sizes = {"a": n_levels, "b": 6, "null": 8, "flag": 2}
    data = pd.DataFrame({f: rng.integers(k, size=per_level * n_levels) for f, k in sizes.items()})
    a, b = data["a"] % n_groups - (n_groups - 1) / 2, data["b"] // 3 - 0.5
    eta = effect_size * (a + b) + interaction * a * b
    draw = {"binomial": rng.binomial(1, expit(eta)), "poisson": rng.poisson(np.exp(eta))}
    return data.assign(y=draw.get(family, rng.normal(eta)))


def compute_rand_index(groups, n_groups):
    group_of = {level: g for g, members in enumerate(groups) for level in members}
    return adjusted_rand_score([level % n_groups for level in group_of], list(group_of.values()))


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
@pytest.mark.parametrize(
    ("n_levels", "n_groups", "crossed"), [(12, 4, "*"), (40, 3, "*"), (120, 2, "+")]
)
def test_recovers_true_groups_and_drops_null_factors(family, n_levels, n_groups, crossed):
    data = simulate_data(family, n_levels, n_groups, interaction=0.5 * (crossed == "*"))
    model = catglm.glm(f"y ~ C(a) {crossed} C(b) + C(null)", data, family)
    groups = model.fit("auto", inference="naive").groups
    assert compute_rand_index(groups["a"], n_groups) > 0.95
    assert groups["b"] == [[0, 1, 2], [3, 4, 5]]
    assert len(groups["null"]) == 1


@pytest.mark.parametrize("criterion", ["bic", "aic", "cv"])
def test_a_pure_interaction_is_found(criterion):
    data = simulate_data("gaussian", 12, 2, interaction=3, effect_size=0)
    groups = catglm.ols("y ~ C(a)*C(b)", data).fit(method=catglm.Fuse(criterion)).groups
    for members in groups["a"]:
        assert len({level % 2 for level in members}) == 1
    assert len(groups["a"]) == 2 or criterion != "bic"


def test_slopes_group_levels_too():
    data = simulate_data("gaussian", 12, 3, effect_size=0)
    data["x"] = np.random.default_rng(1).standard_normal(len(data))
    data["y"] += data["x"] * (data["a"] % 3)
    assert compute_rand_index(catglm.ols("y ~ C(a)*x", data).fit("auto").groups["a"], 3) == 1


def test_thousands_of_levels_are_merged_before_the_path():
    data = simulate_data("gaussian", 2000, 3, effect_size=2, per_level=40)
    assert compute_rand_index(catglm.ols("y ~ C(a) + C(b)", data).fit("auto").groups["a"], 3) > 0.98


def test_fixed_and_automatic_counts_mix_and_ordinal_groups_are_runs():
    model = catglm.ols("y ~ C(a) + C(b) + C(null)", simulate_data("gaussian", 12, 4), ordered=["b"])
    groups = model.fit({"a": "auto", "null": 3}).groups
    assert [len(groups[name]) for name in ("a", "null")] == [4, 3]
    assert groups["b"] == [[0, 1, 2], [3, 4, 5]]


def test_a_two_level_factor_with_no_effect_is_dropped_for_prediction_unless_kept():
    data = simulate_data("gaussian", 12, 2)
    dropped = catglm.ols("y ~ C(a) + C(flag)", data).fit("auto", inference="naive")
    kept = catglm.ols("y ~ C(a) + C(flag)", data, keep=["flag"]).fit("auto", inference="naive")
    assert "C(flag)[T.1]" in catglm.ols("y ~ C(a) + C(flag)", data).fit("auto").params
    assert dropped.groups["flag"] == [[0, 1]]
    assert "C(flag)[T.1]" in kept.params


def test_a_perfectly_separating_factor_is_kept():
    data = simulate_data("binomial", 6, 2)
    data["y"] = data["a"] % 2
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        groups = catglm.logit("y ~ C(a) + C(null)", data).fit("auto").groups
    assert groups == {"a": [[0, 2, 4], [1, 3, 5]], "null": [list(range(8))]}


def test_path_costs_equal_squared_error_increases_under_a_negligible_ridge():
    data = simulate_data("gaussian", 6, 6, effect_size=3)
    path = catglm.ols("y ~ C(a)", data).fit("auto", inference="naive").path
    onehot = smf.ols("y ~ C(a)", data).fit()
    assert path["size"].tolist() == [4, 3, 2, 1, 0]
    for step, total in zip(path.itertuples(), path["cost"].cumsum(), strict=True):
        data["a"] = data["a"].replace(step.right, step.left)
        increase = smf.ols("y ~ C(a)", data).fit().ssr - onehot.ssr
        assert total == pytest.approx(increase / onehot.scale, rel=0.02)


def test_the_number_of_groupings_equals_a_count_by_brute_force():
    all_maps = {
        to_level_map(np.unique(m, return_inverse=True)[1]) for m in product(range(3), repeat=6)
    }
    target = GroupingConstraints(None, np.ones(6), np.ones(6))
    for groups in [(0, 0, 1, 1, 2, 2), (0, 1, 1, 1, 1, 2), (0, 0, 0, 0, 1, 1)]:
        same_sizes = [m for m in all_maps if sorted(np.bincount(m)) == sorted(np.bincount(groups))]
        assert np.exp(compute_log_grouping_count(target, groups)) == pytest.approx(len(same_sizes))


def test_shrinking_the_one_hot_model_gives_the_random_effects_predictions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.integers(40, size=400), "x": rng.standard_normal(400)})
    data["y"] = rng.normal(rng.normal(0, 0.5, 40)[data["a"]] + data["x"])
    results = catglm.ols("y ~ C(a) + x", data).fit(None, shrink=True)
    mixed = smf.mixedlm("y ~ x", data, groups=data["a"]).fit()
    assert_allclose(results.predict(data), mixed.fittedvalues, atol=0.02)
    assert results.pvalues.isna().all()


@pytest.mark.parametrize("method", ["grasp", "binarize", "fuse", "tree"])
def test_shrinking_uses_all_rows_and_reduces_group_contrasts(method):
    model = catglm.logit("y ~ C(a) + C(null)", simulate_data("binomial", 12, 2, per_level=60))
    shrunk = model.fit(2, method, shrink=True)
    unshrunk = model.fit(groups=shrunk.groups)
    assert len(shrunk.estimation_rows) == 720
    assert 0.5 < shrunk.params.iloc[1] / unshrunk.params.iloc[1] < 1


@pytest.mark.parametrize("method", ["binarize", "fuse"])
def test_a_thousand_levels_that_differ_only_in_a_treatment_effect_are_grouped(method):
    data = simulate_data("gaussian", 1000, 2, effect_size=0, per_level=60)
    data["y"] += 4 * (data["a"] % 2 - 0.5) * (data["flag"] - 0.5)
    results = catglm.ols("y ~ C(a)*flag", data).fit(2, method, inference="naive")
    assert compute_rand_index(results.groups["a"], 2) > 0.98


def test_cluster_noise_creates_no_spurious_groups_under_clustered_errors():
    firm, rand_indices = np.repeat(np.arange(600), 20), []
    for rng in map(np.random.default_rng, range(20)):
        a = rng.integers(12, size=600)[firm]
        y = rng.normal(2 * (a % 2) + rng.normal(size=600)[firm])
        model = catglm.ols("y ~ C(a)", pd.DataFrame({"firm": firm, "a": a, "y": y}))
        fits = model.fit("auto"), model.fit("auto", cov_type="cluster", cov_kwds={"groups": "firm"})
        rand_indices.append([compute_rand_index(results.groups["a"], 2) for results in fits])
    ignoring_clusters, clustered = np.mean(rand_indices, axis=0)
    assert ignoring_clusters < 0.8
    assert clustered > 0.9


@pytest.mark.parametrize(("formula", "family"), [("s + f ~ g", "binomial"), ("s ~ g", "poisson")])
def test_a_table_with_one_row_a_level_is_grouped_but_cannot_be_split(formula, family):
    events = np.array([100, 105, 95, 98, 102, 300, 305, 295, 298, 302])
    table = pd.DataFrame({"g": list("abcdefghij"), "s": events, "f": 1000 - events})
    model = catglm.glm(formula, table, family)
    assert model.fit("auto", inference="naive").groups == {"g": [list("abcde"), list("fghij")]}
    with pytest.raises(catglm.CatglmError, match="Most levels of 'g' have one row"):
        model.fit()


def test_serial_noise_creates_no_spurious_groups_under_hac_errors():
    counts = []
    for rng in map(np.random.default_rng, range(20)):
        y = lfilter([1], [1, -0.7], rng.standard_normal(2000))
        data = pd.DataFrame({"a": np.repeat(rng.integers(8, size=200), 10), "y": y})
        results = catglm.ols("y ~ C(a)", data).fit("auto", cov_type="HAC", cov_kwds={"maxlags": 8})
        counts.append(len(results.groups["a"]))
    assert counts.count(1) >= 16
