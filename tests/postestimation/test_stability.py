import numpy as np
import pandas as pd
import pytest

import catglm
from catglm.postestimation import stability

METHODS = [catglm.Grasp(restarts=3), catglm.Binarize(restarts=3), catglm.Fuse(), catglm.Tree()]


def simulate_groups(n_rows=240):
    g = np.resize(list("abcd"), n_rows)
    y = 4.0 * np.isin(g, ["c", "d"]) + np.random.default_rng(0).normal(size=n_rows)
    return pd.DataFrame({"g": g, "y": y, "row": np.arange(n_rows), "firm": np.arange(n_rows) // 8})


@pytest.fixture
def record_resamples(monkeypatch):
    """Records the samples passed to the search, with their units; `row` is their one numeric."""
    calls, learn_groupings = [], stability.learn_groupings

    def record_call(spec, plan, sample, seed, workers, clusters):
        calls.append((sample, clusters))
        return learn_groupings(spec, plan, sample, seed, workers, clusters)

    def run_bootstrap(fit=None, **options):
        model = catglm.ols("y ~ g + row", simulate_groups().assign(count=5), **options)
        results = model.fit(method="tree", **(fit or {}))
        results.stability(5)
        return results, [(s.x.numerics[0][0].astype(int), s, units) for s, units in calls]

    monkeypatch.setattr(stability, "learn_groupings", record_call)
    return run_bootstrap


@pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
def test_well_separated_groups_are_stable(method):
    (comembership,) = catglm.ols("y ~ g", simulate_groups()).fit(2, method).stability(5).values()
    assert comembership.index.tolist() == comembership.columns.tolist() == list("abcd")
    assert (comembership.to_numpy() == np.kron(np.eye(2), np.ones((2, 2)))).all()


def test_equidistant_level_joins_each_neighbor_equally_often():
    data = simulate_groups(300).assign(g=np.resize(list("abc"), 300))
    noise = np.random.default_rng(1).normal(size=(100, 3))
    data["y"] = (noise - noise.mean(axis=0) + [0, 1, 2]).ravel()
    comembership = catglm.ols("y ~ g", data).fit(2, "tree", inference="naive").stability(200)["g"]
    assert 0.38 < comembership.loc["a", "b"] < 0.62 and comembership.loc["a", "c"] == 0
    assert comembership.loc["a", "b"] + comembership.loc["b", "c"] == pytest.approx(1)


def test_level_absent_from_a_resample_is_not_counted_with_the_largest_group():
    data = simulate_groups().query("g != 'd'").reset_index(drop=True)
    data.loc[0, ["g", "y"]] = "rare", 4.0
    comembership = catglm.ols("y ~ g", data).fit(2, "tree", inference="naive").stability(30)["g"]
    assert comembership.loc["rare"].tolist() == [0, 0, 1, 1]


def test_only_selection_rows_are_drawn_and_copies_share_a_unit(record_resamples):
    results, draws = record_resamples()
    for rows, _, units in draws:
        assert len(rows) == len(results.selection_rows) < 240
        assert set(rows) < set(results.selection_rows)
        assert len(set(zip(rows, units, strict=True))) == len(set(rows))


def test_clusters_are_drawn_whole(record_resamples):
    results, draws = record_resamples({"cov_type": "cluster", "cov_kwds": {"groups": "firm"}})
    for rows, _, _ in draws:
        copies = np.bincount(rows, minlength=240).reshape(-1, 8)
        assert (copies == copies[:, :1]).all() and copies.max() > 1
        assert len(rows) == len(results.selection_rows) < 240


def test_hac_draws_blocks(record_resamples):
    fit = {"cov_type": "HAC", "cov_kwds": {"maxlags": 9}, "inference": "naive"}
    for rows, _, _ in record_resamples(fit)[1]:
        assert (np.diff(rows.reshape(-1, 10)) % 240 == 1).all() and len(set(rows)) < 240


def test_frequency_weights_are_drawn_as_observations(record_resamples):
    for _, sample, _ in record_resamples({"inference": "naive"}, freq_weights="count")[1]:
        assert sample.counts.sum() == 1200 and 3 < sample.counts.var() < 7


def test_seed_determines_the_resamples(german):
    results = catglm.logit("y ~ purpose", german).fit(method="tree")
    first, repeated, other = (results.stability(10, seed=seed)["purpose"] for seed in (1, 1, 2))
    assert first.equals(repeated) and not first.equals(other)


def test_resamples_without_events_are_excluded_with_a_warning():
    data = simulate_groups(40).assign(y=lambda frame: 1.0 * (frame.row == 0))
    results = catglm.ols("y ~ g", data).fit(2, "tree", inference="naive")
    with pytest.warns(catglm.CatglmWarning, match="of 20 resamples could not be grouped"):
        assert results.stability(20)["g"].loc["a", "b"] == 0


@pytest.mark.parametrize(
    ("n_groups", "n_boot", "message"),
    [(None, 10, "learned no groups"), (2, 0, "n_boot"), (2, 10**9, "limit")],
)
def test_invalid_arguments_raise(n_groups, n_boot, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.ols("y ~ g", simulate_groups()).fit(n_groups, "tree").stability(n_boot)
