import json
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import catglm
from catglm.search.submodels import Submodels

ORACLES = Path(__file__).parents[1] / "oracles"
R_RESULTS = json.loads((ORACLES / "step.json").read_text())
DATA = pd.read_csv(ORACLES / "step_data.csv")
families, links = sm.families, sm.families.links
MODELS = {
    "logit": ("binary", families.Binomial()),
    "probit": ("binary", families.Binomial(links.Probit())),
    "poisson": ("events", families.Poisson()),
    "gaussian": ("normal", families.Gaussian()),
    "gamma": ("positive", "gamma"),
    "gamma_log": ("positive", families.Gamma(links.Log())),
}
WEIGHTS = {"none": {}, "var": {"var_weights": "precision"}, "freq": {"freq_weights": "count"}}
FORMULA = "normal ~ C(a)*C(b) + c*e + x + z"
ignore_separation_warning = pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")


def parse_moves(labels):
    return [(label[:1], set(label[2:].split(":"))) for label in labels]


def get_terms(results):
    return set(results.formula.split(" ~ ")[1].split(" + "))


def fit_naive(formula=FORMULA, data=DATA, family="gaussian", **options):
    model = catglm.glm(formula, data, family, **options)
    return model.fit(None, inference="naive", cov_type="nonrobust")


@pytest.mark.parametrize(
    "case",
    R_RESULTS["cases"],
    ids=lambda c: "-".join(c[k] for k in ("family", "weights", "direction")),
)
def test_path_equals_r(case):
    response, family = MODELS[case["family"]]
    if case["family"] == "gamma":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # statsmodels warns about its default link
            family = families.Gamma()
    options = WEIGHTS[case["weights"]] | ({"exposure": "time"} if response == "events" else {})
    if response == "positive" and case["weights"] == "var":  # R reads these weights as counts
        options["var_weights"] = DATA.precision / DATA.precision.mean()
    full = fit_naive(f"{response} ~ {case['terms'].replace('^', '**')}", DATA, family, **options)
    selected = full.step(case["criterion"], case["direction"], case["keep"])
    history = selected.history
    assert parse_moves(history["Step"]) == parse_moves(case["step"])
    assert history["Resid. Df"].tolist() == case["df_resid"]
    assert_allclose(history["Resid. Dev"], case["deviance"], rtol=1e-8)
    # R counts an estimated dispersion as a parameter, with a penalty of 2 under either criterion.
    dispersion = 2.0 * (response in ("normal", "positive"))
    assert_allclose(history.iloc[:, -1] + dispersion, case["aic"], rtol=0, atol=1e-6)
    assert history.iloc[-1, -1] == pytest.approx(getattr(selected, case["criterion"]))
    if not case["family"].startswith("gamma"):  # there R may return the move that it rejected
        assert_allclose(selected.predict(DATA.head()), case["fitted"], rtol=1e-6)


@ignore_separation_warning
def test_binarized_german_with_all_pairs_follows_r(german):
    groups = json.loads((ORACLES / "step_german_groups.json").read_text())
    numerics = [name for name in german.select_dtypes("number") if name != "y"]
    factors = [name for name in german if name not in [*numerics, "y"]]
    formula = f"y ~ ({' + '.join(factors)})**2 + {' + '.join(numerics)}"
    full = catglm.logit(formula, german).fit(groups=groups, inference="naive")
    assert full.params.isna().any() and full.bse.isna().sum() > full.params.isna().sum()
    history = full.step().history
    expected = json.loads((ORACLES / "step_german.json").read_text())
    assert history["Resid. Df"].tolist() == expected["df_resid"]
    assert_allclose(history["AIC"], expected["aic"], rtol=0, atol=1e-6)
    # Four separated terms tie at no cost in deviance, and R orders them by rounding error.
    tied = {"credit_history", "property", "job", "telephone"}
    for actual_move, expected_move in zip(
        parse_moves(history["Step"]), parse_moves(expected["step"]), strict=True
    ):
        assert actual_move == expected_move or actual_move[1] | expected_move[1] <= {
            "foreign_worker",
            *tied,
        }


def simulate_sparse_data(seed, family):
    """Few rows, rare levels and strong effects: cells are empty or separated."""
    rng, n_rows = np.random.default_rng(seed), 150
    data = pd.DataFrame({f: rng.choice(list("pqr"), n_rows, p=[0.7, 0.22, 0.08]) for f in "abcd"})
    data["x"] = rng.standard_t(3, n_rows)
    eta = 0.4 * data.x.clip(-3, 3) + sum(
        rng.normal(0, 0.8) * ((data[f] == "q") & (data[g] != "q"))
        for f, g in combinations("abc", 2)
    )
    mean = family.link.inverse(eta.to_numpy() - 0.5)
    if isinstance(family, families.Binomial):
        return data.assign(y=rng.binomial(1, mean))
    if isinstance(family, families.Gamma):
        return data.assign(y=rng.gamma(1.5, mean / 1.5))
    return data.assign(y=rng.poisson(mean))


@ignore_separation_warning
@pytest.mark.parametrize("name", ["logit", "probit", "poisson", "gamma_log"])
@pytest.mark.parametrize("direction", ["both", "forward"])
def test_screening_never_changes_the_path(name, direction, monkeypatch):
    family, bound_moves = MODELS[name][1], Submodels.bound_moves
    full = fit_naive("y ~ (a + b + c + d)**2 + a*x", simulate_sparse_data(3, family), family)
    screened = full.step(direction=direction).history

    def disable_bounds(self, model, moves):
        return bound_moves(self, model, moves)._replace(lower_bounds=np.full(len(moves), 1e-9))

    monkeypatch.setattr(Submodels, "bound_moves", disable_bounds)
    assert len(screened) > 1
    assert_allclose(screened["AIC"], full.step(direction=direction).history["AIC"], atol=1e-5)


def test_split_selects_on_the_selection_rows_and_estimates_on_the_others():
    full = catglm.ols(FORMULA, DATA).fit(inference="split")
    selected = full.step()
    assert_array_equal(selected.selection_rows, full.selection_rows)
    assert_array_equal(selected.estimation_rows, full.estimation_rows)
    selection_model = catglm.ols(FORMULA, DATA.iloc[full.selection_rows])
    expected = selection_model.fit(groups=full.groups, inference="naive").step()
    pd.testing.assert_frame_equal(selected.history, expected.history)
    rows = selected.transform(DATA.iloc[selected.estimation_rows])
    refit = sm.formula.ols(selected.formula, rows).fit()
    assert_allclose(np.sort(selected.bse), np.sort(refit.bse), rtol=1e-8)


@pytest.mark.parametrize(
    "options", [{"n_groups": None}, {"groups": {"a": [["a", "c"], ["b", "d"]]}}]
)
def test_a_fit_on_all_rows_is_split_for_its_search(options):
    formula = "normal ~ a*c + x + z"
    full = catglm.ols(formula, DATA).fit(inference="split", **options)
    selected = full.step()
    assert (full.nobs, selected.nobs, selected.provenance.inference) == (240, 120, "split")
    assert not set(selected.selection_rows) & set(selected.estimation_rows)
    other = DATA.copy()
    other.loc[selected.estimation_rows, "normal"] = 9 * other["z"]
    repeated = catglm.ols(formula, other).fit(inference="split", **options).step()
    pd.testing.assert_frame_equal(repeated.history, selected.history)
    assert_array_equal(selected.step("bic").estimation_rows, selected.estimation_rows)


@pytest.mark.parametrize("inference", ["carve", "split"])
def test_new_selection_rows_do_not_divide_clusters(inference):
    data = DATA.assign(firm=np.arange(len(DATA)) // 6)
    full = catglm.ols(FORMULA, data).fit(
        None, inference=inference, cov_type="cluster", cov_kwds={"groups": "firm"}
    )
    selected = full.step()
    is_selected = data.index.isin(selected.selection_rows)
    assert 0 < is_selected.sum() < len(data)
    assert not set(data.firm[is_selected]) & set(data.firm[~is_selected])
    assert selected.cov_type == "cluster"


@pytest.mark.parametrize("name", ["a:b", "C(b):C(a)", "b : C(a)", "a*b", "`a`:b"])
def test_a_kept_interaction_stays_with_its_margins(name):
    assert "C(a):C(b)" not in get_terms(fit_naive().step("bic"))
    assert get_terms(fit_naive().step("bic", keep=[name])) >= {"C(a)", "C(b)", "C(a):C(b)"}


def test_keep_parses_names_with_special_characters():
    data = DATA.rename(columns={"e": "job: type"})
    full = fit_naive("normal ~ C(`job: type`, Treatment('q')) + I(z*z) + x", data)
    for keep in (["job: type", "I(z * z)"], ["C(`job: type`, Treatment('q'))", "I(z*z)"]):
        assert full.step("bic", keep=keep).formula == full.formula


def test_factor_without_selected_terms_has_one_group():
    selected = catglm.ols("normal ~ a + e + x", DATA).fit(inference="naive").step("bic")
    assert get_terms(selected) == {"a", "x"}
    assert selected.groups["e"] == [["p", "q", "r"]]
    assert_allclose(selected.predict(DATA[["a", "x"]]), selected.fittedvalues)
    assert get_terms(selected.onehot) == {"a", "x"}
    assert selected.relative_complexity == pytest.approx(1 / 5)
    assert selected.compare_onehot().loc["joint", "df"] == 2


def test_a_stepped_result_is_the_scope_of_the_next_search():
    selected = fit_naive().step()
    repeated = selected.step()
    assert repeated.formula == selected.formula and len(repeated.history) == 1
    assert get_terms(selected.step("bic", "forward")) <= get_terms(selected)


def test_terms_without_margins_are_compared_by_what_they_span():
    history = fit_naive("normal ~ 0 + e + a + b:x").step("bic").history
    assert history["Step"][1] == "- e"
    refit = sm.formula.ols("normal ~ 0 + a + b:x", DATA).fit()
    assert history["Resid. Dev"][1] == pytest.approx(refit.ssr)
    assert history["Resid. Df"][1] == refit.df_resid


def test_path_is_scale_invariant():
    rescaled = DATA.assign(x=DATA.x * 1e9, z=DATA.z + 1e6, normal=DATA.normal * 1e-6 + 1)
    assert (
        fit_naive(data=rescaled).step().history["Step"].equals(fit_naive().step().history["Step"])
    )


def test_sample_is_fixed_across_steps():
    selected = fit_naive(data=DATA.assign(e=DATA.e.mask(DATA.index < 40))).step("bic")
    assert "e" not in get_terms(selected) and selected.nobs == 200


def test_intercept_only_model_is_unchanged():
    selected = fit_naive("normal ~ 1").step()
    assert selected.formula == "normal ~ 1" and len(selected.history) == 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"criterion": "cp"}, "'aic', 'bic'"),
        (FORMULA, {"direction": "up"}, "'backward'"),
        (FORMULA, {"keep": ["a:x"]}, "not a term"),
        (FORMULA, {"keep": [3]}, "not a term"),
        ("normal ~ 0 + x", {"direction": "forward"}, "keep="),
    ],
)
def test_invalid_options_raise(formula, options, message):
    with pytest.raises(catglm.CatglmError, match=message):
        fit_naive(formula).step(**options)


def test_only_stepped_results_have_a_history():
    with pytest.raises(catglm.CatglmError, match=r"Call step\(\)"):
        _ = fit_naive().history
