"""The tables of Carrizosa, Galvis Restrepo and Romero Morales (2021, 2024), beside catglm's.

    python benchmarks/reproduce.py DATA_DIRECTORY [--papers 2021] [--datasets german] [--seeds 3]

docs/papers.md describes the two protocols. The lasso and the group lasso need R with glmnet,
grpreg and jsonlite; --no-lasso leaves them out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from protocol import Dataset, ignore_catglm_warnings
from threadpoolctl import threadpool_limits

import catglm
from catglm.datasets.simulation import SIMULATED_GROUPS

# Tables 3 and 4 of the 2021 paper: one-hot's and Grasp's accuracy or RMSE, and complexity.
PUBLISHED_2021 = {
    "solar": (83.89, 82.66, 29.41),
    "coil2000": (93.32, 93.41, 10.20),
    "nursery": (100.00, 100.00, 38.89),
    "mushrooms": (100.00, 99.85, 21.25),
    "bank": (91.17, 91.38, 5.13),
    "car": (95.27, 93.16, 40.00),
    "adult": (85.09, 84.55, 18.64),
    "german": (74.72, 74.31, 30.56),
    "debtrivedi": (4.73, 4.86, 41.54),
}
# The figures that the text of the 2024 paper quotes: accuracy and complexity.
PUBLISHED_2024 = {
    ("german", "one-hot"): (np.nan, 4.68),
    ("german", "one-hot, pairs"): (62.19, 100.0),
    ("german", "binarized, AIC"): (76.44, 3.64),
}
DATASETS = {
    "2021": list(PUBLISHED_2021),
    "2024": ["german", "adult", "bank", "coil2000", "simulation"],
}
DEFAULT_SEED_COUNT = 10
# Where ten seeds would take too long. --seeds overrides these.
SEED_COUNTS_2024 = {"adult": 2, "coil2000": 5, "bank": 5}
LASSO_SEED_COUNTS = {"german": 3, "adult": 1, "bank": 1, "coil2000": 1, "simulation": 1}
LASSOS = ["lasso", "group lasso"]
EXCLUDED_LASSO_RUN = ("adult", "group lasso")  # grpreg needs a dense matrix: minutes and over 2 GB
PROTOCOLS = ("paper", "strict")
# The papers' German data has 967 rows, which is what is left without these.
RARE_PURPOSES = ["retraining", "domestic appliances", "other"]
SIMULATED_TERMS = {"C(f1)", "C(f2)", "C(f3)", "C(f4)", "x1", "x2", "C(f1):C(f2)"}


@dataclass(frozen=True)
class Trial:
    """One split. The search scores on `tune`; without it, it holds out training rows itself."""

    dataset: Dataset
    seed: int
    train: pd.DataFrame
    tune: pd.DataFrame | None
    test: pd.DataFrame

    @classmethod
    def from_seed(
        cls, data_directory: Path, name: str, paper: str, protocol: str, seed: int
    ) -> Trial:
        if name == "simulation":
            data = catglm.datasets.simulate_interactions(seed=seed)
            dataset = Dataset(name, data, "binomial", list(SIMULATED_GROUPS), {}, ["x1", "x2"])
        else:
            dataset = Dataset.from_directory(data_directory, name)
        if name == "german" and protocol == "paper":
            dataset = replace(dataset, data=dataset.data.query("purpose not in @RARE_PURPOSES"))
        train, held_out = dataset.split_rows(seed)
        if protocol == "strict":
            return cls(dataset, seed, train, None, held_out)
        if paper == "2021":
            return cls(dataset, seed, train, held_out, held_out)
        return cls(
            dataset,
            seed,
            train,
            held_out.iloc[: len(held_out) // 2],
            held_out.iloc[len(held_out) // 2 :],
        )

    def fit_onehot(self, pairs: bool) -> catglm.Results:
        return self.dataset.build_model(self.train, pairs).fit(None, inference="naive")

    def fit_grouped(self, method: type, pairs: bool) -> catglm.Results:
        model = self.dataset.build_model(self.train, pairs)
        if self.tune is None:
            return model.fit(method=method(), inference="naive", seed=self.seed)
        score = "rmse" if self.dataset.family == "poisson" else "accuracy"
        groups = {}
        for name, parts in self._search_groups_on_tuning_rows(method(score=score), pairs).items():
            training_levels = set(self.train[name])
            parts = [[level for level in part if level in training_levels] for part in parts]
            groups[name] = [part for part in parts if part]
        return model.fit(groups=groups, inference="naive")

    def _search_groups_on_tuning_rows(self, method: Any, pairs: bool) -> dict[str, list]:
        """catglm draws its own held-out rows, so `build_folds` is patched to return the papers'."""
        rows, n_train = pd.concat([self.train, self.tune]), len(self.train)

        def build_folds(problem: Any, *_: Any) -> list[tuple[Any, Any]]:
            assert np.array_equal(problem.sample.y, rows["y"]), "the search reordered the rows"
            train, tune = np.split(np.arange(len(rows)), [n_train])
            return [(problem.sample.take_rows(train), problem.sample.take_rows(tune))]

        module = "heldout" if pairs else "grasp"
        with mock.patch(f"catglm.search.{module}.build_folds", side_effect=build_folds) as patched:
            model = self.dataset.build_model(rows, pairs)
            groups = model.fit(method=method, inference="naive", seed=self.seed).groups
        patched.assert_called()
        return groups

    def evaluate_results(self, results: catglm.Results) -> dict[str, float]:
        return self.dataset.evaluate_results(results, self.test)

    def evaluate_lassos(
        self, models: list[str], rscript: str
    ) -> Iterator[tuple[str, dict[str, float]]]:
        train, tune = self.train, self.tune
        if tune is None:
            train, tune = train.iloc[len(train) // 5 :], train.iloc[: len(train) // 5]
        rows = pd.concat({"train": train, "tune": tune, "test": self.test}, names=["role", "row"])
        task = {"factors": self.dataset.factors, "continuous": self.dataset.continuous}
        task |= {"models": models, "refit": self.tune is None}
        with tempfile.TemporaryDirectory() as working_directory:
            rows.to_csv(Path(working_directory, "rows.csv"))
            Path(working_directory, "task.json").write_text(json.dumps(task))
            command = [rscript, Path(__file__).with_suffix(".R"), working_directory]
            fits = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        for model, fit in fits.items():
            yield (
                model,
                {**self.dataset.compute_scores(self.test["y"], fit["mean"]), "size": fit["size"]},
            )


def evaluate_models_2021(trial: Trial) -> Iterator[tuple[str, dict[str, float]]]:
    yield "one-hot", trial.evaluate_results(trial.fit_onehot(pairs=False))
    yield "Grasp", trial.evaluate_results(trial.fit_grouped(catglm.Grasp, pairs=False))


def evaluate_models_2024(trial: Trial) -> Iterator[tuple[str, dict[str, float]]]:
    yield "one-hot", trial.evaluate_results(trial.fit_onehot(pairs=False))
    yield "one-hot, pairs", trial.evaluate_results(trial.fit_onehot(pairs=True))
    binarized = trial.fit_grouped(catglm.Binarize, pairs=True)
    for criterion in ("AIC", "BIC"):
        stepped = binarized.step(criterion.lower())
        metrics = check_recovery(stepped) if trial.dataset.name == "simulation" else {}
        yield f"binarized, {criterion}", trial.evaluate_results(stepped) | metrics


def check_recovery(results: catglm.Results) -> dict[str, float]:
    terms = set(results.formula.partition(" ~ ")[2].split(" + "))
    groups = {name: sorted(parts) for name, parts in results.groups.items()}
    return {
        "true groups": groups == SIMULATED_GROUPS,
        "all true terms": terms >= SIMULATED_TERMS,
        "no other term": terms <= SIMULATED_TERMS,
    }


def run_trials(options: argparse.Namespace, paper: str) -> pd.DataFrame:
    """A row for each dataset, protocol, seed and model."""
    records = []
    for name in DATASETS[paper]:
        if options.datasets and name not in options.datasets:
            continue
        seeds = options.seeds or (
            SEED_COUNTS_2024.get(name, DEFAULT_SEED_COUNT)
            if paper == "2024"
            else DEFAULT_SEED_COUNT
        )
        print(f"{paper}: {name}, {seeds} seeds", file=sys.stderr, flush=True)
        for protocol in options.protocols:
            for seed in range(seeds):
                trial = Trial.from_seed(options.data_directory, name, paper, protocol, seed)
                models = dict(
                    evaluate_models_2021(trial) if paper == "2021" else evaluate_models_2024(trial)
                )
                baseline = models["one-hot" if paper == "2021" else "one-hot, pairs"]["size"]
                if (
                    paper == "2024"
                    and options.lasso
                    and seed < (options.seeds or LASSO_SEED_COUNTS[name])
                ):
                    lasso_models = [
                        m for m in LASSOS if options.seeds or (name, m) != EXCLUDED_LASSO_RUN
                    ]
                    models.update(trial.evaluate_lassos(lasso_models, options.rscript))
                run_key = {"dataset": name, "protocol": protocol, "seed": seed}
                for model, metrics in models.items():
                    score = metrics["rmse"] if "rmse" in metrics else 100 * metrics["accuracy"]
                    percentages = {"score": score, "complexity": 100 * metrics["size"] / baseline}
                    records.append({**run_key, "model": model, **metrics, **percentages})
    return pd.DataFrame(records)


def tabulate_2021(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    columns = (("one-hot", "score"), ("Grasp", "score"), ("Grasp", "complexity"))
    titles = ("One-hot: accuracy (%) or RMSE", "Grasp: the same", "Grasp: relative complexity (%)")
    for index, (title, (model, metric)) in enumerate(zip(titles, columns, strict=True)):
        model_runs = runs[runs["model"] == model]
        table = model_runs.pivot_table(metric, "dataset", "protocol", sort=False)
        table.insert(0, "published", [PUBLISHED_2021[name][index] for name in table.index])
        if index == 1 and "strict" in table:
            table["strict - published"] = table["strict"] - table["published"]
        yield title, table


def tabulate_2024(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    is_lasso = runs["model"].isin(LASSOS)
    yield (
        "Accuracy and relative complexity (%)",
        _tabulate_protocols(runs[~is_lasso], published=True),
    )
    if is_lasso.any():
        shared = is_lasso.groupby([runs["dataset"], runs["seed"]]).transform("any")
        comparable_runs = runs[shared & (is_lasso | (runs["model"] == "binarized, AIC"))]
        yield (
            "Against the lassos, on the same seeds",
            _tabulate_protocols(comparable_runs, published=False),
        )
    if "true groups" in runs:
        simulated = runs.dropna(subset="true groups").groupby(["model", "protocol"])
        counts = simulated[["true groups", "all true terms", "no other term"]].sum().astype(int)
        yield "Simulation: runs that recover the model", counts.assign(runs=simulated.size())


def _tabulate_protocols(runs: pd.DataFrame, published: bool) -> pd.DataFrame:
    keys, tables = ["dataset", "model"], {}
    for index, (title, metric) in enumerate(
        {"accuracy": "score", "complexity": "complexity"}.items()
    ):
        table = tables[title] = runs.pivot_table(metric, keys, "protocol", sort=False)
        if published:
            published_values = [
                PUBLISHED_2024.get(key, (np.nan, np.nan))[index] for key in table.index
            ]
            table.insert(0, "published", published_values)
    tables["seeds"] = runs.groupby(keys, sort=False)["seed"].nunique().to_frame("")
    return pd.concat(tables, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, help="holds <name>.csv.gz and datasets.json")
    parser.add_argument("--papers", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--datasets", nargs="+", choices=[*PUBLISHED_2021, "simulation"])
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--seeds", type=int, help="this many for every dataset and model")
    parser.add_argument("--lasso", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--runs", type=Path, help="a CSV file for the metrics of every run")
    options = parser.parse_args()
    ignore_catglm_warnings()
    runs_by_paper = {}
    for paper in options.papers:
        with threadpool_limits(1):
            runs = runs_by_paper[paper] = run_trials(options, paper)
        if not runs.empty:
            for title, table in (tabulate_2021 if paper == "2021" else tabulate_2024)(runs):
                text = table.to_string(float_format="{:.2f}".format, na_rep="")
                print(f"\n{paper}. {title}\n{text}", flush=True)
    if options.runs:
        pd.concat(runs_by_paper, names=["paper"]).droplevel(1).to_csv(options.runs)


if __name__ == "__main__":
    main()
