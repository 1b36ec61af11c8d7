"""Tree: the splits that a regression or classification tree makes on one factor at a time."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from catglm import limits
from catglm.engine.design import Design
from catglm.engine.irls import compute_central_mean, fit_irls
from catglm.engine.sample import Sample
from catglm.errors import CatglmError, require_choice
from catglm.families.family import Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.impurity import CRITERIA, Impurity, Splits
from catglm.search.problem import Method, Outcome, Problem, to_level_map

# A decrease in impurity below this fraction of the total is rounding error.
_MIN_RELATIVE_GAIN = 1e-12
# Where level totals only approximate the deviance, this many of the best splits are refitted.
_REFIT_COUNT = 4


@dataclass(frozen=True)
class Tree(Method):
    """Split each factor's levels in two, then split again the group that gains most.

    Each factor is split on the response alone, with no regard to the other terms. That is
    fast at any number of levels, but ignores confounding and interactions.

    Parameters
    ----------
    criterion : {"deviance", "sse", "gini", "entropy"}
        The model family's deviance, squared error, or for a binary response an impurity.
    """

    criterion: str = "deviance"

    allows_local_search = True

    def __post_init__(self) -> None:
        require_choice("criterion", self.criterion, CRITERIA)

    def search(self, problem: Problem) -> Outcome:
        sample = problem.sample
        if self.criterion in ("gini", "entropy") and not (
            sample.family.is_binomial or np.isin(sample.y, (0, 1)).all()
        ):
            raise CatglmError(
                f"Tree(criterion={self.criterion!r}) needs a binary response. "
                "Use criterion='deviance' or 'sse'."
            )
        y, weights = _remove_offset(sample)
        approximate = self.criterion == "deviance" and not _is_offset_removal_exact(sample)
        maps = {}
        for factor, target in problem.targets.items():
            codes = sample.x.codes[factor]
            level_weights = np.bincount(codes, weights)
            means = np.bincount(codes, weights * y) / level_weights
            refit = partial(_compute_node_deviance, sample, codes) if approximate else None
            impurity = self._build_impurity(sample, means, level_weights)
            maps[factor] = to_level_map(_grow_tree(impurity, target, refit))
        return Outcome(maps)

    def _build_impurity(self, sample: Sample, means: Array, weights: Array) -> Impurity:
        """The impurity between levels: that within them is the same under every grouping."""
        if self.criterion in ("gini", "entropy") or sample.family.is_binomial:
            means = np.clip(means, 0.0, 1.0)
        elif sample.y.min() >= 0 and not sample.family.is_least_squares:
            means = np.maximum(means, 0.0 if sample.y.min() == 0 else 1e-9 * sample.y.min())
        if self.criterion in ("gini", "entropy"):
            classes = weights[:, None] * np.column_stack([1 - means, means])
            return Impurity.from_classes(self.criterion, classes)
        family = sample.family if self.criterion == "deviance" else None
        return Impurity.from_response(family, np.arange(len(means)), means, weights)


def _remove_offset(sample: Sample) -> tuple[Array, Array]:
    """Responses and weights that have, with no offset, the null fit's scores and information.

    For Poisson counts these are the rates, weighted by exposure.
    """
    if sample.offset is None:
        return sample.y, sample.weights
    family = sample.family
    score, information = sample.compute_derivatives(_fit_null_predictor(sample))
    information = np.maximum(information, 1e-12 * information.mean())
    mean = np.array([compute_central_mean(sample)])
    centre = family.link(mean)
    unit = family.compute_derivatives(mean, centre).information
    return mean + family.compute_mean_derivative(centre) * score / information, information / unit


def _is_offset_removal_exact(sample: Sample) -> bool:
    """Whether `_remove_offset` keeps differences in deviance exactly, not just to second order."""
    family = sample.family
    is_scale_equivariant = family.has_log_link and family.variance_power is not None
    return sample.offset is None or family.is_least_squares or is_scale_equivariant


def _fit_null_predictor(sample: Sample) -> Array:
    constant = Design.from_array(np.ones((1, len(sample.y))))
    return sample.add_offset(constant.matvec(fit_irls(constant, sample, tolerance=1e-9).coef))


def _compute_node_deviance(sample: Sample, codes: Array, levels: Array) -> float:
    """The deviance of some levels' rows about one intercept."""
    rows = sample.take_rows(np.flatnonzero(np.isin(codes, levels)))
    return float(rows.compute_deviance(_fit_null_predictor(rows)))


def _grow_tree(
    impurity: Impurity, target: GroupingConstraints, refit: Callable[[Array], float] | None
) -> Array:
    """Each level's group, after the best splits that `target` allows."""
    assert target.n_groups is not None
    groups = np.zeros(len(target.sizes), dtype=np.intp)
    min_gain = _MIN_RELATIVE_GAIN * abs(impurity.unsplit_impurity)
    new_nodes = [target.sort_levels()]
    split_queue: list[tuple[float, int, Array, Array]] = []
    for group in range(1, target.n_groups):
        for levels in (levels for levels in new_nodes if len(levels) > 1):
            node = impurity.select_levels(levels)
            splits = _list_feasible_splits(node, target, target.sizes[levels])
            best = splits.scores.argsort(kind="stable")[: 1 if refit is None else _REFIT_COUNT]
            best = best[node.unsplit_impurity - splits.scores[best] > min_gain]
            gains = node.unsplit_impurity - splits.scores[best]
            if refit is not None and len(best):
                deviances = [sum(refit(levels[side]) for side in splits.get_sides(i)) for i in best]
                gains = refit(levels) - np.array(deviances)
            if len(best):
                gain, (left, right) = gains.max(), splits.get_sides(best[gains.argmax()])
                heapq.heappush(split_queue, (-gain, int(levels.min()), levels[left], levels[right]))
        if not split_queue:
            break
        new_nodes = list(heapq.heappop(split_queue)[2:])
        groups[new_nodes[1]] = group
    return groups


def _list_feasible_splits(node: Impurity, target: GroupingConstraints, sizes: Array) -> Splits:
    """The splits of `node`; those with an undersized group score infinity."""

    def is_undersized(splits: Splits) -> Array:
        left = splits.compute_left_totals(sizes)
        return target.is_undersized(np.minimum(left, sizes.sum() - left))

    splits = node.list_cuts(ordered=target.order is not None)
    # If the best cut is infeasible, the best feasible split need not be a cut.
    is_best_infeasible = target.order is None and is_undersized(splits)[splits.scores.argmin()]
    if is_best_infeasible and len(sizes) <= limits.ENUMERATED_LEVELS:
        splits = node.list_all_splits()
    return splits._replace(scores=np.where(is_undersized(splits), np.inf, splits.scores))
