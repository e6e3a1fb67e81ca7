"""The names that programs import from `theseus.core`."""

from ngp.compat.theseus.costs import (
    AutoDiffCostFunction,
    AutogradMode,
    CostFunction,
    HuberLoss,
    RobustCostFunction,
    RobustLoss,
    WelschLoss,
)
from ngp.compat.theseus.objective import Objective
from ngp.compat.theseus.variables import Variable, as_variable
from ngp.compat.theseus.weights import CostWeight, DiagonalCostWeight, ScaleCostWeight

__all__ = [
    "AutoDiffCostFunction",
    "AutogradMode",
    "CostFunction",
    "CostWeight",
    "DiagonalCostWeight",
    "HuberLoss",
    "Objective",
    "RobustCostFunction",
    "RobustLoss",
    "ScaleCostWeight",
    "Variable",
    "WelschLoss",
    "as_variable",
]
