import numpy as np
import pytest
from numpy.testing import assert_allclose

from catglm.engine.design import Design
from catglm.engine.linalg import find_independent_columns, find_null_directions, invert_positive
from tests.engine.samples import build_crossed_matrix, build_layout, make_sample

# Dummies only; both storages; packed blocks in several chunks; one block wide enough for Schur.
SHAPES = [(200, (4, 3)), (3000, (30, 3)), (110_000, (3, 4)), (6000, (110, 3))]


@pytest.mark.parametrize(("n", "n_levels"), SHAPES)
def test_products_equal_those_of_the_dense_matrix(n, n_levels):
    sample = make_sample(n=n, n_levels=n_levels)
    design, matrix = Design.build(build_layout(sample), sample.x), build_crossed_matrix(sample.x)
    coefs = np.random.default_rng(1).standard_normal((2, design.size))
    gram = matrix.T @ (matrix * sample.weights[:, None])

    assert_allclose(design.to_array(), matrix)
    assert_allclose(design.matvec(coefs), coefs @ matrix.T, atol=1e-12)
    assert_allclose(design.rmatvec(sample.y), sample.y @ matrix, atol=1e-8)
    assert_allclose(design.compute_gram(sample.weights), gram, atol=1e-8)
    solution = design.solve(sample.weights, np.ones(design.size), coefs[0])[0]
    assert_allclose(solution, np.linalg.solve(gram + np.eye(design.size), coefs[0]), atol=1e-9)

    selected = np.arange(0, design.size, 3)
    assert_allclose(
        design.select_columns(selected).compute_gram(sample.weights),
        gram[np.ix_(selected, selected)],
        atol=1e-8,
    )


@pytest.mark.parametrize("size", [6, 250])
def test_the_later_of_aliased_columns_is_dropped(size):
    matrix = np.random.default_rng(0).standard_normal((600, size))
    matrix[:, 2] = 0
    matrix[:, -1] = 1e6 * (matrix[:, 0] - matrix[:, 3])
    gram = matrix.T @ matrix
    kept = find_independent_columns(gram)
    assert sorted(set(range(size)) - set(kept)) == [2, size - 1]
    assert_allclose(matrix @ find_null_directions(gram, kept), 0, atol=1e-6)
    inner = gram[np.ix_(kept, kept)]
    assert_allclose(invert_positive(inner), np.linalg.inv(inner), atol=1e-12)
