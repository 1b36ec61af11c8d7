import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from catglm.engine.design import Design
from catglm.engine.layout import Layout, Term, build_treatment_blocks
from catglm.engine.sample import Predictors

TERMS = (Term(), Term((0,)), Term((1,)), Term((2,)), Term((), (0,)), Term((1,), (0,)))


@pytest.mark.parametrize("connection", ["random", "ring"])
@pytest.mark.parametrize("terms", [TERMS[:5], TERMS], ids=["additive", "slopes"])
def test_several_wide_factors_solve_the_normal_equations(connection, terms):
    rng, row_count, n_levels = np.random.default_rng(0), 30_000, (3000, 800, 5)
    codes = [rng.integers(count, size=row_count) for count in n_levels]
    if connection == "ring":
        codes[1] = (codes[0] * 800 // 3000 + rng.integers(2, size=row_count)) % 800
    x = rng.standard_normal((1, row_count))
    layout = Layout(build_treatment_blocks(terms), n_levels, (1,))
    design = Design.build(layout, Predictors(row_count, tuple(codes), n_levels, (x,)))
    dummies = [
        sparse.eye_array(count, format="csr")[values][:, 1:]
        for count, values in zip(n_levels, codes, strict=True)
    ]
    parts = [np.ones((row_count, 1)), *dummies, x.T, dummies[1] * x.T][: len(terms)]
    matrix = sparse.hstack([sparse.csr_array(part) for part in parts])
    weights, penalty = rng.uniform(0.5, 2, row_count), np.full(design.size, 1e-3)
    rhs = matrix.T @ rng.standard_normal(row_count)

    solution, hessian = design.solve(weights, penalty, rhs)
    assert hessian is None
    assert_allclose(matrix.T @ (weights * (matrix @ solution)) + penalty * solution, rhs, atol=1e-4)
