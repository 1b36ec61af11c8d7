"""Small array problems, and their design matrices written out by hand."""

import numpy as np
import statsmodels.api as sm

from catglm.engine.layout import Layout, Term, build_treatment_blocks
from catglm.engine.sample import Predictors, Sample
from catglm.families.family import build_family

links = sm.families.links
FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(links.Probit()),
    "cloglog": sm.families.Binomial(links.CLogLog()),
    "poisson": sm.families.Poisson(),
    "gaussian": sm.families.Gaussian(),
    "gamma": sm.families.Gamma(links.Log()),
    "inverse_gaussian": sm.families.InverseGaussian(links.Log()),
    "negative_binomial": sm.families.NegativeBinomial(alpha=0.5),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}
CROSSED = (Term(), Term((0,)), Term((1,)), Term((), (0,)), Term((0, 1)), Term((0,), (0,)))


def make_sample(name="logit", n=900, n_levels=(5, 3), seed=0, weighted=True):
    rng = np.random.default_rng(seed)
    codes = tuple(rng.integers(k, size=n) for k in n_levels)
    x = rng.standard_normal((1, n))
    family = FAMILIES[name]
    mean = family.link.inverse(0.5 * (codes[0] % 2) - 0.3 * (codes[1] == 1) + 0.2 * x[0])
    if isinstance(family, sm.families.Binomial):
        y = rng.binomial(1, mean)
    elif name in ("poisson", "negative_binomial", "tweedie"):
        y = rng.poisson(mean)
    else:
        y = rng.normal(mean) if name == "gaussian" else rng.gamma(8, mean / 8)
    extras = rng.normal(0, 0.1, n), rng.integers(1, 4, n).astype(float), rng.uniform(0.5, 2, n)
    predictors = Predictors(n, codes, tuple(n_levels), (x,))
    return Sample(build_family(family), predictors, y.astype(float), *(extras if weighted else ()))


def build_layout(sample, terms=CROSSED):
    return Layout(build_treatment_blocks(terms), sample.x.n_levels, sample.x.widths)


def build_crossed_matrix(x):
    """The columns of CROSSED."""
    a, b = (np.eye(k)[codes][:, 1:] for codes, k in zip(x.codes, x.n_levels, strict=True))
    slope = x.numerics[0].T
    cells = [a * column[:, None] for column in b.T]
    return np.hstack([np.ones_like(slope), a, b, slope, *cells, a * slope])


def fit_statsmodels(sample, matrix):
    return sm.GLM(
        sample.y,
        matrix,
        sample.family.statsmodels_family,
        offset=sample.offset,
        freq_weights=sample.counts,
        var_weights=sample.precision,
    ).fit(tol=1e-12, maxiter=500)
