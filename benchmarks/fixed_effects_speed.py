"""CPU time and peak memory under fixed effects, as ratios to pyfixest in the same run.

    python benchmarks/fixed_effects_speed.py [--scale 1] [STUDY ...]

Times run from the frame to clustered errors, on one thread. Memory is the growth of the peak
resident set of a new process after it has made the data, in the units of Linux.
"""

import argparse
import os
import resource
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from protocol import measure_cpu_time

import catglm

os.environ["RAYON_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"
Cases = dict[str, Callable[[], object]]


def make_panel(row_count: int, firm_count: int) -> pd.DataFrame:
    """Workers have ten rows, 5% of them at another employer within a quarter of a ring."""
    rng = np.random.default_rng(0)
    firm, year, job = (rng.integers(count, size=row_count) for count in (firm_count, 20, 50))
    worker, employer_count = np.arange(row_count) // 10, row_count // 200
    moves = rng.integers(1, employer_count // 4, row_count) * (rng.random(row_count) < 0.05)
    employer = (worker // 20 + moves) % employer_count
    effect = rng.standard_normal(firm_count)[firm]
    x1, x2 = rng.standard_normal((2, row_count)) + effect / 2
    eta = 0.3 * x1 - 0.2 * x2 + 0.3 * effect + 0.02 * year + 0.2 * (job % 2)
    columns = {"firm": firm, "year": year, "job": job, "worker": worker, "employer": employer}
    columns |= {"x1": x1, "x2": x2, "y": rng.normal(eta), "n": rng.poisson(np.exp(eta))}
    return pd.DataFrame(columns)


def fit_catglm(formula: str, data: pd.DataFrame, cluster: str, **options: object) -> pd.Series:
    family = "poisson" if formula.startswith("n") else "gaussian"
    return catglm.glm(formula, data, family, **options).fit(cluster=cluster).bse


def fit_pyfixest(formula: str, data: pd.DataFrame, cluster: str) -> pd.Series:
    import pyfixest

    fit = pyfixest.fepois if formula.startswith("n") else pyfixest.feols
    return fit(formula, data, vcov={"CRV1": cluster}).se()


def build_peer_cases(formula: str, cluster: str, scale: float) -> Cases:
    data = make_panel(int(1e6 * scale), int(50_000 * scale))
    fits = {"pyfixest": fit_pyfixest, "catglm": fit_catglm}
    return {name: partial(fit, formula, data, cluster) for name, fit in fits.items()}


def build_grouped_cases(scale: float) -> Cases:
    data = make_panel(int(1e6 * scale), int(50_000 * scale))
    return {
        "plain": partial(fit_catglm, "y ~ x1 + x2 | firm + year", data, "firm"),
        "grouped": partial(fit_catglm, "y ~ x1 + x2 + C(job) | firm + year", data, "firm"),
    }


def build_kept_cases(scale: float) -> Cases:
    data = make_panel(int(1e5 * scale), int(9_000 * scale))
    return {
        "absorbed": partial(fit_catglm, "y ~ x1 + x2 | firm", data, "firm"),
        "kept": partial(fit_catglm, "y ~ x1 + x2 + C(firm)", data, "firm", keep=["firm"]),
    }


def build_two_factor_cases(scale: float) -> Cases:
    data = make_panel(int(4e5 * scale), int(40_000 * scale))
    data["shop"] = np.random.default_rng(1).integers(int(10_000 * scale), size=len(data))
    data["y"] += 0.5 * (data.shop % 2)
    return {
        "pyfixest": partial(fit_pyfixest, "y ~ x1 | firm + shop", data, "firm"),
        "catglm": lambda: str(catglm.ols("y ~ x1 + C(firm) + C(shop)", data).fit().summary()),
    }


STUDIES = {
    "ols": partial(build_peer_cases, "y ~ x1 + x2 | firm + year", "firm"),
    "poisson": partial(build_peer_cases, "n ~ x1 + x2 | firm + year", "firm"),
    "workers": partial(build_peer_cases, "y ~ x1 + x2 | worker + employer", "worker"),
    "grouped": build_grouped_cases,
    "kept": build_kept_cases,
    "two-factors": build_two_factor_cases,
}


def measure_case(study: str, case: str, scale: float) -> tuple[float, float]:
    """CPU seconds and MiB, or NaN if pyfixest does not converge."""
    warnings.simplefilter("ignore")
    STUDIES[study](0.01)[case]()  # imports and compiles
    function = STUDIES[study](scale)[case]
    start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        seconds = measure_cpu_time(function)[1]
    except ValueError as error:
        print(f"{study}: {case} failed: {error}")
        return np.nan, np.nan
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(STUDIES))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on rows and levels")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in arguments.studies or STUDIES:
            figures = {
                case: pool.submit(measure_case, name, case, arguments.scale).result()
                for case in STUDIES[name](0.01)
            }
            (first, _), (second, _) = figures.values()
            cells = (f"{k} {time:.2f} s, {size:,.0f} MiB" for k, (time, size) in figures.items())
            print(f"{name:12}", *cells, f"time ratio {second / first:.2f}", sep="  ", flush=True)


if __name__ == "__main__":
    main()
