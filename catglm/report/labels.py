"""The user's `labels`, and the default text of variables that have none."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from catglm.errors import CatglmError, emit_warning, format_values, suggest_name
from catglm.grouping.coding import Coding
from catglm.report.name_parts import NamePart, build_variable_part

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Labels:
    """Looks up `labels`, and records each key that it was asked for as a valid one."""

    def __init__(self, labels: Any) -> None:
        if not isinstance(labels, Mapping | None):
            raise CatglmError("labels must be a dict, such as {'job': 'Occupation'}.")
        # Stata files have an empty label for each unlabelled variable.
        self._texts = {str(key): str(text) for key, text in (labels or {}).items() if text != ""}
        self._valid_keys: set[str] = set()

    def find_text(self, *keys: str) -> str | None:
        """The user's text for the first of `keys` that has one."""
        self._valid_keys.update(keys)
        return next((self._texts[key] for key in keys if key in self._texts), None)

    def format_name(self, name: str) -> str:
        return self.find_text(name) or name

    def format_variable(self, part: NamePart) -> str:
        text = self.find_text(part.label, part.variable)
        return text or (self.format_expression if part.is_expression else str)(part.variable)

    def format_expression(self, code: str) -> str:
        """``I(age ** 2)`` as "Age²" and ``np.log(wage)`` as "log(Wage)", with `labels`."""
        if text := self.find_text(code):
            return text
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(re.sub("`(.*?)`", lambda m: f"Q({m[1]!r})", code), mode="eval")
            return ast.unparse(_ExpressionFormatter(self).visit(tree))
        return code

    def format_response(self, coding: Coding) -> str:
        response = coding.spec.response
        is_column = any(source.column == response.name for source in response.sources)
        return (self.format_name if is_column else self.format_expression)(response.name)

    def register_model(self, coding: Coding) -> None:
        """Accept the response, variables and coefficients of `coding` as keys."""
        self._valid_keys.update(coding.names, coding.spec.columns, [coding.spec.response.name])
        for variable in coding.spec.variables:
            self.format_variable(build_variable_part(variable))

    def check_keys(self, data_columns: Iterable[Any] = ()) -> None:
        """Raise if no key is valid, and warn if only some are.

        One dict may serve several tables, so the other `data_columns` are accepted too.
        """
        valid_keys: Collection[str] = self._valid_keys | set(map(str, data_columns))
        if not (unknown := [key for key in self._texts if key not in valid_keys]):
            return
        hint = suggest_name(unknown[0], sorted(self._valid_keys))
        message = f"labels names {format_values(unknown)}, which no model has. {hint}"
        if len(unknown) == len(self._texts):
            raise CatglmError(message)
        emit_warning(message)


class _ExpressionFormatter(ast.NodeTransformer):
    """Replaces formula syntax by names that hold the display text."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.labels.format_name(node.id))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))
        match function, node.args:
            case "Q", [ast.Constant(str(column))]:
                return self.visit(ast.Name(column))
            case "I" | "C", [argument, *_]:
                return self.visit(argument)
        callee = ast.Name(function) if function.isidentifier() else self.visit(node.func)
        return ast.Call(callee, [self.visit(argument) for argument in node.args], node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match visited := self.generic_visit(node):
            case ast.BinOp(ast.Name(base), ast.Pow(), ast.Constant(int(power))):
                return ast.Name(base + str(power).translate(_SUPERSCRIPTS))
        return visited
