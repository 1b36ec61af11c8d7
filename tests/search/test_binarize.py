import numpy as np
import pandas as pd
import pytest

import catglm
from catglm.datasets import SIMULATED_GROUPS, simulate_interactions
from tests.search import literal
from tests.search.literal import simulate_logit, to_sets

TRUE_GROUPS = {
    "f": [["a", "c"], ["b", "d"]],
    "g": [["p"], ["q", "r"]],
    "h": [["u", "v"], ["w", "x"]],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ordinal", [{}, {"h": list("uvwx")}])
def test_picks_the_groups_of_the_literal_algorithm(seed, ordinal):
    data = simulate_logit(seed, TRUE_GROUPS, n=4000, effects=[0, 2, 0], interaction=4)
    results = catglm.logit("y ~ (f + g + h)**2", data, ordered=ordinal).fit(inference="naive")
    assert (
        to_sets(results.groups)
        == to_sets(literal.run_binarize(data, ordinal))
        == to_sets(TRUE_GROUPS)
    )


@pytest.mark.parametrize("interaction", [-6.0, -4.0])
@pytest.mark.parametrize("terms", ["f1*f2 + f3 + f4", "(f1 + f2 + f3 + f4)**2"])
def test_recovers_the_papers_simulation(interaction, terms):
    data = simulate_interactions(interaction=interaction)
    assert catglm.logit(f"y ~ {terms} + x1 + x2", data).fit().groups == SIMULATED_GROUPS


@pytest.mark.parametrize("linkage", ["complete", "single", "average", "ward"])
def test_levels_that_differ_only_in_their_slopes_form_three_groups(linkage):
    rng = np.random.default_rng(0)
    level, x = rng.integers(30, size=9000), rng.normal(50, 10, 9000)
    data = pd.DataFrame({"f": level, "x": x, "y": rng.normal((level % 3) * (x - 50) / 5)})
    actual = catglm.ols("y ~ C(f)*x", data).fit(3, catglm.Binarize(linkage=linkage)).groups
    assert actual == {"f": [list(range(g, 30, 3)) for g in range(3)]}


def test_a_kept_treatment_is_a_partner_but_is_not_grouped():
    data = simulate_logit(0, {"f": TRUE_GROUPS["f"], "arm": [["0"], ["1"], ["2"]]}, 4000, [0, 0], 3)
    assert catglm.logit("y ~ f*arm", data, keep=["arm"]).fit().groups == {"f": TRUE_GROUPS["f"]}


def test_updated_fits_give_the_restarts_of_refitted_ones(monkeypatch):
    data = catglm.datasets.german_credit()
    model = catglm.logit("y ~ purpose*housing + savings + credit_history + age", data)
    expected = model.fit(3, catglm.Binarize(10, folds=2), inference="naive").proximity("purpose")
    monkeypatch.setattr(catglm.search.binarize, "_MAX_CACHED_FACTORS", 0)
    actual = model.fit(3, catglm.Binarize(10, folds=2), inference="naive").proximity("purpose")
    assert actual.equals(expected)
