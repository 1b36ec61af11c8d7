"""Operations on arrays of non-negative integer codes: of levels, groups or clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from catglm.families.family import Array


def downcast_codes(codes: Array | Sequence[int], n_levels: int) -> Array:
    """Codes in the smallest signed integer type that holds them."""
    return np.asarray(codes).astype(np.min_scalar_type(-max(n_levels, 1)), copy=False)


def renumber_codes(codes: Array) -> Array:
    """Consecutive codes from 0, in the same order as `codes`."""
    return ((np.bincount(codes) > 0).cumsum() - 1)[codes]


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether the rows of each code of `inner` have one code of `outer`."""
    parent = np.zeros(int(inner.max()) + 1, dtype=outer.dtype)
    parent[inner] = outer
    return bool((parent.take(inner) == outer).all())


def take_first_by_code(values: Array | Sequence[int], codes: Array) -> Array:
    """For each code that occurs, the entry of `values` at its first occurrence."""
    return np.asarray(values)[np.unique(codes, return_index=True)[1]]


def sum_by_code(matrix: Any, codes: Array) -> Any:
    """For each code, the sum of its rows of a dense or sparse `matrix`."""
    entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return sparse.csc_array(entries, (int(codes.max()) + 1, len(codes))).tocsr() @ matrix
