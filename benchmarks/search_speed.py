"""The searches' CPU time on many factors, large factors and large interactions.

python benchmarks/search_speed.py STUDY

Each study prints a ratio of two measurements from the same run. The `factors` study prints the
time on 50 factors too, which another checkout can repeat through PYTHONPATH with `fifty`.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from protocol import ignore_catglm_warnings, measure_cpu_time
from scipy.special import expit

import catglm


def simulate_factors(level_counts: list[int], row_count: int) -> pd.DataFrame:
    """A binary response. In every other factor, odd and even levels differ."""
    rng = np.random.default_rng(0)
    codes = rng.integers(level_counts, size=(row_count, len(level_counts)))
    data = pd.DataFrame(codes).add_prefix("f")
    return data.assign(y=rng.binomial(1, expit(0.4 * (codes[:, ::2] % 2 - 0.5).sum(axis=1))))


def measure_additive_fit(factor_count: int) -> float:
    data = simulate_factors([10] * factor_count, 20_000)
    formula = "y ~ " + " + ".join(f"C(f{index})" for index in range(factor_count))
    return measure_cpu_time(lambda: catglm.logit(formula, data).fit())[1]


def run_factor_study() -> dict[str, float]:
    small, large = map(measure_additive_fit, (50, 200))
    return {"50 factors": small, "200 factors": large, "ratio": large / small}


def run_interaction_study() -> dict[str, float]:
    data = simulate_factors([100, 100], 100_000)
    eta = 0.3 * (data["f0"] % 3) + (data["f0"] % 3 == 0) * (data["f1"] % 2 - 0.5)
    data["y"] = np.random.default_rng(1).binomial(1, expit(eta))
    model = catglm.logit("y ~ C(f0) * C(f1)", data)
    default, auto = (measure_cpu_time(lambda n=n: model.fit(n), 3)[1] for n in (2, "auto"))
    return {"default": default, "auto": auto, "ratio": auto / default}


def run_two_factor_study() -> dict[str, float]:
    """The default fit and its summary, against one fit by pyfixest."""
    data = simulate_factors([40_000, 10_000], 400_000)
    rng = np.random.default_rng(1)
    data["x"] = rng.standard_normal(len(data))
    data["y"] = rng.normal(0.7 * (data["f0"] % 2) + 0.5 * (data["f1"] % 2) + 0.2 * data["x"])
    data["count"] = rng.poisson(np.exp(0.7 * (data["f0"] % 2) + 0.5 * (data["f1"] % 2) - 1))
    cases = {"ols": ("y", catglm.ols, "feols"), "poisson": ("count", catglm.poisson, "fepois")}
    figures = {}
    for name, (response, build_model, _) in cases.items():
        figures[name] = measure_cpu_time(
            lambda y=response, build=build_model: str(
                build(f"{y} ~ C(f0) + C(f1) + x", data).fit().summary()
            )
        )[1]
    figures["peak MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    import pyfixest

    for name, (response, _, peer) in cases.items():
        formula, fit = f"{response} ~ x | f0 + f1", getattr(pyfixest, peer)
        fit(formula, data[:5_000].assign(f0=data["f0"] % 50, f1=data["f1"] % 50))  # warm up
        figures[peer] = measure_cpu_time(lambda f=formula, fit=fit: fit(f, data))[1]
        figures[f"{name} ratio"] = figures[name] / figures[peer]
    return figures


def run_worker_study() -> dict[str, float]:
    """Wall time with two workers over that with one, for short and for long work."""
    model = catglm.logit("y ~ C(f0) + C(f1) + C(f2) + C(f3)", simulate_factors([10] * 4, 5_000))
    results = model.fit()
    workloads = {
        "fit": lambda n_jobs: model.fit(n_jobs=n_jobs),
        "short bootstrap": lambda n_jobs: results.stability(30, n_jobs=n_jobs),
        "long bootstrap": lambda n_jobs: results.stability(500, n_jobs=n_jobs),
    }
    figures = {}
    for name, run_workload in workloads.items():
        times = [time.perf_counter()]
        for n_jobs in (1, 2):
            run_workload(n_jobs)
            times.append(time.perf_counter())
        serial, parallel = np.diff(times)
        figures |= {name: serial, f"{name} ratio": parallel / serial}
    return figures


def main() -> None:
    studies = {
        "fifty": lambda: {"50 factors": measure_additive_fit(50)},
        "factors": run_factor_study,
        "interaction": run_interaction_study,
        "two-factors": run_two_factor_study,
        "workers": run_worker_study,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    ignore_catglm_warnings()
    print(pd.Series(studies[parser.parse_args().study]()).round(2).to_string())


if __name__ == "__main__":
    main()
