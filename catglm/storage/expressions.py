"""A formula's expressions as JSON, with the caller's constants and the transforms' state."""

import ast
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from catglm.errors import CatglmError, FormulaError
from catglm.formula.backend import substitute_names
from catglm.formula.evaluation.interpreter import STATE_PREFIX
from catglm.formula.evaluation.operands import COLUMN_TYPES
from catglm.formula.expression import Expression, parse_code, quote_column
from catglm.storage.allowlist import (
    LIBRARY,
    STATEFUL_TRANSFORMS,
    find_forbidden_syntax,
    find_stateful_calls,
)
from catglm.storage.fields import Field
from catglm.storage.values import read_value, write_value

Functions = Mapping[str, Callable[..., Any]]
_EXPRESSION_HINT = (
    "Compute it as a column of the frame, or within a function of your own, which "
    "catglm.load(path, functions={...}) takes by name."
)


@dataclass
class ExpressionWriter:
    """`row_count` is that of the data. `functions` collects those that loading will need."""

    row_count: int | None
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def __call__(self, expression: Expression) -> dict[str, Any]:
        if expression.column is not None:
            return {"column": expression.column}
        calls = find_stateful_calls(expression)
        violation = find_forbidden_syntax(expression)
        if violation is None and expression.state.keys() - calls.keys():
            violation = "a stateful transform that is not a standard one"
        if violation is not None:
            raise FormulaError(
                f"{expression.text} uses {violation}, which a file cannot hold. {_EXPRESSION_HINT}"
            )
        library, constants, functions = {}, {}, {}
        for name, value in expression.scope.items():
            if full_name := next((key for key, known in LIBRARY.items() if known is value), None):
                library[name] = full_name
            elif callable(value):
                functions[name] = value
            else:
                constants[name] = self._write_constant(name, value, expression.text)
        self.functions.update(functions)
        return {
            "text": _format_code(expression),
            "label": expression.text,
            "columns": list(expression.columns),
            "types": expression.column_types,
            "library": library,
            "constants": constants,
            "functions": list(functions),
            "transforms": [
                {"name": name} | {k: write_value(v) for k, v in expression.state[call].items()}
                for call, name in calls.items()
            ],
        }

    def _write_constant(self, name: str, value: Any, text: str) -> Any:
        is_table = isinstance(value, (pd.Series, pd.DataFrame)) and not name.startswith(
            STATE_PREFIX
        )
        if is_table or self._has_rows(value):
            raise FormulaError(
                f"{text} reads {name!r} from outside the frame, and a file holds no row of the "
                "data. Make it a column of the frame, or a plain list if it is a short parameter."
            )
        try:
            return write_value(value)
        except CatglmError as error:
            raise FormulaError(f"{text} reads {name!r} from outside the frame: {error}") from None

    def _has_rows(self, value: Any) -> bool:
        if isinstance(value, str) or not isinstance(value, Sized) or getattr(value, "ndim", 1) == 0:
            return False
        parts: Any = value.values() if isinstance(value, dict) else value
        return len(value) == self.row_count or any(map(self._has_rows, parts))


def _format_code(expression: Expression) -> str:
    """The fitted code, with the columns' names."""
    columns = {f"_{i}": parse_code(quote_column(name)) for i, name in enumerate(expression.columns)}
    tree = parse_code(expression.code)
    return ast.unparse(substitute_names(tree, lambda name: columns.get(name, ast.Name(name))))


def read_expression(saved: Field, functions: Functions) -> Expression:
    """The expression is parsed and checked, and none of it is run."""
    if "column" in saved.read_object():
        return Expression.from_column(saved["column"].read_string())
    text = saved["text"].read_string()
    scope = {name: read_value(value) for name, value in saved["constants"].read_object().items()}
    scope |= {
        name: LIBRARY[v.read_choice(LIBRARY)] for name, v in saved["library"].read_object().items()
    }
    scope |= {name: functions[name] for name in saved["functions"].read_strings()}
    expression = Expression.from_tree(parse_code(text), saved["columns"].read_strings(), scope)
    fields = saved.read_object()
    column_types = fields["types"].read_object() if "types" in fields else {}
    expression.column_types = {k: v.read_choice(COLUMN_TYPES) for k, v in column_types.items()}
    expression.text = fields.get("label", saved["text"]).read_string()
    # The fitted code may no longer read every column that the written code did.
    expression.columns = tuple(dict.fromkeys(expression.columns + saved["columns"].read_strings()))
    violation = find_forbidden_syntax(expression)
    saved["text"].require(violation is None, f"uses {violation}, which a saved model may not")
    calls = find_stateful_calls(expression)
    for (call, name), state in zip(
        calls.items(), saved["transforms"].read_list(len(calls)), strict=True
    ):
        state["name"].read_choice([name])
        # A transform without its state would silently learn from the new rows.
        keys = () if _is_raw_poly(call, name) else STATEFUL_TRANSFORMS[name]
        expression.state[call] = {key: read_value(state[key]) for key in keys}
    return expression


def _is_raw_poly(call: str, name: str) -> bool:
    node: Any = parse_code(call)
    raw = [*node.args[2:3], *(keyword.value for keyword in node.keywords if keyword.arg == "raw")]
    return name == "poly" and any(getattr(argument, "value", True) for argument in raw)
