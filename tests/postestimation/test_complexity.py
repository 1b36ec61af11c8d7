import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

import catglm
from catglm.postestimation.cell_design import build_cell_design
from catglm.postestimation.rank import compute_rank

pytestmark = pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")


@pytest.mark.parametrize(
    "terms",
    [
        "(purpose + job + housing + savings)**2",
        "0 + purpose + job",
        "purpose:job",
        "purpose*age + purpose:job:age + age:duration_months",
        "by_job + job + purpose",
        "job + by_job + purpose + prefix",
    ],
)
def test_denominator_equals_the_onehot_coefficient_count(german, terms):
    data = german.assign(by_job=german.job.str.len(), prefix=german.purpose.str[:1])
    results = catglm.ols(f"y ~ {terms}", data).fit(method="tree")
    expected = results.n_categorical / results.onehot.n_categorical
    assert results.relative_complexity == pytest.approx(expected)
    assert results.onehot.relative_complexity == 1


def test_denominator_equals_the_design_rank(german):
    terms = "(purpose + job + housing + savings)**2"
    results = catglm.logit(f"y ~ {terms}", german).fit(method="tree", inference="naive")
    rank = np.linalg.matrix_rank(model_matrix(terms, german).to_numpy(float))
    assert results.relative_complexity == pytest.approx(results.n_categorical / (rank - 1))


def build_high_cardinality_frame(n_levels):
    rng, rows = np.random.default_rng(0), np.arange(3 * n_levels)
    a, b = rows % n_levels, rng.permutation(rows) % n_levels
    return pd.DataFrame({"a": a, "b": b, "c": a % 3, "y": rng.normal(size=len(rows))})


def test_one_factor_may_exceed_the_coefficient_limit():
    results = catglm.ols("y ~ C(a) + C(c)", build_high_cardinality_frame(12_000)).fit(
        method="tree", inference="naive"
    )
    assert results.relative_complexity == pytest.approx(results.n_categorical / 11_999)


def test_large_kept_factor_counts_in_both_models_and_fixed_effects_in_neither():
    data = build_high_cardinality_frame(1_200).assign(c=lambda rows: rows.b % 5)
    groups = {"c": [[0, 1], [2, 3, 4]]}
    kept = catglm.ols("y ~ C(a) + C(c)", data, keep=["a"]).fit(groups=groups)
    absorbed = catglm.ols("y ~ C(c) | a", data).fit(groups=groups)
    assert kept.relative_complexity == pytest.approx((1_199 + 1) / (1_199 + 4))
    assert absorbed.relative_complexity == pytest.approx(1 / 4)
    assert kept.joint_test["df"] == absorbed.joint_test["df"] == 3


def test_interaction_counts_its_occupied_cells():
    data = build_high_cardinality_frame(12_000)
    results = catglm.ols("y ~ C(a)*C(b)", data).fit(method="tree", inference="naive")
    cell_count = len(data[["a", "b"]].drop_duplicates())
    assert results.relative_complexity == pytest.approx(results.n_categorical / (cell_count - 1))


@pytest.mark.parametrize(
    "terms",
    [
        "C(a) + C(b)",
        "C(a) + C(b) + C(c) + x + additive",
        "C(a) + C(b) + C(c):x + C(region)",
        "C(a)*x + C(b)",
        "C(a)*binary",
    ],
)
def test_rank_of_two_wide_factors_equals_the_design_rank(terms):
    """With 900 rows, the graph of the levels has cycles and several components."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(420, size=(900, 2)), columns=["a", "b"])
    data = data.assign(c=rng.integers(4, size=900), x=rng.normal(size=900), region=data.a // 50)
    data = data.assign(additive=np.sin(data.a) + np.cos(data.b), binary=rng.integers(2, size=900))
    frame = catglm.ols(f"y ~ {terms}", data.assign(y=rng.normal(size=900))).frame
    support = frame.sample.support
    design = build_cell_design(frame.spec.terms, frame.sample, support).design
    expected = np.linalg.matrix_rank(model_matrix(terms, data).to_numpy(float))
    assert compute_rank(design, support) == (expected, True)


def test_rank_of_three_wide_factors_is_flagged_as_a_bound():
    data = build_high_cardinality_frame(3_000)
    data = pd.concat([data] * 3).assign(c=np.random.default_rng(1).permutation(27_000) % 3_000)
    frame = catglm.ols("y ~ C(a) + C(b) + C(c)", data).frame
    support = frame.sample.support
    design = build_cell_design(frame.spec.terms, frame.sample, support).design
    assert compute_rank(design, support) == (9_000 - 2, False)
