"""The comparison with the one-hot model as a record holds it."""

import math
from dataclasses import dataclass

from catglm.grouping.coding import Coding


@dataclass(frozen=True)
class JointTest:
    """`p_values` has the valid tests, the preferred first; `note` says why others are invalid."""

    df: int
    p_values: dict[str, float]
    note: str

    @property
    def preferred(self) -> tuple[str, float]:
        return next(iter(self.p_values.items()))


@dataclass(frozen=True)
class ComparisonRow:
    """The row "joint" of `Results.compare_onehot`."""

    df: float
    wald: float
    wald_p: float
    lr: float
    lr_p: float
    score: float
    score_p: float
    note: str


@dataclass(frozen=True)
class OnehotComparison:
    """A field is None if the one-hot model could not be fitted."""

    relative_complexity: float | None
    joint_test: ComparisonRow | None

    def summarize_test(self, coding: Coding) -> JointTest | None:
        if not has_merged_levels(coding):
            return None
        if (row := self.joint_test) is None:
            note = "the one-hot model could not be fitted; compare_onehot() says why"
            return JointTest(0, {}, note)
        p_values = {"LR": row.lr_p, "score": row.score_p, "Wald": row.wald_p}
        valid = {label: float(p) for label, p in p_values.items() if not math.isnan(p)}
        note = row.note.removeprefix("No test: ").rstrip(".")
        return JointTest(int(row.df) if valid else 0, valid, note)


def has_merged_levels(coding: Coding) -> bool:
    return any(g.n_groups < len(g.group_of) for g in coding.groupings.values())
