import numpy as np
import pytest

import catglm

FORMULA = "y ~ C(job) + C(savings) + age"


def test_a_split_names_what_was_chosen(german):
    results = catglm.logit(FORMULA, german).fit(method="tree", inference="split")
    tail = "chosen on 500 rows (seed 0), estimated and tested on the other 500."
    assert results.provenance.sentence == f"Groups {tail}"
    assert results.step().provenance.sentence == f"Groups and terms {tail}"
    assert results.step().onehot.provenance.sentence == f"Terms {tail}"
    assert "estimation part, 500 rows; no groups" in results.onehot.provenance.sentence


def test_only_a_search_on_the_same_rows_is_naive(german):
    results = catglm.logit(FORMULA, german).fit(method="tree", inference="naive")
    plain = catglm.logit(FORMULA, german).fit(None, inference="naive")
    for searched in (results, results.step().onehot, results.onehot.step(), plain.step()):
        assert searched.provenance.inference == "naive"
        assert "p-values ignore the search" in str(searched.summary())
    for unsearched in (results.onehot, plain):
        assert unsearched.provenance.inference == "fixed"
        assert "ignore the search" not in str(unsearched.summary())


def test_a_shrunk_fit_stays_shrunk(german):
    small = catglm.logit(FORMULA, german).fit(method="tree", shrink=True).step()
    assert small.provenance.inference == "shrunk" and small.pvalues.isna().all()
    assert "Groups and terms chosen on the same rows" in small.provenance.sentence


@pytest.mark.parametrize(
    ("cov_type", "cov_kwds", "phrase"),
    [
        ("cluster", {"groups": "firm"}, "the other 500 (whole clusters)"),
        ("cluster", {"groups": ["firm", "year"]}, "another 250"),
        ("HAC", {"maxlags": 4}, "a later block of 498"),
    ],
)
def test_unused_rows_are_not_called_the_others(german, cov_type, cov_kwds, phrase):
    data = german.assign(firm=np.arange(1000) // 20, year=np.arange(1000) % 20)
    results = catglm.logit(FORMULA, data).fit(
        2, "tree", inference="split", cov_type=cov_type, cov_kwds=cov_kwds
    )
    assert phrase in results.provenance.sentence
