"""Evaluates an expression one operation at a time, and rewrites it with its fitted state."""

import ast
import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.api.extensions import ExtensionArray

from catglm.data.columns import is_categorical, normalize_label
from catglm.formula import backend
from catglm.formula.evaluation import probes, rules, state
from catglm.formula.evaluation.operands import Columns, Operand, Operation
from catglm.formula.evaluation.state import ALL_ROWS, FITTED_ROWS, LAGGED, RowDependenceError

STATE_PREFIX = "_state"
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare)
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Slice, ast.Starred, ast.keyword)
_OPERATIONS = (*_OPERATORS, *_CONTAINERS, ast.Call, ast.Attribute, ast.Subscript)
_DEPENDENCE_REASON = "depends on the other rows in a way that the fit cannot store"


class _Form(NamedTuple):
    """One of `state.SPECIAL_FORMS`, with its argument."""

    name: str
    digest: Any = None


class Interpreter:
    """Reduces a tree bottom-up, replacing each row vector and each statistic by a name.

    A node whose value is neither, such as ``x.dt`` or a matrix, stays part of its parent.
    `fitted_scope` gains the statistics, and `transform_states` the state of formulaic's transforms.
    """

    def __init__(
        self,
        columns: Mapping[str, pd.Series],
        scope: Mapping[str, Any],
        transform_states: dict[str, Any],
        is_fitting: bool,
    ) -> None:
        self.operands = {name: Operand(values) for name, values in columns.items()}
        self.scope = {**backend.STANDARD_TRANSFORMS, **state.REPLACEMENTS, **scope}
        self.fitted_scope = dict(scope)
        self.transform_states, self.is_fitting = transform_states, is_fitting
        self.row_count = len(next(iter(columns.values())))
        self.undefined = np.zeros(self.row_count, dtype=bool)  # missing, with complete operands
        self._columns = list(columns.values())
        self._sources: dict[str, ast.expr] = {}  # the fitted code behind each generated name
        self._categorized: dict[str, ast.expr] = {}
        self._matrix: Columns | None = None

    def evaluate_code(self, code: str) -> tuple[Columns | None, str]:
        """The columns, or None if there is not one value a row, and the code for new rows."""
        node = self._reduce_node(ast.parse(code, mode="eval").body, is_root=True)
        operand = self.operands.get(getattr(node, "id", ""))
        columns = self._matrix if operand is None else {"": operand.values}
        return columns, ast.unparse(self._expand_names(node, is_consumed=False))

    def _reduce_node(self, node: Any, is_root: bool = False) -> Any:
        if not self._find_operands(node):
            return self._bind_constant(node)
        if isinstance(node, ast.Name):
            return node
        form = None
        if getattr(getattr(node, "func", None), "id", None) in state.SPECIAL_FORMS:
            form = _Form(node.func.id, *map(ast.literal_eval, node.args[1:]))
            node = node.args[0]
            if form.name == FITTED_ROWS and form.digest != state.compute_digest(self._columns):
                raise RowDependenceError(_DEPENDENCE_REASON)
        node = self._reduce_children(node)
        if isinstance(node, _CONTAINERS) and not is_root:
            return node
        if not self._find_operands(node):
            return self._bind_statistic(node, self._build_operation(node).function({}))
        return self._apply_node(node, is_root, form)

    def _reduce_children(self, node: Any) -> Any:
        """A copy of `node` with reduced children. Lambdas and comprehensions stay whole."""
        if not isinstance(node, _OPERATIONS):
            return node
        node = copy.copy(node)
        for name, child in ast.iter_fields(node):
            if name == "func":  # a method is looked up by its call
                node.func = self._reduce_children(child) if self._find_operands(child) else child
            elif isinstance(child, ast.expr):
                setattr(node, name, self._reduce_node(child))
            elif isinstance(child, list) and name != "ops":
                setattr(node, name, [item and self._reduce_node(item) for item in child])
        return node

    def _apply_node(self, node: Any, is_root: bool, form: _Form | None) -> ast.expr:
        operation = self._build_operation(node)
        function = backend.resolve_function(node, self.scope)
        first = getattr(node.args[0], "id", "") if function and node.args else ""
        if function is backend.STANDARD_TRANSFORMS["I"] and first in self.operands:
            source = ast.Call(node.func, [self._expand_names(node.args[0], is_consumed=False)])
            return self._bind_name(self.operands[first], source)
        if self._has_scalar_constants(node):
            if isinstance(node, _OPERATORS) and (result := rules.apply_operator(node, operation)):
                return self._bind_result(node, operation, result)
            if function is np.where and len(node.args) == 3 and first in self.operands:
                return self._bind_result(node, operation, rules.apply_selection(operation, first))
        if backend.is_stateful(function):
            operation = operation.cast_numbers(float)
        if backend.is_stateful(function) or function in state.REPLACEMENTS.values():
            value, result = rules.apply_to_complete_rows(operation)
            is_vector = result is not None and (is_root or "" in result)
            return self._bind_result(node, operation, result, value) if is_vector else node
        if self.is_fitting and probes.handles_missing(operation):
            form = _Form(ALL_ROWS)
        if probes.requires_floats(operation):
            operation = operation.cast_numbers(float)
        is_ufunc = isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
        if is_ufunc and form is None and self._has_scalar_constants(node):
            return self._bind_result(node, operation, rules.apply_elementwise(operation))
        return self._apply_call(node, operation, is_root, form)

    def _apply_call(
        self, node: Any, operation: Operation, is_root: bool, form: _Form | None
    ) -> ast.expr:
        """Code whose behaviour is known only from running it."""
        if form is None:
            value, result = rules.apply_to_complete_rows(operation)
            if result is None or "" not in result and not is_root:
                return self._bind_statistic(node, value, np.count_nonzero(~operation.missing))
        elif form.name == FITTED_ROWS:
            return self._bind_result(node, operation, rules.apply_across_rows(operation), form=form)
        else:
            value, result = None, operation.compute_with_missing()
        if form == _Form(LAGGED) or probes.is_rowwise(operation, result, form is not None):
            return self._bind_result(node, operation, result, value, form)
        if not self.is_fitting:
            raise RowDependenceError(_DEPENDENCE_REASON)
        if form is None and probes.is_lag(operation):
            return self._apply_call(node, operation, is_root, _Form(LAGGED))
        result = rules.apply_across_rows(operation, result if form is None else None)
        if form is None and "" in result and (call := self._fit_state(node, operation, result[""])):
            # Other replacements differ from `result` by rounding, or in rows with missing values.
            is_exact = len(operation.operands) == 1 and is_categorical(result[""])
            return (
                self._bind_result(call, operation, result)
                if is_exact
                else self._apply_node(call, is_root, None)
            )
        form = _Form(FITTED_ROWS, state.compute_digest(self._columns))
        return self._bind_result(node, operation, result, form=form)

    def _fit_state(self, node: Any, operation: Operation, result: pd.Series) -> ast.Call | None:
        """A row-wise call that gives `result`, if there is one."""
        replacement = state.fit_rescaling(operation, result)
        if replacement is None and isinstance(node, ast.Call):
            keywords = [*node.keywords, ast.keyword("retbins", ast.Constant(True))]
            with_edges = self._build_operation(ast.Call(node.func, node.args, keywords))
            replacement = state.fit_cut(with_edges, result)
        replacement = replacement or state.fit_table(operation, result)
        return replacement and self._build_call(replacement, ast.Name(replacement.operand))

    def _build_call(self, replacement: state.Replacement, operand: ast.expr) -> ast.Call:
        arguments = map(self._bind_state, replacement.arguments)
        return ast.Call(ast.Name(replacement.function), [operand, *arguments])

    def _build_operation(self, node: Any) -> Operation:
        def get_state_key(call: ast.Call) -> str:
            return ast.unparse(self._expand_names(call))

        function = backend.compile_code(node, self.scope, self.transform_states, get_state_key)
        return Operation(
            function, {name: self.operands[name] for name in self._find_operands(node)}
        )

    def _find_operands(self, node: ast.AST) -> list[str]:
        names = (child.id for child in ast.walk(node) if isinstance(child, ast.Name))
        return [name for name in dict.fromkeys(names) if name in self.operands]

    def _has_scalar_constants(self, node: Any) -> bool:
        """Whether every argument of `node` is a row vector or a scalar."""
        children = (
            node.args + node.keywords
            if isinstance(node, ast.Call)
            else ([child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)])
        )
        return all(
            isinstance(child, ast.Name)
            and (child.id in self.operands or types.is_scalar(self.scope[child.id]))
            for child in children
        )

    def _bind_result(
        self,
        node: Any,
        operation: Operation,
        result: Columns | None,
        value: Any = None,
        form: _Form | None = None,
    ) -> ast.expr:
        if result is None:
            raise ValueError("it does not give one value a row")
        source = self._expand_names(node)
        if form is not None:
            digest = [] if form.digest is None else [ast.Constant(form.digest)]
            source = ast.Call(ast.Name(form.name), [source, *digest])
        operands = [Operand(values, isinstance(value, np.ndarray)) for values in result.values()]
        if form != _Form(LAGGED):
            for operand in (operand for operand in operands if operand.missing.any()):
                self.undefined |= operand.missing & ~operation.missing
        if "" in result:
            return self._bind_name(operands[0], source)
        self._matrix = result
        return source

    def _bind_name(self, operand: Operand, source: ast.expr) -> ast.Name:
        name = f"_vector{len(self._sources)}"
        self.operands[name], self._sources[name] = operand, source
        return ast.Name(name)

    def _bind_constant(self, node: Any) -> Any:
        """Labels in the code are normalized as those in the data are."""
        if isinstance(node, (ast.keyword, ast.Starred, ast.Slice)):
            return self._reduce_children(node)
        name = f"_constant{len(self._sources)}"
        self._sources[name] = node
        self.scope[name] = _normalize_constant(self._build_operation(node).function({}))
        return ast.Name(name)

    def _bind_statistic(self, node: Any, value: Any, row_count: int | None = None) -> ast.expr:
        """Replace `node` by its `value`, if that summarizes the rows."""
        if not _is_statistic(value, self.row_count if row_count is None else row_count):
            return node
        if not self.is_fitting:
            raise RowDependenceError(_DEPENDENCE_REASON)
        return self._bind_state(value)

    def _bind_state(self, value: Any) -> ast.Name:
        name = f"{STATE_PREFIX}{len(self.fitted_scope)}"
        self.scope[name] = self.fitted_scope[name] = value
        return ast.Name(name)

    def _expand_names(self, node: Any, is_consumed: bool = True) -> Any:
        """The fitted code of `node`. Code that consumes categories receives the fitted ones."""

        def expand_name(name: str) -> ast.expr:
            source, operand = self._sources.get(name, ast.Name(name)), self.operands.get(name)
            if not (self.is_fitting and is_consumed and operand and is_categorical(operand.values)):
                return source
            if name not in self._categorized:
                arguments = operand.values.cat.categories.tolist(), bool(operand.values.cat.ordered)
                replacement = state.Replacement("_categorize", name, arguments)
                self._categorized[name] = self._build_call(replacement, source)
            return self._categorized[name]

        return backend.substitute_names(node, expand_name)


def _is_statistic(value: Any, row_count: int) -> bool:
    """Whether `value` is plain data without an axis of `row_count` entries."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, (list, tuple, set, dict)):
        parts = value.values() if isinstance(value, dict) else value
        is_vector = isinstance(value, list) and len(value) == row_count
        return not is_vector and all(_is_statistic(part, row_count) for part in parts)
    if isinstance(value, (np.ndarray, pd.Series, pd.DataFrame, pd.Index, ExtensionArray)):
        return row_count not in value.shape
    return types.is_scalar(value)


def _normalize_constant(value: Any) -> Any:
    if type(value) is dict:
        return dict(map(_normalize_constant, value.items()))
    if type(value) in (list, tuple, set):
        return type(value)(map(_normalize_constant, value))
    return normalize_label(value)
