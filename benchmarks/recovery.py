"""Simulations with known answers: group recovery, and false positives on null factors.

python benchmarks/recovery.py {paper,groups,false-positives} [--runs N]
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from protocol import ignore_catglm_warnings
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

import catglm
from catglm.datasets import SIMULATED_GROUPS, simulate_interactions

# The information in one row, near a linear predictor of zero.
INFORMATION = {"binomial": 0.25, "poisson": 1.0, "gaussian": 1.0}


def run_paper_study(run_count: int) -> pd.DataFrame:
    """The runs in which Binarize finds all four groupings of the 2024 paper's simulation."""
    formulas = {
        "true terms": "y ~ f1*f2 + f3 + f4 + x1 + x2",
        "all pairs": "y ~ (f1 + f2 + f3 + f4)**2 + x1 + x2",
    }
    rows = []
    for interaction, terms in product((-6.0, -4.0), formulas):
        exact_count = 0
        for seed in range(run_count):
            data = simulate_interactions(seed=seed, interaction=interaction)
            exact_count += (
                catglm.logit(formulas[terms], data).fit(seed=seed).groups == SIMULATED_GROUPS
            )
        rows.append(
            {"interaction": interaction, "terms": terms, "exact": exact_count, "runs": run_count}
        )
    return pd.DataFrame(rows)


def simulate_grouped_data(
    family: str, n_levels: int, n_groups: int, has_interaction: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """`a` has groups six standard errors of a level apart, `b` has two, and two factors none."""
    rows_per_level = 600 if family == "binomial" else 150
    n_rows = rows_per_level * n_levels
    true_groups = {
        "a": rng.permutation(np.arange(n_levels) % n_groups),
        "b": rng.permutation(np.arange(10) % 2),
        "null": np.zeros(10, dtype=int),
        "wide_null": np.zeros(n_levels, dtype=int),
    }
    data = pd.DataFrame(
        {name: rng.integers(len(g), size=n_rows) for name, g in true_groups.items()}
    )
    # Away from zero a row holds less information, by up to about this factor.
    information_ratio = 1.0 if family == "gaussian" else 0.6
    effect_spacing = 6 / np.sqrt(rows_per_level * INFORMATION[family] * information_ratio)
    a, b = true_groups["a"][data["a"]], true_groups["b"][data["b"]] - 0.5
    eta = effect_spacing * (a - (n_groups - 1) / 2 + b + has_interaction * b * (a % 2))
    samplers = {
        "binomial": lambda: rng.binomial(1, expit(eta)),
        "gaussian": lambda: rng.normal(eta),
    }
    data["y"] = samplers.get(family, lambda: rng.poisson(np.exp(eta + 0.7)))()
    return data, true_groups


def run_recovery_study(run_count: int, inference: str = "naive") -> pd.DataFrame:
    """Fuse's mean adjusted Rand index: on the factors with groups, and on those without."""
    rows = []
    for family, n_levels, has_interaction, seed in product(
        INFORMATION, (10, 50, 200), (False, True), range(run_count)
    ):
        rng = np.random.default_rng([seed, n_levels])
        data, true_groups = simulate_grouped_data(
            family, n_levels, 2 + seed % 4, has_interaction, rng
        )
        formula = f"y ~ C(a) {'*' if has_interaction else '+'} C(b) + C(null) + C(wide_null)"
        learned_groups = catglm.glm(formula, data, family).fit("auto", inference=inference).groups
        row = {"family": family, "levels": n_levels, "interaction": has_interaction}
        for name, groups in learned_groups.items():
            group_of = {level: g for g, members in enumerate(groups) for level in members}
            row[name] = adjusted_rand_score(
                true_groups[name], [group_of[i] for i in sorted(group_of)]
            )
        rows.append(row)
    table = pd.DataFrame(rows).groupby(["family", "levels", "interaction"]).mean()
    return pd.concat([table, table.mean().to_frame(("all", "", "")).T])


def run_false_positive_study(run_count: int) -> pd.DataFrame:
    """The fraction of p-values under 0.05 for factors with no effect (logit, 2,000 rows)."""
    variants = {name: {"method": name} for name in ("grasp", "binarize", "tree")}
    variants["fuse, 2 groups"] = {"method": "fuse", "n_groups": 2}
    variants["fuse, auto"] = {"method": "fuse"}
    variants["grasp, naive"] = {"inference": "naive"}
    rows = []
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({f"k{k}": rng.integers(k, size=2000) for k in (4, 11, 41)})
        data["x"] = rng.standard_normal(2000)
        data["y"] = rng.binomial(1, expit(0.5 * data["x"] - 0.5))
        model = catglm.logit("y ~ C(k4) + C(k11) + C(k41) + x", data)
        for name, options in variants.items():
            for label, p in model.fit(seed=seed, **options).pvalues.filter(like="C(").items():
                rows.append({"method": name, "levels": int(label[3 : label.index(")")]), "p": p})
    tested = pd.DataFrame(rows).dropna().groupby(["method", "levels"])["p"]
    return tested.agg(rejection_rate=lambda p: (p < 0.05).mean(), coefficients="size").unstack()


def main() -> None:
    studies = {
        "paper": (run_paper_study, 100),
        "groups": (run_recovery_study, 12),
        "groups-carve": (partial(run_recovery_study, inference="carve"), 12),
        "groups-split": (partial(run_recovery_study, inference="split"), 12),
        "false-positives": (run_false_positive_study, 2000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int)
    args = parser.parse_args()
    ignore_catglm_warnings()
    study, run_count = studies[args.study]
    print(study(args.runs or run_count).round(4).to_string())


if __name__ == "__main__":
    main()
