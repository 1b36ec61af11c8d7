"""A quick version of benchmarks/recovery.py: null factors are rejected at the 5% rate."""

import numpy as np
import pandas as pd
import pytest

import catglm


def compute_rejection_rate(run_count, **options):
    pvalues = []
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({f"k{k}": rng.integers(k, size=1000) for k in (4, 11, 41)})
        data["y"] = rng.binomial(1, 0.4, 1000)
        results = catglm.logit("y ~ C(k4) + C(k11) + C(k41)", data).fit(2, seed=seed, **options)
        pvalues += results.pvalues.drop("Intercept").dropna().tolist()
    return np.mean(np.array(pvalues) < 0.05)


@pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")
@pytest.mark.parametrize("method", [catglm.Grasp(10), catglm.Binarize(5), "fuse", "tree"], ids=str)
def test_the_split_gives_the_nominal_rate_where_the_same_rows_do_not(method):
    assert 0.015 < compute_rejection_rate(100, method=method) < 0.09
    assert compute_rejection_rate(20, method=method, inference="naive") > 0.25
