"""Naive inference: all rows select and estimate, so p-values ignore the search."""

from collections.abc import Collection

from catglm.estimation.fitted import FitContext
from catglm.estimation.partition import RowPartition
from catglm.inference.strategy import InferenceStrategy


class NaiveInference(InferenceStrategy):
    for_prediction = True

    def partition_rows(self, context: FitContext, grouped: Collection[int]) -> RowPartition:
        return RowPartition(context.partition.estimation, context.partition.estimation)
