"""Results from a saved file."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from catglm import storage
from catglm.results import Results, wrap_source


def load(
    path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None
) -> Results:
    """Read a model that `Results.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the formula calls, by name, as in ``{"decades": decades}``.

    Returns
    -------
    Results
        It prints its summary, predicts, transforms and tests its coefficients. Members that
        need the rows, such as residuals and `step`, raise a `CatglmError` that says so.

    Raises
    ------
    CatglmError
        If the file is truncated, damaged, not a catglm model, or from a newer format.
    """
    return wrap_source(storage.load_record(path, {} if functions is None else functions))
