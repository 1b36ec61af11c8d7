"""The order of the rows changes no result, and the split stays independent of the response."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import catglm
from tests.frames import METHODS, get_method_name, to_level_sets

FORMULAS = {
    "continuous": "y ~ g + h + x",
    "discrete": "y ~ g + h + poly(k, 2)",
    "factors only": "y ~ g + h",
}
DESIGNS = {
    "rows": ({}, {}),
    "counts": ({"freq_weights": "n"}, {}),
    "clusters": ({}, {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}),
    "two-way": (
        {"freq_weights": "n"},
        {"cov_type": "cluster", "cov_kwds": {"groups": ["firm", "t"]}},
    ),
}


def simulate_balanced_data(seed, row_count=480):
    """Levels and clusters of equal sizes with weak effects, so that every tie-break matters."""
    rng, index = np.random.default_rng(seed), np.arange(row_count)
    data = pd.DataFrame({"g": np.take(list("abcdef"), index % 6), "firm": index // 12})
    data["h"], data["t"] = np.take(list("tuvw"), index // 6 % 4), rng.permutation(index % 48)
    data["x"], data["k"] = rng.normal(size=row_count), rng.permutation(index % 5)
    data["n"] = rng.integers(1, 4, row_count)
    data["y"] = rng.binomial(1, 0.4 + 0.1 * rng.random(6)[index % 6])
    return data


def assert_same_results(results, variant):
    assert variant.groups == results.groups
    assert_allclose([*variant.params, *variant.bse], [*results.params, *results.bse], 1e-5, 1e-8)


@pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("inference", ["carve", "split", "naive"])
@pytest.mark.parametrize("method", METHODS, ids=get_method_name)
def test_row_order_changes_no_result(method, inference, design):
    seed = sum(map(ord, f"{get_method_name(method)}{inference}{design}"))
    data, formula = simulate_balanced_data(seed), list(FORMULAS.values())[seed % 3]
    model_options, options = DESIGNS[design]
    results, variant = (
        catglm.logit(formula, rows, **model_options).fit(
            method=method, inference=inference, **options
        )
        for rows in (data, data.sample(frac=1, random_state=seed))
    )
    assert_same_results(results, variant)
    assert_allclose(variant.predict(data), results.predict(data), rtol=1e-5)


@pytest.mark.parametrize("design", ["rows", "counts", "clusters"])
def test_row_order_changes_neither_stability_nor_stepwise_selection(design):
    data, (model_options, options) = simulate_balanced_data(0), DESIGNS[design]
    results, variant = (
        catglm.ols("y ~ g + h + k", rows, **model_options).fit(**options)
        for rows in (data, data[::-1])
    )
    pd.testing.assert_frame_equal(variant.stability(4)["g"], results.stability(4)["g"])
    assert_same_results(results.step(), variant.step())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g + k | firm + t", {}),
        ("y ~ g + bins(x) + I(k - k.mean())", {}),
        ("y ~ g*h", {}),
        ("y ~ g + h", {"n_groups": "auto", "shrink": True}),
        ("y ~ C(t) + h", {"n_groups": "auto"}),
    ],
)
def test_row_order_changes_no_result_of_other_models(formula, options):
    data = simulate_balanced_data(2)
    rows = data.sample(frac=1, random_state=2)
    assert_same_results(*(catglm.ols(formula, v).fit(**options) for v in (data, rows)))


def test_row_order_does_not_change_the_groups_of_german_credit():
    data = catglm.datasets.german_credit()
    results, variant = (
        catglm.logit("y ~ purpose + job + age", rows).fit()
        for rows in (data, data.sample(frac=1, random_state=1))
    )
    assert_same_results(results, variant)


@pytest.mark.parametrize("design", ["rows", "clusters"])
@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_groups_ignore_labels_names_and_signs_in_shuffled_rows(formula, design):
    data, options = simulate_balanced_data(1), DESIGNS[design][1]
    labels = dict(zip("abcdef", "rpmqon", strict=True))
    changed = data.assign(g=data.g.map(labels), firm=-data.firm, a=7 - 1e3 * data.x, y=1 - data.y)
    results = catglm.logit(formula, data).fit(**options)
    variant = catglm.logit(formula.replace("x", "a"), changed[::-1]).fit(**options)
    expected = [[labels[level] for level in group] for group in results.groups["g"]]
    assert to_level_sets(variant.groups["g"]) == to_level_sets(expected)


def test_split_with_a_fixed_seed_is_hypergeometric_in_the_response():
    """Sorting tied rows by their response alone would make these counts almost constant."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(150):
        data = pd.DataFrame({"g": np.repeat(list("abc"), 40), "y": rng.integers(2, size=120)})
        rows = catglm.ols("y ~ g", data).fit(method="tree", inference="split").selection_rows
        expected = stats.hypergeom(120, data.y.sum(), len(rows))
        scores.append((data.y[rows].sum() - expected.mean()) / expected.std())
    assert abs(np.mean(scores)) < 0.25
    assert 0.8 < np.std(scores) < 1.2
