"""Time and calibration of the test against one-hot on thousands of levels.

    python benchmarks/onehot_test.py growth|wide|size [--runs 200]

`growth` times three methods at 900 and 9,000 levels with ten times the rows. `wide` times the
joint test of 40,000 + 10,000 levels beside the fit. `size` simulates its rejection rates.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from protocol import ignore_catglm_warnings, measure_cpu_time
from scipy import special

import catglm

ROWS_PER_LEVEL = 10
CASES = {
    "ols": ("real", "gaussian", {}),
    "logit": ("event", "binomial", {}),
    "poisson": ("count", "poisson", {}),
    "clustered ols": ("clustered", "gaussian", {"cluster": "firm"}),
}
METHODS: dict[str, Callable[[catglm.Results], object]] = {
    "compare_onehot": lambda results: results.compare_onehot(),
    "summary": lambda results: str(results.summary()),
    "get_margeff": lambda results: results.get_margeff(),
}


def draw_sample(level_counts: tuple[int, int], seed: int, zipf_exponent: float) -> pd.DataFrame:
    """Factors f and g, whose odd levels share an effect. Level sizes scale as a power of rank."""
    rng, row_count = np.random.default_rng(seed), ROWS_PER_LEVEL * level_counts[0]
    data = pd.DataFrame(
        {"x": rng.normal(size=row_count), "firm": rng.integers(100, size=row_count)}
    )
    for name, count in zip("fg", level_counts, strict=True):
        sizes = np.arange(1.0, count + 1) ** -zipf_exponent
        data[name] = rng.choice(count, row_count, p=sizes / sizes.sum())
    eta = 0.7 * (data.f % 2) + 0.3 * (data.g % 2) + 0.2 * data.x
    skewed = rng.exponential(size=row_count) - 1
    return data.assign(
        real=eta + rng.normal(size=row_count),
        event=rng.binomial(1, special.expit(eta - 2)),
        count=rng.negative_binomial(2, 2 / (2 + 0.15 * np.exp(eta))),
        clustered=eta + rng.normal(size=100)[data.firm] + skewed * (1 + data.f % 3),
    )


def fit_case(
    case: str, data: pd.DataFrame, keep: str | None = None, **options: object
) -> catglm.Results:
    response, family, covariance = CASES[case]
    model = catglm.glm(f"{response} ~ C(f) + C(g) + x", data, family, keep=keep)
    return model.fit(**covariance, **options)


def measure_growth(repeats: int = 2) -> None:
    print("| model | method | 900 levels, s | 9,000 levels, s | ratio |\n|" + " --- |" * 5)
    samples = [draw_sample((level_count, 8), 0, 0.0) for level_count in (900, 9_000)]
    for case, keep in [*((case, None) for case in CASES), ("ols", "f")]:
        label = f"{case}, {keep} kept" if keep else case
        for name, method in METHODS.items():
            # Results cache their statistics, so each timing needs a new fit.
            small, large = (
                min(
                    measure_cpu_time(partial(method, fit_case(case, data, keep)))[1]
                    for _ in range(repeats)
                )
                for data in samples
            )
            print(
                f"| {label} | {name} | {small:.3f} | {large:.3f} | {large / small:.1f} |",
                flush=True,
            )


def measure_wide() -> None:
    print("| model | df | p | fit, s | joint test, s | rest of summary, s |\n|" + " --- |" * 6)
    data = draw_sample((40_000, 10_000), 0, 0.0)
    for case in CASES:
        results, fit_seconds = measure_cpu_time(partial(fit_case, case, data))
        test, test_seconds = measure_cpu_time(partial(getattr, results, "joint_test"))
        seconds = fit_seconds, test_seconds, measure_cpu_time(results.summary)[1]
        times = " | ".join(f"{value:.2f}" for value in seconds)
        print(f"| {case} | {test['df']:,} | {test['wald_p']:.3f} | {times} |", flush=True)


def measure_size(run_count: int) -> None:
    """The wrong grouping has every eleventh level of f in the other group."""
    print("| model | level sizes | true grouping | wrong grouping |\n|" + " --- |" * 4)
    for case in CASES:
        for label, zipf_exponent in (("equal", 0.0), ("1 / rank", 1.0)):
            rejections: dict[bool, list[bool]] = {True: [], False: []}
            for seed in range(run_count):
                data = draw_sample((1_000, 8), seed, zipf_exponent)
                for is_true in (True, False) if seed % 4 == 0 else (True,):
                    keys = {
                        "f": (data.f % 2) ^ ((data.f % 11 == 10) & (not is_true)),
                        "g": data.g % 2,
                    }
                    groups = {
                        name: [data[name][key == k].unique().tolist() for k in (0, 1)]
                        for name, key in keys.items()
                    }
                    test = fit_case(case, data, groups=groups, protect=False).joint_test
                    assert test["wald_p"] >= 0, test["note"]
                    rejections[is_true].append(test["wald_p"] < 0.05)
            rates = " | ".join(f"{100 * np.mean(values):.1f}" for values in rejections.values())
            print(f"| {case} | {label} | {rates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=("growth", "wide", "size"))
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    ignore_catglm_warnings()
    studies = {"growth": measure_growth, "wide": measure_wide}
    (studies | {"size": partial(measure_size, arguments.runs)})[arguments.study]()


if __name__ == "__main__":
    main()
