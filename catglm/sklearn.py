"""`LevelGrouper`: the searches as a scikit-learn transformer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from catglm.api.transformer import FormulaTransformer
from catglm.data.columns import is_numeric, require_finite, to_floats, to_pandas_frame
from catglm.data.integer_codes import encode_classes, is_factor_code, score_classes
from catglm.errors import (
    DataError,
    reject_unknown_keywords,
    require_choice,
    require_count,
    require_extra,
    suggest_name,
)
from catglm.formula.bins import BinSpec
from catglm.formula.expression import quote_column
from catglm.formula.spec import UNSEEN_CHOICES
from catglm.formula.variables import to_list
from catglm.grouping.grouping import Grouping

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin  # noqa: E402
from sklearn.utils import check_array, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LevelGrouper"]


class _ValueTypeError(DataError, TypeError):
    """scikit-learn expects a TypeError for a value that is neither a label nor a number."""


class LevelGrouper(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replace each factor by groups of its levels, learned from the target.

    Numeric columns outside `bins` are controls in the search and pass through unchanged. Missing
    values stay NaN, and their rows are left out of the search.

    Parameters
    ----------
    n_groups : int, "auto" or dict, optional
        As for `Model.fit`: 2 by default, or "auto" if `method` is Fuse.
    method : Grasp, Binarize, Fuse, Tree, or its lower-case name, optional
    family : str or statsmodels family
        "auto" is binomial for a target with two values, and Gaussian otherwise. Labels, and up
        to 20 whole numbers, are classes: they are scored so that the levels differ most.
    categorical_features : "auto", "all", or list of names or indices
        "auto" takes the text and categorical columns; if there are none and `bins` is not given,
        those that number their levels from 0 or 1 and have no smooth trend in the target.
    bins : "all", list or dict, optional
        Numeric columns to bin as ``bins()`` does in a formula: names or indices, or a dict of
        each one's arguments, as in ``{"income": {"missing": "level"}}``. "all" takes every
        column that is not a factor.
    interactions : bool
        Search with every pair of factors in the model. The output has no products.
    ordered, min_group_size, together, monotone, adjacent, apart : optional
        As for `catglm.glm` and `Model.fit`. An array's columns are called "x0", "x1" and so on.
    encode : {"onehot", "ordinal"}
        A dummy for each group but the reference, or one column of group numbers. A factor left
        in one group gives a column of zeros.
    unseen : {"largest", "nearest", "nan", "raise"}
        What `transform` does with a level that `fit` did not observe.
    random_state : int
    n_jobs : int, optional

    Attributes
    ----------
    groups_ : dict
        ``{column: [[levels], ...]}`` for every factor, reference group first.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_groups: Any = None,
        method: Any = None,
        *,
        family: Any = "auto",
        categorical_features: Any = "auto",
        bins: Any = None,
        interactions: bool = False,
        ordered: Any = None,
        min_group_size: Any = None,
        together: Any = None,
        monotone: Any = None,
        adjacent: Any = None,
        apart: Any = None,
        encode: str = "onehot",
        unseen: str = "largest",
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_groups = n_groups
        self.method = method
        self.family = family
        self.categorical_features = categorical_features
        self.bins = bins
        self.interactions = interactions
        self.ordered = ordered
        self.min_group_size = min_group_size
        self.together = together
        self.monotone = monotone
        self.adjacent = adjacent
        self.apart = apart
        self.encode = encode
        self.unseen = unseen
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> LevelGrouper:
        """Learn the groups from all the rows."""
        require_choice("encode", self.encode, ("onehot", "ordinal"))
        require_choice("unseen", self.unseen, UNSEEN_CHOICES)
        require_count("random_state", self.random_state, 0)
        frame = self._validate_frame(X, reset=True, y=y)
        target = pd.Series(column_or_1d(y, warn=True)).infer_objects()
        check_consistent_length(frame, target)
        if len(frame) < 2:
            raise DataError(f"X has {len(frame)} sample(s), and groups need at least 2.")
        factors = self._build_factor_terms(frame, target)
        self._groupings = self._learn_groupings(frame, target, factors) if factors else {}
        self.groups_ = {name: grouping.members for name, grouping in self._groupings.items()}
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Floats, in the order of the columns of `X`; `set_output` gives frames."""
        check_is_fitted(self, "groups_")
        frame, columns = self._validate_frame(X, reset=False), []
        for name in frame:
            grouping = self._groupings.get(name)
            if grouping is None:
                columns.append(to_floats(frame[name], name))
                require_finite(columns[-1], name)
                continue
            levels = grouping.read_levels(frame, self.unseen)
            groups = np.array([*grouping.group_of, np.nan])[levels]
            dummies = [np.where(levels < 0, np.nan, groups == g) for g in self._list_dummies(name)]
            columns += dummies or [groups]
        return np.column_stack(columns)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The output's columns. A dummy is named after its factor and its group's members."""
        check_is_fitted(self, "groups_")
        names = []
        for name, input_name in zip(
            self._input_names, super().get_feature_names_out(input_features), strict=True
        ):
            labels = [self._groupings[name].labels[group] for group in self._list_dummies(name)]
            names += [f"{input_name}_{label}" for label in labels] or [input_name]
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    @property
    def _input_names(self) -> list[str]:
        default_names = (f"x{index}" for index in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", default_names))

    def _list_dummies(self, name: str) -> range:
        grouping = self._groupings.get(name)
        return range(1, grouping.n_groups if grouping and self.encode == "onehot" else 1)

    def _validate_frame(self, X: Any, reset: bool, **target: Any) -> pd.DataFrame:
        """`X` with its columns' own dtypes, after scikit-learn's checks of shape and names."""
        if hasattr(X, "columns"):
            frame = to_pandas_frame(X).reset_index(drop=True)
        else:
            # check_array would otherwise cast the numbers in a list of rows to strings.
            dtype = object if isinstance(X, list) else None
            array = check_array(X, dtype=dtype, ensure_all_finite="allow-nan", estimator=self)
            if array.dtype == object and not all(map(pd.api.types.is_hashable, array.flat)):
                raise _ValueTypeError("Each value of the argument must be a string or a number.")
            X = frame = pd.DataFrame(array)
        validate_data(self, X, reset=reset, skip_check_array=True, **target)
        return frame.set_axis(self._input_names, axis=1)

    def _build_factor_terms(self, frame: pd.DataFrame, target: pd.Series) -> dict[str, str]:
        """The formula term of each column to group or to bin."""
        names, binned = self._input_names, self.bins
        factors = self._select_factors(frame, target)
        if isinstance(binned, str):
            require_choice("bins", binned, ("all",))
            binned = [name for name in names if name not in factors]
        terms = {name: f"C({quote_column(name)})" for name in factors}
        for key in to_list(binned):
            arguments = binned[key] if isinstance(binned, Mapping) else {}
            reject_unknown_keywords(arguments, vars(BinSpec()), "bins", {})
            name = _get_column_name(key, names, "bins")
            terms[name] = BinSpec.from_arguments(**arguments).format_call(quote_column(name))
        return terms

    def _select_factors(self, frame: pd.DataFrame, target: pd.Series) -> list[str]:
        names, features = self._input_names, self.categorical_features
        if not isinstance(features, str):
            return [
                _get_column_name(key, names, "categorical_features") for key in to_list(features)
            ]
        require_choice("categorical_features", features, ("auto", "all"))
        if features == "all":
            return names
        ordered = [name for name in to_list(self.ordered) if name in names]
        factors = [name for name in names if not is_numeric(frame[name])]
        if not factors and self.bins is None:
            classes = encode_classes(target)
            targets = to_floats(target, "y")[:, None] if classes is None else classes
            factors = [n for n in names if is_factor_code(to_floats(frame[n], n), targets)]
        return list(dict.fromkeys([*factors, *ordered]))

    def _learn_groupings(
        self, frame: pd.DataFrame, target: pd.Series, factors: dict[str, str]
    ) -> dict[str, Grouping]:
        response = "y"
        while response in frame:
            response += "_"
        factor_terms = " + ".join(factors.values())
        terms = [f"({factor_terms})**2" if self.interactions else factor_terms]
        for name in frame.columns.drop(list(factors)):
            frame[name] = to_floats(frame[name], name)
            terms.append(quote_column(name))
        family, options = self.family, {}
        if isinstance(family, str) and family == "auto":
            family = "binomial" if target.nunique() == 2 else "gaussian"
            options["event"] = target.dropna().max() if family == "binomial" else None
            # A monotone factor implies that the target's numbers have an order.
            indicators = None if self.monotone else encode_classes(target)
            if family == "gaussian" and target.nunique() > 2 and indicators is not None:
                levels = {
                    name: frame[name]
                    if term.startswith("C(")
                    else frame[name].rank(pct=True).round(1)
                    for name, term in factors.items()
                }
                target = pd.Series(score_classes(indicators, pd.DataFrame(levels)))
        constraints = "ordered", "min_group_size", "together", "monotone", "adjacent", "apart"
        for option in ("n_groups", "method", "n_jobs", *constraints):
            if (value := getattr(self, option)) is not None:
                options[option] = value
        formula = f"{response} ~ {' + '.join(terms)}"
        transformer = FormulaTransformer(formula, family, seed=self.random_state, **options)
        coding = transformer.fit(frame.assign(**{response: target})).coding_
        return {grouping.factor.name: grouping for grouping in coding.all_groupings}


def _get_column_name(column: Any, names: list[str], option: str) -> str:
    is_index = isinstance(column, (int, np.integer)) and not isinstance(column, bool)
    if is_index and -len(names) <= column < len(names):
        return names[column]
    if column not in names:
        raise DataError(
            f"{option} has {column!r}, which is not the name or index of a column. "
            f"{suggest_name(column, names)}"
        )
    return column
