"""Random small problems: each must end in a result that statsmodels confirms, or a CatglmError.

python benchmarks/fuzz.py [--runs 10000] [--first-seed 0] [--show SEED]
"""

import argparse
import collections
import contextlib
import re
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import formulaic
import numpy as np
import pandas as pd
import statsmodels.api as sm
from fuzz_cases import Case, generate_case

import catglm

TIMEOUT_SECONDS = 30  # CPU time limit of one problem


class CheckFailure(Exception):
    """A result differs from statsmodels', or violates an invariant."""


def assert_invariant(condition: Any, invariant: str) -> None:
    if not condition:
        raise CheckFailure(invariant)


def check_groups(case: Case, results: Any) -> None:
    """Groups partition the levels in use and respect the options."""
    used = case.data.iloc[np.union1d(results.selection_rows, results.estimation_rows)]
    for name, groups in results.groups.items():
        members = [level for group in groups for level in group]
        assert_invariant(
            len(set(members)) == len(members) and set(used[name]) <= set(members), "partition"
        )
        if name not in case.fit.get("groups", {}) and isinstance(case.fit["n_groups"], int):
            assert_invariant(len(groups) <= case.fit["n_groups"], "n_groups")
        group_of = {level: number for number, group in enumerate(groups) for level in group}
        for linked_levels in case.fit.get("together", {}).get(name, []):
            assert_invariant(len({group_of[level] for level in linked_levels}) == 1, "together")
        if name in case.model.get("ordered", {}):
            runs = np.diff([group_of[level] for level in sorted(members)])
            assert_invariant(np.count_nonzero(runs) == len(groups) - 1, "ordered")
        weights = case.data["f"] if "freq_weights" in case.model else np.ones(len(case.data))
        min_group_weight = min(
            weights[case.data[name].isin(group).to_numpy()].sum() for group in groups
        )
        assert_invariant(min_group_weight >= case.fit.get("min_group_size", 0), "min_group_size")


def check_columns(case: Case, results: Any, rows: pd.DataFrame, design: np.ndarray) -> None:
    """formulaic's own matrix of the regrouped rows is in the span of `design`."""
    regrouped = rows.reset_index(drop=True)
    for name, groups in results.groups.items():
        regrouped[name] = regrouped[name].map({v: str(g) for g in groups for v in g})
    terms = case.formula.partition("~")[2].replace("+ offset(o)", "")
    expected = formulaic.model_matrix(terms, regrouped, na_action="ignore").to_numpy(dtype=float)
    expected = expected[:, np.isfinite(expected).all(axis=0)]
    residuals = expected - design @ (design.T @ expected)
    assert_invariant(
        (np.linalg.norm(residuals, axis=0) <= 1e-4 * np.linalg.norm(expected, axis=0)).all(), "span"
    )


def check_estimates(case: Case, results: Any, is_adjusted: bool = False) -> str:
    """Compare with statsmodels on the grouped design, made orthonormal for numerical stability.

    Adjusted coefficients do not maximize the likelihood, so only their deviance is compared.
    """
    rows, is_estimated = case.data.iloc[results.estimation_rows], results.params.notna().to_numpy()
    if not is_estimated.any():
        return "no coefficient"
    design, triangle = np.linalg.qr(results.model.exog[:, is_estimated])
    if "collinear in that model" not in (results.provenance.protection or ""):
        check_columns(case, results, rows, design)
    offset = rows["o"] * (("offset" in case.model) + ("offset(o)" in case.formula))
    offset = (offset + np.log(rows["t"]) * ("exposure" in case.model)).to_numpy()
    y, precision = rows["y"].to_numpy(float), np.ones(len(rows))
    if "failures" in case.formula:
        precision = y + rows["failures"].to_numpy()
        y = y / precision
    if "var_weights" in case.model:
        precision = precision * rows["v"].to_numpy()
    weights = {"var_weights": precision, "freq_weights": results.model.freq_weights}
    oracle = sm.GLM(y, design, case.family, offset=offset, **weights)
    coefficients = triangle @ results.params.to_numpy()[is_estimated]
    mean = oracle.predict(coefficients, offset=offset)
    assert_invariant(
        np.allclose(results.predict(rows), mean, rtol=1e-5, atol=1e-5 * y.std()), "predict"
    )
    if is_adjusted:
        if case.family.variance(mean).min() < 1e-12:  # statsmodels clips such means
            return "mean at its bound"
        deviance = case.family.deviance(y, mean, precision, results.model.freq_weights)
        assert_invariant(np.isclose(results.deviance, deviance, 1e-5, 1e-6 * y.var()), "deviance")
        return "agrees"
    if is_estimated.sum() == len(rows):  # statsmodels cannot iterate without residuals
        assert_invariant(np.allclose(mean, y, rtol=1e-5, atol=1e-5 * y.std()), "saturated fit")
        return "agrees"

    # The likelihood of a non-canonical link may have local maxima; start at catglm's estimate.
    expected = oracle.fit(coefficients, maxiter=1)
    scale = max(expected.scale, 1e-12 * np.mean(y**2)) if np.isfinite(expected.scale) else 1.0
    standard_errors = np.sqrt(expected.normalized_cov_params.diagonal() * scale)
    assert_invariant(
        (np.abs(expected.params - coefficients) <= 1e-4 * standard_errors).all(), "coefficients"
    )
    assert_invariant(
        np.isclose(results.deviance, expected.deviance, rtol=1e-6, atol=1e-6 * scale), "deviance"
    )
    if case.fit["cov_type"] == "nonrobust" and expected.scale > 1e-10 * np.mean(y**2):
        triangle_inverse = np.linalg.inv(triangle)
        standard_errors = np.sqrt(
            (triangle_inverse @ expected.cov_params() @ triangle_inverse.T).diagonal()
        )
        is_reported = results.bse.notna().to_numpy()[is_estimated]
        assert_invariant(
            np.allclose(
                results.bse[is_estimated][is_reported],
                standard_errors[is_reported],
                rtol=1e-4,
                atol=0,
            ),
            "errors",
        )
    return "agrees"


def check_carved_estimates(case: Case, results: Any) -> str:
    """Every row is used, and the protected coefficients are those of the one-hot fit."""
    outcome = check_estimates(case, results, is_adjusted=True)
    note = results.provenance.protection or ""
    if not (protected := re.match(r"Estimated as in the one-hot model: (.*?)\.( |$)", note)):
        return outcome
    onehot = results.onehot
    assert_invariant(onehot.nobs == results.nobs, "all rows")
    if not onehot.coefficients.infinite.any():
        check_estimates(case, onehot)
    names = [name for name in results.params.dropna().index if repr(name) in protected[1]]
    errors = onehot.bse[names].dropna()
    for member in ("params", "bse"):
        difference = (getattr(results, member) - getattr(onehot, member))[errors.index]
        assert_invariant(not (difference.abs() > 1e-4 * errors).any(), f"protected {member}")
    return outcome


def check_round_trip(results: Any) -> None:
    with tempfile.TemporaryDirectory() as directory:
        results.save(path := Path(directory) / "model.json")
        loaded = catglm.load(path)
    assert_invariant(str(loaded.summary()) == str(results.summary()), "loaded summary")


def build_postestimation_calls(case: Case, results: Any) -> dict[str, Callable[[], Any]]:
    return {
        "summary": lambda: str(results.summary()),
        "groups_table": results.groups_table,
        "predict": lambda: results.predict(case.data, unseen="nan"),
        "transform": lambda: results.transform(case.data, unseen="largest"),
        "compare_onehot": results.compare_onehot,
        "get_prediction": lambda: results.get_prediction().summary_frame(),
        "get_margeff": lambda: str(results.get_margeff().summary()),
        "get_influence": lambda: results.get_influence().summary_frame(),
        "wald_test_terms": results.wald_test_terms,
        "save": lambda: check_round_trip(results),
        "step": lambda: str(results.step().summary()),
    }


@contextlib.contextmanager
def record_catglm_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Record each CatglmWarning, and raise any other."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", catglm.CatglmWarning)
        yield caught


def run_case(seed: int) -> str:
    """Return the outcome of the problem for `seed`. Any exception is a failure."""
    case = generate_case(seed)
    original_data = case.data.copy()
    with record_catglm_warnings() as caught:
        try:
            results = catglm.glm(case.formula, case.data, case.family, **case.model).fit(**case.fit)
        except catglm.CatglmError as error:
            return f"refused: {type(error).__name__}: {error}"
    infinite = any("infinite" in str(warning.message) for warning in caught)
    check_groups(case, results)
    outcome = "shrunk" if "shrink" in case.fit else "infinite coefficient" if infinite else None
    if outcome is None:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            is_carved = case.fit["inference"] == "carve"
            outcome = (check_carved_estimates if is_carved else check_estimates)(case, results)
    for call in build_postestimation_calls(case, results).values():
        with record_catglm_warnings(), contextlib.suppress(catglm.CatglmError):
            call()
    assert_invariant(case.data.equals(original_data), "the frame changed")
    return f"result: {outcome}"


def raise_timeout(*_: Any) -> None:
    raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, help="run one seed, with its traceback")
    arguments = parser.parse_args()
    if arguments.show is not None:
        print(generate_case(arguments.show))
        print(run_case(arguments.show))
        return
    signal.signal(signal.SIGVTALRM, raise_timeout)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a stopped run still reports
    outcomes: collections.Counter[str] = collections.Counter()
    failures, start = collections.defaultdict(list), time.process_time()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.runs):
        signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_SECONDS)
        try:
            outcomes[":".join(run_case(seed).split(":")[:2])] += 1
        except KeyboardInterrupt:
            break
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            package_frames = [frame for frame in frames if "catglm/" in frame.filename] or frames
            failure = f"{type(error).__name__}: {str(error)[:70]} in {package_frames[-1].name}"
            failures[failure].append(seed)
            outcomes["FAILURE"] += 1
            print(f"seed {seed}: {failure}\n  {generate_case(seed)}", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"\n{outcomes.total():,} problems, {time.process_time() - start:.0f} CPU seconds")
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:7,}  {outcome}")
    for failure, seeds in failures.items():
        print(f"{len(seeds):7,}  {failure}: seeds {seeds[:10]}")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
