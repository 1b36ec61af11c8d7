"""The papers' algorithms as they are written: one statsmodels fit for every candidate."""

from itertools import combinations

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.special import expit


def simulate_logit(seed, groups, n=2400, effects=None, interaction=0.0):
    """A logit sample; each factor's groups have effects 0, 1, 2, ... times `effects`."""
    rng = np.random.default_rng(seed)
    data, eta, group_codes = pd.DataFrame(), 0.0, []
    for index, (name, members) in enumerate(groups.items()):
        group_index = {level: g for g, group in enumerate(members) for level in group}
        data[name] = rng.choice(sorted(group_index), n)
        group_codes.append(data[name].map(group_index).to_numpy() - (len(members) - 1) / 2)
        eta = eta + (1.8 if effects is None else effects[index]) * group_codes[-1]
    data["y"] = rng.binomial(1, expit(eta + interaction * group_codes[0] * group_codes[-1]))
    return data


def to_sets(groups):
    return {name: {frozenset(group) for group in members} for name, members in groups.items()}


class Refitter:
    def __init__(self, data):
        self.data, self.train = data, np.arange(len(data)) < 0.8 * len(data)
        self.factors = list(data.columns.drop("y"))
        self.levels = {f: list(data[f].value_counts().index) for f in self.factors}

    def fit(self, chosen, pairs=()):
        """Held-out deviance, and coefficients by factor or pair, commonest level as reference."""
        blocks = {}
        for f in self.factors:
            groups = chosen.get(f, [[level] for level in self.levels[f]])
            dummies = np.column_stack([self.data[f].isin(group) for group in groups])
            blocks[f] = dummies[:, 1:].astype(float)
        for s, j in pairs:
            blocks[s, j] = (blocks[s][:, :, None] * blocks[j][:, None]).reshape(len(self.data), -1)
        matrix = np.column_stack([np.ones(len(self.data)), *blocks.values()])
        y, family = self.data["y"].to_numpy(), sm.families.Binomial()
        fit = sm.GLM(y[self.train], matrix[self.train], family).fit()
        results = np.cumsum([block.shape[1] for block in blocks.values()])
        coefs = dict(zip(blocks, np.split(fit.params[1:], results[:-1]), strict=True))
        return family.deviance(y[~self.train], fit.predict(matrix[~self.train])), coefs


def enumerate_cuts(order, counts):
    return [
        [list(run) for run in np.split(np.array(order, dtype=object), boundaries)]
        for count in counts
        for boundaries in combinations(range(1, len(order)), count - 1)
    ]


def run_grasp(data, n_groups=2, ordinal=(), restarts=8, top=2):
    model, rng = Refitter(data), np.random.default_rng(0)
    coefs, candidates, results = model.fit({})[1], {}, []
    for f, levels in model.levels.items():
        by_effect = [levels[i] for i in np.argsort(np.append(0, coefs[f]))]
        candidates[f] = enumerate_cuts(
            sorted(levels) if f in ordinal else by_effect, range(1, n_groups + 1)
        )
    for _ in range(restarts):
        chosen = {}
        while len(chosen) < len(candidates):
            options = [
                chosen | {f: c} for f in candidates if f not in chosen for c in candidates[f]
            ]
            chosen = sorted(options, key=lambda option: model.fit(option)[0])[rng.integers(top)]
        results.append(chosen)
    return min(results, key=lambda result: model.fit(result)[0])


def run_binarize(data, ordinal=(), restarts=3, weight=0.5):
    """With all pairs."""
    model, rng, results = Refitter(data), np.random.default_rng(0), []
    for _ in range(restarts):
        chosen = {}
        for s in rng.permutation(model.factors):
            levels, options = np.array(model.levels[s], dtype=object), []
            for j in (f for f in model.factors if f != s):
                coefs = model.fit(chosen, [(s, j)])[1]
                theta = coefs[s, j].reshape(len(levels) - 1, -1)
                rows = np.column_stack([(1 - weight) * coefs[s], weight * theta])
                tree = linkage(np.vstack([0 * rows[0], rows]), "complete", "cityblock")
                label = cut_tree(tree, 2)[:, 0]
                clustered = [[list(levels[label == g]) for g in (0, 1)]]
                for candidate in enumerate_cuts(sorted(levels), [2]) if s in ordinal else clustered:
                    option = chosen | {s: candidate}
                    options.append((model.fit(option, [(s, j)])[0], option))
            chosen = min(options, key=lambda scored: scored[0])[1]
        results.append(chosen)
    return min(
        results, key=lambda result: model.fit(result, list(combinations(model.factors, 2)))[0]
    )
