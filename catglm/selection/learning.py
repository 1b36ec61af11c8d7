"""Converts a formula and a plan to a search problem, and its outcome to groupings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from catglm.engine.design import Design
from catglm.engine.estimate import fit_estimate
from catglm.engine.layout import Term
from catglm.engine.sample import Sample
from catglm.estimation.fitted import FitContext, Shrinker
from catglm.formula.frame import ModelFrame
from catglm.formula.spec import FormulaSpec
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping
from catglm.grouping.rules import LevelRules
from catglm.parallel import Workers
from catglm.search.constrained import InfeasibleError, enforce_constraints
from catglm.search.family_parameter import fit_search_family
from catglm.search.prepare import run_search
from catglm.search.problem import Outcome, Problem
from catglm.search.shrinkage import compute_shrunk_predictor
from catglm.selection.plan import GroupingPlan


@dataclass(frozen=True, eq=False)
class GroupingResult:
    """Every grouped factor's grouping, given or learned, and the record of the search."""

    plan: GroupingPlan
    groupings: dict[int, Grouping]
    outcome: Outcome

    def list_required_terms(self, coding: Coding) -> list[str]:
        """The smallest term of each factor whose constraints rule out a single group."""
        return [
            coding.spec.format_term(next(term for term in coding.active_terms if f in term.factors))
            for f in self.groupings
            if not self.plan.rules[f].allows_one_group
        ]

    def replace_maps(
        self, spec: FormulaSpec, maps: Mapping[int, np.ndarray], pinned: Mapping[int, np.ndarray]
    ) -> GroupingResult:
        """With refined level maps, in which only the `pinned` levels can still be unsearched."""
        unsearched = {
            f: [i for i in g.unsearched if pinned[f][i]]
            for f, g in self.groupings.items()
            if f in maps
        }
        return _build_result(spec, self.plan, replace(self.outcome, maps=maps), unsearched)


def build_problem(
    spec: FormulaSpec, plan: GroupingPlan, sample: Sample, terms: tuple[Term, ...]
) -> Problem:
    """The search of `plan` on `sample`, with the given groupings applied."""
    targets = {
        index: replace(
            plan.rules[index].constraints, n_groups=count, min_size=plan.min_size.get(index, 0)
        )
        for index, count in plan.n_groups.items()
    }
    sample = sample.apply_groupings({index: g.group_of for index, g in plan.given.items()})
    return Problem(fit_search_family(sample, terms), _sort_terms(spec, terms), targets)


def learn_groupings(
    spec: FormulaSpec,
    plan: GroupingPlan,
    sample: Sample,
    seed: int,
    workers: Workers,
    clusters: np.ndarray | None = None,
) -> GroupingResult:
    """Execute `plan` on `sample`, which holds the selection rows."""
    if not plan.n_groups:
        return _build_result(spec, plan, Outcome({}), {})
    problem = build_problem(spec, plan, sample, spec.terms)
    problem = replace(problem, clusters=clusters, seed=seed, workers=workers)
    tied_keys = {index: keys for index, keys in plan.together.items() if index in plan.n_groups}
    relaxed = {index: target.drop_extra_constraints() for index, target in problem.targets.items()}
    solution = run_search(plan.method, replace(problem, targets=relaxed), tied_keys)
    try:
        outcome = enforce_constraints(plan.method, problem, tied_keys, solution.outcome)
    except InfeasibleError as error:
        (factor,) = error.args
        raise plan.rules[factor].build_infeasible_error(problem.targets[factor]) from None
    unsearched = {index: levels.tolist() for index, levels in solution.unsearched.items()}
    return _build_result(spec, plan, outcome, unsearched)


def _build_result(
    spec: FormulaSpec, plan: GroupingPlan, outcome: Outcome, unsearched: Mapping[int, list[int]]
) -> GroupingResult:
    groupings = dict(plan.given)
    for index, keys in outcome.maps.items():
        is_split_pair = len(keys) == 2 and keys[0] != keys[1] and not spec.factors[index].is_binned
        if plan.n_groups[index] is None and is_split_pair:
            continue  # a two-level factor that Fuse did not drop stays one-hot
        groupings[index] = Grouping.from_keys(spec.factors[index], keys, unsearched.get(index, ()))
    groupings = {
        f: replace(g, fallbacks=tuple(plan.rules[f].assign_absent_levels(g)))
        for f, g in sorted(groupings.items())
    }
    return GroupingResult(plan, groupings, outcome)


def shrink_predictor(frame: ModelFrame, coding: Coding, learned: Collection[int]) -> np.ndarray:
    """The linear predictor of `coding` under the data-driven ridge, without the offset."""
    targets = {index: LevelRules(f).constraints for index, f in enumerate(frame.spec.factors)}
    sample = fit_search_family(frame.sample, coding.terms)
    problem = Problem(sample, _sort_terms(frame.spec, coding.terms), targets)
    maps = {f: np.array(g.group_of) for f, g in coding.groupings.items()}
    return compute_shrunk_predictor(problem, maps, learned)


def reuse_reference(context: FitContext, learned: GroupingResult) -> FitContext:
    """`context` with a shrinker that reuses the search's smoothed model for the learned groups."""
    sample, outcome, shrinker = context.frame.sample, learned.outcome, context.shrinker
    if (
        shrinker is None
        or outcome.reference is None
        or outcome.pooled
        or sample.family.estimated_parameter
    ):
        return context
    means = np.empty(len(sample.y))
    means[context.row_order.indices] = outcome.reference
    return replace(
        context, shrinker=partial(_project_reference, means, learned.groupings, shrinker)
    )


def _project_reference(
    means: np.ndarray,
    groupings: dict[int, Grouping],
    shrinker: Shrinker,
    frame: ModelFrame,
    coding: Coding,
) -> np.ndarray:
    if coding.groupings != groupings or coding.terms != frame.spec.terms:
        return shrinker(frame, coding)
    sample = replace(frame.sample.apply_groupings(coding.maps), y=means)
    return Design.build(coding.layout, sample.x).matvec(fit_estimate(coding.layout, sample).coef)


def _sort_terms(spec: FormulaSpec, terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """The terms in an order that does not depend on how the formula was written."""

    def get_sort_key(term: Term) -> tuple[list[str], list[str]]:
        factor_names = [spec.factors[f].name for f in term.factors]
        return factor_names, [spec.numerics[v].label for v in term.numerics]

    normalized = [
        Term(
            tuple(sorted(term.factors, key=lambda f: spec.factors[f].name)),
            tuple(sorted(term.numerics, key=lambda v: spec.numerics[v].label)),
        )
        for term in terms
    ]
    return tuple(sorted(normalized, key=get_sort_key))
