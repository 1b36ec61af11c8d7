"""`formula_` and `transform` give other libraries the model that catglm itself fits."""

import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm

# pyfixest uses a keyword that pandas has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")
FORMULAS = [
    "wage ~ job*C(year) + np.log(age) + I(age**2)",
    "wage ~ C(job, Treatment('nurse')):age + C(year, Treatment(2000))",
    "wage ~ 0 + job + age",
    "wage ~ job*noise + noise:age",
    "wage ~ noise",
    "wage ~ job + C(year) + year:age",
    "wage ~ job + C(age > 40) + center(t)",
    "wage ~ C(firm // 10) + job",
    "`hourly pay` ~ `job type`*`own.age` + `class` + np.log(`t (years)`)",
    "wage ~ C(`% paid`) + C(Q('année'))",
    "np.log(wage) ~ job + I(`own.age` * `t (years)`)",
    "answer ~ job + age",
    "flag ~ job + age",
    "`in work` ~ job + age",
]


@pytest.fixture
def pyfixest():
    return pytest.importorskip("pyfixest")


@pytest.fixture
def special_character_data(data):
    answer = data["y"].map({0: "no", 1: "yes"}).mask(data.index == 7)
    columns = {
        "hourly pay": data["wage"],
        "job type": data["job"].replace({"clerk": "a:b [c]", "nurse": 'it\'s ~ "x"'}),
        "own.age": data["age"],
        "class": data["year"].astype(str) + "s",
        "t (years)": data["t"],
        "% paid": data["job"],
        "année": data["year"],
        "answer": answer,
        "flag": data["y"] == 1,
        "in work": answer.astype("category"),
    }
    return data.assign(**columns)


def fit_transformer_and_model(formula, data):
    """The transformer, and catglm's fit on its groups. `noise` is put in one group."""
    groups = {"noise": [["p", "q", "r"]]} if "noise" in formula else None
    family = "binomial" if formula.startswith(("answer", "flag", "`in work`")) else "gaussian"
    transformer = catglm.FormulaTransformer(formula, family, method="tree", groups=groups).fit(data)
    return transformer, catglm.glm(formula, data, family).fit(
        groups=transformer.groups_, protect=False
    )


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_statsmodels_fits_the_same_model(special_character_data, formula, engine, monkeypatch):
    import numpy as np  # noqa: F401 (statsmodels resolves np in this scope)

    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", engine)
    transformer, catglm_results = fit_transformer_and_model(formula, special_character_data)
    family = sm.families.Binomial() if catglm_results.scale == 1 else None
    external_results = smf.glm(
        transformer.formula_, transformer.transform(special_character_data), family=family
    ).fit()
    assert_allclose(external_results.fittedvalues, catglm_results.fittedvalues, rtol=1e-6)
    assert_allclose(sorted(external_results.params), sorted(catglm_results.params), rtol=1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_pyfixest_fits_the_same_model(pyfixest, special_character_data, formula):
    transformer, catglm_results = fit_transformer_and_model(formula, special_character_data)
    transformed = transformer.transform(special_character_data)
    if catglm_results.scale == 1:
        external_results = pyfixest.feglm(
            transformer.formula_, transformed, family="logit", vcov="iid"
        )
    else:
        external_results = pyfixest.feols(transformer.formula_, transformed, vcov="iid")
    assert_allclose(sorted(external_results.coef()), sorted(catglm_results.params), rtol=1e-5)


def test_pyfixest_adds_fixed_effects(pyfixest, data):
    transformer = catglm.FormulaTransformer("wage ~ job + age", method="tree").fit(data)
    external_results = pyfixest.feols(f"{transformer.formula_} | firm", transformer.transform(data))
    model = catglm.ols("wage ~ job + age + C(firm)", data, keep=["firm"])
    catglm_results = model.fit(groups=transformer.groups_, protect=False).params
    assert_allclose(
        sorted(external_results.coef()), sorted(catglm_results.filter(regex="job|age")), rtol=1e-6
    )
