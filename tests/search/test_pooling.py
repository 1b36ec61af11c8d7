"""Factors with many thin levels, against the Bayes rule under the true prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.genmod import families

import catglm
from catglm.families.family import build_family
from catglm.search.mixture import MeanScale, fit_mixture

LEVEL_COUNT, ROW_COUNT = 600, 12_000
LOG = families.links.Log()
# The family, its distribution at a mean, and the linear predictor's intercept and group contrast.
CASES = {
    "poisson": (families.Poisson(), stats.poisson, -1.0, 0.7),
    "logit": (families.Binomial(), stats.bernoulli, -1.0, 1.0),
    "probit": (families.Binomial(families.links.Probit()), stats.bernoulli, -0.5, 0.6),
    "gamma": (families.Gamma(LOG), lambda mean: stats.expon(scale=mean), 5.0, 0.5),
    "inverse link": (families.Gamma(), lambda mean: stats.expon(scale=mean), 2.0, 1.2),
    "gaussian": (families.Gaussian(), lambda mean: stats.norm(mean, 2.0), 0.0, 1.0),
}


def simulate_data(case="poisson", seed=0, has_effect=True):
    """Level sizes fall as 1 / root(rank), and `x` is correlated with the levels' effects."""
    family, distribution, intercept, contrast = CASES[case]
    rng = np.random.default_rng(seed)
    shares = np.arange(1, LEVEL_COUNT + 1) ** -0.5
    level = rng.choice(LEVEL_COUNT, ROW_COUNT, p=shares / shares.sum())
    x = rng.uniform(-1, 1, ROW_COUNT) + 0.2 * (level % 2)
    base = intercept + 0.5 * x
    mean = family.link.inverse(base + has_effect * contrast * (level % 2))
    y = distribution(mean).rvs(random_state=rng)
    return pd.DataFrame({"f": level, "x": x, "base": base, "mean": mean, "y": y})


def predict_by_bayes_rule(data, case):
    family, distribution, _, contrast = CASES[case]
    low, high = (distribution(family.link.inverse(data["base"] + c)) for c in (0, contrast))
    name = "logpmf" if hasattr(low.dist, "logpmf") else "logpdf"
    log_ratios = getattr(high, name)(data["y"]) - getattr(low, name)(data["y"])
    posterior = pd.Series(special.expit(np.bincount(data["f"], log_ratios))[data["f"]])
    average = posterior.groupby(posterior > 0.5).transform("mean")
    return family.link.inverse(data["base"] + contrast * average)


def compute_gain(data, case, predicted):
    """The decrease in deviance against the true means, from a model without the factor."""
    family, _, _, contrast = CASES[case]
    baseline = family.link.inverse(data["base"] + contrast / 2)
    return family.deviance(data["mean"], baseline) - family.deviance(data["mean"], predicted)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("shrink", "min_ratio"), [(True, 0.9), (False, 0.55)])
def test_two_groups_are_chosen_and_approach_the_bayes_rule(case, shrink, min_ratio):
    data = simulate_data(case)
    results = catglm.glm("y ~ C(f) + x", data, CASES[case][0]).fit("auto", shrink=shrink)
    assert len(results.groups["f"]) == 2
    expected = compute_gain(data, case, predict_by_bayes_rule(data, case))
    assert compute_gain(data, case, results.predict()) > min_ratio * expected


@pytest.mark.parametrize("method", ["grasp", "binarize", "tree", "fuse"])
def test_every_method_shrinks_to_the_true_contrast_of_its_groups(method):
    data = simulate_data()
    results = catglm.poisson("y ~ C(f) + x", data).fit(2, method, shrink=True)
    high_fractions = (data["f"] % 2).groupby(data["f"].isin(results.groups["f"][1])).mean()
    expected = CASES["poisson"][3] * (high_fractions[True] - high_fractions[False])
    assert abs(expected) > 0.4
    assert results.params.iloc[1] == pytest.approx(expected, abs=0.05)


def test_given_groups_are_not_shrunk_as_if_they_had_been_learned():
    data = simulate_data().assign(f=lambda d: d["f"] + LEVEL_COUNT * (d.index % 4))
    groups = {"f": [range(parity, 4 * LEVEL_COUNT, 2) for parity in (0, 1)]}
    results = catglm.poisson("y ~ C(f) + x", data).fit(groups=groups, shrink=True)
    assert results.params.iloc[1] == pytest.approx(CASES["poisson"][3], abs=0.06)


@pytest.mark.parametrize("noise", ["poisson", "overdispersed", "skewed", "clustered"])
def test_noise_of_any_shape_creates_no_groups(noise):
    data, rng, options = simulate_data(has_effect=False), np.random.default_rng(1), {}
    if noise == "overdispersed":
        data["y"] = rng.poisson(data["mean"] * rng.gamma(0.1, 10, ROW_COUNT))
    elif noise == "skewed":
        data["y"] = rng.lognormal(0, 1.5, ROW_COUNT)
    elif noise == "clustered":
        data["unit"] = data["f"] * 5 + rng.integers(5, size=ROW_COUNT)
        data["y"] = rng.normal(rng.standard_normal(5 * LEVEL_COUNT)[data["unit"]])
        options = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
    family = "poisson" if noise in ("poisson", "overdispersed") else "gaussian"
    results = catglm.glm("y ~ C(f) + x", data, family).fit(inference="naive", **options)
    assert len(results.groups["f"]) == 1


@pytest.mark.parametrize("total", [-0.3, 1.3])
def test_a_binomial_likelihood_is_bounded_for_covariate_adjusted_totals(total):
    """A likelihood ratio to a mean of one half is at most 2 for one trial."""
    scale = MeanScale(build_family(families.Binomial()), 0.5)
    means, weights = np.array([1e-3, 1 - 1e-3]), np.ones(1)
    assert scale.compute_log_likelihoods(means, weights, total * weights).max() <= np.log(2)


@pytest.mark.parametrize("seed", [37, 41, 81, 86])
def test_large_sample_weights_create_no_groups(seed):
    """With these seeds, treating the weights as precisions gives a false positive."""
    rng, shares = np.random.default_rng(seed), 1 / np.arange(1, 201)
    level = rng.choice(200, 2000, p=shares / shares.sum())
    data = pd.DataFrame({"f": level, "y": rng.normal(size=2000), "w": rng.lognormal(0, 1, 2000)})
    results = catglm.ols("y ~ C(f)", data, sample_weights="w").fit("auto", inference="naive")
    assert len(results.groups["f"]) == 1


def test_aggregated_rows_give_the_groups_of_the_rows():
    data = simulate_data()
    totals = data.groupby("f")["y"].agg(y="sum", size="size").reset_index()
    models = [
        catglm.poisson("y ~ C(f)", data),
        catglm.poisson(
            "y ~ C(f)", data.value_counts(["f", "y"]).reset_index(), freq_weights="count"
        ),
        catglm.poisson("y ~ C(f)", totals, exposure="size"),
    ]
    rates = [model.fit(shrink=True).predict(data.assign(size=1)) for model in models]
    assert np.abs(np.diff(rates, axis=0)).mean() < 0.005


def test_a_rare_outlying_level_is_kept_and_a_minimum_size_is_met():
    data = simulate_data("gaussian", has_effect=False)
    data.loc[data["f"] == 300, "y"] += 10
    data = data.drop(data.index[data["f"] == 300][6:])
    model = catglm.ols("y ~ C(f) + x", data)
    assert model.fit("auto", inference="naive").groups["f"][1] == [300]
    groups = catglm.poisson("y ~ C(f)", data := simulate_data()).fit(3, min_group_size=3500).groups
    assert len(groups["f"]) == 3
    assert all(data["f"].isin(members).sum() >= 3500 for members in groups["f"])


def test_two_large_factors_are_grouped_together():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers([3000, 2000], size=(30_000, 2)), columns=["a", "b"])
    data["y"] = rng.normal((data % 2).sum(axis=1))
    for name, groups in catglm.ols("y ~ C(a) + C(b)", data).fit("auto").groups.items():
        assert len(groups) == 2
        assert abs(np.corrcoef(data[name] % 2, data[name].isin(groups[0]))[0, 1]) > 0.65


def test_thin_levels_keep_their_groups_and_slopes_under_a_weak_interaction():
    data = simulate_data("gaussian")
    data["y"] += 0.6 * data["x"] * (data["f"] % 2)
    results = catglm.ols("y ~ C(f) * x", data).fit("auto", shrink=True)
    _, contrast, _, slope_contrast = results.params.abs()
    assert (contrast, slope_contrast) == pytest.approx((0.7, 0.4), abs=0.15)


def test_a_pure_interaction_of_two_large_factors_is_found():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(100, size=(20_000, 2)), columns=["a", "b"])
    data["y"] = rng.normal((data["a"] + data["b"]) % 2)
    groups = catglm.ols("y ~ C(a) * C(b)", data).fit("auto").groups
    assert groups == {name: [list(range(parity, 100, 2)) for parity in (0, 1)] for name in "ab"}


def test_the_mixture_equals_a_direct_maximization_of_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    exposures = rng.uniform(5, 50, 2000)
    counts = rng.poisson(exposures * rng.choice([0.2, 0.6], 2000, p=[0.7, 0.3]))

    def compute_loss(parameters):
        densities = stats.poisson.pmf(counts, np.outer(parameters[:2], exposures))
        return -np.log(np.array([parameters[2], 1 - parameters[2]]) @ densities).sum()

    expected = optimize.minimize(compute_loss, [0.1, 0.8, 0.5], bounds=[(0.01, 0.99)] * 3).x
    prior = fit_mixture(MeanScale(build_family(families.Poisson()), 0.3), exposures, counts)
    actual = [*np.sort(prior.means), prior.probabilities[prior.means.argmin()]]
    assert actual == pytest.approx(expected, abs=0.003)
