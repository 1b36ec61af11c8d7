import numpy as np
import pytest
from numpy.testing import assert_allclose

from catglm.engine.restrict import UnrestrictedFit
from catglm.search.heldout import Fold
from tests.engine.samples import (
    FAMILIES,
    build_crossed_matrix,
    build_layout,
    fit_statsmodels,
    make_sample,
)

MAPS = ((0, 1, 0, 1, 2), (0, 1, 0))


def fit_unrestricted(sample):
    layout = build_layout(sample)
    return UnrestrictedFit.from_layout(layout, sample, np.zeros(layout.size))


@pytest.mark.parametrize("family", FAMILIES)
def test_an_exact_candidate_score_equals_a_statsmodels_refit(family):
    train, test = make_sample(family), make_sample(family, n=300, seed=1)
    unrestricted = fit_unrestricted(train)
    restricted = unrestricted.apply_groupings(MAPS, refit=True, tolerance=1e-14)
    actual = Fold(unrestricted, test, "deviance").compute_exact_losses(
        restricted.expanded_coef[None]
    )[0]

    train, test = (rows.apply_groupings(dict(enumerate(MAPS))) for rows in (train, test))
    refit = fit_statsmodels(train, build_crossed_matrix(train.x))
    mean = refit.predict(build_crossed_matrix(test.x), offset=test.offset)
    assert_allclose(restricted.coef, refit.params, atol=1e-6)
    assert_allclose(actual, refit.family.deviance(test.y, mean, test.weights), rtol=1e-6)


def test_one_step_is_exact_for_least_squares():
    sample = make_sample("gaussian")
    state = fit_unrestricted(sample).apply_groupings((None, MAPS[1]))
    candidates = np.array([MAPS[0], (0, 0, 1, 1, 1), (0, 0, 0, 0, 0)])
    coefs, costs = state.estimate_candidates(0, candidates)

    before = sample.apply_groupings({1: MAPS[1]})
    matrix = build_crossed_matrix(before.x)
    for groups, coef, cost in zip(candidates, coefs, costs, strict=True):
        refit = fit_statsmodels(sample, build_crossed_matrix(before.apply_groupings({0: groups}).x))
        assert_allclose(matrix @ coef + sample.offset, refit.fittedvalues, atol=1e-9)
        assert_allclose(cost, refit.deviance - fit_statsmodels(sample, matrix).deviance)
