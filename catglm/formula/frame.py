"""The model frame: a formula's variables on the rows where all of them are present."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from catglm import limits
from catglm.data.columns import align_values, check_magnitude, require_nonnegative, to_floats
from catglm.engine.absorption import find_uninformative_rows
from catglm.engine.codes import is_nested
from catglm.engine.sample import AbsorbedFactors, Sample
from catglm.errors import CatglmError, DataError, LimitError, require_choice
from catglm.families.family import Family
from catglm.formula.fixed_effects import FixedEffect
from catglm.formula.response import ResponseColumns
from catglm.formula.spec import FormulaSpec, Offset
from catglm.formula.syntax import ParsedFormula
from catglm.formula.variables import Variables, to_list

WEIGHT_OPTIONS = ("freq_weights", "var_weights", "sample_weights")


@dataclass(frozen=True)
class FrameOptions:
    """The model arguments that control how the frame is read; `catglm.glm` describes them."""

    ordered: Any = None
    keep: Any = None
    offset: Any = None
    exposure: Any = None
    freq_weights: Any = None
    var_weights: Any = None
    sample_weights: Any = None
    event: Any = None
    missing: str = "drop"


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """`sample` holds the row indices `rows` of `data`, with a code for each level of `spec`."""

    syntax: ParsedFormula
    options: FrameOptions
    spec: FormulaSpec
    sample: Sample
    data: pd.DataFrame
    rows: np.ndarray
    kept: frozenset[int]  # factors that stay one-hot
    trials: np.ndarray | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # excluded row counts, by reason
    exposure: np.ndarray | None = None


def build_frame(
    syntax: ParsedFormula,
    data: pd.DataFrame,
    family: Family,
    options: FrameOptions,
    extra_missing: Mapping[str, np.ndarray] | None = None,
) -> ModelFrame:
    """Evaluate `syntax` on `data`. `extra_missing` has further masks, such as for clusters."""
    require_choice("missing", options.missing, ("drop", "raise"))
    if not len(data):
        raise DataError("The data has no rows. Check how it was read and filtered.")
    if options.exposure is not None and not family.has_log_link:
        raise CatglmError("exposure= needs a log link. With another link, use offset=.")

    response = ResponseColumns(syntax.response, data, family, options.event)
    variables = Variables(syntax, data, options.ordered, options.keep)
    arguments = {o: v for o in ("offset", "exposure") if (v := getattr(options, o)) is not None}
    offset = Offset(syntax.offsets, {o: _get_column_name(v, data) for o, v in arguments.items()})
    offsets = offset.read_parts(data, arguments)
    weights = {
        option: _read_weights(source, data, option)
        for option in WEIGHT_OPTIONS
        if (source := getattr(options, option)) is not None
    }
    effects = [FixedEffect.from_data(sources, data) for sources in syntax.fixed_effects]

    missing = {
        response.name: response.missing,
        **{effect.name: codes < 0 for effect, codes in effects},
        **variables.get_missing_masks(),
        **(extra_missing or {}),
    }
    missing |= {name: np.isnan(values) for name, values in (offsets | weights).items()}
    zero_weight = np.any([response.zero_trials, *(w == 0 for w in weights.values())], axis=0)
    rows, dropped = _find_usable_rows(missing, zero_weight, options.missing)

    response_spec, y, trials = response.select_rows(rows)
    counts = weights["freq_weights"][rows] if "freq_weights" in weights else None
    absorbed = None
    if effects:
        n_levels = tuple(effect.level_count for effect, _ in effects)
        absorbed = AbsorbedFactors(tuple(c[rows] for _, c in effects), n_levels, len(effects))
        informative, reasons = _find_informative_rows(absorbed, family, y, counts)
        if reasons:
            rows, dropped = rows[informative], dropped | reasons
            absorbed, y = absorbed.take_rows(informative), y[informative]
            counts, trials = (v if v is None else v[informative] for v in (counts, trials))
    for name, values in offsets.items():
        check_magnitude(values[rows], name)
    precision = trials
    if "var_weights" in weights:
        precision = weights["var_weights"][rows] * (1.0 if trials is None else trials)
    if has_relative_weights := "sample_weights" in weights:
        relative = weights["sample_weights"][rows]
        relative = relative / np.average(relative, weights=counts)
        precision = relative if precision is None else relative * precision
    factors, numerics, x = variables.select_rows(rows, counts)
    total_offset = np.sum(list(offsets.values()), axis=0)[rows] if offsets else None

    fixed_effects = tuple(effect for effect, _ in effects)
    spec = FormulaSpec(
        response_spec, factors, numerics, *variables.build_terms(), offset, fixed_effects
    )
    # A numeric treatment is never grouped, so keep= may name it too.
    keep_names = [name for name in to_list(options.keep) if str(name) not in variables.numerics]
    kept = frozenset(spec.get_factor_index(name, "keep") for name in keep_names)
    sample = Sample(family, x, y, total_offset, counts, precision, absorbed)
    sample = replace(sample, has_relative_weights=has_relative_weights)
    kept |= _find_absorbed_factors(spec, sample)
    exposure = np.exp([*offsets.values()][-1][rows]) if "exposure" in arguments else None
    return ModelFrame(syntax, options, spec, sample, data, rows, kept, trials, dropped, exposure)


def _find_informative_rows(
    absorbed: AbsorbedFactors, family: Family, y: np.ndarray, counts: np.ndarray | None
) -> tuple[np.ndarray, dict[str, int]]:
    """The rows that their fixed effects do not fit exactly, and the others' counts by reason."""
    masks = find_uninformative_rows(absorbed, family, y, counts)
    if not len(rows := np.flatnonzero(~np.any([*masks.values()], axis=0))):
        raise DataError(
            "No row can be used, because every level of the fixed effects has one row or a "
            "constant response. Absorb a coarser factor, or leave it out."
        )
    return rows, {reason: int(mask.sum()) for reason, mask in masks.items() if mask.any()}


def _find_absorbed_factors(spec: FormulaSpec, sample: Sample) -> set[int]:
    """The main effects that are constant within a fixed effect, and so have nothing to group."""
    return {
        factor
        for codes in (sample.absorbed.codes if sample.absorbed else ())
        for factor in set(range(len(spec.factors))) - spec.interacting_factors
        if is_nested(codes, sample.x.codes[factor])
    }


def _get_column_name(source: Any, data: pd.DataFrame) -> str | None:
    if isinstance(source, pd.Series) and isinstance(source.name, str):
        return source.name if source.name in data and source.equals(data[source.name]) else None
    return source if isinstance(source, str) else None


def _read_weights(source: Any, data: pd.DataFrame, option: str) -> np.ndarray:
    name = f"{option}={source!r}" if isinstance(source, str) else option
    values = to_floats(align_values(source, data, option), name)
    require_nonnegative(values, name)
    check_magnitude(np.nan_to_num(values), name)
    if option == "freq_weights" and np.nansum(values) > limits.OBSERVATIONS:
        raise LimitError(
            f"{name} sums to {np.nansum(values):.3g} rows, and the limit is "
            f"{limits.OBSERVATIONS:.0e}. If these are not counts of rows, use var_weights=."
        )
    if option == "freq_weights" and (values % 1 > 0).any():
        raise DataError(
            f"{name} must be whole numbers, since they count repeated rows. Use "
            "sample_weights= for survey weights, or var_weights= for precisions."
        )
    return values


def _find_usable_rows(
    missing: Mapping[str, np.ndarray], zero_weight: np.ndarray, policy: str
) -> tuple[np.ndarray, dict[str, int]]:
    counts = {name: count for name, mask in missing.items() if (count := np.count_nonzero(mask))}
    details = ", ".join(f"{name!r} in {count:,}" for name, count in counts.items())
    if counts and policy == "raise":
        raise DataError(f"Values are missing: {details} rows. Fill them, or pass missing='drop'.")
    incomplete = np.any([np.zeros_like(zero_weight), *(missing[name] for name in counts)], axis=0)
    rows = np.flatnonzero(~(incomplete | zero_weight))
    if not len(rows):
        cause = f"values are missing: {details} rows" if counts else "every weight is zero"
        raise DataError(f"No row can be used, because {cause}. Remove or correct those columns.")
    dropped = {"missing values": incomplete, "zero weight": zero_weight & ~incomplete}
    return rows, {reason: int(mask.sum()) for reason, mask in dropped.items() if mask.any()}
