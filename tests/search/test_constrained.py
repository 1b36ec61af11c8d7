"""monotone, adjacent and apart, against brute force and scipy."""

import numpy as np
import pandas as pd
import pytest
from constraints import draw_constraints, measure_grid, reaches_optimum, satisfies_options
from scipy import optimize

import catglm

METHODS = {
    "grasp": catglm.Grasp(restarts=2),
    "accuracy": catglm.Grasp(restarts=2, score="rmse"),
    "binarize": catglm.Binarize(restarts=2),
    "fuse": catglm.Fuse(),
    "tree": catglm.Tree(),
}
INFERENCES = [{"inference": name} for name in ("carve", "split", "naive")] + [{"shrink": True}]
PATH = [(level, level + 1) for level in range(5)]


def make_frame(effects, seed=0, row_count=400, zipf_exponent=0.0):
    rng, count = np.random.default_rng(seed), len(effects)
    probabilities = np.arange(1.0, count + 1) ** -zipf_exponent
    levels = np.append(
        range(count), rng.choice(count, row_count, p=probabilities / probabilities.sum())
    )
    data = pd.DataFrame({"f": levels, "g": rng.choice(["a", "b"], len(levels))})
    data["z"] = rng.normal(size=len(data))
    return data.assign(y=rng.normal(np.asarray(effects)[levels] + data.z))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(8))
def test_no_method_breaks_a_constraint(method, seed):
    rng = np.random.default_rng([seed, list(METHODS).index(method)])
    count, kind = rng.choice([6, 14, 80]), rng.choice(["adjacent", "apart", "adjacent and apart"])
    data = make_frame(rng.normal(size=count), seed, zipf_exponent=rng.choice([0, 1.5]))
    options = draw_constraints(kind, count, rng) | INFERENCES[seed % 4]
    if kind == "adjacent":
        options |= {"together": {"f": [[1, count - 1]]}}
    n_groups = "auto" if method == "fuse" and seed > 3 else 4
    model = catglm.ols(f"y ~ C(f) {'*' if seed % 3 == 0 else '+'} g + z", data)
    results = model.fit(n_groups, METHODS[method], min_group_size=int(rng.integers(2)), **options)
    for groups in (results.groups["f"], results.step().groups["f"]):
        assert satisfies_options(groups, options)
        assert n_groups == "auto" or len(groups) <= n_groups


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_monotone_holds_in_the_predictions(method, seed):
    data = make_frame(np.sin(np.arange(20) / 2) / 3, seed)
    direction = ["increasing", "decreasing", "auto"][(seed + len(method)) % 3]
    model = catglm.ols(f"y ~ bins(f) {'*' if len(method) % 2 else '+'} g + z", data)
    results = model.fit(4, METHODS[method], monotone={"f": direction}, **INFERENCES[seed])
    for fit in (results, results.step()):
        grid = pd.DataFrame({"f": np.tile(range(20), 2), "g": np.repeat(["a", "b"], 20), "z": 0.0})
        steps = np.diff(fit.predict(grid).to_numpy().reshape(2, 20))
        is_allowed = {"increasing": steps.min() > -1e-12, "decreasing": steps.max() < 1e-12}
        assert is_allowed.get(direction, any(is_allowed.values()))


def test_monotone_onehot_fit_is_the_restricted_maximum_likelihood():
    data = make_frame([0, 0.4, 0.1, 0.6, 0.3, 0.9])
    data["y"] = np.random.default_rng(1).poisson(np.exp(data.y / 2))
    model = catglm.poisson("y ~ C(f) + z", data, ordered=["f"])
    results = model.fit(None, monotone={"f": "increasing"})
    matrix = np.column_stack([data.f.to_numpy()[:, None] >= np.arange(6), data.z])

    def compute_loss(coef):
        mean = np.exp(matrix @ coef)
        return mean.sum() - data.y @ matrix @ coef, (mean - data.y) @ matrix

    bounds = [(None, None), *[(0, None)] * 5, (None, None)]
    expected = optimize.minimize(compute_loss, np.zeros(7), jac=True, bounds=bounds, tol=1e-14).x
    assert (expected == 0).any()
    np.testing.assert_allclose(results.predict(data), np.exp(matrix @ expected), rtol=1e-5)
    assert (np.diff(results.params.iloc[1:6], prepend=0) >= 0).all()
    np.testing.assert_allclose(results.bse, model.fit(None).bse)


@pytest.mark.parametrize("kind", ["monotone", "adjacent", "apart", "adjacent and apart"])
def test_fuse_reaches_the_brute_force_optimum(kind):
    assert sum(reaches_optimum(kind, 8, seed) for seed in range(10)) >= 9


def test_true_regions_are_recovered():
    assert measure_grid("gaussian", 20, "naive", 0)["rand"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"apart": {"f": [[0, 2, 4]]}}, r"keeps \(0, 2\), \(0, 4\), \(2, 4\) apart"),
        (
            {"apart": {"f": [[0, 2]]}, "together": {"f": [[0, 2]]}},
            "together= joins the levels 0, 2",
        ),
        ({"apart": {"f": [[0, 2]]}, "groups": {"f": [range(3), range(3, 6)]}}, "levels 0, 2"),
        ({"adjacent": {"f": PATH}, "groups": {"f": [[0, 5], range(1, 5)]}}, "levels 0, 5"),
        ({"adjacent": {"f": PATH[:3]}}, "too few groups for the levels 0, 4, 5"),
        ({"adjacent": {"f": PATH[:4]}, "min_group_size": 150}, "rows of the levels 5 "),
        ({"adjacent": {"f": PATH[:4]}, "together": {"f": [[0, 5]]}}, "ties the levels 0, 5"),
        ({"adjacent": {"f": [("x", "y")]}}, "levels in the rows used"),
        ({"adjacent": {"f": [(0, 1, 2)]}}, "pairs of levels"),
        ({"apart": {"f": [[1, 1]]}}, "level 1 twice"),
        ({"monotone": {"f": "increasing"}}, "has no order"),
    ],
)
def test_conflicts_name_the_levels(options, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.ols("y ~ C(f)", make_frame(np.zeros(6))).fit(2, **options)


def test_a_misspelt_neighbour_gives_a_warning():
    with pytest.warns(catglm.CatglmWarning, match="lacks 5, which stay alone, and names 'five'"):
        catglm.ols("y ~ C(f)", make_frame(np.zeros(6))).fit(
            adjacent={"f": [*PATH[:4], (4, "five")]}
        )


def test_unseen_levels_join_a_group_that_the_constraints_allow(tmp_path):
    data = make_frame([0, 0, 0, 0, 3, 3])
    options = {"adjacent": {"f": [*PATH, (5, 6), (6, 7), (0, 8)]}, "apart": {"f": [[1, 8]]}}
    catglm.ols("y ~ C(f)", data).fit(2, **options).save(tmp_path / "model.json")
    results = catglm.load(tmp_path / "model.json")
    predicted = results.predict(pd.DataFrame({"f": [5, 6, 7, 0, 99]}), unseen="largest").tolist()
    assert predicted[0] == predicted[1] == predicted[2] != predicted[3] == predicted[4]
    with pytest.raises(catglm.CatglmError, match="unseen levels 8"):
        results.predict(pd.DataFrame({"f": [8]}), unseen="largest")


def test_transformers_take_constraints():
    from catglm.sklearn import LevelGrouper

    data, options = make_frame([0, 2, 0, 2, 0, 2]), {"adjacent": {"f": PATH}}
    assert satisfies_options(
        catglm.FormulaTransformer("y ~ C(f)", **options).fit(data).groups_["f"], options
    )
    assert satisfies_options(LevelGrouper(**options).fit(data[["f"]], data.y).groups_["f"], options)
