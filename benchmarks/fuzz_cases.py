"""The random problems of fuzz.py: data, formula, family and options, from a seed."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import catglm

LINKS = {
    "Gaussian": ["Identity"] * 4 + ["Log", "InversePower"],
    "Binomial": ["Logit"] * 5 + ["Probit", "Probit", "CLogLog", "LogLog", "Cauchy", "Log"],
    "Poisson": ["Log"] * 4 + ["Identity", "Sqrt"],
    "Gamma": ["Log", "Log", "InversePower", "Identity"],
    "InverseGaussian": ["Log", "Log", "InverseSquared", "Identity"],
    "NegativeBinomial": ["Log"] * 3 + ["Identity"],
    "Tweedie": ["Log"],
}
TERMS = [
    *("C(a)", "a + x", "a + b", "a + b + c + x + z", "a*b", "a*b + x", "a:b", "a/b", "a*x", "a:x"),
    *("(a + b + c)**2", "a*b*c", "0 + a + x", "0 + a:b", "0 + x + a:x", "a*x + b*z", "x + z", "1"),
    *("a + center(x) + I(z**2)", "a + poly(z, 2) + b", "a + b + offset(o)", "a*b + c:z"),
]


@dataclass
class Case:
    formula: str
    data: pd.DataFrame
    family: Any
    model: dict[str, Any]
    fit: dict[str, Any]

    def __str__(self) -> str:
        family = f"{type(self.family).__name__}({type(self.family.link).__name__})"
        return f"{self.formula!r}, {len(self.data)} rows, {family}, {self.model}, fit {self.fit}"


def generate_case(seed: int) -> Case:
    """Generate the random problem for `seed`."""
    rng = np.random.default_rng(seed)

    def choose_value(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    def draw_bernoulli(probability: float) -> bool:
        return bool(rng.random() < probability)

    row_count = choose_value(3, 8, 20, 40, 60, 100, 100, 200, 200, 400)
    codes = {}
    for name in "abc":
        probabilities = rng.dirichlet(
            np.full(choose_value(1, 2, 3, 3, 4, 5, 6, 9), choose_value(0.5, 5, 50))
        )
        codes[name] = rng.choice(len(probabilities), row_count, p=probabilities)
    if draw_bernoulli(0.1):
        codes["b"] = codes["a"] // choose_value(1, 2)
    data = pd.DataFrame({name: [f"{name}{k}" for k in values] for name, values in codes.items()})
    x, effect_size = rng.normal(size=row_count), choose_value(0, 0.3, 0.3, 1, 3)
    data["x"] = x * choose_value(1, 1, 1, 1, 1e9, 1e-6) + choose_value(
        0, 0, 0, 2000
    ) * draw_bernoulli(0.5) * (row_count > 8)
    data["z"] = choose_value(
        rng.normal(size=row_count),
        rng.normal(size=row_count),
        rng.integers(0, 3, row_count),
        2 * data["x"],
    )
    data["o"], data["t"] = rng.normal(0, 0.05, row_count), rng.uniform(0.5, 2, row_count)
    data["f"], data["v"] = rng.integers(0, 4, row_count), rng.uniform(0.2, 3, row_count)
    data["firm"], data["year"] = (
        rng.integers(0, choose_value(3, 8, 30), row_count),
        rng.integers(0, 8, row_count),
    )
    eta = effect_size * (sum(rng.normal(size=9)[values] for values in codes.values()) + x) / 2

    name = choose_value(*LINKS, "Gaussian", "Binomial", "Binomial", "Poisson")
    settings = {"NegativeBinomial": {"alpha": 0.7}, "Tweedie": {"var_power": 1.5}}.get(name, {})
    family = getattr(families, name)(getattr(links, choose_value(*LINKS[name]))(), **settings)
    mean, response = np.exp(np.clip(eta + choose_value(-1.5, 0, 1, 2), -6, 6)), "y"
    if name == "Binomial":
        trials = choose_value(1, 1, 1, rng.integers(1, 6, row_count))
        data["y"] = rng.binomial(trials, mean / (1 + mean))
        data["failures"] = trials - data["y"]
        response = "y + failures" if np.ndim(trials) else "y"
    elif name == "Gaussian":
        identity = isinstance(family.link, links.Identity)
        data["y"] = (eta if identity else 3 + mean) + choose_value(1, 1, 0.01) * rng.normal(
            size=row_count
        )
    elif name in ("Poisson", "NegativeBinomial"):
        data["y"] = rng.poisson(mean)
    else:
        data["y"] = rng.gamma(rng.poisson(2, row_count) if name == "Tweedie" else 4, mean / 4)
    for column in ("a", "x", "y", "firm"):
        if draw_bernoulli(0.07):
            data[column] = data[column].mask(rng.random(row_count) < 0.1)
    data.index = choose_value(data.index, data.index // 2, data.index[::-1])

    terms = choose_value(*TERMS)
    levels = sorted(data["a"].dropna().unique())
    has_a, has_b = (re.search(rf"\b{factor}\b", terms) is not None for factor in "ab")
    model = {
        "freq_weights": draw_bernoulli(0.15) and "f",
        "var_weights": draw_bernoulli(0.15) and "v",
        "offset": draw_bernoulli(0.1) and "o",
        "exposure": draw_bernoulli(0.2) and type(family.link) is links.Log and "t",
        "ordered": draw_bernoulli(0.25) and has_a and {"a": levels},
        "keep": draw_bernoulli(0.15) and has_b and ["b"],
    }
    score = choose_value(
        "deviance", "deviance", "rmse", "accuracy" if name == "Binomial" else "deviance"
    )
    method = choose_value(
        catglm.Grasp(restarts=4, score=score),
        catglm.Binarize(restarts=4, score=score),
        catglm.Fuse(choose_value("bic", "bic", "aic", "cv")),
        catglm.Tree(choose_value("deviance", "sse", "gini") if name == "Binomial" else "deviance"),
    )
    cov_type = choose_value(
        *["nonrobust"] * 7, "HC0", "HC1", "HC2", "HC3", "cluster", "cluster", "HAC"
    )
    cov_kwds = {
        "cluster": {"groups": choose_value("firm", "firm", ["firm", "year"])},
        "HAC": {"maxlags": 2},
    }
    fit = {
        "method": method,
        "inference": choose_value("carve", "split", "carve", "naive"),
        "groups": draw_bernoulli(0.07) and has_a and {"a": [levels[:1], levels[1:]]},
        "shrink": draw_bernoulli(0.07),
        "min_group_size": draw_bernoulli(0.15) and choose_value(2, row_count // 5, row_count // 3),
        "together": draw_bernoulli(0.15) and has_a and len(levels) > 2 and {"a": [levels[:2]]},
        "cov_type": cov_type,
        "cov_kwds": cov_kwds.get(cov_type),
        "seed": seed,
    }
    model, fit = ({k: v for k, v in options.items() if v} for options in (model, fit))
    fit["n_groups"] = choose_value(
        2, 2, 2, 3, 4, 1, None, *["auto"] * 8 * isinstance(method, catglm.Fuse)
    )
    return Case(f"{response} ~ {terms}", data, family, model, fit)
