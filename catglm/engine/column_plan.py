"""Which columns of a layout are stored dense, and which as indexed blocks."""

import math
from functools import lru_cache
from itertools import product

import numpy as np

from catglm.engine.layout import Block, Layout
from catglm.families.family import Array


@lru_cache(maxsize=256)
def plan_storage(
    layout: Layout, max_dense_width: int
) -> tuple[list[tuple[bool, int, int]], Array, Array, list[tuple[Block, tuple[int, ...], slice]]]:
    """Write each dense column as a product of level dummies, numeric columns or ones."""
    components = {(False, -1, 0): 0}
    products: list[tuple[int, ...]] = []
    columns: list[int] = []
    wide = []
    for block, shape, span in layout:
        if math.prod(shape[: len(block.factors)]) > max_dense_width:
            wide.append((block, shape, span))
            continue
        axes = [
            [(True, factor, level) for level in range(first, layout.n_levels[factor])]
            for factor, first in zip(block.factors, block.first, strict=True)
        ] + [[(False, v, column) for column in range(layout.widths[v])] for v in block.numerics]
        numbered = [[components.setdefault(key, len(components)) for key in axis] for axis in axes]
        products += product(*reversed(numbered))
        columns += range(span.start, span.stop)
    depth = max([1, *map(len, products)])
    padded = np.array([part + (0,) * (depth - len(part)) for part in products], dtype=np.intp)
    return list(components), padded.reshape(-1, depth).T, np.array(columns, dtype=np.intp), wide
