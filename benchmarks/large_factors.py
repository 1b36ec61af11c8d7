"""Factors with thousands of thin levels: the share of signal, null factors, and coverage.

python benchmarks/large_factors.py {signal,null,coverage} [--runs N] [--designs NAME ...]

The reference is a finite mixture, fitted by EM on exact likelihoods with the true dispersion.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from protocol import ignore_catglm_warnings
from scipy.special import logsumexp

import catglm

GAMMA_SHAPE = 0.5
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "logit": sm.families.Binomial(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


class Design(NamedTuple):
    """Level sizes are proportional to 1 / rank. `effects` is "two", "smooth" or "null"."""

    family: str
    level_count: int
    row_count: int
    effects: str = "two"
    slope: float = 0.0

    def simulate_data(self, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng([seed, self.level_count])
        shares = 1 / np.arange(1, self.level_count + 1)
        level = rng.choice(self.level_count, self.row_count, p=shares / shares.sum())
        effects = {
            "two": rng.integers(2, size=self.level_count),
            "smooth": rng.normal(0.5, 0.5, self.level_count),
            "null": np.zeros(self.level_count),
        }[self.effects]
        x = rng.standard_normal(self.row_count)
        eta = np.log(0.15) + np.log(2) * effects[level] + self.slope * x
        mean = FAMILIES[self.family].link.inverse(eta)
        samplers = {
            "poisson": rng.poisson,
            "logit": lambda mean: rng.binomial(1, mean),
            "gamma": lambda mean: rng.gamma(GAMMA_SHAPE, mean / GAMMA_SHAPE),
        }
        return pd.DataFrame(
            {"level": level, "x": x, "mean": mean, "y": samplers[self.family](mean)}
        )

    def build_model(self, data: pd.DataFrame) -> catglm.Model:
        return catglm.glm("y ~ C(level)" + " + x" * bool(self.slope), data, FAMILIES[self.family])


DESIGNS = {
    "500": Design("poisson", 500, 20_000),
    "5000": Design("poisson", 5_000, 200_000),
    "40000": Design("poisson", 40_000, 400_000),
    "logit": Design("logit", 5_000, 200_000),
    "gamma": Design("gamma", 5_000, 100_000),
    "smooth": Design("poisson", 5_000, 200_000, "smooth"),
}


def predict_with_mixture(design: Design, data: pd.DataFrame, n_groups: int | None) -> np.ndarray:
    """Each row's mean under the reference, cut into `n_groups` or its component count."""
    codes = pd.factorize(data["level"])[0]
    statistics = np.column_stack([np.bincount(codes), np.bincount(codes, data["y"])])
    statistics, index, repeats = np.unique(statistics, False, True, True, axis=0)
    sizes, totals = statistics.T[:, :, None]
    compute_log_likelihood = {
        "poisson": lambda m: totals * np.log(m) - sizes * m,
        "logit": lambda m: totals * np.log(m) + (sizes - totals) * np.log1p(-m),
        "gamma": lambda m: -GAMMA_SHAPE * (totals / m + sizes * np.log(m)),
    }[design.family]
    fits = []
    for count in range(1, 7):
        means, shares = data["y"].mean() * np.geomspace(0.6, 1.6, count), np.full(count, 1 / count)
        for _ in range(150):
            joint = compute_log_likelihood(means) + np.log(shares)
            marginal = logsumexp(joint, axis=1, keepdims=True)
            members = np.exp(joint - marginal) * repeats[:, None] + 1e-200
            means = (members * totals).sum(axis=0) / (members * sizes).sum(axis=0)
            shares = members.sum(axis=0) / repeats.sum()
        bic = 2 * count * np.log(len(index)) - 2 * repeats @ marginal[:, 0]
        fits.append((bic, count, (members @ means / repeats)[index][codes]))
        if count > 1 and bic > fits[-2][0]:
            break
    _, count, posterior = min(fits, key=lambda fit: fit[0])
    count = min(count, n_groups or count)
    centers = np.linspace(*np.quantile(posterior, [0.1, 0.9]), count)
    for _ in range(20):
        groups = np.searchsorted((centers[1:] + centers[:-1]) / 2, posterior)
        centers = np.bincount(groups, posterior, count) / np.bincount(groups, None, count)
    return centers[groups]


def compute_signal_share(design: Design, data: pd.DataFrame, predicted: np.ndarray) -> float:
    """One minus the deviance against the true means, over that of the best constant."""
    deviance, mean = FAMILIES[design.family].deviance, data["mean"].to_numpy()
    return 1 - deviance(mean, np.asarray(predicted)) / deviance(
        mean, np.full(len(mean), mean.mean())
    )


def run_signal_study(names: list[str], run_count: int) -> pd.DataFrame:
    """Each fit's share of signal over the reference's: of the means, and in the worst seed."""
    rows = []
    for name in names:
        for seed in range(run_count):
            design = DESIGNS[name]
            model = design.build_model(data := design.simulate_data(seed))
            for n_groups in (2, "auto"):
                mixture = predict_with_mixture(design, data, 2 if n_groups == 2 else None)
                reference = compute_signal_share(design, data, mixture)
                for shrink in (False, True):
                    results = model.fit(n_groups, shrink=shrink, seed=seed)
                    share = compute_signal_share(design, data, results.predict())
                    group_count = len(results.groups["level"])
                    rows.append((name, str(n_groups), shrink, group_count, share, reference))
    runs = pd.DataFrame(
        rows, columns=["design", "n_groups", "shrink", "groups", "share", "mixture"]
    )
    grouped = runs.assign(ratio=runs.share / runs.mixture).groupby(list(runs)[:3], sort=False)
    table = grouped.mean()
    return table.assign(ratio=table.share / table.mixture, worst=grouped.ratio.min())


def run_null_study(names: list[str], run_count: int) -> pd.DataFrame:
    """The fraction of runs that drop a factor with no effect."""
    rows = []
    for name in names:
        design = DESIGNS[name]._replace(effects="null", slope=0.3)
        for seed in range(run_count):
            model = design.build_model(design.simulate_data(seed))
            results = model.fit(("auto", 2)[seed % 2], seed=seed)
            rows.append({"design": name, "dropped": len(results.groups["level"]) == 1})
    return pd.DataFrame(rows).groupby("design").dropped.agg(["mean", "size"])


def run_coverage_study(names: list[str], run_count: int) -> pd.DataFrame:
    """The coverage of 95% intervals for the contrasts of the learned groups' true means."""
    rows = []
    for name in names:
        design = DESIGNS[name]
        for seed in range(run_count):
            data = design.simulate_data(seed)
            results = design.build_model(data).fit(("auto", 2)[seed % 2], seed=seed)
            groups = enumerate(results.groups["level"])
            group_of = {level: group for group, members in groups for level in members}
            means = data["mean"].groupby(data["level"].map(group_of)).mean()
            eta = FAMILIES[design.family].link(means.to_numpy())
            lower, upper = results.conf_int().to_numpy()[1:].T
            is_covered = (lower < eta[1:] - eta[0]) & (eta[1:] - eta[0] < upper)
            rows += [{"design": name, "covered": covered} for covered in is_covered]
    return pd.DataFrame(rows).groupby("design").covered.agg(["mean", "size"])


def main() -> None:
    studies = {
        "signal": (run_signal_study, list(DESIGNS), 10),
        "null": (run_null_study, ["5000"], 100),
        "coverage": (run_coverage_study, ["500"], 1000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS)
    args = parser.parse_args()
    ignore_catglm_warnings()
    study, names, run_count = studies[args.study]
    print(study(args.designs or names, args.runs or run_count).round(3).to_string())


if __name__ == "__main__":
    main()
