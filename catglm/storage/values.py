"""Levels and constants as JSON: a plain value, or ``{type: content}`` where JSON has no type."""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from catglm.errors import CatglmError
from catglm.storage.fields import Field


def write_value(value: Any) -> Any:
    """`value` as JSON."""
    if isinstance(value, (np.number, np.bool_, np.str_)) and not isinstance(value, np.timedelta64):
        value = value.item()
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if type(value) in (list, range) or isinstance(value, (pd.Index, ExtensionArray)):
        return _write_list(value)
    for tag, codec in _CODECS.items():
        if type(value) is codec.type:
            return {tag: codec.write(value)}
    raise CatglmError(
        f"a {type(value).__name__} is not among the types that a file can hold. "
        "Use text, numbers or dates, for instance with .astype(str)."
    )


def read_value(field: Field) -> Any:
    """What `write_value` was given."""
    if isinstance(field.value, list):
        return _read_list(field)
    if not isinstance(field.value, dict):
        return field.value
    field.require(
        len(field.value) == 1 and field.value.keys() <= _CODECS.keys(), "has no known type"
    )
    ((tag, content),) = field.read_object().items()
    return _CODECS[tag].read(content)


def _write_list(values: Any) -> list[Any]:
    return [write_value(value) for value in values]


def _read_list(field: Field) -> list[Any]:
    return [read_value(entry) for entry in field.read_list()]


class _Codec(NamedTuple):
    type: type
    write: Callable[[Any], Any]
    read: Callable[[Field], Any]


def _make_string_codec(cls: type, parse: Callable[[str], Any]) -> _Codec:
    return _Codec(cls, str, lambda field: parse(field.read_string()))


def _make_list_codec(cls: type, parts: Callable[[Any], Any], build: Callable[..., Any]) -> _Codec:
    return _Codec(cls, lambda v: _write_list(parts(v)), lambda field: build(*_read_list(field)))


_CODECS = {
    "float": _make_string_codec(float, float),
    "decimal": _make_string_codec(Decimal, Decimal),
    "date": _make_string_codec(dt.date, dt.date.fromisoformat),
    "time": _make_string_codec(dt.time, dt.time.fromisoformat),
    "datetime": _make_string_codec(dt.datetime, dt.datetime.fromisoformat),
    "timestamp": _make_string_codec(pd.Timestamp, pd.Timestamp),
    "timedelta": _make_string_codec(pd.Timedelta, pd.Timedelta),
    "bytes": _Codec(bytes, bytes.hex, lambda field: bytes.fromhex(field.read_string())),
    "period": _make_list_codec(pd.Period, lambda v: (v.start_time, v.freqstr), pd.Period),
    "interval": _make_list_codec(pd.Interval, lambda v: (v.left, v.right, v.closed), pd.Interval),
    "tuple": _make_list_codec(tuple, list, lambda *parts: parts),
    "set": _make_list_codec(set, lambda v: sorted(v, key=repr), lambda *parts: set(parts)),
    "dict": _make_list_codec(dict, lambda v: map(list, v.items()), lambda *pairs: dict(pairs)),
    "series": _make_list_codec(pd.Series, lambda v: (v.tolist(), v.index.tolist()), pd.Series),
    "array": _Codec(
        np.ndarray, lambda v: write_value(v.tolist()), lambda f: np.array(read_value(f))
    ),
}
