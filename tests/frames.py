"""Small frames with known true groups, for the tests of formulas and of users' data."""

import numpy as np
import pandas as pd

import catglm

METHODS = [catglm.Grasp(restarts=5), catglm.Binarize(restarts=5), catglm.Fuse(), catglm.Tree()]
G_GROUPS = [["a", "d"], ["b", "c"]]


def get_method_name(method):
    return type(method).__name__


def make_grouped_frame(n=400, seed=0):
    """`g` has the groups {a, d} and {b, c}, `h` {u, w} and {v}, and `k` {1, 2} and {3}."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "g": rng.choice(list("abcd"), n),
            "h": rng.choice(list("uvw"), n),
            "k": rng.integers(1, 4, n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 3, n),
        }
    )
    linear_predictor = (
        2 * data.g.isin(["b", "c"]) - 1.5 * (data.h == "v") + (data.k == 3) + 0.5 * data.x - 1
    )
    return data.assign(
        y=linear_predictor + rng.normal(0, 0.5, n),
        event=rng.binomial(1, 1 / (1 + np.exp(-linear_predictor))),
        count=rng.poisson(data.z * np.exp(linear_predictor / 2)),
    )


def to_level_sets(groups):
    """Groups without their order."""
    return {frozenset(group) for group in groups}


def have_same_span(left, right):
    left, right = np.asarray(left, dtype=float), np.asarray(right, dtype=float)
    rank = np.linalg.matrix_rank
    return rank(left) == rank(right) == rank(np.hstack([left, right]))
