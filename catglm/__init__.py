"""GLMs that learn which levels of each factor belong together, with valid p-values."""

from catglm import datasets
from catglm.api.loading import load
from catglm.api.model import Model, glm, logit, ols, poisson, probit
from catglm.api.split_table import split_table
from catglm.api.transformer import FormulaTransformer
from catglm.errors import CatglmError, CatglmWarning
from catglm.report.table import table
from catglm.results import Results
from catglm.search.binarize import Binarize
from catglm.search.fuse import Fuse
from catglm.search.grasp import Grasp
from catglm.search.tree import Tree

__version__ = "0.1.0"

__all__ = [
    "Binarize",
    "CatglmError",
    "CatglmWarning",
    "FormulaTransformer",
    "Fuse",
    "Grasp",
    "Model",
    "Results",
    "Tree",
    "datasets",
    "glm",
    "load",
    "logit",
    "ols",
    "poisson",
    "probit",
    "split_table",
    "table",
]


def __getattr__(name: str) -> object:
    """``catglm.sklearn`` is imported on first use, since scikit-learn is an extra."""
    if name == "sklearn":
        import importlib

        return importlib.import_module("catglm.sklearn")
    raise AttributeError(f"module 'catglm' has no attribute {name!r}")
