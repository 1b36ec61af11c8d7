"""Baselines and simulated data for the speed benchmark."""

from functools import partial

import numpy as np
import pandas as pd
from protocol import Dataset, measure_cpu_time
from scipy import sparse
from scipy.special import expit


def simulate_logit_data(
    n_rows: int, n_levels: list[int], numeric_count: int = 0, seed: int = 0
) -> pd.DataFrame:
    """A logit response on categorical columns, each with three true groups."""
    rng = np.random.default_rng(seed)
    columns, eta = {}, np.full(n_rows, -0.5)
    for index, level_count in enumerate(n_levels):
        codes = rng.integers(level_count, size=n_rows, dtype=np.int16)
        eta += rng.choice([-0.4, 0.0, 0.4], level_count)[codes]
        columns[f"f{index}"] = pd.Categorical.from_codes(
            codes, [f"l{i}" for i in range(level_count)]
        )
    for index in range(numeric_count):
        columns[f"x{index}"] = rng.standard_normal(n_rows)
        eta += 0.3 * columns[f"x{index}"]
    return pd.DataFrame({**columns, "y": rng.binomial(1, expit(eta))})


def fit_glum(data: pd.DataFrame) -> None:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True)
    model.fit(data.drop(columns="y"), data["y"])


def _count_levels(dataset: Dataset) -> dict[str, int]:
    counts = dataset.data[dataset.factors].nunique()
    return counts[counts > 2].to_dict()


def count_grasp_fits(dataset: Dataset, restarts: int = 100) -> int:
    """The number of fits that the 2021 paper's algorithm makes."""
    counts = _count_levels(dataset)
    return restarts * sum(counts.values()) * (len(counts) + 1) // 2


def count_binarize_fits(dataset: Dataset, restarts: int = 200) -> int:
    """The number of fits that the 2024 paper's algorithm makes with all pairs."""
    partner_count = len(dataset.factors) - 1
    counts = _count_levels(dataset).items()
    return restarts * sum(
        k - 1 if name in dataset.ordinal else 2 * partner_count for name, k in counts
    )


def measure_refit_time(dataset: Dataset) -> float:
    """The fastest library's seconds on 80% of the training rows, every other factor binarized."""
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression

    train = dataset.split_rows(0)[0]
    rows = train.iloc[: round(0.8 * len(train))].copy()
    for name in list(_count_levels(dataset))[::2]:
        rows[name] = pd.factorize(rows[name])[0] % 2
    numerics = rows[dataset.continuous]
    dummies = pd.get_dummies(rows[dataset.factors].astype(str), drop_first=True)
    dense = np.column_stack([dummies, (numerics - numerics.mean()) / numerics.std()]).astype(float)
    # A small ridge penalty lets both libraries fit aliased and separated columns.
    newton = LogisticRegression(solver="newton-cholesky", C=1e3)
    glum = GeneralizedLinearRegressor(family="binomial", alpha=1e-3 / len(rows), l1_ratio=0)
    fits = [(newton, dense), (newton, sparse.csr_matrix(dense)), (glum, sparse.csc_matrix(dense))]
    y = rows["y"].to_numpy()
    return min(measure_cpu_time(partial(model.fit, matrix, y), 15)[1] for model, matrix in fits)
