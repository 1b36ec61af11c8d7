from itertools import groupby, product

import numpy as np
import pytest

from catglm.grouping.constraints import GroupingConstraints


@pytest.mark.parametrize("n_groups", [None, 1, 2])
@pytest.mark.parametrize("min_size", [0, 6])
@pytest.mark.parametrize("order", [None, np.array([2, 0, 3, 1])])
def test_is_feasible_equals_brute_force(n_groups, min_size, order):
    sizes, candidates = np.array([1, 5, 6, 2]), np.array(list(product(range(4), repeat=4)))
    expected = [
        len(set(row)) <= (n_groups or 4)
        and all(sizes[row == group].sum() >= min_size for group in row)
        and (order is None or len(list(groupby(row[order]))) == len(set(row)))
        for row in candidates
    ]
    constraints = GroupingConstraints(n_groups, sizes, np.ones(4), order, min_size)
    assert constraints.is_feasible(candidates).tolist() == expected
