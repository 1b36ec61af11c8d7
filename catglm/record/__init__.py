"""The row-free description of a fit, which reports and storage read."""

from catglm.record.comparison import JointTest
from catglm.record.fit import FitRecord, FitStatistics, compute_wald_table
from catglm.record.provenance import Provenance

__all__ = ["FitRecord", "FitStatistics", "JointTest", "Provenance", "compute_wald_table"]
