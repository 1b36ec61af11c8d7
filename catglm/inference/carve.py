"""Data carving: some rows select the model, all rows estimate it, and the errors allow for that."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from catglm.carving.correction import (
    correct_for_selection,
    exclude_fixed_selection,
    withhold_errors,
)
from catglm.carving.events import SelectionEvent, build_noise, build_term_event, refine_groups
from catglm.carving.pinning import find_pinned_levels, merge_pinned_levels
from catglm.carving.randomization import Randomization, SelectionNoise
from catglm.engine.codes import is_nested, take_first_by_code
from catglm.engine.sample import Sample
from catglm.errors import format_values
from catglm.estimation.fitted import FitContext, FittedModel
from catglm.estimation.partition import RowPartition
from catglm.estimation.protection import ONEHOT, fit_protection
from catglm.estimation.two_stage import TwoStageFit
from catglm.grouping.coding import Coding
from catglm.inference.naive import NaiveInference
from catglm.inference.splitting import MIN_CLUSTERS, draw_selection
from catglm.inference.strategy import InferenceStrategy
from catglm.parallel import Workers
from catglm.search.absorbed import remove_absorbed_effects
from catglm.search.prepare import add_marginal_terms, standardize_numerics
from catglm.search.problem import Problem
from catglm.search.submodels import Submodels
from catglm.selection.learning import GroupingResult, build_problem
from catglm.selection.plan import GroupingPlan
from catglm.selection.protected_terms import SearchStage, build_stage_sample, select_model_terms
from catglm.selection.stepwise import StepwiseOptions

# A larger fraction finds better groups and widens the intervals.
SELECTION_FRACTION = 0.55


@dataclass(frozen=True, eq=False)
class _History:
    """The searches so far. `uncarved` are the factors that were searched on all rows."""

    noise: SelectionNoise | None = None
    events: tuple[SelectionEvent, ...] = ()
    uncarved: tuple[int, ...] = ()
    is_stepped: bool = False


@dataclass(frozen=True, eq=False)
class _CarvedModel(FittedModel):
    history: _History = _History()

    @property
    def inference(self) -> str:
        return self.context.inference


class CarveInference(InferenceStrategy):
    protects_by_default = True

    def partition_rows(self, context: FitContext, grouped: Collection[int]) -> RowPartition:
        return _draw_selection_rows(context, grouped).build_partition()

    def fit_groups(
        self, context: FitContext, plan: GroupingPlan, workers: Workers
    ) -> tuple[FittedModel, GroupingResult]:
        if not plan.n_groups:
            return super().fit_groups(context, plan, workers)
        if not (uncarved := _find_uncarvable_factors(context, plan)):
            fit, history, result = self._search_and_refine(context, plan, workers)
            return _build_carved_model(fit, history), result
        searched_context, full_result = _search_all_rows(context, plan, workers)
        remaining_plan = plan.fix_groupings(
            {f: full_result.groupings[f] for f in uncarved if f in full_result.groupings}
        )
        if remaining_plan.n_groups.keys() - set(uncarved):
            fit, history, result = self._search_and_refine(context, remaining_plan, workers)
            full_result = replace(full_result, groupings=result.groupings)
        else:
            coding = Coding(context.frame.spec, full_result.groupings, context.frame.spec.terms)
            fit, history = TwoStageFit.from_coding(searched_context, coding), _History()
        return _build_carved_model(fit, replace(history, uncarved=uncarved)), full_result

    def fit_terms(
        self, fitted: FittedModel, options: StepwiseOptions
    ) -> tuple[FittedModel, pd.DataFrame]:
        history = fitted.history if isinstance(fitted, _CarvedModel) else _History()
        context, coding, noise = fitted.context, fitted.coding, history.noise
        if noise is None:
            draw, terms = _draw_selection_rows(context, ()), coding.active_terms
            context = replace(context, partition=draw.build_partition())
            sample = Submodels(terms, fitted.estimate.sample).sample
            noise = build_noise(Problem(sample, terms, {}), {}, draw)
        selection = select_model_terms(context, coding, options)
        sample = replace(context.frame.sample, family=fitted.estimate.sample.family)
        fit, events = TwoStageFit.from_coding(context, selection.coding), list(history.events)
        for stage in selection.stages:
            if not stage.controls:
                events.append(_build_stage_event(context, sample, stage, noise))
            elif fit.protection is not None:
                within = noise.replace_fixed_residuals(fit.protection.estimate).release_fixed_rows()
                event = _build_stage_event(context, sample, stage, within)
                events.append(replace(event, is_within=True))
        history = _History(noise, tuple(events), history.uncarved, is_stepped=True)
        return _build_carved_model(fit, history), selection.history

    def _search_and_refine(
        self, context: FitContext, plan: GroupingPlan, workers: Workers
    ) -> tuple[TwoStageFit, _History, GroupingResult]:
        """Run the method on the selection rows, then the local search on their score."""
        draw, spec = _draw_selection_rows(context, plan.n_groups), context.frame.spec
        context = replace(context, partition=draw.build_partition())
        result = self.learn_on_selection_rows(context, plan, workers)
        fit = TwoStageFit.from_coding(context, Coding(spec, result.groupings, spec.terms))

        problem, ties = _build_refinement_problem(fit, plan)
        groups = {f: take_first_by_code(result.outcome.maps[f], ties[f]) for f in ties}
        groups = {f: np.unique(values, return_inverse=True)[1] for f, values in groups.items()}
        pinned = find_pinned_levels(problem, groups, draw, result.outcome.pooled)
        if not plan.method.allows_local_search:
            pinned = {f: np.ones_like(mask) for f, mask in pinned.items()}
        codes = problem.sample.x.codes
        # A dropped factor that stays dropped has no contrast for its selection rows to bias.
        for factor in (
            f for f in pinned if pinned[f].any() and (groups[f].any() or not pinned[f].all())
        ):
            draw = draw.fix_rows(pinned[factor][codes[factor]])
        problem, merged = merge_pinned_levels(problem, groups, pinned)
        problem = remove_absorbed_effects(problem)
        groups = {f: take_first_by_code(groups[f], merged[f]) for f in merged}
        noise = build_noise(problem, groups, draw)
        if draw.fixed.all():
            return fit, _History(noise), result

        is_pinned = {f: take_first_by_code(pinned[f], merged[f]) for f in merged}
        refined, event = refine_groups(
            problem, groups, is_pinned, noise, fit.protection, result.outcome
        )
        maps = {f: refined[f][merged[f]][ties[f]] for f in merged}
        result = result.replace_maps(spec, maps, {f: pinned[f][ties[f]] for f in merged})
        coding = Coding(spec, result.groupings, spec.terms)
        if fit.protection is not None and fit.protection.model_name.startswith(ONEHOT):
            return replace(fit, coding=coding), _History(noise, (event,)), result
        return TwoStageFit.from_coding(context, coding), _History(noise, (event,)), result


def _draw_selection_rows(context: FitContext, grouped: Collection[int]) -> Randomization:
    return draw_selection(context.row_order, grouped, context.seed, SELECTION_FRACTION)


def _build_stage_event(
    context: FitContext, sample: Sample, stage: SearchStage, noise: SelectionNoise
) -> SelectionEvent:
    protection, selection = None, stage.selection
    if stage.offset_terms:
        coding = replace(stage.coding, terms=(*stage.coding.terms, *stage.offset_terms))
        protection = fit_protection(coding, sample, stage.offset_terms, context.corrects_bias)
        protection = protection if protection and protection.blocks else None
    sample = build_stage_sample(sample, protection, stage.controls)
    models = Submodels(stage.coding.active_terms, sample.apply_groupings(stage.coding.maps))
    return build_term_event(
        models, selection.selected, selection.movable, selection.cost, noise, protection
    )


def _search_all_rows(
    context: FitContext, plan: GroupingPlan, workers: Workers
) -> tuple[FitContext, GroupingResult]:
    """Search on all rows, and again with the protected terms that this gives as an offset."""
    strategy, frame = NaiveInference(), context.frame
    context, result = strategy.search_groups(context, plan, workers)
    coding = Coding(frame.spec, result.groupings, frame.spec.terms)
    if (protection := TwoStageFit.from_coding(context, coding).protection) is not None:
        terms = tuple(term for term in frame.spec.terms if not protection.is_protected(term))
        sample = replace(
            frame.sample, offset=frame.sample.add_offset(protection.centered_predictor)
        )
        frame = replace(frame, spec=replace(frame.spec, terms=terms), sample=sample)
        offset_context = replace(
            context, frame=frame, row_order=replace(context.row_order, frame=frame)
        )
        result = strategy.learn_on_selection_rows(offset_context, plan, workers)
    return context, result


def _find_uncarvable_factors(context: FitContext, plan: GroupingPlan) -> tuple[int, ...]:
    """The factors for which no subset of the clusters can both learn and estimate groups."""
    codes, dimensions = context.frame.sample.x.codes, context.covariance.clusters.values()
    return tuple(
        factor
        for factor in plan.n_groups
        if any(c.max() + 1 < MIN_CLUSTERS or is_nested(codes[factor], c) for c in dimensions)
    )


def _build_refinement_problem(
    fit: TwoStageFit, plan: GroupingPlan
) -> tuple[Problem, dict[int, np.ndarray]]:
    """The search problem on all rows with the protected terms as an offset, and each target's
    map from its levels to those of the problem, in which `together` has merged some.
    """
    frame, protection = fit.context.frame, fit.protection
    terms, sample = frame.spec.terms, frame.sample
    if protection is not None:
        terms = tuple(term for term in terms if not protection.is_protected(term))
        sample = replace(sample, offset=sample.add_offset(protection.centered_predictor))
    problem = build_problem(frame.spec, plan, sample, terms)
    ties = {
        f: np.unique(plan.together.get(f, range(len(target.sizes))), return_inverse=True)[1]
        for f, target in problem.targets.items()
    }
    terms = add_marginal_terms(problem.terms)
    sample = standardize_numerics(problem.sample.apply_groupings(ties), terms)
    targets = {f: target.merge_levels(ties[f]) for f, target in problem.targets.items()}
    return replace(problem, sample=sample, terms=terms, targets=targets), ties


def _build_carved_model(fit: TwoStageFit, history: _History) -> FittedModel:
    if history.noise is None:
        coefficients = fit.coefficients
    else:
        fit, coefficients = exclude_fixed_selection(fit, history.noise.randomization)
        coefficients = correct_for_selection(
            fit, coefficients, history.noise, history.events, history.is_stepped
        )
    if affected := _find_affected_columns(fit, history.uncarved):
        names = format_values(fit.coding.spec.factors[f].name for f in history.uncarved)
        reason = f"all clusters were needed to choose the groups of {names}"
        directions = np.eye(len(coefficients.coef))[:, affected]
        coefficients = withhold_errors(coefficients, directions, reason)
    model = fit.build_model(coefficients)
    return _CarvedModel(
        fit.context, fit.coding, model.estimate, model.adjusted, model.protection_note, history
    )


def _find_affected_columns(fit: TwoStageFit, factors: Collection[int]) -> list[int]:
    """The columns of the terms with any of `factors`, and of the margins of those terms."""
    coding = fit.coding
    terms = [term for term in coding.active_terms if set(term.factors) & set(factors)]
    return [
        column
        for block, _, span in coding.layout
        if any(
            set(block.factors) <= set(t.factors) and set(block.numerics) == set(t.numerics)
            for t in terms
        )
        for column in range(span.start, span.stop)
    ]
