"""Learns groupings from a frame and applies them to others, for use with any estimator."""

from dataclasses import fields
from typing import Any

import pandas as pd

from catglm.api.model import MODEL_KEYWORDS, Model
from catglm.api.pipeline import FitOptions, prepare_fit
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError, emit_warning, reject_unknown_keywords
from catglm.grouping.coding import Coding
from catglm.selection.plan import GroupingOptions

_GROUPING_KEYWORDS = tuple(option.name for option in fields(GroupingOptions))
_KEYWORDS = (*MODEL_KEYWORDS, *_GROUPING_KEYWORDS, "seed", "n_jobs", "progress")


class FormulaTransformer:
    """Replace the factors of a formula by groups of their levels.

    It learns from all the rows that it is given, so p-values are valid only on other rows.

    Parameters
    ----------
    formula, family
        As for `catglm.glm`.
    **options
        The other arguments of `catglm.glm`, and `n_groups`, `method`, `groups`,
        `min_group_size`, `together`, `apart`, `adjacent`, `monotone`, `seed`, `n_jobs` and
        `progress` from `Model.fit`.
    """

    def __init__(self, formula: str, family: Any = "gaussian", **options: Any) -> None:
        reject_unknown_keywords(options, _KEYWORDS, "FormulaTransformer", {})
        self.formula, self.family, self.options = formula, family, options
        self._coding: Coding | None = None

    def fit(self, data: Any) -> FormulaTransformer:
        """Learn the groups from all the rows of `data`."""
        frame_options = {k: v for k, v in self.options.items() if k in MODEL_KEYWORDS}
        fit_options = {k: v for k, v in self.options.items() if k not in MODEL_KEYWORDS}
        frame = Model(self.formula, data, self.family, **frame_options).frame
        with limit_blas_threads():
            strategy, context, plan, workers = prepare_fit(
                frame, FitOptions(inference="naive", **fit_options)
            )
            _, learned = strategy.search_groups(context, plan, workers)
        self._coding = Coding(context.frame.spec, learned.groupings, frame.spec.terms)
        return self

    def transform(self, data: Any, unseen: str = "raise") -> Any:
        """A copy of `data` with each grouped factor replaced by its group.

        `unseen` is "raise", "nan", "largest" or "nearest", for levels that `fit` did not observe.
        """
        return self.coding_.transform_frame(data, unseen)

    def fit_transform(self, data: Any) -> Any:
        """`fit`, then `transform`, on the same rows."""
        return self.fit(data).transform(data)

    def model_matrix(self, data: Any, unseen: str = "raise") -> pd.DataFrame:
        """The grouped design matrix of `data`, indexed like it; incomplete rows are NaN."""
        return self.coding_.build_model_matrix(data, unseen)

    @property
    def groups_(self) -> dict[str, list[list[Any]]]:
        """``{column: [[levels], ...]}``, reference group first."""
        return self.coding_.groups

    @property
    def formula_(self) -> str:
        """A formula that statsmodels or pyfixest runs on the frame from `transform`."""
        if self.coding_.spec.offset.terms:
            emit_warning("formula_ leaves out offset(), which other libraries take as an argument.")
        return self.coding_.format_formula(transformed=True)

    @property
    def coding_(self) -> Coding:
        """The formula under the learned groupings."""
        if self._coding is None:
            raise CatglmError("This FormulaTransformer has no groups yet. Call fit(data) first.")
        return self._coding
