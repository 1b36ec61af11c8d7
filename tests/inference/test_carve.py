"""Carved inference: short seeded runs of benchmarks/carving.py, and its limiting cases."""

import carving
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import catglm
from catglm.search.problem import Method, Outcome


@pytest.mark.parametrize(
    "name, step",
    [("null41", False), ("null-ordinal", False), ("null-thin", False), ("null-pairs", True)],
)
def test_intervals_cover_where_uncorrected_ones_do_not(name, step):
    # Without the correction, these designs cover 0 to 75% of the time.
    measured = carving.measure_design(name, 50, ["tree"], step)
    assert measured["stepped groups" if step else "groups"] > 0.87


def test_intervals_are_narrower_than_the_split():
    measured = carving.measure_design("smooth", 40, ["tree"])
    assert measured["groups"] > 0.87 and 1.01 < measured["width"] < 1.3


@pytest.mark.parametrize("n_groups", [2, "auto"])
def test_separated_groups_give_the_unadjusted_fit(n_groups):
    rng, size = np.random.default_rng(0), 3000
    data = pd.DataFrame({"g": rng.integers(10, size=size), "x": rng.normal(size=size)})
    data["y"] = rng.normal(2.0 * (data.g % 2) + data.x)
    results = catglm.ols("y ~ C(g) + x", data).fit(n_groups, protect=False)
    expected = smf.ols("y ~ C(g) + x", results.transform(data)).fit()
    assert results.groups == {"g": [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]}
    np.testing.assert_allclose(results.params, expected.params, rtol=1e-8)
    np.testing.assert_allclose(results.bse, expected.bse, rtol=1e-8)


def test_custom_method_keeps_its_groups_and_gets_the_split_estimate(german):
    class FirstLevelApart(Method):
        def search(self, problem):
            return Outcome({f: np.arange(len(t.sizes)) > 0 for f, t in problem.targets.items()})

    results = catglm.ols("age ~ purpose", german).fit(method=FirstLevelApart())
    assert ["radio or television"] in results.groups["purpose"]
    unselected = results.transform(german.drop(index=results.selection_rows))
    expected = smf.ols("age ~ purpose", unselected).fit()
    np.testing.assert_allclose(results.params, expected.params, rtol=1e-8)
    np.testing.assert_allclose(results.bse, expected.bse, rtol=1e-8)


def test_fit_statistics_describe_the_reported_coefficients(german):
    results = catglm.logit("y ~ purpose + job + age", german).fit()
    mean = results.predict(german)
    loglike = np.log(np.where(german.y == 1, mean, 1 - mean)).sum()
    assert results.llf == pytest.approx(loglike) and results.llf < results.to_statsmodels().llf


def test_summary_states_the_seed_and_what_chose_the_groups(german):
    model = catglm.logit("y ~ purpose + age", german)
    results = model.fit(seed=7)
    assert "(seed 7) and estimated on all 1,000" in str(results.summary())
    sentence = model.fit(groups=results.groups).provenance.sentence
    assert "only if other data chose the groups" in sentence
    assert "ignore the search" in results.step().onehot.provenance.sentence
