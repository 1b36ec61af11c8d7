import math
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from catglm import CatglmError, limits, split_table
from catglm.search.impurity import Impurity

BANDS = ["low", "guarded", "elevated", "severe"]


def build_events(levels, counts, size):
    y = [int(row < count) for count in counts for row in range(size)]
    return y, [level for level in levels for _ in range(size)]


def get_split_row(table, *left):
    return table[[set(side) == set(left) for side in table["left"]]].squeeze()


@pytest.mark.parametrize(("n_levels", "n_splits"), [(4, 7), (6, 31), (10, 511)])
def test_tutorial_counts_of_splits(n_levels, n_splits):
    levels = np.arange(n_levels)
    table = split_table(levels**2, levels)
    assert (
        len({frozenset(map(frozenset, pair)) for pair in table[["left", "right"]].to_numpy()})
        == n_splits
    )
    assert len(table) == n_splits and table.score.is_monotonic_increasing
    assert len(split_table(levels**2, levels, ordered=True)) == n_levels - 1


def test_tutorial_count_for_twenty_levels():
    levels = np.arange(20)
    impurity = Impurity.from_response(None, levels, levels * 1.0, np.ones(20))
    assert len(impurity.list_all_splits().scores) == 524_287


def test_tutorial_regression_splits():
    table = split_table([0, 2, 2, 4, 7, 9, 9, 11], list("AABBCCDD"))
    assert table.columns.tolist() == ["left", "right", "score", "reduction"]
    assert table.iloc[0].tolist() == [("A", "B"), ("C", "D"), 16, 98]
    assert get_split_row(table, "A", "D").score == pytest.approx(114)


@pytest.mark.parametrize(
    ("y", "within", "between"), [([0, 2, 2, 4], 4, 4), ([1, 1, 4, 5, 5, 8], 12, 24)]
)
def test_tutorial_decomposition(y, within, between):
    (split,) = split_table(y, np.repeat(["A", "B"], len(y) // 2)).itertuples()
    assert (split.score, split.reduction) == pytest.approx((within, between))


def test_tutorial_exercise_on_a_combined_child():
    deviations = math.sqrt(1.5) * np.array([-1, 0, 1])
    table = split_table([*(2 + deviations), *(6 + deviations), 50], list("AAABBBC"))
    assert get_split_row(table, "A", "B").score == pytest.approx(30)


def test_tutorial_unordered_gini():
    table = split_table(*build_events("ABCD", [4, 3, 1, 0], 4), "gini")
    assert table.iloc[0].tolist() == [("A", "B"), ("C", "D"), 0.21875, 0.28125]
    assert get_split_row(table, "A", "D").score == 0.5


def test_tutorial_ordered_risk_bands():
    y, bands = build_events(BANDS, [0, 1, 3, 4], 4)
    table = split_table(y, bands, "gini", ordered=BANDS)
    assert table.left[0] == ("low", "guarded")
    assert table.score.tolist() == pytest.approx([7 / 32, 1 / 3, 1 / 3])
    assert table.reduction[0] == 0.28125
    assert table.equals(split_table(y, pd.Categorical(bands, BANDS), "gini", ordered=True))


def test_tutorial_codes_are_labels():
    y, codes = build_events([1, 2, 3, 4], [4, 0, 4, 0], 4)
    assert split_table(y, codes, "gini").iloc[0].tolist() == [(1, 3), (2, 4), 0, 0.5]
    cuts = split_table(y, codes, "gini", ordered=True)
    assert set(cuts.left[:2]) == {(1,), (1, 2, 3)}
    assert cuts.score[0] == pytest.approx(1 / 3)


def test_tutorial_exercise_on_pure_children():
    best = split_table(*build_events("ABC", [4, 0, 4], 4), "gini").iloc[0]
    assert best.tolist() == [("A", "C"), ("B",), 0, pytest.approx(4 / 9)]


def test_tutorial_exercise_on_an_ordered_cut():
    best = split_table(*build_events([1, 2, 3, 4], [0, 1, 2, 3], 3), "gini", ordered=True).iloc[0]
    assert (best.left, best.score) == ((1, 2), pytest.approx(5 / 18))


def compute_expected_score(case, y, weights, left):
    score = 0.0
    for side in (left, ~left):
        values, side_weights = y[side], weights[side]
        mean = np.average(values, weights=side_weights)
        proportions = np.array(
            [side_weights[values == label].sum() / side_weights.sum() for label in set(values)]
        )
        if case == "sse":
            score += side_weights @ (values - mean) ** 2
        elif case == "gini":
            score += side_weights.sum() / weights.sum() * (1 - proportions @ proportions)
        elif case == "entropy":
            score -= side_weights.sum() / weights.sum() * (proportions @ np.log2(proportions))
        elif case == "multinomial":
            score -= 2 * side_weights.sum() * (proportions @ np.log(proportions))
        elif mean > 0:
            family = sm.families.Poisson() if case == "poisson" else GAMMA
            score += family.deviance(values, np.full(len(values), mean), side_weights)
    return score


TWEEDIE = sm.families.Tweedie(var_power=2.5)
GAMMA = sm.families.Gamma(sm.families.links.Log())
CASES = {  # the arguments, and the range of the response
    "sse": ({"criterion": "sse"}, -5, 5),
    "gini": ({"criterion": "gini"}, 0, 1),
    "entropy": ({"criterion": "entropy"}, 0, 1),
    "multinomial": ({"criterion": "deviance"}, 0, 1),
    "poisson": ({"criterion": "deviance", "family": "poisson"}, 0, 6),
    "gamma": ({"criterion": "deviance", "family": "gamma"}, 1, 9),
}


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(sorted(CASES)), st.integers(2, 6), st.data())
def test_sorted_cuts_match_brute_force(case, n_levels, data):
    options, lowest, highest = CASES[case]
    cell = st.tuples(st.integers(lowest, highest), st.floats(0.1, 10))
    cells = [data.draw(st.lists(cell, min_size=1, max_size=4)) for _ in range(n_levels)]
    factor, y, weights = np.array([(i, *c) for i, level in enumerate(cells) for c in level]).T
    subsets = (s for size in range(1, n_levels) for s in combinations(range(n_levels), size))
    best = min(
        compute_expected_score(case, y, weights, np.isin(factor, subset)) for subset in subsets
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "ENUMERATED_LEVELS", 1)
        table = split_table(y, factor, weights=weights, **options)
    assert len(table) == n_levels - 1
    assert table.score[0] == pytest.approx(best, abs=1e-9)
    actual = compute_expected_score(case, y, weights, np.isin(factor, table.left[0]))
    assert actual == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("case", ["gini", "entropy", "multinomial"])
def test_every_weighted_multiclass_score(case):
    rng = np.random.default_rng(0)
    y, factor, weights = rng.integers(4, size=80), rng.integers(5, size=80), rng.random(80)
    table = split_table(np.array(list("wxyz"))[y], factor, weights=weights, **CASES[case][0])
    expected = [
        compute_expected_score(case, y, weights, np.isin(factor, left)) for left in table.left
    ]
    assert len(table) == 15 and table.score.tolist() == pytest.approx(expected)


def test_thousands_of_levels():
    factor = np.arange(10_000) % 5_000
    y = 1e9 + 10.0 * (factor % 2) + np.random.default_rng(0).normal(size=len(factor))
    table = split_table(y, factor, top=3)
    assert len(table) == 3 and sorted(table.left[0]) == list(range(0, 5_000, 2))
    assert table.score[0] == pytest.approx(
        compute_expected_score("sse", y, np.ones(10_000), factor % 2 > 0)
    )


def test_rows_are_aligned_and_incomplete_rows_are_dropped():
    expected = split_table([0, 2, 7, 9], list("AABC"))
    y = pd.Series([0, 2, 7, 9, np.nan, 5, 5])
    factor = pd.Series(pd.Categorical([*"AABCD", None, "E"], list("ABCDEF")))
    weights = [1, 1, 1, 1, 1, 1, 0]
    assert split_table(y, factor[::-1], weights=weights).equals(expected)
    assert split_table(pl.Series([0, 2, 7, 9]), pl.Series(list("AABC"))).equals(expected)


@pytest.mark.parametrize(
    ("y", "factor", "options", "message"),
    [
        ([1, 2], ["a", "b"], {"criterion": "mse"}, "'sse'"),
        ([1, 2, 3], ["a", "b"], {}, "y has 3, factor has 2"),
        ([1, 2], ["a", "a"], {}, "two levels"),
        ([], [], {}, "two levels"),
        ("y", ["a"], {}, "one value a row"),
        ([1, np.inf], ["a", "b"], {}, "infinite"),
        (list("xyz"), list("abc"), {}, "must hold numbers"),
        ([0.5, 1.5, 2.5], list("abc"), {"criterion": "gini"}, "not class labels"),
        ([1, 2], ["a", "b"], {"weights": [1, -1]}, "negative"),
        ([1, 2], ["a", "b"], {"ordered": True}, "order is not known"),
        ([1, 2], ["a", "b"], {"ordered": ["a"]}, "each level once"),
        ([1, 2], ["a", "b"], {"family": "gamma"}, "only to criterion"),
        ([0, 2], ["a", "b"], {"criterion": "deviance", "family": "gamma"}, "outside the range"),
        ([0, 2], ["a", "b"], {"criterion": "deviance", "family": TWEEDIE}, "Tweedie family"),
        (np.arange(17) % 3, np.arange(17), {"criterion": "gini"}, "limit is 16"),
        (np.arange(9_000), np.arange(9_000), {}, "Pass top="),
    ],
)
def test_invalid_input_is_rejected(y, factor, options, message):
    with pytest.raises(CatglmError, match=message):
        split_table(y, factor, **options)
