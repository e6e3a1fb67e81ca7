"""Pose graphs: their two usual costs, and a solve that needs no guess."""

import time
import warnings
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry.lie import RigidGroup
from ngp.ops.checks import check_choice
from ngp.solver.checks import name_some
from ngp.solver.cost import Cost
from ngp.solver.initialization import chordal_relaxation, walk_edges
from ngp.solver.optimizers import LevenbergMarquardt
from ngp.solver.relative import Between, Chordal
from ngp.solver.solution import Status
from ngp.solver.solving import solve
from ngp.solver.variables import Variables

CostName = Literal["geodesic", "chordal"]

# The start is close, and a long graph bends so easily that any real damping would stall it.
_OPTIMIZER = LevenbergMarquardt(max_iterations=100, damping=1e-12, rel_tolerance=1e-7)
_REPAIRED_EIGENVALUE = 1e-6  # of the largest


@dataclass(frozen=True, eq=False)
class PoseGraph:
    """N poses and E measurements of one pose from another. Tensors are on the CPU.

    Attributes:
        group: `SE2` or `SE3`.
        ids: What the poses are called.
        poses: [N, *shape] float64, a guess. NaN where there is none.
        edges: [E, 2] int64, positions i and j in `poses`.
        measurements: [E, *shape] float64, of inverse(pose i) pose j.
        information: [E, dof, dof] float64, the inverse covariances, translation first.
        fixed: The positions of the poses that stay. If there are none, the first does.
    """

    group: RigidGroup
    ids: list[int]
    poses: Tensor
    edges: Tensor
    measurements: Tensor
    information: Tensor
    fixed: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class PoseGraphSolution:
    """The graph's own poses, with gaps filled in along edges, and the solved ones.

    As is usual for pose graphs, the costs carry no factor of 1/2.

    Internal: the constructor, `facts`.
    """

    initial_poses: Tensor
    poses: Tensor
    initial_cost: float
    final_cost: float
    iterations: int
    seconds: float
    status: Status

    def facts(self) -> dict[str, float | str]:
        """All but the poses, as plain values."""
        names = "initial_cost", "final_cost", "iterations", "seconds"
        return {name: getattr(self, name) for name in names} | {"status": self.status.name.lower()}

    def __str__(self) -> str:
        return (
            f"{len(self.poses)} poses, cost {self.initial_cost:.6g} -> {self.final_cost:.6g}: "
            f"{self.status.value} after {self.iterations} iterations in {self.seconds:.2f} s"
        )


@torch.no_grad()
def solve_pose_graph(graph: PoseGraph, cost: CostName = "geodesic") -> PoseGraphSolution:
    """Find the poses of least cost, from the graph's own or a linear estimate if that is better.

    Args:
        cost: "geodesic" sums r^T information r for the residual r of `Between`. "chordal" sums
            kappa |Rj - Ri Rij|^2 + tau |tj - ti - Ri tij|^2, with the weights of SE-Sync.
    """
    began = time.perf_counter()
    check_choice("cost", cost, get_args(CostName))
    group, fixed = graph.group, graph.fixed or (0,)
    labels = [f"pose {number}" for number in graph.ids]
    unplaced = [labels[i] for i in fixed if graph.poses[i].isnan().any()]
    if unplaced and len(set(fixed)) > 1:
        raise InputError(
            f"Several poses are fixed, but nothing says where to hold {name_some(unplaced)}. "
            "Give each a vertex, or fix only one pose."
        )
    initial, reached = walk_edges(group, graph.poses, graph.edges, graph.measurements, fixed)
    if not reached.all():
        raise InputError(
            f"No edges lead from {name_some([labels[i] for i in fixed])} to "
            f"{name_some([labels[i] for i in (~reached).nonzero()[:, 0].tolist()])}, so nothing "
            "says where those lie. Add an edge, or fix a pose in each part of the graph."
        )

    information = graph.information if cost == "chordal" else _positive_information(graph)
    kappa, tau = _isotropic_weights(graph, information)
    if cost == "chordal":
        row = torch.stack([kappa] * group.n_dims + [tau], dim=-1)
        weight = row.sqrt().repeat(1, group.n_dims)
    else:
        weight = torch.linalg.cholesky(information).mT

    def edge_cost(start: Tensor) -> Cost:
        poses = Variables("poses", group, start[None], fixed=fixed, labels=labels)
        ends = poses[graph.edges[:, 0]], poses[graph.edges[:, 1]]
        kind = Chordal if cost == "chordal" else Between
        return kind(*ends, graph.measurements[None], weight=weight[None])

    initial_cost = _value(edge_cost(initial))
    if not 0 <= initial_cost < torch.inf:
        raise InputError("The cost overflows. Rescale the poses or the information matrices.")
    if len(set(fixed)) == len(labels):
        raise InputError("Every pose is fixed, so there is nothing to solve for.")
    relaxed = chordal_relaxation(group, initial, graph.edges, graph.measurements, kappa, tau, fixed)
    best = edge_cost(relaxed if _value(edge_cost(relaxed)) < initial_cost else initial)
    solution = solve([best], _OPTIMIZER)
    return PoseGraphSolution(
        initial_poses=initial,
        poses=solution[best.selections[0].variables][0],
        initial_cost=initial_cost,
        final_cost=2 * solution.cost.item(),
        iterations=int(solution.iterations),
        seconds=time.perf_counter() - began,
        status=solution.status[0],
    )


def _value(cost: Cost) -> float:
    start = {s.variables: s.variables.start for s in cost.selections}
    return cost.weighted_residual(*cost.gather(start)).square().sum().item()


def _positive_information(graph: PoseGraph) -> Tensor:
    broken = torch.linalg.cholesky_ex(graph.information).info != 0
    if not broken.any():
        return graph.information
    values, vectors = torch.linalg.eigh(graph.information[broken])
    values = values.maximum(_REPAIRED_EIGENVALUE * values[:, -1:].clamp_min(1e-30))
    warnings.warn(
        f"The information matrix of edge {_name_edges(graph, broken)} is not positive definite. "
        "The directions at fault are given almost no weight.",
        NgpWarning,
        stacklevel=4,
    )
    return graph.information.index_put((broken,), vectors * values[:, None] @ vectors.mT)


def _isotropic_weights(graph: PoseGraph, information: Tensor) -> tuple[Tensor, Tensor]:
    """kappa and tau, both [E]."""
    n = graph.group.n_dims

    def mean_precision(block: Tensor) -> Tensor:
        return block.shape[-1] / torch.linalg.inv_ex(block).inverse.diagonal(0, 1, 2).sum(dim=-1)

    tau = mean_precision(information[:, :n, :n])
    kappa = mean_precision(information[:, n:, n:]) / (n - 1)
    if (broken := ~((tau > 0) & (kappa > 0))).any():
        raise InputError(
            f"The information of edge {_name_edges(graph, broken)} is not positive for translation "
            "or for rotation. Correct it, or use the geodesic cost, which repairs it."
        )
    return kappa, tau


def _name_edges(graph: PoseGraph, chosen: Tensor) -> str:
    return name_some([f"{graph.ids[i]}-{graph.ids[j]}" for i, j in graph.edges[chosen].tolist()])
