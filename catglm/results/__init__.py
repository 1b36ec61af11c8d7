"""`Results`: a fit record with optional rows, under statsmodels' interface."""

from catglm.results import stargazer  # noqa: F401 (registers the results)
from catglm.results.results import Results, build_results, wrap_source

__all__ = ["Results", "build_results", "wrap_source"]
