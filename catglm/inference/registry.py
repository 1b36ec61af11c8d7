"""The inference strategies by the value of ``inference=``."""

from catglm.inference.carve import CarveInference
from catglm.inference.naive import NaiveInference
from catglm.inference.split import SplitInference
from catglm.inference.strategy import InferenceStrategy

STRATEGIES: dict[str, InferenceStrategy] = {
    "carve": CarveInference(),
    "split": SplitInference(),
    "naive": NaiveInference(),
}
