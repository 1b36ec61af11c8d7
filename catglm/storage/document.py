"""A whole saved model: its header, and the reading and writing of the file."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from catglm.errors import CatglmError, MissingPathError, format_values
from catglm.files import write_atomically
from catglm.record import FitRecord
from catglm.storage.design import read_design, write_design
from catglm.storage.estimates import read_estimates, write_estimates
from catglm.storage.expressions import ExpressionWriter, Functions
from catglm.storage.family import read_family, write_family
from catglm.storage.fields import Field
from catglm.storage.fixed_effects import write_dummy_estimates, write_effect_estimates
from catglm.storage.statistics import read_record, write_history, write_statistics

FORMAT = "catglm-model"
VERSION = 2
_RECOVERY_HINT = "Restore it from a copy, or fit and save the model again."


def save_record(record: FitRecord, path: str | os.PathLike[str], row_count: int | None) -> None:
    """Write `record` to `path` after checking that it loads. `row_count` is that of the data."""
    coefficients, writer = record.coefficients, ExpressionWriter(row_count)
    try:
        body = {
            "family": write_family(coefficients.family),
            "design": write_design(coefficients.coding, writer),
            "coefficients": write_estimates(coefficients),
            "statistics": write_statistics(record),
            "fixed_effects": write_effect_estimates(record.effects),
            "dummies": write_dummy_estimates(record.dummies),
            "history": write_history(record.history),
        }
        header = {
            "format": FORMAT,
            "version": VERSION,
            "formula": coefficients.coding.format_formula(),
        }
        document = {**header, "functions": sorted(writer.functions), **body}
        _read_body(Field(document), writer.functions)
    except CatglmError as error:
        raise CatglmError(f"The model cannot be saved. {error}") from None
    # One section per line keeps the header readable; indent= would slow the encoder.
    lines = (f'"{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items())
    with write_atomically(path) as temporary:
        temporary.write_text("{" + ",\n ".join(lines) + "}\n", encoding="ascii")


def load_record(path: str | os.PathLike[str], functions: Functions) -> FitRecord:
    """Check the file at `path` and return its contents. Nothing in it is run."""
    if not isinstance(path, (str, os.PathLike)):
        raise CatglmError(f"path must be a file's name, not {type(path).__name__}.")
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise CatglmError("functions must map names to functions, as in functions={'f': f}.")
    name, source = repr(os.fspath(path)), Path(path).expanduser()
    if not source.exists():
        raise MissingPathError(f"Cannot read {name}: the file does not exist. Check the path.")
    if source.is_dir():
        raise CatglmError(f"Cannot read {name}: it is a directory. Give the saved model's file.")
    document = Field(_parse_document(source.read_bytes(), name))
    with _report_corruption(name):
        version = document["version"].read_count()
        document["version"].require(version > 0, "is zero")
    if version > VERSION:
        raise CatglmError(
            f"{name} has version {version} of the format, and this release reads up to version "
            f"{VERSION}. Upgrade catglm."
        )
    with _report_corruption(name):
        missing = [key for key in document["functions"].read_strings() if key not in functions]
        if not missing:
            return _read_body(document, functions)
    example = ", ".join(f"{function!r}: {function}" for function in missing)
    raise CatglmError(
        f"The formula in {name} calls {format_values(missing)}, and a file holds no code. "
        f"Pass what it was fitted with: catglm.load(path, functions={{{example}}})."
    )


@contextmanager
def _report_corruption(name: str) -> Iterator[None]:
    """Convert errors from validating or constructing a file's values into a `CatglmError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise CatglmError(
            f"{name} is damaged: {str(error).rstrip('.')}. {_RECOVERY_HINT}"
        ) from error


def _parse_document(content: bytes, name: str) -> dict[str, Any]:
    def reject_constant(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        document = json.loads(content, parse_constant=reject_constant)
    except (ValueError, RecursionError) as error:
        prefix = f'{{"format": "{FORMAT}"'.encode()
        if prefix.startswith(content) or FORMAT.encode() in content[:100]:
            raise CatglmError(
                f"{name} is truncated or damaged ({error}). {_RECOVERY_HINT}"
            ) from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise CatglmError(
            f"{name} is not a saved catglm model. catglm.load reads the JSON that results.save "
            "writes, and never a pickle."
        )
    return document


def _read_body(document: Field, functions: Functions) -> FitRecord:
    family = read_family(document["family"])
    coding = read_design(document["design"], functions)
    return read_record(document, read_estimates(document["coefficients"], coding, family))
