"""The hypothesis tests of `Results`. An invalid test is NaN, with the reason in its `note`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults

from catglm.engine.linalg import limit_blas_threads
from catglm.errors import CatglmError
from catglm.postestimation.hypotheses import HypothesisTester
from catglm.postestimation.size_corrections import compute_covariance_noise
from catglm.report.numbers import check_alpha
from catglm.results.base import BaseResults


def t_test(
    results: BaseResults, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
) -> ContrastResults:
    """Test each of some linear constraints.

    Parameters
    ----------
    r_matrix : str, list of str, dict, array or (R, q)
        Text names coefficients as `params` does, as in ``"C(job)[T.a + b] = 2*age, age = 0"``.
    cov_p : array, optional
        A covariance to use in place of the fit's.
    use_t : bool, optional
        By default, as in the fit.
    """
    with limit_blas_threads():
        return _build_tester(results, cov_p, use_t).t_test(r_matrix)


def wald_test(
    results: BaseResults,
    r_matrix: Any,
    cov_p: Any = None,
    invcov: None = None,
    use_f: bool | None = None,
    df_constraints: None = None,
    scalar: bool = True,
) -> ContrastResults:
    """Test linear constraints jointly; `t_test` describes them.

    The degrees of freedom are their rank, not counting those on omitted coefficients.
    """
    if invcov is not None or df_constraints is not None:
        raise CatglmError("invcov= and df_constraints= follow from the constraints. Use cov_p=.")
    with limit_blas_threads():
        return _build_tester(results, cov_p, use_f).wald_test(r_matrix)


def wald_test_terms(
    results: BaseResults,
    skip_single: bool = False,
    extra_constraints: Sequence[tuple[str, Any]] | None = None,
    combine_terms: Sequence[str] | None = None,
    scalar: bool = True,
) -> WaldTestResults:
    """A joint test of each term's coefficients.

    Parameters
    ----------
    skip_single : bool
        Leave out the terms that have one coefficient.
    extra_constraints : list of (name, constraints), optional
    combine_terms : list of str, optional
        For each, one test of all the terms whose names hold it.
    """
    with limit_blas_threads():
        tester = _build_tester(results)
        return tester.wald_test_terms(skip_single, extra_constraints or (), combine_terms or ())


def t_test_pairwise(
    results: BaseResults,
    term_name: str,
    method: Any = "hs",
    alpha: float = 0.05,
    factor_labels: Any = None,
) -> MultiCompResult:
    """Compare the main effects of all pairs of a factor's groups; see `result_frame`.

    `method` names one or more adjustments of `statsmodels.stats.multitest.multipletests`.
    """
    check_alpha(alpha)
    with limit_blas_threads():
        return _build_tester(results).test_pairwise(term_name, method, alpha, factor_labels)


def f_test(
    results: BaseResults, r_matrix: Any, cov_p: Any = None, invcov: None = None
) -> ContrastResults:
    """`wald_test` with the F distribution."""
    return wald_test(results, r_matrix, cov_p, invcov, use_f=True)


def test_overall(results: BaseResults) -> ContrastResults:
    results.require_least_squares("an overall F test", "wald_test_terms()")
    with limit_blas_threads():
        return _build_tester(results, use_t=True).test_overall()


def _build_tester(
    results: BaseResults, cov: Any = None, use_t: bool | None = None
) -> HypothesisTester:
    fit = results.coefficients
    noise: Callable[[np.ndarray], float] | None = None
    if cov is not None:
        if np.shape(cov) != fit.cov.shape:
            raise CatglmError(f"cov_p must have the shape {fit.cov.shape}.")
        unused = fit.omitted | fit.infinite
        cov = np.where(unused | unused[:, None], 0.0, cov)
        fit = replace(fit, cov=cov, withheld=None, unmeasured=None, n_clusters=None)
        fit = replace(fit, components=(), stored_df=None)
    elif results.has_rows and results.fitted.covariance.is_robust:
        noise = partial(
            compute_covariance_noise, results.fitted.estimate, results.fitted.covariance
        )
    return HypothesisTester(fit, results.use_t if use_t is None else use_t, noise)
