"""Coverage of the default intervals under absorbed fixed effects, by simulation.

    python benchmarks/fixed_effects.py [--runs 400] [DESIGN ...]

The target of a slope is its true value. That of a group coefficient is the fit of the selected
groups to the true means. "recovered" is the fraction of runs that find the true groups.
"""

import argparse
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from protocol import ignore_catglm_warnings
from scipy.special import expit

import catglm

SLOPE = 0.5
_MEAN_FUNCTIONS = {"binomial": expit, "poisson": np.exp, "gaussian": np.asarray}


@dataclass(frozen=True)
class Design:
    """The levels of f, and x, are confounded with the units. Odd levels have the effect `gap`.

    With `has_slopes`, f is the unit itself, and `gap` is in the effect of a treatment.
    """

    family: str = "gaussian"
    unit_count: int = 200
    period_count: int = 5
    level_count: int = 10
    gap: float = 0.0
    has_slopes: bool = False
    options: dict = field(default_factory=dict)

    @property
    def formula(self) -> str:
        if self.has_slopes:
            return "y ~ x + treat + treat:C(f) | unit"
        return f"y ~ x{' + C(f)' * bool(self.level_count)} | unit + period"

    def simulate_data(self, seed: int) -> pd.DataFrame:
        rng, size = np.random.default_rng([seed, 7]), self.unit_count * self.period_count
        unit, period = np.divmod(np.arange(size), self.period_count)
        effect, treat = rng.standard_normal(self.unit_count)[unit], rng.integers(2, size=size)
        x, latent = rng.standard_normal((2, size)) + effect
        f = unit if self.has_slopes else (expit(latent) * self.level_count).astype(int)
        eta = SLOPE * x - 0.8 * effect + self.gap * (f % 2) * (treat if self.has_slopes else 1)
        mean = _MEAN_FUNCTIONS[self.family](eta)
        draws = {"binomial": lambda mean: rng.binomial(1, mean), "poisson": rng.poisson}
        columns = {"unit": unit, "period": period, "f": f, "x": x, "treat": treat, "mean": mean}
        return pd.DataFrame(columns).assign(y=draws.get(self.family, rng.normal)(mean))


_AUTO = {"n_groups": "auto"}
DESIGNS = {
    "logit-slope": Design("binomial", 500, 10, 0),
    "logit-slope-uncorrected": Design("binomial", 500, 10, 0, options={"bias_correction": False}),
    "null": Design(),
    "null-two-periods": Design(unit_count=500, period_count=2),
    "null-split": Design(options={"inference": "split"}),
    "null-auto": Design(options=_AUTO),
    "null-clustered": Design(options={"cluster": "unit"}),
    "null-poisson": Design("poisson"),
    "null-logit": Design("binomial", period_count=10),
    "null-thin": Design(unit_count=600, level_count=300),
    "weak": Design(gap=0.25),
    "clear-auto": Design(gap=1.0, options=_AUTO),
    "clear-logit": Design("binomial", 400, 10, gap=1.2),
    "null-slopes": Design(unit_count=30, period_count=20, has_slopes=True),
    "clear-slopes": Design(unit_count=30, period_count=100, gap=1.5, has_slopes=True),
}


def run_trial(design: Design, seed: int) -> dict[str, float]:
    data = design.simulate_data(seed)
    results = catglm.glm(design.formula, data, design.family).fit(seed=seed, **design.options)
    low, high = results.conf_int().T.to_numpy()
    targets, groups = results.params * 0.0, results.groups.get("f", [])
    if design.gap:
        rows = data.iloc[results.estimation_rows].assign(y=data["mean"])
        model = catglm.glm(design.formula, rows, design.family)
        targets = model.fit(groups=results.groups).params
    targets["x"] = SLOPE
    covers = pd.Series((low <= targets) & (targets <= high), dtype=float).where(~np.isnan(low))
    is_pure = all(len({level % 2 for level in group}) == 1 for group in groups)
    return {
        "slope": covers["x"],
        "groups": covers.filter(like="C(f)").mean(),
        "recovered": is_pure and len(groups) == 2 if design.gap else len(groups) < 2,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", choices=list(DESIGNS))
    parser.add_argument("--runs", type=int, default=400)
    arguments = parser.parse_args()
    ignore_catglm_warnings()
    for name in arguments.designs or DESIGNS:
        trials = pd.DataFrame([run_trial(DESIGNS[name], seed) for seed in range(arguments.runs)])
        figures = (f"{k} {v.mean():6.1%} ({v.count()})" for k, v in trials.items() if v.count())
        print(f"{name:24}", *figures, sep="  ", flush=True)


if __name__ == "__main__":
    main()
