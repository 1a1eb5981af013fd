"""Which fold or split each row goes to. Plain NumPy and pandas: no Beam, no storage."""

from foldpack.planning.folds.assignment import Assignment, assign
from foldpack.planning.folds.balancing import balancing_copies
from foldpack.planning.folds.stratification import strata

__all__ = ["Assignment", "assign", "balancing_copies", "strata"]
