"""Models: a formula, a frame and a family, ready to fit."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from statsmodels.genmod import families

from catglm.api.pipeline import FitOptions, prepare_fit
from catglm.data.columns import find_source_columns, to_pandas_frame
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError, reject_unknown_keywords
from catglm.families.family import build_family
from catglm.families.links import set_link
from catglm.families.registry import is_parameter_estimated, resolve_family
from catglm.formula.frame import WEIGHT_OPTIONS, FrameOptions, build_frame
from catglm.formula.syntax import get_caller_scope, parse_formula
from catglm.results import Results, build_results
from catglm.selection.plan import Default

MODEL_KEYWORDS = ("link", *(option.name for option in fields(FrameOptions)))
FIT_KEYWORDS = tuple(option.name for option in fields(FitOptions))


class Model:
    """A GLM whose factors will be grouped. `catglm.glm` describes the arguments."""

    _use_t: bool | None = None

    def __init__(
        self, formula: str, data: Any, family: Any = "gaussian", *, link: Any = None, **options: Any
    ) -> None:
        reject_unknown_keywords(
            options, MODEL_KEYWORDS, "The model", dict.fromkeys(FIT_KEYWORDS, "fit()")
        )
        self.formula = formula
        self.family = resolve_family(family)
        if link is not None:
            set_link(self.family, link)
        data = to_pandas_frame(data)
        # '.' stands for the columns that no other argument gives.
        reserved = {
            column
            for option in ("offset", "exposure", *WEIGHT_OPTIONS)
            for column in find_source_columns(options.get(option), data, option)
        }
        syntax = parse_formula(formula, list(data.columns), get_caller_scope(), reserved)
        with limit_blas_threads():
            family = build_family(self.family, is_parameter_estimated(family))
            self.frame = build_frame(syntax, data, family, FrameOptions(**options))

    def __repr__(self) -> str:
        family = f"{type(self.family).__name__}({type(self.family.link).__name__})"
        return (
            f"<catglm model {self.formula!r}, {family}, {len(self.frame.rows):,} rows: call fit()>"
        )

    def fit(
        self,
        n_groups: Any = Default.N_GROUPS,
        method: Any = None,
        *,
        inference: str = "carve",
        protect: bool | Sequence[str] | None = None,
        groups: Mapping[str, Any] | None = None,
        shrink: bool = False,
        min_group_size: int | Mapping[str, int] | None = None,
        together: Mapping[str, Any] | None = None,
        apart: Mapping[str, Any] | None = None,
        adjacent: Mapping[str, Any] | None = None,
        monotone: Mapping[str, str] | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        cluster: Any = None,
        strata: Any = None,
        use_t: bool | None = None,
        bias_correction: bool = True,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        **unknown: Any,
    ) -> Results:
        """Learn the groups, then estimate the grouped model.

        Parameters
        ----------
        n_groups : int, "auto", None or dict
            At most this many groups per factor: 2 by default, "auto" if `method` is `Fuse`. A dict
            sets it by column, and may name a two-level factor. None gives the one-hot model.
            With ``inference="naive"``, "auto" may also drop a two-level factor not in `keep`.
        method : Grasp, Binarize, Fuse, Tree, or its lower-case name
            By default `Fuse` for "auto", `Binarize` if a grouped factor is in an interaction,
            and `Grasp` otherwise.
        inference : {"carve", "split", "naive"}
            "carve" learns the groups on part of the rows, estimates on all of them, and corrects
            for the search. "split" estimates on the half that the search did not use. "naive"
            uses all rows for both, which predicts best but gives invalid p-values.
        protect : bool or list of str, optional
            Terms without a grouped factor keep their one-hot coefficients and errors. By default
            True under "carve", and False otherwise.
        groups : dict, optional
            ``{column: [[levels], ...]}``, reference group first, for factors with fixed groups.
        shrink : bool
            Keep a data-driven ridge in the coefficients. Uses all rows and gives no p-values.
        min_group_size : int or dict, optional
            The fewest rows in a group, counted over all the rows used.
        together : dict, optional
            ``{column: [[levels], ...]}`` that must share a group.
        apart : dict, optional
            ``{column: [[levels], ...]}``: no two levels of one list share a group.
        adjacent : dict, optional
            ``{column: [(level, level), ...]}``: every group is connected in this graph.
        monotone : dict, optional
            ``{column: "increasing", "decreasing" or "auto"}`` for ordinal factors and ``bins()``.
            The reported coefficients keep this order, and tie where the estimates would not.
        cov_type : str, optional
            "nonrobust", "moderated", "HC0" to "HC3", "cluster", "CR1" to "CR3", "survey" or "HAC".
            By default "survey" with `strata`, "cluster" with `cluster`, "HC1" with
            `sample_weights`, "moderated" (valid under overdispersion) for counts and proportions,
            and otherwise "nonrobust". "cluster" is CR1, or CR2 if few clusters are effective.
        cov_kwds : dict, optional
            ``{"groups": "firm"}`` (or two columns) for "cluster"; ``{"maxlags": 4}`` for "HAC".
        cluster : str or list of str, optional
            One or two columns that identify the clusters.
        strata : str, optional
            The column of a survey's strata. `cluster` then names its primary sampling units.
        use_t : bool, optional
            Use t and F distributions rather than the normal and chi-squared. The default for
            `ols`, and where the covariance has few degrees of freedom.
        bias_correction : bool
            Remove the first-order bias that fixed effects cause under a binary response.
        seed : int
            The same seed gives the same result, whatever `n_jobs` is.
        n_jobs : int, optional
            Processes for restarts and folds, as in joblib.
        progress : bool, optional
            By default a bar appears on long work in a terminal or notebook.

        Returns
        -------
        Results
        """
        reject_unknown_keywords(
            unknown, FIT_KEYWORDS, "fit()", dict.fromkeys(MODEL_KEYWORDS, "the model")
        )
        options = FitOptions(
            n_groups=n_groups,
            method=method,
            groups=groups,
            min_group_size=min_group_size,
            together=together,
            apart=apart,
            adjacent=adjacent,
            monotone=monotone,
            inference=inference,
            protect=protect,
            shrink=shrink,
            cov_type=cov_type,
            cov_kwds=cov_kwds,
            cluster=cluster,
            strata=strata,
            use_t=self._use_t if use_t is None else use_t,
            bias_correction=bias_correction,
            seed=seed,
            n_jobs=n_jobs,
            progress=progress,
        )
        with limit_blas_threads():
            strategy, context, plan, workers = prepare_fit(self.frame, options)
            plan.check_coefficient_limit(context.frame)
            return build_results(*strategy.fit_groups(context, plan, workers))


class LinearModel(Model):
    """Least squares, with t tests."""

    _use_t = True


def glm(formula: str, data: Any, family: Any = "gaussian", **options: Any) -> Model:
    """A generalised linear model in which the levels of each factor will be grouped.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ C(job)*C(housing) + age"``. Text and categorical columns are factors.
        ``bins(x)`` makes a number an ordinal factor whose cut points are learned.
        Fixed effects follow a '|', as in ``"y ~ x | firm + industry:year"``.
    data : pandas or polars DataFrame
        It is never modified.
    family : str or statsmodels family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasipoisson",
        "quasibinomial", "negative_binomial" or "tweedie". The last two estimate alpha and the
        power, which a family object fixes.
    link : str or statsmodels link, optional
        "identity", "log", "logit", "probit", "cloglog", "loglog", "cauchit", "sqrt", "inverse"
        or "inverse_squared". By default the family's own.
    ordered : list or dict, optional
        Factors whose groups must be runs of levels: columns in category or numeric order, or
        ``{column: [levels]}``. A pandas ``ordered=True`` flag alone has no effect.
    keep : list, optional
        Factors that stay one-hot, such as a treatment.
    offset, exposure, freq_weights, var_weights : str, Series or array, optional
        A column's name, a Series aligned by index, or one value per row.
    sample_weights : str, Series or array, optional
        Survey weights. Their scale changes nothing, and the default covariance is robust.
    event : optional
        The modelled class of a two-valued response: by default 1, True or the second level.
    missing : {"drop", "raise"}

    Returns
    -------
    Model
        Call its `~Model.fit`.
    """
    return Model(formula, data, family, **options)


def logit(formula: str, data: Any, **options: Any) -> Model:
    """A logistic regression; see `glm`."""
    return Model(formula, data, "binomial", **_reject_family(options))


def probit(formula: str, data: Any, **options: Any) -> Model:
    """A probit regression; see `glm`."""
    family = families.Binomial(families.links.Probit())
    return Model(formula, data, family, **_reject_family(options))


def poisson(formula: str, data: Any, **options: Any) -> Model:
    """A Poisson regression with the log link; see `glm`."""
    return Model(formula, data, "poisson", **_reject_family(options))


def ols(formula: str, data: Any, **options: Any) -> Model:
    """A linear regression, with t tests and R-squared; see `glm`."""
    return LinearModel(formula, data, "gaussian", **_reject_family(options))


def _reject_family(options: dict[str, Any]) -> dict[str, Any]:
    if "family" in options:
        raise CatglmError("This shorthand sets family= itself. Use catglm.glm to choose one.")
    if "link" in options:
        raise CatglmError("This shorthand sets link= itself. Use catglm.glm to choose one.")
    return options
