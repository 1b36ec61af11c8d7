"""Grouping under constraints: against brute force, and on a map with true regions.

python benchmarks/constraints.py [--runs 100] [--studies optimum grid]
"""

import argparse
from functools import cache, partial
from itertools import combinations

import numpy as np
import pandas as pd
from protocol import ignore_catglm_warnings, measure_cpu_time
from scipy.special import expit, xlogy
from sklearn.metrics import adjusted_rand_score

import catglm

KINDS = ("monotone", "adjacent", "apart", "adjacent and apart")
GRID_WIDTH = 30


@cache
def list_partitions(level_count: int, max_groups: int) -> np.ndarray:
    maps = [(0,)]
    for _ in range(level_count - 1):
        maps = [(*head, group) for head in maps for group in range(min(max(head) + 2, max_groups))]
    return np.array(maps)


def is_connected(members: list, edges: list[tuple]) -> bool:
    remaining, reached = set(members[1:]), {members[0]}
    while reached:
        reached = {b for edge in edges for a, b in (edge, edge[::-1]) if a in reached} & remaining
        remaining -= reached
    return not remaining


def satisfies_options(groups: list[list], options: dict) -> bool:
    """Whether `groups` of the factor f satisfy `adjacent`, `apart` and `together`."""
    edges, apart, together = (
        options.get(k, {}).get("f") for k in ("adjacent", "apart", "together")
    )
    return (
        all(len(set(group) & set(levels)) < 2 for group in groups for levels in apart or ())
        and all(any(set(levels) <= set(group) for group in groups) for levels in together or ())
        and (edges is None or all(is_connected(group, edges) for group in groups))
    )


def draw_constraints(kind: str, level_count: int, rng: np.random.Generator) -> dict:
    options, pairs = {}, list(combinations(range(level_count), 2))
    if "monotone" in kind:
        options["monotone"] = {"f": "increasing"}
    if "adjacent" in kind:  # a random tree, and a few more edges
        tree = [(level, int(rng.integers(level))) for level in range(1, level_count)]
        options["adjacent"] = {"f": tree + [pairs[i] for i in rng.choice(len(pairs), 4)]}
    if "apart" in kind:
        options["apart"] = {"f": [pairs[i] for i in rng.choice(len(pairs), 2)]}
    return options


def reaches_optimum(kind: str, level_count: int, seed: int) -> bool:
    """Whether Fuse's three groups have the least deviance of all feasible ones, in a logit."""
    rng = np.random.default_rng([seed, level_count])
    options, is_monotone = draw_constraints(kind, level_count, rng), kind == "monotone"
    effects = rng.normal(0, 0.6, level_count) + is_monotone * np.linspace(-1, 1, level_count)
    levels = np.append(np.arange(level_count), rng.integers(level_count, size=60 * level_count))
    data = pd.DataFrame({"f": levels, "y": rng.binomial(1, expit(effects[levels]))})
    events, rows = np.bincount(levels, data.y), np.bincount(levels)

    maps = list_partitions(level_count, 3)
    members = maps[:, None] == np.arange(3)[:, None]
    rates = (members @ events) / np.maximum(members @ rows, 1)
    loglikes = (xlogy(members @ events, rates) + xlogy(members @ (rows - events), 1 - rates)).sum(1)
    if is_monotone:
        is_increasing = (np.diff([maps, np.take_along_axis(rates, maps, 1)]) >= 0).all(axis=(0, 2))
        loglikes[~is_increasing] = -np.inf
    for index in np.argsort(-loglikes):
        groups = [np.flatnonzero(mask).tolist() for mask in members[index] if mask.any()]
        if satisfies_options(groups, options):
            break
    model = catglm.logit("y ~ C(f)", data, ordered=["f"] if is_monotone else None)
    return model.fit(3, "fuse", inference="naive", **options).llf >= loglikes[index] - 1e-6


def draw_map(family: str, rows_per_cell: int, seed: int) -> tuple[pd.DataFrame, list, np.ndarray]:
    """Six Voronoi regions on a grid, whose effects are 0.5 apart."""
    rng, cells = np.random.default_rng(seed), np.arange(GRID_WIDTH**2)
    positions = np.column_stack(np.divmod(cells, GRID_WIDTH))
    regions = np.square(positions[:, None] - rng.uniform(0, GRID_WIDTH, (6, 2))).sum(2).argmin(1)
    edges = [(c, c + 1) for c in cells.tolist() if (c + 1) % GRID_WIDTH]
    edges += [(c, c + GRID_WIDTH) for c in cells[:-GRID_WIDTH].tolist()]
    levels = cells.repeat(rows_per_cell)
    eta = 0.5 * regions[levels] - 1.25
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"f": levels, "y": y}), edges, regions


def measure_grid(family: str, rows_per_cell: int, inference: str, seed: int) -> dict[str, float]:
    data, edges, regions = draw_map(family, rows_per_cell, seed)

    def fit_map(**options) -> catglm.Results:
        return catglm.glm("y ~ C(f)", data, family).fit("auto", inference=inference, **options)

    results, seconds = measure_cpu_time(partial(fit_map, adjacent={"f": edges}))
    groups = results.coefficients.coding.groupings[0].group_of
    cost = seconds / measure_cpu_time(fit_map)[1]
    return {"rand": adjusted_rand_score(regions, groups), "groups": max(groups) + 1, "cost": cost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--studies", nargs="+", default=["optimum", "grid"])
    args = parser.parse_args()
    ignore_catglm_warnings()
    for kind in KINDS if "optimum" in args.studies else ():
        for level_count in (7, 10, 12):  # the last is too large for the search to enumerate
            rate = np.mean([reaches_optimum(kind, level_count, seed) for seed in range(args.runs)])
            print(f"{kind:19}{level_count:3} levels: optimum in {rate:.2f}", flush=True)
    for family, rows in (("gaussian", 20), ("poisson", 50)) if "grid" in args.studies else ():
        for inference in ("carve", "naive"):
            runs = [measure_grid(family, rows, inference, s) for s in range(args.runs // 10)]
            means = pd.DataFrame(runs).mean().round(3).to_dict()
            print(f"grid, {family}, {rows} rows a cell, {inference}:", means, flush=True)


if __name__ == "__main__":
    main()
