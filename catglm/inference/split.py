"""Sample splitting: half of the rows select the model, and the other half estimate it."""

from collections.abc import Collection

from catglm.estimation.fitted import FitContext
from catglm.estimation.partition import RowPartition
from catglm.inference.splitting import split_rows
from catglm.inference.strategy import InferenceStrategy


class SplitInference(InferenceStrategy):
    def partition_rows(self, context: FitContext, grouped: Collection[int]) -> RowPartition:
        return split_rows(context.row_order, grouped, context.seed)
