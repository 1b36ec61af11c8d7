"""Times every public feature beside a peer or a baseline, with peak memory.

    python benchmarks/speed.py DATA_DIRECTORY [--only searches large ...]

Times are median CPU seconds on one thread, but wall seconds under "parallel". Each study runs
in a process of its own, and "peak MiB" is that process's maximum resident set size so far.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from baselines import (
    count_binarize_fits,
    count_grasp_fits,
    fit_glum,
    measure_refit_time,
    simulate_logit_data,
)
from joblib import Parallel, delayed
from protocol import Dataset, ignore_catglm_warnings, measure_cpu_time

import catglm
from catglm.families.registry import resolve_family

# The workload, its seconds, the baseline, its seconds, and the peak memory before the baseline ran.
TimingRow = tuple[str, float, str, float, float]
README_FORMULA = "y ~ C(job)*C(housing) + age"


def get_peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_cpu_seconds(workload: Callable[[], Any], repeats: int = 3) -> float:
    return measure_cpu_time(workload, repeats)[1]


def measure_wall_seconds(workload: Callable[[], Any]) -> float:
    start = time.perf_counter()
    workload()
    return time.perf_counter() - start


def fit_model(formula: str, data: pd.DataFrame, family: str = "binomial", **options: Any) -> Any:
    results = catglm.glm(formula, data, family).fit(**options)
    assert len(results.bse)
    return results


def build_main_effects_formula(data: pd.DataFrame) -> str:
    return "y ~ " + " + ".join(data.columns.drop("y"))


def benchmark_searches(data_directory: Path) -> Iterator[TimingRow]:
    for name in ("german", "adult"):
        dataset = Dataset.from_directory(data_directory, name)
        refit_seconds = measure_refit_time(dataset)
        for method, count_fits in (("Grasp", count_grasp_fits), ("Binarize", count_binarize_fits)):
            runs = []
            for seed in range(3):
                model = partial(
                    dataset.build_model, dataset.split_rows(seed)[0], method == "Binarize"
                )
                runs.append(measure_cpu_seconds(lambda m=model: m().fit(inference="naive"), 1))
            fit_count = count_fits(dataset)
            baseline = f"{fit_count:,} refits"
            yield (
                f"{method}, {name}",
                float(np.median(runs)),
                baseline,
                fit_count * refit_seconds,
                get_peak_mib(),
            )


def benchmark_readme(data_directory: Path) -> Iterator[TimingRow]:
    data = catglm.datasets.german_credit()
    baseline_seconds = measure_cpu_seconds(
        lambda: smf.glm(README_FORMULA, data, family=sm.families.Binomial()).fit(), 21
    )
    catglm_seconds = measure_cpu_seconds(
        lambda: str(catglm.logit(README_FORMULA, data).fit().summary()), 21
    )
    yield (
        "README example with its summary",
        catglm_seconds,
        "statsmodels formula fit",
        baseline_seconds,
        get_peak_mib(),
    )

    def measure_import_seconds(module: str) -> float:
        return measure_wall_seconds(
            partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)
        )

    catglm_seconds, baseline_seconds = (
        min(measure_import_seconds(m) for _ in range(3))
        for m in ("catglm", "statsmodels.formula.api")
    )
    yield (
        "import catglm",
        catglm_seconds,
        "import statsmodels.formula.api",
        baseline_seconds,
        np.nan,
    )


def benchmark_many_rows(
    data_directory: Path, method: str, n_rows: int = 1_000_000
) -> Iterator[TimingRow]:
    data = simulate_logit_data(n_rows, [50] * 10)
    catglm_seconds = measure_cpu_seconds(
        lambda: fit_model(build_main_effects_formula(data), data, method=method),
        3 if n_rows < 2e6 else 1,
    )
    peak_mib = get_peak_mib()
    fit_glum(data[:20_000])  # loads its OpenMP library, so that the thread limit reaches it
    baseline_seconds = measure_cpu_seconds(lambda: fit_glum(data), 3 if n_rows < 2e6 else 1)
    yield (
        f"{method}, {n_rows:,} rows, ten 50-level factors",
        catglm_seconds,
        "one glum fit",
        baseline_seconds,
        peak_mib,
    )


def benchmark_many_levels(data_directory: Path) -> Iterator[TimingRow]:
    few_levels, many_levels = (simulate_logit_data(500_000, [n_levels]) for n_levels in (500, 5000))
    for method in ("Fuse", "Grasp", "Tree"):
        few_levels_seconds, many_levels_seconds = (
            measure_cpu_seconds(partial(fit_model, "y ~ f0", data, method=method))
            for data in (few_levels, many_levels)
        )
        yield (
            f"{method}, 5,000 levels, 500,000 rows",
            many_levels_seconds,
            "500 levels",
            few_levels_seconds,
            get_peak_mib(),
        )


def benchmark_predict(data_directory: Path) -> Iterator[TimingRow]:
    data = simulate_logit_data(1_000_000, [20, 10, 5], numeric_count=2)
    results = fit_model(build_main_effects_formula(data), data[:20_000], n_groups="auto")
    catglm_seconds, peak_mib = measure_cpu_seconds(lambda: results.predict(data)), get_peak_mib()
    baseline_results = smf.glm(
        build_main_effects_formula(data), data[:20_000], family=sm.families.Binomial()
    ).fit()
    yield (
        "predict, 1,000,000 rows",
        catglm_seconds,
        "statsmodels",
        measure_cpu_seconds(lambda: baseline_results.predict(data)),
        peak_mib,
    )


def benchmark_parallel(data_directory: Path) -> Iterator[TimingRow]:
    data = simulate_logit_data(4000, [12] * 14, numeric_count=2)
    results = fit_model(build_main_effects_formula(data), data, n_groups="auto")
    pairs = f"y ~ ({' + '.join(data.columns[:14])})**2"
    grasp = partial(fit_model, build_main_effects_formula(data), data)
    workloads: dict[str, Callable[..., Any]] = {
        "Grasp, 1,000 restarts": partial(grasp, method=catglm.Grasp(1000)),
        "Grasp, 1,000 restarts, top=0.25": partial(grasp, method=catglm.Grasp(1000, top=0.25)),
        "Binarize, 600 restarts": partial(fit_model, pairs, data, method=catglm.Binarize(600)),
        "stability, 200 draws": partial(results.stability, 200),
        "two plain Python loops": lambda n_jobs: Parallel(n_jobs)(
            delayed(sum)(range(100_000_000)) for _ in range(2)
        ),
    }
    results.stability(2, n_jobs=2)  # joblib starts its workers once
    for name, run in workloads.items():
        wall_times = [
            [measure_wall_seconds(partial(run, n_jobs=n)) for n in (2, 1)] for _ in range(3)
        ]
        parallel_seconds, serial_seconds = np.median(wall_times, axis=0)
        yield f"{name}, n_jobs=2", parallel_seconds, "n_jobs=1", serial_seconds, np.nan


def benchmark_features(data_directory: Path, n_rows: int) -> Iterator[TimingRow]:
    """Every feature against one statsmodels fit of the one-hot model to the same rows."""
    data = simulate_logit_data(n_rows, [20, 10, 6, 4], numeric_count=2)
    formula, repeats = build_main_effects_formula(data) + " + f2:f3", 3 if n_rows < 1e5 else 1
    positive = data.assign(y=np.random.default_rng(0).gamma(4, 1 + data["y"]).round() + 1)
    results = fit_model(formula, data)
    workloads: dict[str, Callable[[], Any]] = {
        method: partial(fit_model, formula, data, method=method)
        for method in ("Grasp", "Binarize", "Fuse", "Tree")
    }
    workloads["Fuse, cv"] = partial(fit_model, formula, data, method=catglm.Fuse("cv"))
    workloads["Fuse, shrunk"] = partial(fit_model, formula, data, n_groups="auto", shrink=True)
    workloads["one-hot, HC3"] = partial(fit_model, formula, data, n_groups=None, cov_type="HC3")
    workloads["Fuse, probit"] = lambda: catglm.probit(formula, data).fit("auto")
    for name in (
        "gaussian",
        "poisson",
        "gamma",
        "inverse_gaussian",
        "negative_binomial",
        "tweedie",
    ):
        family = resolve_family(name)
        family.link = family.link if name == "gaussian" else sm.families.links.Log()
        workloads[f"Fuse, {name}"] = partial(fit_model, formula, positive, family, n_groups="auto")
    transformer = catglm.FormulaTransformer(formula, "binomial")
    workloads["transformer, fit and transform"] = partial(transformer.fit_transform, data)
    rows = [
        (name, measure_cpu_seconds(run, repeats), get_peak_mib()) for name, run in workloads.items()
    ]
    # Results cache their reports, so each is timed on a fit of its own.
    reports: dict[str, Callable[[Any], Any]] = {
        "summary": lambda r: str(r.summary()),
        "compare_onehot": lambda r: r.compare_onehot(),
        "step": lambda r: r.step(),
        "stability, 20 draws": lambda r: r.stability(20),
        "get_margeff": lambda r: r.get_margeff().summary(),
        "predict": lambda r: r.predict(data),
        "get_prediction": lambda r: r.get_prediction(data).summary_frame(),
        "table": lambda r: catglm.table([r.onehot, r]).to_latex(),
    }
    catglm.table([results]).to_latex()
    for name, report in reports.items():
        uncached_results = (fit_model(formula, data) for _ in range(repeats))
        rows.append(
            (
                name,
                np.median([measure_cpu_seconds(partial(report, r), 1) for r in uncached_results]),
                get_peak_mib(),
            )
        )
    baseline_seconds = measure_cpu_seconds(
        lambda: smf.glm(formula, data, family=sm.families.Binomial()).fit(), repeats
    )
    for name, catglm_seconds, peak_mib in rows:
        yield (
            f"{name}, {n_rows:,} rows",
            catglm_seconds,
            "statsmodels one-hot logit",
            baseline_seconds,
            peak_mib,
        )


STUDIES: dict[str, list[Callable[[Path], Iterator[TimingRow]]]] = {
    "searches": [benchmark_searches],
    "readme": [benchmark_readme],
    "large": [partial(benchmark_many_rows, method=method) for method in ("Fuse", "Grasp")],
    "huge": [partial(benchmark_many_rows, method="Fuse", n_rows=10_000_000)],
    "levels": [benchmark_many_levels],
    "predict": [benchmark_predict],
    "parallel": [benchmark_parallel],
    "features": [partial(benchmark_features, n_rows=n_rows) for n_rows in (1000, 300_000)],
}


def run_study(
    study: Callable[[Path], Iterator[TimingRow]], data_directory: Path
) -> list[TimingRow]:
    ignore_catglm_warnings()
    return list(study(data_directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    args = parser.parse_args()
    print("| Work | Seconds | Baseline | Seconds | Baseline / work | Peak MiB |")
    for study in (study for name in args.only for study in STUDIES[name]):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for workload, catglm_seconds, baseline, baseline_seconds, peak_mib in pool.submit(
                run_study, study, args.data_directory
            ).result():
                columns = f"{catglm_seconds:.3g} | {baseline} | {baseline_seconds:.3g}"
                speedup = baseline_seconds / catglm_seconds
                print(f"| {workload} | {columns} | {speedup:.3g} | {peak_mib:.0f} |", flush=True)


if __name__ == "__main__":
    main()
