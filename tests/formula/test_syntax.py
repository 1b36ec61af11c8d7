import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import catglm
from catglm.formula.syntax import parse_formula
from tests.frames import make_grouped_frame

DATA = make_grouped_frame(100)
TERM_EXPRESSIONS = st.recursive(
    st.sampled_from("abcde"),
    lambda part: st.one_of(
        st.tuples(part, st.sampled_from(["+", "+", "*", ":", "/"]), part).map(" ".join),
        part.map("({})".format),
        st.tuples(part, st.integers(1, 3)).map(lambda pair: "(({})**{})".format(*pair)),
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore:In a formula, the interaction")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(TERM_EXPRESSIONS, st.sampled_from(["", " - 1", " + 0", " - a", " - b:a", " - (a + b)**2"]))
def test_terms_and_their_order_match_formulaic(terms, suffix):
    formula = f"y ~ {terms}{suffix}"
    expected = [{f.expr for f in term.factors} - {"1"} for term in formulaic.Formula(formula).rhs]
    assert [set(term) for term in parse_formula(formula, list("yabcde"), {}).terms] == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("g + x", "no response"),
        ("~ g", "no response"),
        ("", "no response"),
        (None, "must be text"),
        ("y ~ g +", "cannot be parsed"),
        ("y ~ (g", "cannot be parsed"),
        ("y ~ job type", "backticks"),
        ("y ~ g | h | k", "parts divided"),
        ("y ~ 2:x", "constant 2"),
        ("y ~ (g + h)**x", "whole number"),
        ("y ~ (g + h)**1.5", "whole number"),
        ("y ~ 0", "no term"),
        ("y ~ g + evnt", "'evnt'.*Did you mean 'event'"),
        ("y ~ . - evnt", "Did you mean 'event'"),
        ("y ~ np.log(evnt)", "Did you mean 'event'"),
        ("y ~ factor(k)", r"Write C\(\)"),
        ("y ~ sqrt(z)", r"Write np.sqrt\(\)"),
        ("y ~ I(x^2)", r"\*\*, not \^"),
        ("y ~ np.log(g)", "cannot be computed"),
        ("y ~ np.log(C(k))", "outermost"),
        ("y ~ g:offset(x)", "interaction"),
        ("y ~ offset(poly(x, 2))", "2 columns"),
        ("y ~ C(poly(x, 2))", "2 columns"),
        ("y ~ C(g, levels=3)", "list of the levels"),
        ("y ~ C(g, levels=['a', 'b'])", "lack 'c', 'd'"),
        ("y ~ C(g, Treatment('e'))", "'e', which is not a level"),
        ("y ~ C(g, Treatment('b')) + C(g):x", "different references"),
        ("y ~ I(x.mean())", "one value a row"),
        ("y ~ np.arange(100)", "reads no column"),
        ("y + x ~ g", "2 columns"),
        ("y ~ g + y", "cannot be a predictor"),
        ("y:x ~ g", "one column"),
        ("cbind() ~ g", "successes, failures"),
    ],
)
def test_invalid_formula_is_rejected(formula, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.ols(formula, DATA)


@pytest.mark.parametrize("response", ["center(y)", "Q('y')", "np.abs(y)"])
def test_dot_excludes_the_response_and_the_weights(response):
    model = catglm.ols(f"{response} ~ .", DATA[["y", "x", "z"]], var_weights="z")
    assert list(model.fit().params.index) == ["Intercept", "x"]


def test_quoted_and_unquoted_column_are_one_variable():
    res = catglm.ols("y ~ . - Q('z') + C(g)", DATA[["y", "g", "z"]]).fit(n_groups=None)
    assert len(res.params) == 4


def test_repeated_transform_is_stateful_in_both_calls():
    res = catglm.ols("y ~ I(center(x) * center(x))", DATA).fit()
    expected = res.params.iloc[0] + res.params.iloc[1] * (DATA.x[:3] - DATA.x.mean()) ** 2
    assert_allclose(res.predict(DATA[:3]), expected)


def test_external_vector_is_rejected():
    external = DATA.z[::-1]  # noqa: F841
    with pytest.raises(catglm.CatglmError, match="'external'.*Make it a column"):
        catglm.ols("y ~ I(x * external)", DATA)


def test_formula_resolves_local_names():
    power = 2  # noqa: F841

    def sort_series(values):
        return values.sort_values()

    res = catglm.ols("y ~ sort_series(x) + I(z.map(lambda v: np.power(v, power)))", DATA).fit()
    assert_allclose(res.model.exog[:, 1:], np.c_[DATA.x, DATA.z**2])


def test_values_outside_a_functions_domain_are_reported():
    with pytest.warns(catglm.CatglmWarning, match=f"no value in {(DATA.x < 0).sum()} rows"):
        model = catglm.ols("y ~ np.log(x)", DATA)
    assert model.fit().nobs == (DATA.x > 0).sum()


def test_missing_value_functions_receive_all_rows():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 10))
    assert catglm.ols("y ~ I(x.fillna(0)) + I(x.isna())", data).fit().nobs == 100
    assert catglm.ols("y ~ lag(x)", data).fit().nobs == 89


def test_long_identifiers_keep_their_last_digit():
    res = catglm.ols("y ~ C(k % 8)", DATA.assign(k=DATA.k + 2**62)).fit(n_groups=None)
    assert list(res.params.index) == ["Intercept", "C(k % 8)[T.2]", "C(k % 8)[T.3]"]


def test_arithmetic_is_correct_in_every_dtype():
    flag = pd.array([None, *(DATA.x[1:] > 0)], dtype="boolean")
    data = DATA.assign(small=(DATA.k * 40).astype("int8"), flag=flag)
    exog = catglm.ols("y ~ I(small**2) + I(~flag) + exp10(z)", data).fit().model.exog
    assert_allclose(exog[:, 1:], np.c_[(DATA.k * 40) ** 2, DATA.x <= 0, 10**DATA.z][1:])
