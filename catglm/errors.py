"""Exception and warning classes, argument validation and message formatting."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from types import FrameType, ModuleType
from typing import Any

# Packages whose stack frames a warning skips; statsmodels wraps the results.
_INTERNAL_PACKAGES = ("catglm", "statsmodels", "functools", "contextlib")


class CatglmError(ValueError):
    """The base class of every error that catglm raises."""


class FormulaError(CatglmError):
    """The formula cannot be parsed or evaluated."""


class DataError(CatglmError):
    """A column holds values that the model cannot use."""


class LimitError(CatglmError):
    """The input exceeds a value in `catglm.limits`."""


class ConvergenceError(CatglmError):
    """The likelihood has no maximum that the solver can reach."""


class MissingExtraError(CatglmError, ImportError):
    """An optional dependency is not installed."""


class MissingPathError(CatglmError, FileNotFoundError):
    """A file to read, or the directory to write in, does not exist."""


class CatglmWarning(UserWarning):
    """The base class of every warning that catglm emits."""


def get_package_name(frame: FrameType) -> str:
    """The top-level package of the code that a stack frame runs."""
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def emit_warning(message: str) -> None:
    """Emit a `CatglmWarning` attributed to the first frame outside `_INTERNAL_PACKAGES`."""
    frame: FrameType | None = sys._getframe()
    stack_level = 1
    while frame is not None and get_package_name(frame) in _INTERNAL_PACKAGES:
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, CatglmWarning, stacklevel=stack_level)


def format_values(values: Iterable[Any], limit: int = 6) -> str:
    """Format the first `limit` values with repr, and count the rest."""
    items = list(values)
    text = ", ".join(repr(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def suggest_name(name: Any, known: Iterable[Any]) -> str:
    """Format a hint with the closest match to `name` in `known`, or else the choices."""
    by_text = {str(item).casefold(): item for item in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_text, n=1)
    if nearest:
        return f"Did you mean {by_text[nearest[0]]!r}?"
    return f"Choose from {format_values(by_text.values(), 12)}." if by_text else "Leave it out."


def require_choice(option: str, value: Any, choices: Collection[str]) -> None:
    """Reject a `value` that is not in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise CatglmError(
            f"{option}={value!r} is not known. Choose from {format_values(choices, 12)}."
        )


def require_count(option: str, value: Any, minimum: int = 1, maximum: int | None = None) -> None:
    """Reject a `value` that is not an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise CatglmError(f"{option} must be a whole number of at least {minimum}, not {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise LimitError(f"{option} is {value:,}, and the limit is {maximum:,}. Lower it.")


def reject_unknown_keywords(
    keywords: Iterable[str], known: Collection[str], call_name: str, other_calls: Mapping[str, str]
) -> None:
    """Reject keywords that are not `known`. `other_calls` maps a keyword to its call."""
    for keyword in keywords:
        if keyword in known:
            continue
        hint = suggest_name(keyword, [*known, *other_calls])
        if keyword in other_calls:
            hint = f"Pass it to {other_calls[keyword]}."
        elif keyword in ("weights", "weight", "sample_weight"):
            hint = (
                "Give the model sample_weights= for survey weights, freq_weights= for repeated "
                "rows, or var_weights= for precisions."
            )
        raise CatglmError(f"{call_name} has no keyword {keyword!r}. {hint}")


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error with the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}. Install it with "
            f'pip install ".[{extra}]" in the catglm checkout.'
        ) from error
