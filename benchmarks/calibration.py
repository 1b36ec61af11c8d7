"""Coverage of intervals, and size and power of `compare_onehot()`, by simulation.

    python benchmarks/calibration.py [--runs 2000] [--jobs 1] [--only STUDY] [DESIGN ...]

STUDY is coverage, tests, or joint: the tests without the row of each factor.

Every design has factors f and g with two true groups each, and numerics x and z; z has no effect.
The predictors take finitely many values, so a selected model's population coefficients are exact:
they are its fit to the true means of all cells, weighted by their probabilities.
"""

import argparse
import importlib
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import signal, special, stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import catglm

TESTS = ("wald", "lr", "score")
_LAGS = 8
_FAMILIES = {
    "logit": families.Binomial(),
    "poisson": families.Poisson(),
    "overdispersed": families.Poisson(),
    "gamma": families.Gamma(links.Log()),
    "normal": families.Gaussian(),
    "skewed": families.Gaussian(),
}


@dataclass(frozen=True)
class Design:
    """Level probabilities scale as rank ** -zipf_exponent; `effect` separates f's groups."""

    response: str
    cov_type: str
    n_rows: int
    effect: float
    levels: tuple[int, int] = (8, 4)
    zipf_exponent: float = 0.0
    interaction: bool = False
    n_clusters: int = 0

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every combination of the predictors, with its probability and true mean."""
        axes = [*map(range, self.levels), (-1.2, 0.0, 1.2), (-1.0, 1.0)]
        cells = pd.MultiIndex.from_product(axes, names=list("fgxz")).to_frame(index=False)
        probability = ((cells.f + 1.0) * (cells.g + 1.0)) ** -self.zipf_exponent
        f, g = cells.f % 2, cells.g % 2
        eta = self.effect * (f + 0.3 * g - 0.6 * self.interaction * f * g + 0.4 * cells.x)
        mean = _FAMILIES[self.response].link.inverse(eta - (self.response == "logit"))
        return cells.assign(probability=probability / probability.sum(), mean=mean)

    @cached_property
    def half_size(self) -> Design:
        return replace(self, n_rows=self.n_rows // 2, n_clusters=self.n_clusters // 2)

    def draw_sample(self, rng: np.random.Generator) -> pd.DataFrame:
        """Dependent rows share normal shocks, transformed to the response's distribution."""
        n_rows, cells = self.n_rows, self.cells
        cell_indices = rng.choice(len(cells), n_rows, p=cells.probability)
        shock = rng.normal(size=n_rows)
        cluster = np.arange(n_rows)
        if self.n_clusters:  # half of a cluster's rows have identical predictors
            cluster = np.sort(rng.integers(self.n_clusters, size=n_rows))
            cluster_cells = rng.choice(len(cells), self.n_clusters, p=cells.probability)
            cell_indices = np.where(rng.random(n_rows) < 0.5, cluster_cells[cluster], cell_indices)
            shock = 0.6 * rng.normal(size=self.n_clusters)[cluster] + 0.8 * shock
        elif self.cov_type == "HAC":  # runs of identical predictors, and AR(1) errors
            cell_indices = cell_indices[np.maximum.accumulate(cluster * (rng.random(n_rows) < 0.5))]
            shock = signal.lfilter([np.sqrt(1 - 0.4**2)], [1, -0.4], shock)
        data = cells.iloc[cell_indices].reset_index(drop=True)
        return data.assign(cluster=cluster, y=self._compute_response(data, shock))

    def _compute_response(self, data: pd.DataFrame, shock: np.ndarray) -> np.ndarray:
        mean, quantile = data["mean"].to_numpy(), special.ndtr(shock)
        if self.response == "logit":
            return (quantile < mean).astype(int)
        if self.response == "poisson":
            return stats.poisson.ppf(quantile, mean)
        if self.response == "overdispersed":
            return stats.nbinom.ppf(quantile, 2, 2 / (2 + mean))
        if self.response == "gamma":
            return mean * special.gammaincinv(2, quantile) / 2
        error = shock if self.response == "normal" else special.gammaincinv(4, quantile) / 2 - 2
        error_scale = 0.5 + 0.25 * (data.f % 3) + 0.4 * data.x.abs()
        return mean + error * (1.0 if self.cov_type == "nonrobust" else error_scale.to_numpy())

    def build_model(self, data: pd.DataFrame) -> catglm.Model:
        formula = f"y ~ C(f) {'*' if self.interaction else '+'} C(g) + x + z"
        if self.response in ("normal", "skewed"):
            return catglm.ols(formula, data)
        return catglm.glm(formula, data, _FAMILIES[self.response])

    @property
    def covariance_options(self) -> dict:
        keywords = {"cluster": {"groups": "cluster"}, "HAC": {"maxlags": _LAGS}}
        return {"cov_type": self.cov_type, "cov_kwds": keywords.get(self.cov_type)}

    def build_groups(self, is_true: bool) -> dict[str, list[list[int]]]:
        """The wrong grouping puts level 2 of f in the other group."""
        f, g = (np.arange(count) % 2 for count in self.levels)
        f[2] = not is_true
        keys = {"f": f, "g": g}
        return {name: [np.flatnonzero(v == k).tolist() for k in (0, 1)] for name, v in keys.items()}


DESIGNS = {
    "independent-logit": Design("logit", "nonrobust", 1600, 1.0),
    "independent-gamma": Design("gamma", "nonrobust", 800, 0.4),
    "heteroskedastic-ols": Design("normal", "HC3", 1000, 0.5),
    "overdispersed-poisson": Design("overdispersed", "HC1", 1600, 0.4),
    "clustered-ols": Design("normal", "cluster", 1600, 0.7, n_clusters=200),
    "clustered-logit": Design("logit", "cluster", 2000, 1.2, n_clusters=200),
    "serial-ols": Design("normal", "HAC", 2000, 0.5),
    "rare-logit": Design("logit", "nonrobust", 1200, 1.4, (30, 4), 1.3),
    "rare-skewed-ols": Design("skewed", "HC3", 1000, 0.8, (30, 4), 1.3),
    "thin-poisson": Design("poisson", "nonrobust", 800, 0.8, (10, 6), 1.0, True),
    "thin-clustered-ols": Design("skewed", "cluster", 1600, 1.5, (10, 6), 1.0, True, 400),
}


@lru_cache(maxsize=256)
def _compute_population_coefficients(
    design: Design, groups: str, names: tuple[str, ...]
) -> np.ndarray:
    """By weighted least squares on the working response, with columns built from their names."""
    cells, family = design.cells, _FAMILIES[design.response]
    columns = {"Intercept": np.ones(len(cells)), "x": cells.x.to_numpy(), "z": cells.z.to_numpy()}
    for factor, members in json.loads(groups).items():
        columns[f"C({factor})"] = np.isin(cells[factor].to_numpy(), members[-1])
    parts = [[part.partition("[")[0] for part in name.split(":")] for name in names]
    matrix = np.array([np.prod([columns[p] for p in term], axis=0) for term in parts], float).T
    mean = true_values = cells["mean"].to_numpy()
    for _ in range(25):
        sqrt_weights = np.sqrt(cells.probability.to_numpy() * family.weights(mean))
        working_response = family.link(mean) + (true_values - mean) * family.link.deriv(mean)
        coef = np.linalg.lstsq(
            matrix * sqrt_weights[:, None], working_response * sqrt_weights, rcond=None
        )[0]
        mean, previous_mean = family.link.inverse(matrix @ coef), mean
        if np.abs(mean - previous_mean).max() < 1e-5:
            break
    return coef


def count_covering_intervals(design: Design, seed: int) -> dict[str, int]:
    """Count one data set's 95% intervals: all, reported, and covering the true value."""
    model, record = design.build_model(design.draw_sample(np.random.default_rng([seed, 3]))), {}
    # Validity does not depend on the number of restarts, so two suffice.
    method = catglm.Binarize(restarts=2) if design.interaction else catglm.Grasp(restarts=2)
    for inference in ("split", "naive"):
        learned = model.fit(
            method=method, inference=inference, seed=seed, **design.covariance_options
        )
        for stage, results in ((inference, learned), (f"{inference}+step", learned.step())):
            intervals, estimable = results.conf_int(), ~np.isnan(results.params.to_numpy())
            names = tuple(intervals.index[estimable])
            true_values = _compute_population_coefficients(
                design, json.dumps(results.groups), names
            )
            low, high = intervals.to_numpy()[estimable].T
            record[f"{stage} covered"] = np.sum((low <= true_values) & (true_values <= high))
            record[f"{stage} reported"] = np.isfinite(low).sum()
            record[f"{stage} all"] = len(true_values)
    return record


def compute_p_values(design: Design, seed: int, by_factor: bool) -> dict[str, float]:
    """The tests of a true and of a wrong grouping, on as many rows as the split estimates on."""
    half_design = design.half_size
    model = half_design.build_model(half_design.draw_sample(np.random.default_rng([seed, 4])))
    options = {"protect": False, **half_design.covariance_options}  # the tests use the plain fit
    true_fit, wrong_fit = (
        model.fit(groups=half_design.build_groups(is_true), **options) for is_true in (True, False)
    )
    table = true_fit.compare_onehot() if by_factor else true_fit.joint_test.to_frame().T
    record = {f"{test} {row}": p for test in TESTS for row, p in table[f"{test}_p"].items()}
    return record | {f"{test} wrong": wrong_fit.joint_test[f"{test}_p"] for test in TESTS}


def _run_batch(task: Callable[[Design, int], dict], design: Design, seeds: range) -> list[dict]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", catglm.CatglmWarning)
        return [task(design, seed) for seed in seeds]


def _run_simulations(
    task: Callable[[Design, int], dict], design: Design, run_count: int, n_jobs: int
) -> pd.DataFrame:
    batches = (range(start, min(start + 50, run_count)) for start in range(0, run_count, 50))
    records = Parallel(n_jobs)(delayed(_run_batch)(task, design, seeds) for seeds in batches)
    return pd.DataFrame([record for batch in records for record in batch])


def measure_coverage(design: Design, run_count: int, n_jobs: int = 1) -> dict[str, float]:
    """The coverage of the reported intervals, and the fraction withheld under the split."""
    totals = _run_simulations(count_covering_intervals, design, run_count, n_jobs).sum()
    stages = ("split", "split+step", "naive", "naive+step")
    coverage_rates = {
        stage: totals[f"{stage} covered"] / totals[f"{stage} reported"] for stage in stages
    }
    return coverage_rates | {"withheld": 1 - totals["split reported"] / totals["split all"]}


def measure_rejection_rates(
    design: Design, run_count: int, n_jobs: int = 1, by_factor: bool = True
) -> dict[str, tuple[float, float]]:
    """For each test, its rejection rate at 5%, and the fraction of runs with a p-value."""
    records = _run_simulations(
        partial(compute_p_values, by_factor=by_factor), design, run_count, n_jobs
    )
    rows = ("joint", "f", "g", "wrong") if by_factor else ("joint", "wrong")
    order = [f"{test} {row}" for row in rows for test in TESTS]
    return {
        key: ((records[key].dropna() < 0.05).mean(), records[key].notna().mean()) for key in order
    }


def _format_percent(estimate: float | tuple[float, float]) -> str:
    """Format a rate, with the fraction of runs that report it in brackets if below 1."""
    rate, reported_fraction = estimate if isinstance(estimate, tuple) else (estimate, 1.0)
    if reported_fraction == 1:
        return f"{100 * rate:.1f}"
    return f"{100 * rate:.1f} ({100 * reported_fraction:.3g})" if reported_fraction else "-"


def main() -> None:
    studies = {"coverage": measure_coverage, "tests": measure_rejection_rates}
    studies["joint"] = partial(measure_rejection_rates, by_factor=False)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", choices=studies)
    arguments = parser.parse_args()
    for study in [arguments.only] if arguments.only else ("coverage", "tests"):
        for name in arguments.designs:
            rates = studies[study](DESIGNS[name], arguments.runs, arguments.jobs)
            if name == arguments.designs[0]:
                print(f"\n| design | {' | '.join(rates)} |\n|{' --- |' * (len(rates) + 1)}")
            print(f"| {name} | {' | '.join(map(_format_percent, rates.values()))} |", flush=True)


if __name__ == "__main__":
    # Under its own name, so that workers import its caches, which cannot be pickled.
    importlib.import_module("calibration").main()
