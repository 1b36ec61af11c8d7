import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import catglm
from catglm.datasets import SIMULATED_GROUPS, simulate_interactions
from catglm.sklearn import LevelGrouper


@pytest.fixture
def simulated():
    """Levels a and b have mean 0, c and d have 3, and e and f have 6."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"job type": rng.choice(list("abcdef"), 600), "y": rng.normal(size=600)})
    effect = X["job type"].map(dict(zip("abcdef", [0, 0, 3, 3, 6, 6], strict=True)))
    return X, effect + X["y"] + rng.normal(size=600)


@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
def test_estimator_checks():
    estimator_checks.check_estimator(LevelGrouper())


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
    ],
)
def test_checks_of_names_and_output(check):
    getattr(estimator_checks, check)("LevelGrouper", LevelGrouper())


def test_sklearn_is_imported_lazily():
    code = (
        "import sys, catglm; assert not {'sklearn', 'matplotlib'} & set(sys.modules); "
        "catglm.sklearn.LevelGrouper(); assert not hasattr(catglm, 'sklean')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_dummies_names_and_index(simulated):
    X, y = simulated
    X.index = X.index[::-1]
    grouper = LevelGrouper("auto").set_output(transform="pandas")
    output = grouper.fit_transform(X, y)
    assert grouper.groups_ == {"job type": [["a", "b"], ["c", "d"], ["e", "f"]]}
    expected = {
        "job type_c + d": X["job type"].isin(["c", "d"]),
        "job type_e + f": X["job type"].isin(["e", "f"]),
        "y": X["y"],
    }
    pd.testing.assert_frame_equal(
        output, pd.DataFrame(expected).astype(float), check_column_type=False
    )


@pytest.mark.parametrize("convert", [np.asarray, pl.from_pandas, lambda X: X.to_numpy().tolist()])
def test_other_containers(simulated, convert):
    X, y = simulated
    output = LevelGrouper(3, encode="ordinal").fit_transform(convert(X), y)
    np.testing.assert_array_equal(output[:, 0], X["job type"].map("abcdef".index) // 2)
    np.testing.assert_array_equal(output[:, 1], X["y"])


@pytest.mark.parametrize("features", ["auto", [0], ["x0"]])
def test_integer_codes(simulated, features):
    X, y = simulated
    encoded = np.column_stack([X["job type"].map("abcdef".index), X["y"]])
    grouper = LevelGrouper(3, categorical_features=features).fit(encoded, y)
    assert grouper.groups_ == {"x0": [[0, 1], [2, 3], [4, 5]]}
    assert list(grouper.get_feature_names_out(["job", "z"])) == ["job_2 + 3", "job_4 + 5", "z"]


def test_unseen_and_missing_levels(simulated):
    X, y = simulated
    new_data = pd.DataFrame({"job type": ["z", None, "a"], "y": 0.0})
    grouper = LevelGrouper(3, encode="ordinal").fit(X, y)
    largest = (X["job type"].map("abcdef".index) // 2).mode()[0]
    np.testing.assert_array_equal(grouper.transform(new_data)[:, 0], [largest, np.nan, 0])
    grouper.set_params(unseen="nan", encode="onehot")
    np.testing.assert_array_equal(grouper.transform(new_data)[:, 1], [np.nan, np.nan, 0])
    with pytest.raises(catglm.CatglmError, match="'job type'.*'z'"):
        grouper.set_params(unseen="raise").transform(new_data)


def test_a_dropped_factor_leaves_a_column_of_zeros(simulated):
    X, y = simulated
    assert LevelGrouper(1).fit_transform(X[["job type"]], y).tolist() == [[0.0]] * len(X)


def test_interactions_detect_a_cancelled_marginal_effect():
    data = simulate_interactions(interaction=-4.0)
    labels = data.pop("y").map({0: "no", 1: "yes"})
    grouper = LevelGrouper(method=catglm.Binarize(restarts=10), interactions=True)
    assert grouper.fit(data, labels).groups_ == SIMULATED_GROUPS


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_cross_validated_pipeline(german, convert):
    y = german.pop("y")
    pipeline = make_pipeline(LevelGrouper("auto"), StandardScaler(), LogisticRegression())
    scores = cross_val_score(pipeline, convert(german), y, cv=3, scoring="roc_auc")
    assert scores.mean() > 0.72


def test_grid_search_selects_the_true_group_count(simulated):
    X, y = simulated
    pipeline = make_pipeline(LevelGrouper(), LogisticRegression())
    search = GridSearchCV(pipeline, {"levelgrouper__n_groups": [1, 3]}, cv=2).fit(X, y > 3)
    assert search.best_params_ == {"levelgrouper__n_groups": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical_features": ["job typ"]}, "Did you mean 'job type'"),
        ({"categorical_features": [7]}, "not the name or index"),
        ({"categorical_features": ["y"]}, "'job type' must hold numbers"),
        ({"encode": "dummies"}, "encode="),
    ],
)
def test_invalid_options_are_rejected(simulated, options, message):
    with pytest.raises(catglm.CatglmError, match=message):
        LevelGrouper(**options).fit(*simulated)


def test_integer_amounts_pass_through(german):
    X = german.select_dtypes("number").drop(columns="y")
    output = LevelGrouper().set_output(transform="pandas").fit_transform(X, german.y)
    amounts = [name for name in X if X[name].nunique() > 10]
    assert len(amounts) == 3
    np.testing.assert_array_equal(output[amounts], X[amounts])


@pytest.mark.parametrize("dtype", [int, float, "Int64"])
def test_amounts_from_zero_pass_through_beside_codes(dtype):
    rng = np.random.default_rng(0)
    limits = {"code": 8, "experience": 40, "children": 6, "cents": 10**6}
    X = pd.DataFrame({name: rng.integers(limit, size=2000) for name, limit in limits.items()})
    y = X.code % 2 + np.sqrt(X.experience) / 3 - 0.2 * X.children + rng.normal(size=2000)
    assert LevelGrouper().fit(X.astype(dtype), y).groups_ == {"code": [[0, 2, 4, 6], [1, 3, 5, 7]]}


@pytest.mark.parametrize("labels", [[0, 1, 2], [2.0, 0.0, 1.0], [10, 30, 20], ["u", "v", "w"]])
def test_groups_do_not_depend_on_class_labels(labels):
    """With the labels 0, 1 and 2, every level has the same mean."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"g": rng.choice(list("abcdef"), 900)})
    is_middle = rng.random(900) < np.where(X.g.isin(["a", "d", "e"]), 0.7, 0.1)
    y = np.array(labels)[np.where(is_middle, 1, 2 * rng.integers(2, size=900))]
    assert LevelGrouper().fit(X, y).groups_ == {"g": [["a", "d", "e"], ["b", "c", "f"]]}
