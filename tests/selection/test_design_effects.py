"""Stepwise criteria under overdispersion, clustering and survey weights."""

import numpy as np
import pandas as pd
import pytest

import catglm

NOISE = [f"n{index}" for index in range(30)]


def select_terms(model, **options):
    return set(model.fit(None, inference="naive", **options).step().params.index)


@pytest.mark.parametrize("cause", ["overdispersion", "clusters", "weights"])
def test_aic_keeps_few_null_terms(cause):
    rng, cluster = np.random.default_rng(0), np.arange(3000) // 10
    noise = rng.normal(size=(len(cluster), len(NOISE)))
    data = pd.DataFrame(noise[cluster] if cause == "clusters" else noise, columns=NOISE)
    data["x"], data["w"] = rng.normal(size=len(data)), rng.lognormal(0, 1.5, len(data))
    formula, options = f"y ~ x + {' + '.join(NOISE)}", {}
    if cause == "overdispersion":
        data["y"] = rng.poisson(rng.gamma(0.5, 20 * np.exp(0.2 * data.x)))
        model = catglm.poisson(formula, data)
    elif cause == "clusters":
        # x varies within clusters: the other terms' design effect would exclude it.
        data["y"] = 0.16 * data.x + 2 * rng.normal(size=300)[cluster] + rng.normal(size=len(data))
        model, options = catglm.ols(formula, data), {"cluster": cluster}
    else:
        data["y"] = 0.3 * data.x + rng.normal(size=len(data))
        model = catglm.ols(formula, data, sample_weights="w")
    robust, nonrobust = select_terms(model, **options), select_terms(model, cov_type="nonrobust")
    assert "x" in robust
    assert len(robust & set(NOISE)) <= 9 < len(nonrobust & set(NOISE))  # 4.7 are expected
