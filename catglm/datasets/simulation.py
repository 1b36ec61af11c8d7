"""The simulation of Carrizosa, Galvis Restrepo and Romero Morales (2024)."""

import numpy as np
import pandas as pd
from scipy.special import expit

#: The true groups of `simulate_interactions`; the second of each pair has the effect.
SIMULATED_GROUPS = {
    "f1": [["a", "d"], ["b", "c"]],
    "f2": [["a", "b"], ["c", "d", "e"]],
    "f3": [["a", "c", "e"], ["b", "d", "f"]],
    "f4": [["a", "f", "g"], ["b", "c", "d", "e"]],
}


def simulate_interactions(n: int = 12000, seed: int = 0, interaction: float = -6.0) -> pd.DataFrame:
    """A binary ``y``, uniform factors ``f1`` to ``f4``, and standard normal ``x1`` and ``x2``.

    Each factor has two true groups (`SIMULATED_GROUPS`), with logit effects of 2, 2, -1 and 2.5.
    Those effects, the default `interaction` and the groups of ``f1`` are the paper's. It does not
    give the rest, so the other factors' levels, the intercept (-1) and the slopes (1 and -0.5)
    are ours.

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
    interaction : float
        The logit effect of being in the second group of both ``f1`` and ``f2``. At -4 it cancels
        the marginal effect of ``f2``.
    """
    rng = np.random.default_rng(seed)
    data, indicators = pd.DataFrame(), []
    for name, (first_group, second_group) in SIMULATED_GROUPS.items():
        data[name] = rng.choice(sorted(first_group + second_group), n)
        indicators.append(data[name].isin(second_group).to_numpy())
    data["x1"], data["x2"] = rng.standard_normal((2, n))
    logit = -1 + np.dot([2, 2, -1, 2.5], indicators) + interaction * (indicators[0] & indicators[1])
    data["y"] = rng.binomial(1, expit(logit + data["x1"] - 0.5 * data["x2"]))
    return data
