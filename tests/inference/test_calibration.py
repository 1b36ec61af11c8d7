"""Short seeded runs of benchmarks/calibration.py, with bounds that allow for sampling error."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest

# Loaded by path, since marginaleffects installs a top-level package named `benchmarks`.
SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))
DESIGNS, TESTS = SCRIPT["DESIGNS"], SCRIPT["TESTS"]
measure_coverage = SCRIPT["measure_coverage"]
measure_rejection_rates = SCRIPT["measure_rejection_rates"]


@pytest.mark.parametrize("name", ["rare-logit", "clustered-ols"])
@pytest.mark.parametrize("has_effect", [True, False], ids=["true groups", "null factors"])
def test_intervals_have_nominal_coverage_after_selection(name, has_effect):
    design = DESIGNS[name] if has_effect else replace(DESIGNS[name], effect=0.0, levels=(30, 10))
    coverage = measure_coverage(design, run_count=150)
    assert 0.91 < coverage["split"] < 0.99
    assert coverage["withheld"] < 0.01
    if has_effect:
        assert 0.91 < coverage["split+step"] < 0.99
    else:
        # Selection bias is largest on null factors: without the split, the bounds are violated.
        assert coverage["split+step"] > 0.9
        assert max(coverage["naive"], coverage["naive+step"]) < 0.85


@pytest.mark.parametrize("name", ["heteroskedastic-ols", "thin-poisson", "thin-clustered-ols"])
def test_onehot_comparison_controls_size_and_has_power(name):
    rates = measure_rejection_rates(DESIGNS[name], run_count=60)
    for test in TESTS:
        rejection_rate, reported_fraction = rates[f"{test} joint"]
        assert not reported_fraction or rejection_rate * reported_fraction < 0.12
    assert rates["wald joint"][1] == rates["score joint"][1] == 1
    assert min(rates["wald wrong"][0], rates["score wrong"][0]) > 0.2
