"""Linear constraints on coefficients, in the forms that statsmodels' tests take."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from catglm.errors import CatglmError, suggest_name

_NUMBER_OR_OPERATOR = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|==?|[-+*/(),]|\s+")
_UNKNOWN_NAME = re.compile(r"(?:\[[^\]]*\]|\([^)]*\)|[^-+*/=,\s])+|.", re.DOTALL)


def read_constraints(constraints: Any, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """R and q of the hypothesis ``R @ coef = q``.

    `constraints` is a string, a list of strings, ``{name: value}``, a frame with coefficients as
    its columns, a matrix R, or a pair ``(R, q)``.
    """
    if isinstance(constraints, pd.DataFrame) and all(
        isinstance(name, str) for name in constraints.columns
    ):
        matrix = np.zeros((len(constraints), len(names)))
        matrix[:, [_get_index(name, names) for name in constraints.columns]] = constraints
        constraints = matrix
    if isinstance(constraints, Mapping):
        indices = [_get_index(name, names) for name in constraints]
        constraints = build_unit_rows(indices, len(names)), [*constraints.values()]
    texts = [constraints] if isinstance(constraints, str) else constraints
    if isinstance(texts, Collection) and {isinstance(text, str) for text in texts} == {True}:
        parser = _ConstraintParser(names)
        rows = np.array([row for text in texts for row in parser.parse_rows(text)])
        constraints = rows[:, :-1], -rows[:, -1]
    is_pair = (
        isinstance(constraints, tuple) and len(constraints) == 2 and np.ndim(constraints[0]) > 0
    )
    matrix, values = constraints if is_pair else (constraints, 0)
    try:
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        values = np.broadcast_to(np.ravel(values).astype(float), len(matrix))
    except TypeError, ValueError:
        raise CatglmError(
            "Give constraints as text such as 'age = 0', as a matrix R, or as a pair (R, q) with "
            "one value in q for each row of R."
        ) from None
    if matrix.shape[1:] != (len(names),):
        raise CatglmError(
            f"The constraints have shape {matrix.shape}, but need a column for each of the "
            f"{len(names):,} coefficients, omitted ones included."
        )
    if not (len(matrix) and np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise CatglmError("Give at least one constraint, with finite numbers only.")
    if not matrix.any(axis=1).all():
        raise CatglmError("A constraint involves no coefficient. Remove it.")
    return matrix, values


def build_unit_rows(columns: Sequence[int] | np.ndarray, size: int) -> np.ndarray:
    """A constraint matrix that selects the coefficients at `columns`."""
    matrix = np.zeros((len(columns), size))
    matrix[np.arange(len(columns)), columns] = 1.0
    return matrix


def _get_index(name: str, names: Sequence[str]) -> int:
    if name not in names:
        raise CatglmError(f"{name!r} is not a coefficient. {suggest_name(name, names)}")
    return names.index(name)


class _ConstraintParser:
    """Names may contain any character, so the longest match is read before any operator."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self.indices = {name: index for index, name in enumerate(names)}
        self.lengths = sorted(set(map(len, names)), reverse=True)

    def parse_rows(self, text: str) -> list[np.ndarray]:
        """Each constraint as weights on the coefficients and then on 1, whose sum is zero."""
        try:
            tree = ast.parse(self._translate_text(text), mode="eval").body
            rows = []
            for part in tree.elts if isinstance(tree, ast.Tuple) and tree.elts else [tree]:
                if isinstance(part, ast.Compare):
                    sides = [self._evaluate_node(side) for side in (part.left, *part.comparators)]
                    rows += [left - right for left, right in pairwise(sides)]
                else:
                    rows.append(self._evaluate_node(part))
        except SyntaxError, RecursionError:
            raise CatglmError(
                f"{text!r} is not a linear constraint. Write sums and multiples of coefficients, "
                "as in 'a = 2*b, c = 0', or give a matrix."
            ) from None
        return rows

    def _translate_text(self, text: str) -> str:
        """Python code in which coefficient i is called ``_i``."""
        tokens, start = [], 0
        while start < len(text):
            if name_match := self._match_name(text, start):
                tokens.append(f"_{name_match[0]}")
                start = name_match[1]
            elif match := _NUMBER_OR_OPERATOR.match(text, start):
                tokens.append("==" if match[0] == "=" else match[0].strip())
                start = match.end()
            else:
                unknown = _UNKNOWN_NAME.findall(text, start)[0]
                hint = suggest_name(unknown, self.names)
                raise CatglmError(f"{unknown!r} in {text!r} is not a coefficient. {hint}")
        return " ".join(filter(None, tokens))

    def _match_name(self, text: str, start: int) -> tuple[int, int] | None:
        """The index of the coefficient named at `start`, and the end offset of its name."""
        for quote in ("", "`") if text[start] == "`" else ("",):
            for length in self.lengths:
                end = start + len(quote) + length
                name = text[start + len(quote) : end]
                is_delimited = re.match(rf"{quote}(?![\w:\[(.])", text[end : end + 2])
                if is_delimited and len(name) == length and name in self.indices:
                    return self.indices[name], end + len(quote)
        return None

    def _evaluate_node(self, node: ast.expr) -> np.ndarray:
        weights = np.zeros(len(self.names) + 1)
        match node:
            case ast.Name(id=name):
                weights[int(name[1:])] = 1.0
                return weights
            case ast.Constant(value=int(number) | float(number)):
                weights[-1] = number
                return weights
            case ast.UnaryOp(op=sign, operand=operand):
                return self._evaluate_node(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=operator):
                left, right = self._evaluate_node(node.left), self._evaluate_node(node.right)
                if isinstance(operator, (ast.Add, ast.Sub)):
                    return left + right if isinstance(operator, ast.Add) else left - right
                if isinstance(operator, ast.Mult) and not left[:-1].any():
                    return left[-1] * right
                if not right[:-1].any():
                    return left * right[-1] if isinstance(operator, ast.Mult) else left / right[-1]
        raise SyntaxError
