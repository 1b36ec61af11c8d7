from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import catglm

families, links = sm.families, sm.families.links


def to_partition(groups):
    return set(map(frozenset, groups))


def fit_tree_groups(data, family="gaussian", criterion="deviance", fit=None, **options):
    model = catglm.glm("y ~ C(g)", data, family, **options)
    results = model.fit(method=catglm.Tree(criterion), inference="naive", **(fit or {}))
    return to_partition(results.groups["g"])


def build_data_from_means(means, sizes=4):
    g = np.repeat(np.arange(len(means)), sizes)
    return pd.DataFrame({"g": g, "y": np.array(means)[g] + np.resize([-0.01, 0.01], len(g))})


@pytest.mark.parametrize("criterion", ["sse", "gini", "entropy", "deviance"])
def test_first_split_equals_the_first_row_of_split_table(german, criterion):
    best = catglm.split_table(german.y, german.purpose, criterion).iloc[0]
    actual = fit_tree_groups(german.assign(g=german.purpose), "binomial", criterion)
    assert actual == to_partition([best.left, best.right])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "family",
    [families.Gaussian(), families.Poisson(), families.Gamma(links.Log()), families.Binomial()],
    ids=lambda family: type(family).__name__,
)
def test_with_offsets_and_weights_the_split_has_the_least_deviance(family, seed):
    rng, g = np.random.default_rng(seed), np.arange(400) % 5
    offset = rng.normal(size=5)[g] + rng.normal(0, 0.3, 400)
    mean = family.link.inverse(offset + rng.normal(0, 0.5, 5)[g])
    y = {
        families.Gaussian: lambda: rng.normal(mean),
        families.Poisson: lambda: rng.poisson(mean),
        families.Gamma: lambda: rng.gamma(2, mean / 2),
        families.Binomial: lambda: rng.binomial(1, mean),
    }[type(family)]()
    data = pd.DataFrame({"y": y, "g": g, "o": offset, "w": rng.integers(1, 4, 400) * (1 + g)})

    def compute_deviance(left):
        exog = sm.add_constant(np.isin(g, left) * 1.0)
        return sm.GLM(y, exog, family, offset=offset, var_weights=data.w).fit().deviance

    best = min((s for size in (1, 2) for s in combinations(range(5), size)), key=compute_deviance)
    assert frozenset(best) in fit_tree_groups(data, family, offset="o", var_weights="w")


@pytest.mark.parametrize("criterion", ["deviance", "sse"])
def test_rates_are_split_rather_than_counts(criterion):
    data = pd.DataFrame({"g": range(4), "y": [10, 1000, 30, 3000], "t": [10, 1000, 10, 1000]})
    assert fit_tree_groups(data, "poisson", criterion, exposure="t") == to_partition(
        [[0, 1], [2, 3]]
    )


def test_the_group_that_gains_most_is_split_again():
    data = build_data_from_means([0, 100, 1, 110, 0])
    assert fit_tree_groups(data, fit={"n_groups": 3}) == to_partition([[0, 2, 4], [1], [3]])
    assert fit_tree_groups(data, fit={"n_groups": 9}) == to_partition([[0, 4], [2], [1], [3]])


def test_ordinal_groups_are_runs():
    data = build_data_from_means([0, 9, 0, 1, 1], [4, 4, 4, 8, 4])
    assert fit_tree_groups(data, ordered=["g"]) == to_partition([[0, 1], [2, 3, 4]])
    actual = fit_tree_groups(data, ordered=["g"], fit={"n_groups": 3})
    assert actual == to_partition([[0], [1], [2, 3, 4]])


def test_min_group_size_can_require_a_split_that_is_not_a_cut():
    data = build_data_from_means([0, 5, 6], [4, 10, 6])
    assert fit_tree_groups(data, fit={"min_group_size": 10}) == to_partition([[0, 2], [1]])


def test_tied_levels_stay_together():
    actual = fit_tree_groups(
        build_data_from_means([0, 9, 1, 10]), fit={"together": {"g": [[0, 1]]}}
    )
    assert any({0, 1} <= group for group in actual) and len(actual) == 2


def test_thousands_of_levels():
    means = np.arange(5_000) % 3 * 5.0
    actual = fit_tree_groups(build_data_from_means(means), fit={"n_groups": 3})
    assert actual == to_partition(range(start, 5_000, 3) for start in range(3))


def test_invalid_criteria_are_rejected():
    with pytest.raises(catglm.CatglmError, match="'gini'"):
        catglm.Tree("mse")
    with pytest.raises(catglm.CatglmError, match="binary response"):
        fit_tree_groups(build_data_from_means([0, 1, 2]), criterion="gini")
