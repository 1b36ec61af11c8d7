"""Expands a formula's operators into terms, and stops as soon as a limit is exceeded.

formulaic's own expansion lists every product before it drops the duplicates, so that
``(a + b + c)**30`` would take exponential time.
"""

from collections.abc import Sequence

from catglm import limits
from catglm.errors import FormulaError, LimitError, emit_warning
from catglm.formula.backend import Operator, Token
from catglm.formula.expression import quote_column

# Each term's tokens, keyed by a bitmask of those tokens. The key 0 is the intercept.
_Terms = dict[int, tuple[Token, ...]]
_HINT = "List the required interactions, or lower the power."


def expand_terms(
    postfix: Sequence[Token | Operator], dot_columns: Sequence[str]
) -> list[tuple[Token, ...]]:
    """The terms in R's order; the intercept has no token. '.' stands for `dot_columns`."""
    expander = _TermExpander(dot_columns)
    stack: list[_Terms | Token] = []
    for item in postfix:
        if isinstance(item, Token):
            stack.append(item)
        else:
            operands = [stack.pop() for _ in range(item.arity)][::-1]
            stack.append(expander.apply_operator(item.symbol, operands))
    return sorted(expander.to_terms(stack.pop()).values(), key=len)


class _TermExpander:
    def __init__(self, dot_columns: Sequence[str]) -> None:
        self.dot_columns = dot_columns
        self.bit_indices: dict[str | Token, int] = {}
        self.n_products = 0

    def to_terms(self, operand: _Terms | Token) -> _Terms:
        if not isinstance(operand, Token):
            return operand
        if not operand.is_literal:
            bit = self.bit_indices.setdefault(operand.column or operand, len(self.bit_indices))
            return {1 << bit: (operand,)}
        if operand.text != "1":
            raise FormulaError(
                f"The formula has the constant {operand.text} as a term. Write arithmetic "
                "inside I(), and a column with such a name in backticks."
            )
        return {0: ()}

    def apply_operator(self, symbol: str, operands: list[_Terms | Token]) -> _Terms:
        if symbol == ".":
            _check_term_count(len(self.dot_columns))
            self._count_products(10 * len(self.dot_columns))
            columns = (self.to_terms(Token(name, name)) for name in self.dot_columns)
            return {key: term for column in columns for key, term in column.items()}
        if symbol in ("**", "^"):
            return self._expand_power(self.to_terms(operands[0]), operands[1])
        left = self.to_terms(operands[0]) if len(operands) == 2 else {}
        right = self.to_terms(operands[-1])
        if symbol == "in":
            symbol, left, right = "/", right, left
        if symbol in (":", "*") and left.keys() == right.keys():
            _warn_of_self_interaction(left, "2")
        if symbol == ":":
            return self._multiply_terms(left, right)
        if symbol == "-":
            for key in right:
                left.pop(key, None)
            return left
        if symbol == "*":
            right = _merge_terms(dict(right), self._multiply_terms(left, right))
        elif symbol == "/":
            common: _Terms = {0: ()}
            for key, term in left.items():
                common = self._multiply_terms(common, {key: term})
            right = self._multiply_terms(common, right)
        return _merge_terms(left, right)

    def _expand_power(self, base: _Terms, exponent: _Terms | Token) -> _Terms:
        text = exponent.text if isinstance(exponent, Token) and exponent.is_literal else ""
        if not text.isdecimal() or not float(text):
            raise FormulaError(
                "The power after ** or ^ must be a whole number above zero, as in (a + b)**2. "
                "For the power of a number, write I(x**2)."
            )
        if float(text) > 1:
            _warn_of_self_interaction(base, text)
        terms = base
        for _ in range(int(min(float(text), limits.INTERACTION_ORDER + 1)) - 1):
            terms = self._multiply_terms(terms, base)
        return terms

    def _multiply_terms(self, left: _Terms, right: _Terms) -> _Terms:
        self._count_products(len(left) * len(right))
        terms: _Terms = {}
        for left_key, left_term in left.items():
            for right_key, right_term in right.items():
                if (key := left_key | right_key) not in terms:
                    if key.bit_count() > limits.INTERACTION_ORDER:
                        raise LimitError(
                            f"A term may have {limits.INTERACTION_ORDER} variables at most, and "
                            f"the formula has one with more. {_HINT}"
                        )
                    tokens = {token.column or token: token for token in left_term + right_term}
                    terms[key] = tuple(tokens.values())
            _check_term_count(len(terms))
        return terms

    def _count_products(self, n_products: int) -> None:
        self.n_products += n_products
        if self.n_products > limits.FORMULA_PRODUCTS:
            raise LimitError(
                f"The formula expands to more than {limits.FORMULA_PRODUCTS:,} products "
                f"of terms, which is the limit. {_HINT}"
            )


def _warn_of_self_interaction(base: _Terms, exponent: str) -> None:
    tokens = [token for term in base.values() for token in term]
    if len(tokens) == 1:
        text = quote_column(tokens[0].column) if tokens[0].column else tokens[0].text
        emit_warning(
            f"In a formula, the interaction of {text} with itself is {text}, as in R. "
            f"For its power, write I({text}**{exponent})."
        )


def _merge_terms(terms: _Terms, additions: _Terms) -> _Terms:
    """Add to `terms` in place, so that a long sum takes linear time."""
    for key, term in additions.items():
        terms.setdefault(key, term)
    _check_term_count(len(terms))
    return terms


def _check_term_count(n_terms: int) -> None:
    if n_terms > limits.FORMULA_TERMS:
        raise LimitError(
            f"The formula has more than {limits.FORMULA_TERMS:,} terms, which is the limit. {_HINT}"
        )
