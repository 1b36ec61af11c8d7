"""Property tests: invariances of a fit, and constraints that every grouping satisfies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import catglm
from tests.frames import METHODS, get_method_name, to_level_sets

few_examples = settings(
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
parametrize_methods = pytest.mark.parametrize("method", METHODS, ids=get_method_name)
LEVELS = list("abcdef")
SEEDS = st.integers(0, 10**6)
FAMILIES = st.sampled_from(["gaussian", "binomial", "poisson"])
TERMS = st.sampled_from([["g", "h", "x"], ["g", "h", "x", "g:h"], ["g", "h", "x", "g:x"]])


def simulate_data(seed, family, row_count=500):
    """Weak effects with no true groups, so that candidate groupings have similar scores."""
    rng = np.random.default_rng(seed)
    g, h, x = (
        rng.integers(0, 6, row_count),
        rng.integers(0, 3, row_count),
        rng.normal(size=row_count),
    )
    eta = 0.3 * (rng.normal(size=6)[g] + rng.normal(size=3)[h] + x)
    y = {
        "gaussian": rng.normal(eta),
        "binomial": rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": rng.poisson(np.exp(eta)),
    }[family]
    return pd.DataFrame({"y": y, "g": np.take(LEVELS, g), "h": np.take(list("uvw"), h), "x": x})


def fit_model(terms, data, family, method, model_options=None, **options):
    formula = "y ~ " + " + ".join(terms)
    return catglm.glm(formula, data, family, **model_options or {}).fit(method=method, **options)


def assert_same_model(results, variant, level_labels=None):
    """`variant` reparametrises `results`, with g's levels renamed by `level_labels`."""
    level_labels = level_labels or {}
    for name, groups in results.groups.items():
        relabeled = [[level_labels.get(level, level) for level in group] for group in groups]
        assert to_level_sets(variant.groups[name]) == to_level_sets(relabeled)
    assert list(variant.estimation_rows) == list(results.estimation_rows)
    assert_allclose(variant.mu, results.mu, rtol=1e-6, atol=1e-8)


@parametrize_methods
@few_examples
@given(
    SEEDS,
    FAMILIES,
    TERMS,
    st.lists(st.text("xyz&_%é<", min_size=1, max_size=4), min_size=6, max_size=6, unique=True),
    st.permutations(range(6)),
    st.integers(0, 5),
)
def test_fit_is_invariant_to_level_labels_order_and_reference(
    method, seed, family, terms, names, order, reference_index
):
    data, level_labels = simulate_data(seed, family), dict(zip(LEVELS, names, strict=True))
    relabeled = data.assign(g=pd.Categorical(data.g.map(level_labels), [names[i] for i in order]))
    with_reference = [
        term.replace("g", f"C(g, Treatment({names[reference_index]!r}))") for term in terms
    ]
    variant = fit_model(with_reference, relabeled, family, method)
    assert_same_model(fit_model(terms, data, family, method), variant, level_labels)
    assert names[reference_index] in variant.groups["g"][0]


@parametrize_methods
@few_examples
@given(SEEDS, FAMILIES, TERMS.flatmap(st.permutations), st.integers(-9, 9), st.integers(-100, 100))
def test_fit_is_invariant_to_term_order_and_numeric_units(
    method, seed, family, terms, power, shift
):
    data = simulate_data(seed, family)
    rescaled = data.assign(x=(data.x + shift) * 10.0**power)
    variant = fit_model([term[::-1] for term in terms], rescaled, family, method)
    assert_same_model(fit_model(sorted(terms), data, family, method), variant)


@parametrize_methods
@few_examples
@given(
    SEEDS,
    FAMILIES,
    TERMS,
    st.sampled_from([object, "category", "string", "string[pyarrow]"]),
    st.sampled_from([object, "Float64", "double[pyarrow]"]),
    st.sampled_from([np.zeros(500), np.arange(500)[::-1], [f"r{i % 7}" for i in range(500)]]),
)
def test_fit_is_invariant_to_dtypes_index_and_unused_columns(
    method, seed, family, terms, text_dtype, numeric_dtype, index
):
    data = simulate_data(seed, family)
    changed = data.astype(
        {"g": text_dtype, "h": text_dtype, "x": numeric_dtype, "y": numeric_dtype}
    ).set_axis(index)
    changed = changed.assign(unused=np.nan, lists=[[]] * 500).iloc[:, ::-1]
    original = changed.copy()
    results, variant = (
        fit_model(terms, data, family, method),
        fit_model(terms, changed, family, method),
    )
    assert variant.groups == results.groups
    assert_allclose(variant.params, results.params)
    assert_allclose(variant.predict(changed), results.predict(data))
    transformed = variant.transform(changed)
    transformed.iloc[0, -1] = 99
    pd.testing.assert_frame_equal(changed, original)


@settings(few_examples, max_examples=20)
@given(SEEDS, FAMILIES, TERMS, st.sampled_from(["nonrobust", "HC0", "HC1", "HC3", "cluster"]))
def test_frequency_weights_equal_repeated_rows(seed, family, terms, cov_type):
    counts = np.random.default_rng(seed).integers(0, 4, 500)
    data = simulate_data(seed, family).assign(n=counts, firm=np.arange(500) % 25)
    options = {
        "groups": {"g": [list("ace"), list("bdf")], "h": [["u"], ["v", "w"]]},
        "cov_type": cov_type,
        "cov_kwds": {"groups": "firm"} if cov_type == "cluster" else None,
    }
    weighted = fit_model(terms, data, family, None, {"freq_weights": "n"}, **options)
    repeated = fit_model(terms, data.loc[data.index.repeat(counts)], family, None, **options)
    for member in ("params", "bse", "pvalues", "llf", "aic", "bic", "nobs", "df_resid"):
        assert_allclose(getattr(weighted, member), getattr(repeated, member), rtol=1e-6)


@parametrize_methods
@settings(few_examples, max_examples=4)
@given(SEEDS, TERMS)
def test_exposure_equals_log_offset(method, seed, terms):
    data = simulate_data(seed, "poisson").assign(t=np.random.default_rng(seed).uniform(0.5, 2, 500))
    results = fit_model(terms, data, "poisson", method, {"exposure": "t"})
    for variant in (
        fit_model(terms, data, "poisson", method, {"offset": np.log(data.t)}),
        fit_model([*terms, "offset(np.log(t))"], data, "poisson", method),
    ):
        assert variant.groups == results.groups
        assert_allclose([*variant.params, *variant.bse], [*results.params, *results.bse])


@parametrize_methods
@settings(few_examples, max_examples=15)
@given(
    SEEDS,
    FAMILIES,
    TERMS,
    st.integers(2, 4),
    st.none() | st.permutations(LEVELS),
    st.lists(st.sampled_from(LEVELS), max_size=3),
    st.sampled_from([0, 40, 120]),
)
@pytest.mark.filterwarnings("ignore:No two groups")
def test_groups_respect_the_options(
    method, seed, family, terms, n_groups, order, linked_levels, min_size
):
    data, model_options = simulate_data(seed, family), {"ordered": {"g": order} if order else None}
    options = {"n_groups": n_groups, "together": {"g": [linked_levels]}, "min_group_size": min_size}
    groups = fit_model(terms, data, family, method, model_options, **options).groups["g"]
    assert sorted(sum(groups, [])) == LEVELS
    assert len(groups) <= n_groups
    assert any(set(linked_levels) <= set(group) for group in groups)
    assert all(data.g.isin(group).sum() >= min_size for group in groups)
    assert order is None or sum(groups, []) == order


@parametrize_methods
@few_examples
@given(SEEDS, FAMILIES, TERMS, st.sampled_from(["nonrobust", "cluster", "HAC"]))
def test_split_selection_is_independent_of_estimation_responses(
    method, seed, family, terms, cov_type
):
    data = simulate_data(seed, family).assign(firm=np.arange(500) % 25)
    keywords = {"cluster": {"groups": "firm"}, "HAC": {"maxlags": 3}}.get(cov_type)
    options = {"cov_type": cov_type, "cov_kwds": keywords, "seed": seed, "inference": "split"}
    results = fit_model(terms, data, family, method, **options)
    is_estimation_row = data.index.isin(results.estimation_rows)
    changed = data.assign(y=data.y.mask(is_estimation_row, simulate_data(seed + 1, family).y))
    variant = fit_model(terms, changed, family, method, **options)
    assert variant.groups == results.groups
    assert variant.step().formula == results.step().formula
    assert variant.deviance != results.deviance
