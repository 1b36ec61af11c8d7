"""The coefficients nearest to an estimate in which the monotone factors have no reversal."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import linalg, optimize

from catglm.engine.design import Design
from catglm.engine.linalg import add_penalty, compute_cholesky
from catglm.engine.sample import Predictors, Sample
from catglm.estimation.coefficients import Coefficients
from catglm.estimation.fitted import FittedModel
from catglm.families.family import Array
from catglm.grouping.coding import Coding

_MAX_STEPS, _TOLERANCE = 50, 1e-12


def project_onto_monotone(model: FittedModel, fixed: Array) -> Coefficients | None:
    """A refit to the fitted means under the order restrictions; None if they hold already.

    The `fixed` columns keep their values, and the covariance stays that of the unrestricted
    estimate. A factor that may take either direction takes the one with the smaller change.
    """
    coefficients, estimate, signs = model.coefficients, model.estimate, model.context.signs
    coding, coef, sample, eta = model.coding, coefficients.coef, estimate.sample, estimate.eta
    steps = {f: _build_steps(coding, f, coefficients.omitted) for f in signs}
    if all(any((s * steps[f] @ coef >= 0).all() for s in signs[f]) for f in signs):
        return None
    columns = np.flatnonzero((~fixed | np.vstack([*steps.values()]).any(0)) & ~coefficients.omitted)
    design, start = Design.build(coding.layout, sample.x).select_columns(columns), coef[columns]
    if estimate.basis.projection is not None:
        design = estimate.basis.projection.project_design(design)
    means = replace(
        sample, y=sample.family.compute_mean(eta), offset=eta - design.matvec(start), absorbed=None
    )

    def compute_distance(restrictions: Array) -> float:
        projected = _fit_restricted(design, means, start, restrictions)
        return float(means.compute_deviance(means.add_offset(design.matvec(projected))))

    restrictions = []
    for factor, matrix in ((f, matrix) for f, matrix in steps.items() if len(matrix)):
        choices = [sign * matrix[:, columns] for sign in signs[factor]]
        restrictions.append(min(choices, key=compute_distance) if choices[1:] else choices[0])
    coef = coef.copy()
    coef[columns] = _fit_restricted(design, means, start, np.vstack(restrictions))
    # Make ties exact, so that rounding leaves no reversal.
    for row in np.vstack(restrictions):
        indices = np.flatnonzero(row)
        if row @ coef[columns] < _TOLERANCE * np.abs(start).max():
            last, others = indices[-1], indices[:-1]
            coef[columns[last]] = 0.0 - row[others] @ coef[columns[others]] / row[last]
    return replace(coefficients, coef=coef)


def _build_steps(coding: Coding, factor: int, omitted: Array) -> Array:
    """Rows that give each step between consecutive groups, in every cell of the partners.

    A group whose main effect is omitted is skipped.
    """
    grouping, layout = coding.all_groupings[factor], coding.layout
    chain_length = len(grouping.group_of) - len(grouping.factor.floating_levels)
    sequence = list(dict.fromkeys(grouping.group_of[:chain_length]))
    partners = sorted(
        {f for b in layout.blocks if factor in b.factors for f in b.factors} - {factor}
    )
    cells = np.array(list(product(*(range(layout.n_levels[f]) for f in partners), sequence)))
    codes = [np.zeros(len(cells), dtype=np.intp)] * len(layout.n_levels)
    for index, values in zip([*partners, factor], cells.T, strict=True):
        codes[index] = values
    numerics = tuple(np.zeros((width, len(cells))) for width in layout.widths)
    x = Predictors(len(cells), tuple(codes), layout.n_levels, numerics)
    matrix = Design.build(layout, x).to_array().reshape(-1, len(sequence), layout.size)
    main_effect = matrix[0] * layout.repeat_by_column(
        [b.factors == (factor,) for b in layout.blocks]
    )
    steps = np.diff(matrix[:, ~main_effect[:, omitted].any(axis=1)], axis=1) * ~omitted
    return steps[steps.any(axis=2)]


def _fit_restricted(design: Design, sample: Sample, coef: Array, restrictions: Array) -> Array:
    """Minimize the deviance subject to ``restrictions @ coef >= 0``, by quadratic programs."""
    deviance = np.inf
    for _ in range(_MAX_STEPS):
        score, information = sample.compute_derivatives(sample.add_offset(design.matvec(coef)))
        hessian = design.compute_gram(information + 1e-9 * information.mean())
        root = compute_cholesky(add_penalty(hessian, 1e-12 * hessian.diagonal()))
        gradient, normals = (
            linalg.solve_triangular(root, values, lower=True)
            for values in (design.rmatvec(score), restrictions.T)
        )
        whitened = root.T @ coef + gradient
        whitened += normals @ optimize.nnls(normals, -whitened, maxiter=30 * len(restrictions))[0]
        step = linalg.solve_triangular(root.T, whitened) - coef
        for _ in range(_MAX_STEPS):  # the first step is not halved, as it leads into the cone
            new_deviance = sample.compute_deviance(sample.add_offset(design.matvec(coef + step)))
            if new_deviance <= deviance or deviance == np.inf:
                break
            step /= 2
        coef = coef + step
        if new_deviance >= deviance * (1 - _TOLERANCE):
            break
        deviance = float(new_deviance)
    return coef
