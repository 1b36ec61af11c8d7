"""The interface of an inference strategy."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from typing import ClassVar

import pandas as pd

from catglm.estimation.fitted import FitContext, FittedModel
from catglm.estimation.partition import RowPartition
from catglm.estimation.two_stage import TwoStageFit
from catglm.grouping.coding import Coding
from catglm.parallel import Workers
from catglm.selection.learning import GroupingResult, learn_groupings, reuse_reference
from catglm.selection.plan import GroupingPlan
from catglm.selection.protected_terms import select_model_terms
from catglm.selection.stepwise import StepwiseOptions


class InferenceStrategy(ABC):
    """Chooses the selection rows, runs the search, and estimates the selected model."""

    # Whether automatic group counts may drop a two-level factor that `n_groups` does not name.
    for_prediction: ClassVar[bool] = False
    protects_by_default: ClassVar[bool] = False

    @abstractmethod
    def partition_rows(self, context: FitContext, grouped: Collection[int]) -> RowPartition:
        """The selection and estimation rows for a search over the factors `grouped`."""

    def search_groups(
        self, context: FitContext, plan: GroupingPlan, workers: Workers
    ) -> tuple[FitContext, GroupingResult]:
        """The context with its partition, and the groupings learned on the selection rows."""
        if plan.n_groups:
            context = replace(context, partition=self.partition_rows(context, plan.n_groups))
        return context, self.learn_on_selection_rows(context, plan, workers)

    def learn_on_selection_rows(
        self, context: FitContext, plan: GroupingPlan, workers: Workers
    ) -> GroupingResult:
        sample, units = context.row_order.take_rows(context.partition.selection)
        return learn_groupings(context.frame.spec, plan, sample, context.seed, workers, units)

    def fit_groups(
        self, context: FitContext, plan: GroupingPlan, workers: Workers
    ) -> tuple[FittedModel, GroupingResult]:
        """Search for groups, then estimate the grouped model."""
        context, learned = self.search_groups(context, plan, workers)
        spec, context = context.frame.spec, reuse_reference(context, learned)
        coding = Coding(spec, learned.groupings, spec.terms)
        return TwoStageFit.from_coding(context, coding).build_model(), learned

    def fit_terms(
        self, fitted: FittedModel, options: StepwiseOptions
    ) -> tuple[FittedModel, pd.DataFrame]:
        """Select terms stepwise and estimate them; also return the history of the search."""
        context = fitted.context
        if not context.partition.has_selection:
            context = replace(context, partition=self.partition_rows(context, ()))
        selection = select_model_terms(context, fitted.coding, options)
        return TwoStageFit.from_coding(context, selection.coding).build_model(), selection.history
