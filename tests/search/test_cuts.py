from itertools import combinations

import numpy as np
import pytest

from catglm.grouping.constraints import GroupingConstraints
from catglm.search.cuts import cuts


@pytest.mark.parametrize("min_size", [0, 30])
def test_shortlist_contains_the_brute_force_optimum(min_size):
    rng = np.random.default_rng(0)
    effects, sizes, order = rng.standard_normal(18), rng.integers(1, 20, 18), rng.permutation(18)

    def compute_sum_of_squares(groups):
        group_sizes = np.bincount(groups, sizes)
        means = np.bincount(groups, sizes * effects) / group_sizes
        return sizes @ (effects - means[groups]) ** 2 if group_sizes.min() >= min_size else np.inf

    all_cuts = [np.searchsorted(b, order.argsort(), "right") for b in combinations(range(1, 18), 3)]
    target = GroupingConstraints(4, sizes, np.ones(18), min_size=min_size)
    shortlist = cuts(target, order, 4, effects[:, None], sizes[:, None])
    assert len(shortlist) < 18
    assert max(map(compute_sum_of_squares, shortlist)) < np.inf
    assert min(map(compute_sum_of_squares, shortlist)) == pytest.approx(
        min(map(compute_sum_of_squares, all_cuts))
    )
