"""The adapter around formulaic: its parser and its standard transforms."""

import ast
import copy
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sized
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.cast import as_columns

from catglm import limits
from catglm.errors import FormulaError, LimitError

STRING_OR_BACKTICKED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_PLACEHOLDER = re.compile(r"_catglm_(\d+)_")
_QUOTED_COLUMN = re.compile(r"""Q\(('[^'\\]*'|"[^"\\]*")\)""")
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*m")


class Token(NamedTuple):
    """One operand of a formula. `column` is its name, where it is a name and not Python code."""

    text: str
    column: str | None = None
    is_literal: bool = False


class Operator(NamedTuple):
    symbol: str
    arity: int


def parse_sides(formula: str) -> list[list[Token | Operator]]:
    """The response, the predictors and any fixed effects, each in postfix order."""
    _check_formula_limits(formula)
    quoted: list[str] = []

    def mask_name(match: re.Match[str]) -> str:
        # formulaic misreads keywords, quotes, '.' and common prefixes in backticks.
        quoted.append(match[2])
        return match[1] or f" _catglm_{len(quoted) - 1}_ "

    def unmask_names(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: f"`{quoted[int(match[1])]}`", text)

    def build_token(leaf: Any) -> Token:
        if placeholder := _PLACEHOLDER.fullmatch(leaf.token):
            return Token(quoted[int(placeholder[1])], quoted[int(placeholder[1])])
        if call := _QUOTED_COLUMN.fullmatch(leaf.token):
            return Token(leaf.token, call[1][1:-1])
        column = leaf.token if leaf.kind.value == "name" else None
        return Token(unmask_names(leaf.token), column, leaf.kind.value == "value")

    try:
        tree: Any = DefaultFormulaParser().get_ast(STRING_OR_BACKTICKED.sub(mask_name, formula))
    except RecursionError:
        raise
    except Exception as error:
        reason = unmask_names(_ANSI_ESCAPE.sub("", str(error)))[:500]
        raise FormulaError(
            f"The formula cannot be parsed: {reason}\n"
            "Put a column name that contains spaces or symbols in backticks, as in `job type`, "
            "and a chain of methods in I()."
        ) from None
    if not isinstance(tree, ASTNode) or (tree.operator.symbol, tree.operator.arity) != ("~", 2):
        raise FormulaError(f"The formula {formula!r} has no response. Write it as 'y ~ ...'.")
    left, right = tree.args
    has_effects = isinstance(right, ASTNode) and right.operator.symbol == "|"
    parts = right.args if has_effects else [right]
    return [_to_postfix(side, build_token) for side in (left, *parts)]


def _check_formula_limits(formula: str) -> None:
    if not isinstance(formula, str):
        raise FormulaError(f"The formula must be text such as 'y ~ C(x)', not {formula!r}.")
    if len(formula) > limits.FORMULA_CHARACTERS:
        raise LimitError(
            f"The formula has {len(formula):,} characters, and the limit is "
            f"{limits.FORMULA_CHARACTERS:,}. Write '.' for all the other columns."
        )
    unquoted = STRING_OR_BACKTICKED.sub("", formula)
    depths = accumulate(1 if char in "([{" else -1 for char in re.findall(r"[][(){}]", unquoted))
    if max(depths, default=0) > limits.FORMULA_DEPTH:
        raise LimitError(
            f"The formula nests brackets more than {limits.FORMULA_DEPTH} deep, which is the "
            "limit. Compute the inner parts as columns of the frame."
        )
    if len(re.findall(r"[-+*/:^]", unquoted)) > limits.FORMULA_OPERATORS:
        raise LimitError(
            f"The formula has more than {limits.FORMULA_OPERATORS:,} operators, which is the "
            "limit. Write '.' for all the other columns, and (a + b + c)**2 for all pairs."
        )


def _to_postfix(tree: Any, build_token: Callable[[Any], Token]) -> list[Token | Operator]:
    """Traverse iteratively, since a long sum would exceed the recursion limit."""
    items: list[Token | Operator] = []
    pending = [tree]
    while pending:
        node = pending.pop()
        if not isinstance(node, ASTNode):
            items.append(build_token(node))
        elif node.operator.structural:
            raise FormulaError(
                f"A formula cannot have further parts divided by {node.operator.symbol!r}. "
                "Write all fixed effects after one '|', as in 'y ~ x | firm + year'."
            )
        else:
            items.append(Operator(node.operator.symbol, node.operator.arity))
            pending += node.args
    return items[::-1]


def _limit_basis_size(name: str) -> Callable[..., Any]:
    """Wrap a spline or polynomial transform to check `limits.BASIS_COLUMNS` first."""
    transform: Any = TRANSFORMS[name]
    signature = inspect.signature(transform)

    @functools.wraps(transform)
    def apply_transform(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        for argument in ("df", "degree", "knots"):
            value = arguments.get(argument)
            if (len(value) if isinstance(value, Sized) else value or 0) > limits.BASIS_COLUMNS:
                raise LimitError(
                    f"{name}() has {argument} above {limits.BASIS_COLUMNS}, which is the limit. "
                    "Use a smaller basis."
                )
        return transform(*args, **kwargs)

    return apply_transform


STANDARD_TRANSFORMS: Mapping[str, Any] = {
    **TRANSFORMS,
    **{name: _limit_basis_size(name) for name in ("bs", "cr", "cs", "cc", "poly")},
    "exp10": lambda x: np.power(10.0, x),  # formulaic's is x**10
}


def is_standard_transform(name: str, value: Any) -> bool:
    """Whether `value` is formulaic's or patsy's version of the standard transform `name`.

    Called directly, patsy's would recompute its state from the prediction rows.
    """
    if name not in TRANSFORMS:
        return False
    origin = getattr(value, "__patsy_stateful_transform__", value)
    library = str(getattr(origin, "__module__", "")).partition(".")[0]
    return value is TRANSFORMS[name] or library in ("formulaic", "patsy")


def compile_code(
    node: ast.expr,
    scope: Mapping[str, Any],
    states: dict[str, Any],
    get_state_key: Callable[[ast.Call], str] = ast.unparse,
) -> Callable[[Mapping[str, Any]], Any]:
    """`node` as a function of further names. Stateful transforms fill `states` on first use.

    formulaic's `stateful_eval` would give no state to a call that is written twice.
    """
    tree = ast.Expression(copy.deepcopy(node))
    for call in list(ast.walk(tree)):
        if isinstance(call, ast.Call) and is_stateful(resolve_function(call, scope)):
            states.setdefault(key := get_state_key(call), {})
            state = ast.parse(f"_transform_states[{key!r}]", mode="eval").body
            call.keywords.append(ast.keyword("_state", state))
    code = compile(ast.fix_missing_locations(tree), "<formula>", "eval")
    return lambda names: eval(code, {**scope, **names, "_transform_states": states})


def substitute_names(node: ast.expr, replace_name: Callable[[str], ast.expr]) -> ast.expr:
    """A copy of `node` with each name replaced."""

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return replace_name(node.id)

    return Substitution().visit(copy.deepcopy(node))


def unwrap_value(value: Any) -> Any:
    """`value` without formulaic's wrapper, and a matrix as a dict of its columns."""
    kind = getattr(getattr(value, "__formulaic_metadata__", None), "kind", None)
    value = value if getattr(value, "ndim", None) == 0 else as_columns(value)
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, dict):
        return {key: column for key, column in value.items() if not str(key).startswith("__")}
    return pd.Categorical(value) if kind and kind.value == "categorical" else value


def resolve_function(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    """The function that `node` calls by its name or its module's; otherwise None."""
    if not isinstance(node, ast.Call):
        return None
    root, *attributes = ast.unparse(node.func).split(".")
    value = scope.get(root)
    for attribute in attributes:
        value = getattr(value, attribute, None) if inspect.ismodule(value) else None
    return value


def is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False) is True


def get_treatment_reference(contrasts: Any) -> tuple[bool, Any]:
    """Whether `contrasts` is treatment coding, and the reference level that it names, if any."""
    if contrasts is None or contrasts is TreatmentContrasts or contrasts is TRANSFORMS["Treatment"]:
        return True, None
    if type(contrasts) is not TreatmentContrasts:
        return False, None
    return True, None if contrasts.base is TreatmentContrasts().base else contrasts.base
