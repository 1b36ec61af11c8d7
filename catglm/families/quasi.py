"""R's quasi families: a mean and a variance with an estimated dispersion, and no likelihood."""

from typing import Any

import numpy as np
from statsmodels.genmod import families


class QuasiLikelihood:
    """Mixin for a statsmodels family whose log-likelihood is undefined."""

    def loglike_obs(self, endog: Any, mu: Any, var_weights: Any = 1.0, scale: Any = 1.0) -> Any:
        return np.full(np.shape(endog), np.nan)


class QuasiPoisson(QuasiLikelihood, families.Poisson):
    """Variance proportional to the mean."""


class QuasiBinomial(QuasiLikelihood, families.Binomial):
    """Variance proportional to the binomial's."""
