"""What a saved expression may contain. Writing and reading apply the same check."""

import ast
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from catglm.formula.evaluation.state import GENERATED_FUNCTIONS
from catglm.formula.expression import Expression

# The transforms that learn from the data, and the keys of their state.
_SCALING_STATE = ("center", "scale", "ddof")
_CUBIC_SPLINE_STATE = ("lower_bound", "upper_bound", "knots", "constraints", "cyclic")
STATEFUL_TRANSFORMS = {
    **dict.fromkeys(("center", "scale", "standardize"), _SCALING_STATE),
    **dict.fromkeys(("cr", "cs", "cc"), _CUBIC_SPLINE_STATE),
    "bs": ("lower_bound", "upper_bound", "knots"),
    "poly": ("alpha", "norms2"),
}
_ALLOWED_NAMES = {
    *STATEFUL_TRANSFORMS,
    *GENERATED_FUNCTIONS,
    *("I", "lag", "log", "log2", "log10", "exp", "exp2", "exp10"),
    *("abs", "round", "bool", "int", "float", "str"),
}
_NUMPY_NAMES = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh array cbrt ceil clip
    column_stack cos cosh deg2rad digitize divide e exp exp2 expm1 floor floor_divide fmax fmin
    heaviside hypot inf interp isfinite isin isnan log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor max maximum mean median min minimum mod multiply nan
    nan_to_num negative pi power reciprocal rint round select sign sin sinh sqrt square std
    subtract tan tanh trunc where
"""
_PANDAS_NAMES = "cut isna isnull notna notnull to_datetime to_numeric Timestamp"
_ALLOWED_ATTRIBUTES = frozenset(
    """
    abs astype between clip diff eq fillna ge gt isin isna isnull le lt map mask max mean median
    min ne notna notnull pow replace round shift std where
    cumsum groupby rank rolling sum
    cat codes dt day day_name dayofweek dayofyear days hour month month_name quarter
    to_period weekday year
    str contains endswith len lower slice startswith strip upper zfill
    """.split()  # noqa: SIM905
)
_ALLOWED_NODES = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)

#: The objects that a file may name, by their full names.
LIBRARY: dict[str, Any] = {
    "numpy": np,
    "pandas": pd,
    **{f"numpy.{name}": getattr(np, name) for name in _NUMPY_NAMES.split()},
    **{f"pandas.{name}": getattr(pd, name) for name in _PANDAS_NAMES.split()},
}


def find_forbidden_syntax(expression: Expression) -> str | None:
    """A description of the first node that the allowlist rejects, or None."""
    return next(
        _SyntaxValidator(expression).find_violations(ast.parse(expression.code, mode="eval").body),
        None,
    )


def find_stateful_calls(expression: Expression) -> dict[str, str]:
    """The transform behind each key of `expression.state`, outermost first."""
    return {
        ast.unparse(node): node.func.id
        for node in ast.walk(ast.parse(expression.code, mode="eval"))
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Name)
        and node.func.id in STATEFUL_TRANSFORMS.keys() - expression.scope.keys()
    }


class _SyntaxValidator:
    def __init__(self, expression: Expression) -> None:
        columns = {f"_{i}" for i in range(len(expression.columns))}
        self.scope = {"np": np, **expression.scope}
        self.names = _ALLOWED_NAMES | columns | self.scope.keys()

    def find_violations(self, node: ast.AST) -> Iterator[str]:
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            if node.id not in self.names or node.id.startswith("__") or self._is_module(node):
                yield f"the name {node.id}"
        elif isinstance(node, ast.Attribute) and self._is_module(node.value):
            children = []
            if self._get_library_name(node) not in LIBRARY:
                yield ast.unparse(node)
        elif isinstance(node, ast.Attribute):
            if node.attr not in _ALLOWED_ATTRIBUTES:
                yield f"the attribute .{node.attr}"
        elif isinstance(node, ast.keyword):
            if node.arg in (None, "out", "inplace", "copy") or str(node.arg).startswith("_"):
                yield f"the argument {node.arg or '**'}"
        elif isinstance(node, ast.Call):
            yield from self._find_call_violations(node)
        elif not isinstance(node, _ALLOWED_NODES):
            yield f"Python's {type(node).__name__} syntax"
        for child in children:
            yield from self.find_violations(child)

    def _find_call_violations(self, node: ast.Call) -> Iterator[str]:
        name = ast.unparse(node.func)
        function = self.scope.get(name, LIBRARY.get(f"numpy.{name}"))
        if isinstance(node.func, ast.Attribute) and self._is_module(node.func.value):
            function = LIBRARY.get(self._get_library_name(node.func))
        if not isinstance(node.func, (ast.Name, ast.Attribute)):
            yield "a call of a computed function"
        elif isinstance(function, np.ufunc) and len(node.args) > function.nin:
            yield f"an output argument of {name}"

    def _is_module(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and isinstance(self.scope.get(node.id), ModuleType)

    def _get_library_name(self, node: ast.Attribute) -> str:
        return f"{self.scope[ast.unparse(node.value)].__name__}.{node.attr}"
