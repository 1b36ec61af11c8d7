"""The local search's updates against least-squares refits."""

import numpy as np
import pytest

from catglm.carving.local_search import GroupingPoint, QuadraticCriterion, find_local_optimum
from catglm.engine.design import Design
from catglm.engine.layout import Layout, Term, build_cell_blocks
from catglm.engine.sample import Predictors
from catglm.grouping.constraints import GroupingConstraints


@pytest.mark.parametrize("is_ordinal", [False, True])
def test_moves_have_the_cost_of_a_refit_and_the_optimum_admits_none(is_ordinal):
    rng, size, n_levels = np.random.default_rng(0), 500, (7, 5)
    codes = tuple(rng.integers(count, size=size) for count in n_levels)
    y = rng.normal((codes[0] % 3) * (codes[1] > 2) / 2)
    layout = Layout(build_cell_blocks([Term(), Term((0,)), Term((1,)), Term((0, 1))]), n_levels, ())
    matrix = Design.build(layout, Predictors(size, codes, n_levels, ())).to_array()
    targets = {
        f: GroupingConstraints.from_sizes(np.bincount(codes[f]), is_ordinal, 3) for f in (0, 1)
    }
    pinned = {f: np.zeros(count, dtype=bool) for f, count in enumerate(n_levels)}
    criterion = QuadraticCriterion(
        layout, matrix.T @ matrix, matrix.T @ y, targets, pinned, 1.0, 0.0
    )

    def compute_rss(groups):
        cells = np.unique(groups[0][codes[0]] * 10 + groups[1][codes[1]], return_inverse=True)[1]
        return np.square(y - (np.bincount(cells, y) / np.bincount(cells))[cells]).sum()

    start = GroupingPoint(criterion, {0: np.arange(7) // 3, 1: np.arange(5) // 3})
    optimum = find_local_optimum(start)
    assert compute_rss(optimum.groups) < compute_rss(start.groups)
    for point in (start, optimum):
        for factor, moves in point.moves.items():
            for move, change in enumerate(moves.change):
                groups = {**point.groups, factor: moves.apply_move(point.groups[factor], move)}
                expected = compute_rss(groups) - compute_rss(point.groups)
                assert change == pytest.approx(expected, abs=1e-2)
                if point is optimum and targets[factor].is_feasible(groups[factor][None])[0]:
                    assert expected > -1e-3
