"""A formula's variables and terms, before any column has been read."""

import ast
import sys
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from types import FrameType
from typing import Any

from pandas.api.types import is_list_like

from catglm.errors import FormulaError, LimitError, get_package_name
from catglm.formula import backend
from catglm.formula.bins import BinSpec
from catglm.formula.expression import (
    Expression,
    build_unknown_column_error,
    get_call_name,
    parse_code,
)
from catglm.formula.terms import expand_terms

_C_ARGUMENTS = {"data", "contrasts", "contrast", "levels"}


@dataclass(frozen=True)
class Variable:
    """`label` prefixes its coefficients' names. `declared` means in ``C()`` or ``bins()``."""

    label: str
    source: Expression
    declared: bool = False
    reference: Any = None
    levels: tuple[Any, ...] | None = None
    bins: BinSpec | None = None

    @property
    def name(self) -> str:
        return self.source.column or self.source.text


@dataclass(frozen=True)
class ParsedFormula:
    """`terms` hold the labels of `variables`; the empty term is the intercept."""

    response: tuple[Expression, ...]
    variables: dict[str, Variable]
    terms: tuple[tuple[str, ...], ...]
    offsets: tuple[Expression, ...]
    fixed_effects: tuple[tuple[Expression, ...], ...] = ()


def get_caller_scope() -> Mapping[str, Any]:
    """The names of the nearest calling frame outside this package."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and get_package_name(frame) == "catglm":
        frame = frame.f_back
    return {} if frame is None else ChainMap(dict(frame.f_locals), frame.f_globals)


def parse_formula(
    formula: str, columns: Sequence[str], caller: Mapping[str, Any], reserved: Collection[str] = ()
) -> ParsedFormula:
    """Parse `formula` against a frame's columns and the caller's names. '.' skips `reserved`."""
    reader = _TokenReader(dict.fromkeys(columns), caller)
    try:
        return _parse_terms(reader, formula, reserved)
    except RecursionError:
        raise LimitError(
            "An expression in the formula is too long for Python to read. "
            "Compute it as a column of the frame."
        ) from None


def _parse_terms(reader: _TokenReader, formula: str, reserved: Collection[str]) -> ParsedFormula:
    left_side, right_side, *effect_sides = backend.parse_sides(formula)
    left = expand_terms(left_side, ())
    if not left or any(len(term) != 1 for term in left):
        raise FormulaError("The response must be one column, or successes + failures.")
    response = tuple(part for (token,) in left for part in reader.read_response(token))
    effects = tuple(effect for side in effect_sides for effect in reader.read_fixed_effects(side))
    sources = [*response, *(source for effect in effects for source in effect)]
    excluded = {*reserved, *(column for source in sources for column in source.columns)}
    right = expand_terms(right_side, [name for name in reader.columns if name not in excluded])
    if effects and () not in right:
        right.insert(0, ())  # the effects span a constant, so factors keep their references
    for item in right_side:
        if isinstance(item, backend.Token) and item.column is not None:
            reader.read_column(item.column)  # a misspelt name after '-' would remove nothing

    tokens = dict.fromkeys(token for term in right for token in term)
    offsets = {token: source for token in tokens if (source := reader.read_offset(token))}
    if any(len(term) > 1 and offsets.keys() & set(term) for term in right):
        raise FormulaError("offset() cannot be part of an interaction. Add it as its own term.")
    variables = {token: reader.read_variable(token) for token in tokens if token not in offsets}
    predictor_columns = {variable.source.column for variable in variables.values()}
    predictor_columns |= {source.column for effect in effects for source in effect}
    for source in response:
        if source.column is not None and source.column in predictor_columns:
            raise FormulaError(f"The response {source.column!r} cannot be a predictor too.")
    terms = [
        tuple(variables[token].label for token in term)
        for term in right
        if not (term and term[0] in offsets)
    ]
    by_label: dict[str, Variable] = {}
    for variable in variables.values():
        first = by_label.setdefault(variable.label, variable)
        if (first.reference, first.levels) != (variable.reference, variable.levels):
            raise FormulaError(
                f"{variable.label} is written with different references or levels. "
                "Write it the same way in every term."
            )
        if first.bins != variable.bins:
            raise FormulaError(
                f"{variable.label} is written with different arguments. "
                "Write it the same way in every term."
            )
    for name in (v.name for v in by_label.values() if v.bins and f"C({v.name})" in by_label):
        raise FormulaError(f"The formula has both C({name}) and bins({name}). Use one of them.")
    return ParsedFormula(response, by_label, tuple(terms), tuple(offsets.values()), effects)


@dataclass(frozen=True)
class _TokenReader:
    columns: dict[str, None]
    caller: Mapping[str, Any]

    def read_expression(self, tree: ast.expr) -> Expression:
        expression = Expression.from_tree(tree, self.columns, self.caller)
        if not expression.columns:
            raise FormulaError(
                f"{expression.text} reads no column of the data, so it could not be computed for "
                "new rows. Put its values in a column of the frame."
            )
        return expression

    def read_column(self, name: str) -> Expression:
        if name not in self.columns:
            raise build_unknown_column_error(name, self.columns)
        return Expression.from_column(name)

    def read_response(self, token: backend.Token) -> list[Expression]:
        if token.column is not None:
            return [self.read_column(token.column)]
        tree = parse_code(token.text)
        if isinstance(tree, ast.Call) and get_call_name(tree) in ("cbind", "C"):
            if tree.keywords or len(tree.args) != (1 if get_call_name(tree) == "C" else 2):
                raise FormulaError(
                    f"The response {token.text} must be a column, or cbind(successes, failures). "
                    "Choose the modelled class with event=."
                )
            return [self.read_expression(argument) for argument in tree.args]
        return [self.read_expression(tree)]

    def read_fixed_effects(
        self, side: list[backend.Token | backend.Operator]
    ) -> list[tuple[Expression, ...]]:
        """The sources of each term after '|'. As in fixest, ``a^b`` is ``a:b``."""
        caret, colon = backend.Operator("^", 2), backend.Operator(":", 2)
        terms = expand_terms([colon if item == caret else item for item in side], ())
        for token in (token for term in terms for token in term if token.column is None):
            tree = parse_code(token.text)
            is_call = isinstance(tree, ast.Call) and get_call_name(tree) in ("bins", "offset")
            if is_call or isinstance(tree, ast.Subscript):
                raise FormulaError(
                    f"{token.text} cannot be a fixed effect: only factors follow '|'. Write it "
                    "before the '|', and slopes by level as x:C(firm)."
                )
        effects = [tuple(self.read_variable(token).source for token in term) for term in terms]
        return list(
            {frozenset(s.text for s in effect): effect for effect in effects if effect}.values()
        )

    def read_offset(self, token: backend.Token) -> Expression | None:
        tree = parse_code(token.text) if token.column is None else None
        if not isinstance(tree, ast.Call) or get_call_name(tree) != "offset":
            return None
        if len(tree.args) != 1 or tree.keywords:
            raise FormulaError(f"{token.text} must have one argument, as in offset(np.log(t)).")
        return self.read_expression(tree.args[0])

    def read_variable(self, token: backend.Token) -> Variable:
        if token.column is not None:
            return Variable(token.text, self.read_column(token.column))
        tree = parse_code(token.text)
        is_shadowed = callable(self.caller.get("bins"))
        if isinstance(tree, ast.Call) and get_call_name(tree) == "bins" and not is_shadowed:
            return self._read_bins(tree, token.text)
        if not isinstance(tree, ast.Call) or get_call_name(tree) != "C":
            return Variable(token.text, self.read_expression(tree))
        arguments: dict[str | None, ast.expr] = {kw.arg: kw.value for kw in tree.keywords}
        arguments.update(zip(("data", "contrasts", "levels", None), tree.args, strict=False))
        if "data" not in arguments or not arguments.keys() <= _C_ARGUMENTS:
            raise FormulaError(f"{token.text}: C() takes a column, its contrasts and levels=.")
        source = self.read_expression(arguments.pop("data"))
        values = {name: self._evaluate_argument(node) for name, node in arguments.items()}
        is_treatment, reference = backend.get_treatment_reference(
            values.get("contrasts", values.get("contrast"))
        )
        if not is_treatment:
            raise FormulaError(
                f"{token.text}: only treatment contrasts are supported. Choose the reference with "
                f"C({source.text}, Treatment('level')), and test other contrasts with t_test()."
            )
        levels = values.get("levels")
        if levels is not None:
            if not is_list_like(levels):
                raise FormulaError(f"{token.text}: levels= must be a list of the levels.")
            levels = tuple(levels)
        return Variable(f"C({source.column or source.text})", source, True, reference, levels)

    def _read_bins(self, call: ast.Call, text: str) -> Variable:
        keywords = {str(kw.arg): kw.value for kw in call.keywords}
        if len(call.args) == 2:
            keywords = {"max_bins": call.args[1], **keywords}
        if len(call.args) not in (1, 2) or keywords.keys() - {f.name for f in fields(BinSpec)}:
            raise FormulaError(
                f"{text}: bins() takes a column, max_bins=, missing=, special= and edges=."
            )
        source = self.read_expression(call.args[0])
        bins = BinSpec.from_arguments(
            **{k: self._evaluate_argument(v) for k, v in keywords.items()}
        )
        return Variable(f"bins({source.column or source.text})", source, True, bins=bins)

    def _evaluate_argument(self, node: ast.expr) -> Any:
        return Expression.from_tree(node, (), self.caller).evaluate_constant()
