from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from catglm.engine.design import Design, concatenate_designs
from catglm.engine.estimate import fit_estimate
from catglm.engine.layout import Term
from catglm.engine.leverage import compute_hat_values
from catglm.engine.sample import AbsorbedFactors
from catglm.engine.within import Projection, WithinDesign
from tests.engine.samples import FAMILIES, build_layout, fit_statsmodels, make_sample


def add_absorbed_factors(sample, n_levels):
    """The sample with random absorbed factors, and their dummies with one reference each."""
    rng = np.random.default_rng(1)
    codes = tuple(rng.integers(count, size=len(sample.y)) for count in n_levels)
    dummies = [np.eye(count)[c][:, 1:] for count, c in zip(n_levels, codes, strict=True)]
    absorbed = AbsorbedFactors(codes, n_levels, len(codes))
    return replace(sample, absorbed=absorbed), np.hstack([np.ones((len(sample.y), 1)), *dummies])


@pytest.mark.parametrize("name", FAMILIES)
def test_absorbed_effects_equal_dummies(name):
    sample, dummies = add_absorbed_factors(make_sample(name), (4, 20, 3))
    layout = build_layout(sample, (Term(), Term((0,)), Term((), (0,))))
    layout = replace(layout, blocks=layout.blocks[1:])
    matrix = np.hstack([Design.build(layout, sample.x).to_array(), dummies])
    estimate, expected = fit_estimate(layout, sample), fit_statsmodels(sample, matrix)

    assert_allclose(estimate.coef, expected.params[:5], atol=1e-6)
    assert_allclose(estimate.bread, expected.normalized_cov_params[:5, :5], atol=1e-7)
    assert estimate.df_resid == expected.df_resid
    rows = matrix * np.sqrt(estimate.derivatives.information)[:, None]
    assert_allclose(compute_hat_values(estimate), (np.linalg.qr(rows)[0] ** 2).sum(1), atol=1e-6)


@pytest.mark.parametrize("keeps_mean", [False, True])
def test_a_within_design_equals_the_residuals_of_its_columns(keeps_mean):
    sample, dummies = add_absorbed_factors(make_sample(n=4000, n_levels=(30, 3)), (40, 6))
    raw, root = Design.build(build_layout(sample), sample.x), np.sqrt(sample.weights)[:, None]
    matrix = raw.to_array()
    expected = matrix - dummies @ np.linalg.lstsq(dummies * root, matrix * root)[0]
    expected += keeps_mean * np.average(matrix, axis=0, weights=sample.weights)
    design = Projection(sample.absorbed, sample.weights, keeps_mean).project_design(raw)

    assert isinstance(design, WithinDesign)
    assert_allclose(design.to_array(), expected, atol=1e-9)
    assert_allclose(design.rmatvec(sample.y), sample.y @ expected, atol=1e-7)
    joint = concatenate_designs([design, raw, design.select_columns(np.arange(3, 9))])
    expected = np.hstack([expected, matrix, expected[:, 3:9]])
    gram = expected.T @ (expected * sample.counts[:, None])
    assert_allclose(joint.compute_gram(sample.counts), gram, atol=1e-7)
