"""The fitting pipeline that `Model` and `FormulaTransformer` share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from catglm.covariance.registry import build_estimator
from catglm.engine.layout import Term
from catglm.errors import CatglmError, require_choice, require_count
from catglm.estimation.fitted import FitContext
from catglm.estimation.partition import RowPartition
from catglm.estimation.protection import list_protectable_terms
from catglm.estimation.row_order import RowOrder
from catglm.formula.dummies import absorb_large_factors
from catglm.formula.frame import ModelFrame, build_frame
from catglm.formula.variables import to_list
from catglm.grouping.coding import Coding
from catglm.inference.registry import STRATEGIES
from catglm.inference.strategy import InferenceStrategy
from catglm.parallel import Workers
from catglm.selection.given_bins import apply_given_edges
from catglm.selection.learning import shrink_predictor
from catglm.selection.plan import GroupingOptions, GroupingPlan
from catglm.selection.scope import find_term


@dataclass(frozen=True)
class FitOptions(GroupingOptions):
    """The arguments of `Model.fit`, which documents them."""

    inference: str = "carve"
    protect: Any = None
    shrink: bool = False
    cov_type: str | None = None
    cov_kwds: Any = None
    cluster: Any = None
    strata: Any = None
    use_t: bool | None = None
    bias_correction: bool = True
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_choice("inference", self.inference, STRATEGIES)
        require_count("seed", self.seed, 0)
        for name in ("shrink", "use_t", "bias_correction", "progress"):
            if not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                raise CatglmError(f"{name} must be True or False, not {value!r}.")


def prepare_fit(
    frame: ModelFrame, options: FitOptions
) -> tuple[InferenceStrategy, FitContext, GroupingPlan, Workers]:
    """Validate `options` against `frame`, and return the strategy with its arguments."""
    workers = Workers(options.n_jobs, options.progress)
    frame = apply_given_edges(frame, options.groups)
    covariance = build_estimator(
        frame, options.cov_type, options.cov_kwds, options.cluster, options.strata
    )
    missing = covariance.get_missing_masks()
    if any(mask[frame.rows].any() for mask in missing.values()):
        frame = build_frame(frame.syntax, frame.data, frame.sample.family, frame.options, missing)
    covariance = covariance.take_rows(frame.rows)
    covariance.check_sample(frame.sample)
    if covariance.is_robust and frame.options.var_weights is not None:
        frame = replace(frame, sample=replace(frame.sample, has_relative_weights=True))
    inference = "naive" if options.shrink else options.inference
    plan = GroupingPlan.from_options(
        frame, options, STRATEGIES[inference].for_prediction, bool(options.shrink)
    )
    protect = _resolve_protect(frame, plan, options, STRATEGIES[inference])
    if not options.shrink:
        onehot_factors = set(range(len(frame.spec.factors))) - {*plan.n_groups, *plan.given}
        frame = absorb_large_factors(frame, onehot_factors)
    context = FitContext(
        frame,
        RowPartition.without_selection(len(frame.rows)),
        covariance,
        RowOrder(frame, covariance),
        options.use_t,
        inference,
        options.seed,
        partial(shrink_predictor, learned=tuple(plan.n_groups)) if options.shrink else None,
        protect,
        bool(options.bias_correction),
        plan.signs,
    )
    return STRATEGIES[inference], context, plan, workers


def _resolve_protect(
    frame: ModelFrame, plan: GroupingPlan, options: FitOptions, strategy: InferenceStrategy
) -> bool | tuple[Term, ...]:
    if options.protect is None:
        return strategy.protects_by_default
    if options.shrink and options.protect:
        raise CatglmError("shrink=True shrinks every coefficient, so protect= does not apply.")
    if isinstance(options.protect, bool | np.bool_):
        return bool(options.protect)
    coding = Coding(frame.spec, {}, frame.spec.terms)
    terms = tuple(find_term(coding, name, "protect") for name in to_list(options.protect))
    for term in set(terms) - set(list_protectable_terms(coding, {*plan.n_groups, *plan.given})):
        raise CatglmError(
            f"protect names {frame.spec.format_term(term)!r}, which has a grouped factor or is "
            "part of a term that has one. Leave that factor one-hot with keep=, or remove "
            "the term from protect."
        )
    return terms
