import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import catglm

DATA = pd.DataFrame(np.random.default_rng(0).uniform(0.1, 0.9, (100, 2)), columns=["x", "y"])


@pytest.mark.parametrize(
    ("family", "link", "reference"),
    [
        ("gamma", "log", families.Gamma(links.Log())),
        ("binomial", "cloglog", families.Binomial(links.CLogLog())),
        ("binomial", "cauchit", families.Binomial(links.Cauchy())),
        (families.Gaussian(), links.Log(), families.Gaussian(links.Log())),
    ],
)
def test_link_equals_statsmodels_and_is_saved(family, link, reference, tmp_path):
    catglm.glm("y ~ x", DATA, family, link=link).fit().save(tmp_path / "model.json")
    expected = smf.glm("y ~ x", DATA, family=reference).fit(tol=1e-12).fittedvalues
    assert_allclose(catglm.load(tmp_path / "model.json").predict(DATA), expected, rtol=1e-6)


@pytest.mark.parametrize(("link", "message"), [("lgo", "'log'"), ("logit", "does not apply")])
def test_invalid_link_is_refused(link, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.glm("y ~ x", DATA, "gamma", link=link)
