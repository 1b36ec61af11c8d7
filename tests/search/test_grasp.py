import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import catglm
from catglm.engine.restrict import UnrestrictedFit
from catglm.search import sweep
from catglm.search.heldout import Fold
from catglm.search.problem import Problem
from tests.search import literal
from tests.search.literal import simulate_logit, to_sets

TRUE_GROUPS = {"f": [["a", "c"], ["b", "d", "e"]], "g": [["p", "q"], ["r", "s"]]}


def fit_groups(data, formula="y ~ f + g", ordered=None, **options):
    return to_sets(
        catglm.logit(formula, data, ordered=ordered).fit(inference="naive", **options).groups
    )


@pytest.mark.parametrize("seed", range(3))
def test_selects_the_groups_of_the_literal_algorithm(seed):
    data = simulate_logit(seed, TRUE_GROUPS)
    assert fit_groups(data) == to_sets(literal.run_grasp(data)) == to_sets(TRUE_GROUPS)


def test_three_groups_and_an_ordinal_factor_agree_with_the_literal_algorithm():
    expected = {"f": [["a", "d"], ["b"], ["c", "e"]], "g": [["p"], ["q", "r"], ["s"]]}
    data = simulate_logit(0, expected)
    actual = fit_groups(data, ordered={"g": list("pqrs")}, n_groups=3)
    assert (
        actual == to_sets(literal.run_grasp(data, 3, ["g"], restarts=2, top=1)) == to_sets(expected)
    )


def test_an_ordinal_factor_is_cut_into_runs_even_where_its_effects_alternate():
    actual = fit_groups(simulate_logit(0, TRUE_GROUPS), ordered={"f": list("abcde")})["f"]
    assert all("".join(sorted(group)) in "abcde" for group in actual)


def compute_negative_brier(y, predicted):
    return -np.mean((y - predicted) ** 2)


@pytest.mark.parametrize("name", ["Grasp", "Binarize"])
@pytest.mark.parametrize(
    "settings",
    [
        {"score": "accuracy"},
        {"score": "rmse"},
        {"score": compute_negative_brier},
        {"folds": 3},
        {"holdout": 0.4},
    ],
)
def test_every_score_and_kind_of_held_out_rows_finds_clear_groups(name, settings):
    data = simulate_logit(1, TRUE_GROUPS, n=8000, effects=[2.5, 2.5])
    data["x"] = np.random.default_rng(0).standard_normal(len(data))
    data["y"] = np.where(data["x"] > 1, 1, np.where(data["x"] < -1, 0, data["y"]))
    method = getattr(catglm, name)(restarts=20, **settings)
    assert fit_groups(data, "y ~ f*g + f*x", method=method) == to_sets(TRUE_GROUPS)


def test_many_groups_of_many_levels_are_found_from_a_shortlist():
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=30_000)
    data = pd.DataFrame({"f": level, "y": rng.normal(3.0 * (level % 5))})
    model = catglm.ols("y ~ C(f)", data)
    expected = {"f": [list(range(g, 300, 5)) for g in range(5)]}
    assert to_sets(model.fit(5, "grasp").groups) == to_sets(expected)


def test_proximity_is_the_fraction_of_restarts():
    model = catglm.logit("y ~ f + g", simulate_logit(0, TRUE_GROUPS))
    greedy = model.fit(method=catglm.Grasp(restarts=5, top=1)).proximity("f")
    assert greedy.loc["a"].to_dict() == {"a": 1, "b": 0, "c": 1, "d": 0, "e": 0}
    # Drawing among all five cuts, the extreme levels share a group only if f is dropped.
    uniform = model.fit(method=catglm.Grasp(restarts=1000, top=1.0, score="rmse")).proximity("f")
    assert uniform.min(axis=None) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    "settings", [{"restarts": 0}, {"top": 1.5}, {"score": "auc"}, {"holdout": 1.0}, {"folds": 1}]
)
def test_invalid_settings_are_named_in_the_error(settings):
    with pytest.raises(catglm.CatglmError, match=next(iter(settings))):
        catglm.Grasp(**settings)


def simulate_many_factors(factor_count):
    """Factors of 3 to 7 levels whose odd levels have an effect; `copy` duplicates `f0`."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({f"f{j}": rng.integers(3 + j % 5, size=3000) for j in range(factor_count)})
    data["y"] = rng.normal((data % 2).sum(axis=1))
    return data.assign(copy=data["f0"])


@pytest.mark.parametrize("folds", [None, 3])
def test_batched_scoring_finds_the_groups_and_keeps_one_of_two_duplicates(folds):
    data = simulate_many_factors(24)
    model = catglm.ols("y ~ " + " + ".join(f"C({f})" for f in data.columns.drop("y")), data)
    actual = to_sets(model.fit(method=catglm.Grasp(5, folds=folds), inference="naive").groups)
    expected = to_sets({f: [range(g, data[f].max() + 1, 2) for g in (0, 1)] for f in actual})
    assert {f for f in actual if actual[f] != expected[f]} in ({"f0"}, {"copy"}, set())


def test_batched_costs_equal_the_squared_error_increases_of_refits(monkeypatch):
    monkeypatch.setattr(sweep, "_REFRESH_FRACTION", 1.0)
    data = simulate_many_factors(6).drop(columns="copy")
    data["f1"] = np.where(data.index % 2, data["f1"], data["f0"])
    names = list(data.columns.drop("y"))
    frame = catglm.ols("y ~ " + " + ".join(f"C({f})" for f in names), data).frame
    layout = Problem(frame.sample, frame.spec.terms, {}).build_layout()
    fit = UnrestrictedFit.from_layout(layout, frame.sample, np.zeros(layout.size))
    candidates = {
        f: np.arange(k) % np.array([[1], [2], [3]]) for f, k in enumerate(layout.n_levels)
    }
    state = sweep.Sweep(sweep.SweepPlan(Fold(fit, frame.sample, "deviance"), candidates))

    def compute_error(rows):
        return smf.ols("y ~ " + " + ".join(f"C({f})" for f in names), rows).fit().ssr

    for index, modulus in ((0, 1), (4, 2), (5, 3)):
        state.apply_grouping(index, tuple(candidates[index][modulus - 1].tolist()))
        data[names[index]] %= modulus
    errors = np.array([compute_error(data.assign(f1=data["f1"] % m)) for m in (1, 2, 3)])
    costs, losses = state.score_candidates()[:, 3:6]
    assert costs == pytest.approx(errors - compute_error(data))
    assert losses == pytest.approx(errors)
