"""Stepwise selection beside confounded grouped factors, and factors that other terms span."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import catglm


def make_panel(level_count, level_size, loading, seed=0):
    """x has the slope -0.5 within levels, and level means of `loading` times the level effects."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(np.arange(level_count), level_size)
    effects = np.linspace(-4, 4, level_count)[levels]
    x = loading * effects + rng.normal(size=len(levels))
    y = effects - 0.5 * x + rng.normal(size=len(levels))
    return pd.DataFrame({"f": levels, "x": x, "y": y})


@pytest.mark.parametrize("options", [{}, {"inference": "split", "protect": True}])
@pytest.mark.parametrize("loading", [0.5, 2.0, 20.0])
def test_step_keeps_a_confounded_slope_and_its_control(loading, options):
    data = make_panel(30, 20, loading)
    results = catglm.ols("y ~ x + C(f)", data).fit(**options)
    stepped = results.step("bic")
    assert list(stepped.params.index) == list(results.params.index)
    assert stepped.params["x"] == pytest.approx(-0.5, abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_step_keeps_the_onehot_precision_beside_pinned_levels(seed):
    data = make_panel(150, 4, 0.5)
    expected = smf.ols("y ~ x + C(f)", data).fit()
    stepped = catglm.ols("y ~ x + C(f)", data).fit(seed=seed).step()
    assert stepped.params["x"] == pytest.approx(expected.params["x"], abs=0.01)
    assert stepped.bse["x"] == pytest.approx(expected.bse["x"], rel=0.05)


def test_step_drops_a_protected_term_that_only_predicts_the_levels():
    data = make_panel(30, 20, 0.0)
    data["z"] = data.f + np.random.default_rng(1).normal(size=len(data))
    stepped = catglm.ols("y ~ x + z + C(f)", data).fit().step("bic")
    assert "z" not in stepped.params and "x" in stepped.params
    assert list(stepped.history.Step) == ["", "one-hot controls", "- z"]


@pytest.mark.parametrize("seed", range(4))
def test_grouped_factor_spanned_by_a_kept_factor_needs_no_correction(seed):
    data = make_panel(10, 60, 0.0).assign(region=lambda rows: rows.f // 2)
    results = catglm.ols("y ~ C(f) + C(region) + x", data, keep=["f"]).fit(seed=seed)
    expected = smf.ols("y ~ C(f) + x", data).fit()
    np.testing.assert_allclose(results.fittedvalues, expected.fittedvalues, atol=1e-6)
