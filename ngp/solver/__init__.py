"""Batched nonlinear least squares on Lie groups, as a differentiable layer.

```
poses = Variables("poses", SE2, start, fixed=[0])  # [B, N, 4]
solution = solve([Between(poses[:-1], poses[1:], odometry)])
loss_of(solution[poses]).backward()  # reaches the odometry
```
"""

from ngp.geometry.lie import SE2, SE3, SO2, SO3, Group, Vector
from ngp.solver.autodiff import Residual
from ngp.solver.cost import Cost
from ngp.solver.losses import Cauchy, GemanMcClure, Huber, Loss, Welsch
from ngp.solver.optimizers import Dogleg, GaussNewton, LevenbergMarquardt
from ngp.solver.pose_graph import PoseGraph, PoseGraphSolution, solve_pose_graph
from ngp.solver.relative import Between, Chordal, Prior
from ngp.solver.reprojection import Reprojection
from ngp.solver.solution import Solution, Status
from ngp.solver.solving import solve
from ngp.solver.variables import Selection, Variables

__all__ = [
    "SE2",
    "SE3",
    "SO2",
    "SO3",
    "Between",
    "Cauchy",
    "Chordal",
    "Cost",
    "Dogleg",
    "GaussNewton",
    "GemanMcClure",
    "Group",
    "Huber",
    "LevenbergMarquardt",
    "Loss",
    "PoseGraph",
    "PoseGraphSolution",
    "Prior",
    "Reprojection",
    "Residual",
    "Selection",
    "Solution",
    "Status",
    "Variables",
    "Vector",
    "Welsch",
    "solve",
    "solve_pose_graph",
]
