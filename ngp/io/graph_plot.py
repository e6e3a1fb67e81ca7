"""A picture of a pose graph before and after its solve."""

import os
from importlib.util import find_spec
from pathlib import Path

from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.io.files.atomic import atomic_path, check_writable
from ngp.solver import PoseGraph, PoseGraphSolution

_FORMATS = (".png", ".jpg", ".svg", ".pdf")


def check_plot(path: str | os.PathLike[str]) -> None:
    """Raise `InputError` now if a plot could not be written to `path` later."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot plot to {path}: its name must end in {', '.join(_FORMATS)}.")
    if find_spec("matplotlib") is None:
        raise InputError(f"Plotting {path} needs matplotlib: pip install 'fused-ngp[plots]'.")
    check_writable(path)


def plot_pose_graph(
    path: str | os.PathLike[str], graph: PoseGraph, solution: PoseGraphSolution
) -> None:
    """Draw both sets of poses side by side, with odometry in blue and loop closures in orange."""
    check_plot(path)
    from matplotlib.figure import Figure

    n_dims = graph.group.n_dims
    is_odometry = graph.edges.diff(dim=1)[:, 0].abs() == 1
    figure = Figure(figsize=(12, 6), layout="tight")
    panels = figure.subplots(1, 2, subplot_kw={"projection": "3d"} if n_dims == 3 else {})
    stages = [
        ("Before", solution.initial_poses, solution.initial_cost),
        ("After", solution.poses, solution.final_cost),
    ]
    for axes, (title, poses, cost) in zip(panels, stages, strict=True):
        positions = graph.group.matrix(poses)[:, :n_dims, n_dims]
        for edges, color in (graph.edges[~is_odometry], "C1"), (graph.edges[is_odometry], "C0"):
            # A NaN after each edge lifts the pen, so that one line draws them all.
            strokes = pad(positions[edges], (0, 0, 0, 1), value=float("nan")).flatten(0, 1)
            axes.plot(*strokes.T.numpy(), color=color, linewidth=0.5)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_title(f"{title}: cost {cost:.6g}")
    with atomic_path(path) as partial:
        figure.savefig(partial, format=Path(path).suffix[1:].lower(), dpi=120)
