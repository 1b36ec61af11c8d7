"""One variable of a formula: which columns it reads, and how to compute it from a frame."""

import ast
import builtins
import importlib
import keyword
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import clean_labels, get_column, require_finite, to_floats
from catglm.data.levels import describe_numeric_text
from catglm.errors import (
    CatglmError,
    CatglmWarning,
    DataError,
    FormulaError,
    emit_warning,
    suggest_name,
)
from catglm.formula import backend
from catglm.formula.evaluation.interpreter import Interpreter
from catglm.formula.evaluation.operands import (
    Columns,
    cast_column,
    get_column_type,
    normalize_values,
)
from catglm.formula.evaluation.state import GENERATED_FUNCTIONS, RowDependenceError
from catglm.formula.evaluation.version_1 import evaluate_version_1

# A caller's array up to this length is a parameter, such as knots, and not a column.
_MAX_PARAMETER_LENGTH = 20
# R function names and their equivalents.
_R_EQUIVALENTS = {"factor": "C", "as_factor": "C", "ifelse": "np.where", "ns": "cr", "relevel": "C"}


def parse_code(text: str) -> ast.expr:
    """The syntax tree of `text`, with each `backticked name` as ``Q('backticked name')``."""
    code = backend.STRING_OR_BACKTICKED.sub(lambda match: match[1] or f"Q({match[2]!r})", text)
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError:
        raise FormulaError(f"{text!r} in the formula is not a valid expression.") from None


def get_call_name(node: ast.AST) -> str | None:
    """The name of the plain function that `node` calls, if it does."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def quote_column(name: str) -> str:
    """A column's name as patsy and formulaic both read it."""
    is_valid = name.isidentifier() and not keyword.iskeyword(name) and name not in ("C", "I", "Q")
    # Python would read the micro sign as the Greek letter, and so on.
    is_valid = is_valid and unicodedata.is_normalized("NFKC", name)
    return name if is_valid else f"Q({name!r})"


@dataclass(eq=False)
class Expression:
    """Python code in which the column `columns[i]` is called ``_i``.

    The first evaluation fits it: `code` becomes row-wise, `scope` gains the statistics that it
    then names beside the caller's objects, `state` holds the parameters of stateful transforms
    such as ``center``, and `column_types` is set. A version 1 file has no column types.
    """

    text: str
    code: str
    columns: tuple[str, ...]
    scope: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    column_types: dict[str, str] | None = None

    @classmethod
    def from_column(cls, name: str) -> Expression:
        return cls(quote_column(name), "_0", (name,))

    @classmethod
    def from_tree(
        cls, tree: ast.expr, columns: Collection[str], caller: Mapping[str, Any]
    ) -> Expression:
        text = ast.unparse(tree)
        resolver = _NameResolver(columns, caller)
        code = ast.unparse(resolver.visit(ast.parse(text, mode="eval")))
        return cls(text, code, tuple(resolver.used_columns), resolver.scope)

    @property
    def column(self) -> str | None:
        """The column's name, if the expression is a single column reference."""
        return self.columns[0] if self.code == "_0" else None

    @property
    def has_version_1_semantics(self) -> bool:
        return self.column_types == {}

    def evaluate_constant(self) -> Any:
        """The value of an expression that reads no column, such as an argument of ``C()``."""
        with self._report_errors({}):
            return self._compile_code()({})

    def evaluate(self, data: pd.DataFrame) -> Columns:
        """The expression's columns by their suffixes. The first call fits the expression."""
        if self.column is not None:
            return {"": get_column(data, self.column)}
        self._reject_external_vectors(len(data))
        inputs = {f"_{i}": get_column(data, name) for i, name in enumerate(self.columns)}
        with self._report_errors(inputs):
            if self.has_version_1_semantics:
                columns = evaluate_version_1(self._compile_code(), inputs, self.code, self.text)
                undefined = np.zeros(len(data), dtype=bool)
            else:
                columns, undefined = self._interpret_code(inputs)
        if columns is None:
            raise DataError(
                f"{self.text} does not give {len(data):,} values for {len(data):,} rows. "
                "A term needs one value a row: put it in a column of the frame."
            )
        if undefined.any():
            missing = np.any([values.isna() for values in columns.values()], axis=0)
            self._warn_of_undefined(np.count_nonzero(undefined & missing), inputs.values())
        return columns

    def _interpret_code(self, inputs: Columns) -> tuple[Columns | None, np.ndarray]:
        """The columns, and a mask of the rows in which an operation is undefined."""
        fitted_types, normalized = self.column_types or {}, {}
        for (key, values), name in zip(inputs.items(), self.columns, strict=True):
            values = normalize_values(clean_labels(values, name))
            normalized[key] = cast_column(values, fitted_types.get(name, "other"), name)
        interpreter = Interpreter(normalized, self.scope, self.state, self.column_types is None)
        columns, code = interpreter.evaluate_code(self.code)
        if columns is not None and self.column_types is None:
            names = {n.id for n in ast.walk(ast.parse(code)) if isinstance(n, ast.Name)}
            self.code, self.state = code, {k: v for k, v in self.state.items() if k in code}
            self.scope = {k: v for k, v in interpreter.fitted_scope.items() if k in names}
            column_types = map(get_column_type, normalized.values())
            self.column_types = dict(zip(self.columns, column_types, strict=True))
        return columns, interpreter.undefined

    def _compile_code(self) -> Callable[[Mapping[str, Any]], Any]:
        scope = {**backend.STANDARD_TRANSFORMS, **self.scope}
        return backend.compile_code(ast.parse(self.code, mode="eval").body, scope, self.state)

    def _reject_external_vectors(self, n_rows: int) -> None:
        for name, value in self.scope.items() if self.column_types is None else ():
            if n_rows > _MAX_PARAMETER_LENGTH and getattr(value, "shape", ())[:1] == (n_rows,):
                raise FormulaError(
                    f"{self.text} reads {name!r}, which has a value for each row but is not in the "
                    "data, so it could be misaligned with the rows. Make it a column."
                )

    def _warn_of_undefined(self, row_count: int, inputs: Iterable[pd.Series]) -> None:
        if row_count:
            for name, values in zip(self.columns, inputs, strict=True):
                if values.dtype.kind == "f":
                    require_finite(to_floats(values, name), name)
            emit_warning(f"{self.text} has no value in {row_count:,} rows, which count as missing.")

    @contextmanager
    def _report_errors(self, inputs: Columns) -> Iterator[None]:
        try:
            # A result outside a function's domain is NaN, which is counted as missing.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                yield
        except CatglmError, CatglmWarning:
            raise
        except RowDependenceError as error:
            raise DataError(
                f"{self.text} has no value for these rows: it {error}. Compute it as a column of "
                "the frame, for the fitted rows and the new ones, and fit on that column."
            ) from None
        except Exception as error:
            hint = " A power is written **, not ^." if "^" in self.code else ""
            hint += "".join(map(describe_numeric_text, inputs.values(), self.columns, strict=True))
            reason = f"{type(error).__name__}: {error}".rstrip(".")
            raise FormulaError(f"{self.text} cannot be computed: {reason}.{hint}") from error

    def __getstate__(self) -> dict[str, Any]:
        modules = {k: v.__name__ for k, v in self.scope.items() if isinstance(v, ModuleType)}
        scope = {name: value for name, value in self.scope.items() if name not in modules}
        return {**self.__dict__, "scope": scope, "modules": modules}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, module in state.pop("modules").items():
            state["scope"][name] = importlib.import_module(module)
        self.__dict__.update(state)


class _NameResolver(ast.NodeTransformer):
    """Renames the columns in a tree and collects the caller's objects that it names."""

    def __init__(self, columns: Collection[str], caller: Mapping[str, Any]) -> None:
        self.columns, self.caller = columns, caller
        self.used_columns: list[str] = []
        self.scope: dict[str, Any] = {}
        self.bound_names: set[str] = set()

    def visit_Expression(self, node: ast.Expression) -> ast.AST:
        for child in ast.walk(node):
            if isinstance(child, ast.arg):
                self.bound_names.add(child.arg)
            elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                self.bound_names.add(child.id)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = get_call_name(node)
        if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._bind_column(str(node.args[0].value))
        if name == "C":
            raise FormulaError("C() must be the outermost call of a variable, as in C(x > 0).")
        if name is None:
            return self.generic_visit(node)
        # A called name is a function, even if a column has that name too.
        if not self._resolve_name(name, callable(self.caller.get(name))):
            equivalent = _R_EQUIVALENTS.get(name, f"np.{name}" if name in np.__dict__ else None)
            hint = f"Write {equivalent}()." if equivalent else "Define or import it first."
            raise FormulaError(f"The formula calls {name}(), which is not defined. {hint}")
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(argument) for argument in node.keywords]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        if dotted in self.columns:
            return self._bind_column(dotted)
        if isinstance(node.value, ast.Name) and node.value.id == "np":
            self._resolve_name("np", isinstance(self.caller.get("np"), ModuleType))
            return node
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.bound_names:
            return node
        if node.id in self.columns:
            return self._bind_column(node.id)
        if not self._resolve_name(node.id, node.id in self.caller):
            raise build_unknown_column_error(node.id, self.columns)
        return node

    def _bind_column(self, name: str) -> ast.Name:
        if name not in self.columns:
            raise build_unknown_column_error(name, self.columns)
        if name not in self.used_columns:
            self.used_columns.append(name)
        return ast.Name(f"_{self.used_columns.index(name)}", ast.Load())

    def _resolve_name(self, name: str, from_caller: bool) -> bool:
        """Add the caller's `name` to `scope`, and return whether `name` is defined."""
        if from_caller and not backend.is_standard_transform(name, self.caller[name]):
            self.scope[name] = self.caller[name]
        namespaces = self.scope, backend.STANDARD_TRANSFORMS, GENERATED_FUNCTIONS, vars(builtins)
        return any(name in namespace for namespace in namespaces)


def build_unknown_column_error(name: str, columns: Collection[str]) -> FormulaError:
    return FormulaError(
        f"The formula names {name!r}, which is not a column of the data. "
        f"{suggest_name(name, columns)} A name with symbols needs backticks, and an index needs "
        "reset_index()."
    )
