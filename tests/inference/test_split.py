import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from catglm.covariance.model_based import ModelBasedCovariance
from catglm.estimation.row_order import RowOrder
from catglm.inference.splitting import split_rows
from tests.frames import make_grouped_frame

DATA = make_grouped_frame().assign(firm=np.arange(400) // 10, year=np.arange(400) % 10)


def fit_model(data=DATA, formula="y ~ g + x", inference="split", **options):
    return catglm.ols(formula, data).fit(method="fuse", inference=inference, **options)


def fit_clustered(groups, **options):
    return fit_model(cov_type="cluster", cov_kwds={"groups": groups}, **options)


def get_partition_values(results, column, data=DATA):
    return [
        set(data[column].iloc[rows]) for rows in (results.selection_rows, results.estimation_rows)
    ]


def test_halves_partition_the_complete_rows_and_balance_each_level():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 7))
    results = fit_model(data)
    assert sorted([*results.selection_rows, *results.estimation_rows]) == list(range(7, 400))
    difference = (
        data.g[results.selection_rows].value_counts()
        - data.g[results.estimation_rows].value_counts()
    )
    assert difference.abs().max() <= 1


def test_estimates_come_from_the_estimation_rows_alone():
    results = fit_model()
    expected = smf.ols("y ~ g + x", results.transform(DATA).iloc[results.estimation_rows]).fit()
    assert_allclose([*results.params, *results.bse], [*expected.params, *expected.bse])


def test_seed_determines_the_partition():
    assert list(fit_model(seed=1).selection_rows) == list(fit_model(seed=1).selection_rows)
    assert list(fit_model(seed=1).selection_rows) != list(fit_model(seed=2).selection_rows)


def test_naive_uses_every_row_twice():
    results = fit_model(inference="naive")
    assert list(results.selection_rows) == list(results.estimation_rows) == list(range(400))


@pytest.mark.parametrize("seed", range(5))
def test_rare_levels_are_in_the_selection_rows(seed):
    data = DATA.copy()
    data.loc[0, "g"], data.loc[1:2, "h"] = "single", "pair"
    results = fit_model(data, "y ~ g + h + x", seed=seed)
    assert 0 in results.selection_rows
    assert len({1, 2} & set(results.selection_rows)) == 1


def test_clusters_are_not_divided():
    selection_values, estimation_values = get_partition_values(fit_clustered("firm"), "firm")
    assert not selection_values & estimation_values
    assert len(selection_values) == len(estimation_values) == 20


def test_crossed_clusters_are_split_in_both_dimensions():
    results = fit_clustered(["firm", "year"])
    for column in ("firm", "year"):
        selection_values, estimation_values = get_partition_values(results, column)
        assert not selection_values & estimation_values
    assert len(results.selection_rows) == len(results.estimation_rows) == 100


def test_nested_clusters_are_split_by_the_outer_one():
    data = DATA.assign(region=DATA.firm // 2)
    results = fit_clustered(["firm", "region"], data=data)
    selection_values, estimation_values = get_partition_values(results, "region", data)
    assert not selection_values & estimation_values
    assert len(results.selection_rows) + len(results.estimation_rows) == 400


def test_level_absent_from_the_selection_rows_joins_the_largest_group():
    firm = DATA.firm[fit_clustered("firm").estimation_rows[0]]
    in_largest = []
    for seed in range(6):
        data = DATA.assign(g=DATA.g.mask(DATA.firm == firm, "late"))
        results = fit_clustered("firm", data=data, seed=seed)
        if "late" not in get_partition_values(results, "g", data)[0]:
            largest = max(results.groups["g"], key=lambda g: data.g[data.g != "late"].isin(g).sum())
            in_largest.append("late" in largest)
    assert in_largest and all(in_largest)


def test_time_series_are_split_in_blocks_with_a_gap():
    results = fit_model(cov_type="HAC", cov_kwds={"maxlags": 4})
    assert list(results.selection_rows) == list(range(198))
    assert list(results.estimation_rows) == list(range(202, 400))


def test_frequency_weights_are_divided_like_repeated_rows():
    frame = catglm.ols("y ~ g", DATA.assign(n=100), freq_weights="n").frame
    partition = split_rows(RowOrder(frame, ModelBasedCovariance("nonrobust")), [0], seed=0)
    assert (partition.selection.counts + partition.estimation.counts == 100).all()
    assert partition.selection.counts.mean() == pytest.approx(50, abs=1)
    assert partition.selection.counts.std() == pytest.approx(5, abs=0.7)


@pytest.mark.parametrize(
    ("groups", "message"),
    [("g", r"within one cluster.*keep=\['g'\]"), (pd.Series(DATA.index % 3), "3 clusters")],
)
def test_no_valid_split_of_clusters(groups, message):
    with pytest.raises(catglm.CatglmError, match=f"{message}.*inference='naive'"):
        fit_clustered(groups)


def test_a_kept_factor_may_be_the_cluster():
    model = catglm.ols("y ~ g + C(firm)", DATA, keep=["firm"])
    results = model.fit(inference="split", cov_type="cluster", cov_kwds={"groups": "firm"})
    assert results.params.notna().sum() == 21


def test_a_rare_outcome_cannot_be_split():
    data = DATA.assign(event=(DATA.index == 3).astype(int))
    with pytest.raises(catglm.CatglmError, match="'event' does not vary.*inference='naive'"):
        catglm.logit("event ~ g", data).fit(inference="split")
