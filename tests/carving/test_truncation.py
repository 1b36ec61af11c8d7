"""Expectation propagation against rejection sampling."""

import numpy as np
import pytest

from catglm.carving.truncation import AffineVectors, Inequalities, condition_noise
from catglm.engine.linalg import limit_blas_threads


def draw_vectors(rng, count, rank, size, mean):
    """Whitened vectors, as the local search gives: their noise is isotropic."""
    loadings = np.linalg.qr(rng.normal(size=(count, size, rank)))[0].transpose(0, 2, 1)
    return AffineVectors(mean + 0.3 * rng.normal(size=(count, rank)), 0.7 * loadings)


def compute_squared_norms(vectors, noise):
    if vectors is None:
        return 0.0
    return np.square(vectors.mean[:, :, None] + vectors.loadings @ noise).sum(axis=1)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("kind", ["move", "outside", "inside"])
def test_moments_match_rejection_sampling(kind, rank):
    rng, count, size = np.random.default_rng(rank), 4, 12
    smaller = draw_vectors(rng, count, rank, size, 1.3 / rank)
    if kind == "move":
        smaller = smaller._replace(mean=-smaller.mean)
        difference = draw_vectors(rng, count, rank, size, 3.0 / rank)
        larger = AffineVectors(
            smaller.mean + difference.mean, smaller.loadings + 0.2 * difference.loadings
        )
        batch = Inequalities(larger, smaller, np.zeros(count))
    elif kind == "outside":
        batch = Inequalities(smaller._replace(mean=smaller.mean + 0.7), None, np.full(count, 3.0))
    else:
        batch = Inequalities(None, smaller, np.full(count, -3.0))
    noise = rng.normal(size=(size, 100_000))
    margins = compute_squared_norms(batch.larger, noise) - compute_squared_norms(
        batch.smaller, noise
    )
    accepted = noise[:, (margins >= batch.threshold[:, None]).all(axis=0)]
    with limit_blas_threads():
        mean, reduction = condition_noise([(slice(0, size), batch)], np.eye(size), np.zeros(size))
    variances, axes = np.linalg.eigh(np.cov(accepted))
    expected = axes * np.minimum(variances, 1.0) @ axes.T  # carving never lowers an error
    assert np.abs(accepted.mean(axis=1)).max() > 0.2
    # Above rank 1, only the radial or normal direction of each inequality is modelled.
    np.testing.assert_allclose(mean, accepted.mean(axis=1), atol=0.05 * rank)
    np.testing.assert_allclose(np.eye(size) - reduction.T @ reduction, expected, atol=0.08 * rank)
