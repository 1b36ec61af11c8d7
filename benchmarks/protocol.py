"""Shared benchmark code: the datasets, the 70/30 protocol, losses and timing."""

import json
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy
from threadpoolctl import threadpool_limits

import catglm


@dataclass(frozen=True)
class Dataset:
    name: str
    data: pd.DataFrame
    family: str
    nominal: list[str]
    ordinal: dict[str, list[str]]
    continuous: list[str]

    @classmethod
    def from_directory(cls, data_directory: Path, name: str) -> Dataset:
        """`data_directory` holds ``<name>.csv.gz`` and ``datasets.json``."""
        metadata = json.loads((data_directory / "datasets.json").read_text())[name]
        data = pd.read_csv(
            data_directory / f"{name}.csv.gz", dtype=dict.fromkeys(metadata["ordinal"], str)
        )
        return cls(
            name, data, *(metadata[k] for k in ("family", "nominal", "ordinal", "continuous"))
        )

    @property
    def factors(self) -> list[str]:
        return [*self.nominal, *self.ordinal]

    def build_formula(self, pairs: bool = False) -> str:
        factors = " + ".join(f"C({name})" for name in self.factors)
        return "y ~ " + " + ".join([f"({factors})**2" if pairs else factors, *self.continuous])

    def split_rows(self, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        order = np.random.default_rng(seed).permutation(len(self.data))
        n_train = round(0.7 * len(order))
        return self.data.iloc[order[:n_train]], self.data.iloc[order[n_train:]]

    def build_model(self, rows: pd.DataFrame, pairs: bool = False) -> catglm.Model:
        return catglm.glm(self.build_formula(pairs), rows, self.family, ordered=self.ordinal)

    def compute_scores(self, y: Any, mean: Any) -> dict[str, float]:
        """Mean log-loss and accuracy, or mean Poisson deviance and RMSE."""
        y, mean = np.asarray(y, float), np.asarray(mean, float)
        if self.family == "poisson":
            deviance = 2 * (xlogy(y, y / mean) - y + mean)
            return {"loss": deviance.mean(), "rmse": np.sqrt(np.mean((y - mean) ** 2))}
        mean = np.clip(mean, 1e-15, 1 - 1e-15)
        loss = -np.log(np.where(y == 1, mean, 1 - mean)).mean()
        return {"loss": loss, "accuracy": np.mean((mean > 0.5) == y)}

    def evaluate_results(self, results: catglm.Results, test: pd.DataFrame) -> dict[str, float]:
        mean = results.predict(test, unseen="largest")
        return {**self.compute_scores(test["y"], mean), "size": results.n_categorical}


def measure_cpu_time(function: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The result of `function`, and its median CPU seconds on one thread."""
    seconds = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.process_time()
            result = function()
            seconds.append(time.process_time() - start)
    return result, float(np.median(seconds))


def ignore_catglm_warnings() -> None:
    """Several datasets have separation, for which every fit emits a CatglmWarning."""
    warnings.simplefilter("ignore", catglm.CatglmWarning)
