"""The first seeds of benchmarks/fuzz.py, each with its expected outcome."""

import re

import pytest
from fuzz import run_case

# Each refusal, by a pattern of its error message.
REFUSED_SEEDS = {
    r"together=": {4, 19},
    r"min_group_size=13": {24},
    r"HAC.*freq_weights": {9},
    r"'firm' has 3 clusters": {15},
    r"^refused: DataError": {23, 27, 37, 42, 47, 48, 49, 69, 74, 77},  # three or eight rows
    r"^refused: ConvergenceError": {6, 60, 70},  # links that allow means outside the valid range
}
# Results that statsmodels cannot confirm.
UNCONFIRMED_SEEDS = {
    r"^result: infinite coefficient": {11, 12, 21, 34, 54, 67},
    r"^result: shrunk": {28, 66},
}
EXPECTED_OUTCOMES = {
    seed: pattern
    for pattern, seeds in (REFUSED_SEEDS | UNCONFIRMED_SEEDS).items()
    for seed in seeds
}
# Under bias-reduced clustered errors, every coefficient of this problem is infinite.
EXPECTED_OUTCOMES[561] = "^result: infinite coefficient"


@pytest.mark.parametrize("seed", [*range(80), 561])
def test_random_problem_has_its_expected_outcome(seed):
    assert re.search(EXPECTED_OUTCOMES.get(seed, "^result: agrees$"), run_case(seed))
