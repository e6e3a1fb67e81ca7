"""A pose graph's file, solved and written back."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ngp.errors import InputError, NgpError
from ngp.io.files.atomic import all_or_none
from ngp.io.files.json_file import naming_file
from ngp.io.files.outputs import claim_file
from ngp.io.g2o import read_g2o, write_g2o
from ngp.io.graph_plot import check_plot, plot_pose_graph
from ngp.io.paths import absolute_path
from ngp.solver import PoseGraphSolution, Status, solve_pose_graph


def solve_g2o(
    graph: str | os.PathLike[str],
    cost: Literal["geodesic", "chordal"] = "geodesic",
    *,
    out: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
) -> PoseGraphSolution:
    """`ngp.solver.solve_pose_graph` for a g2o file, as `ngp solve` does it.

    Args:
        out: A file for the graph with its solved poses. It may be `graph` itself.
        plot: A file for a picture of the graph before and after.

    Raises:
        NgpError: The solve has failed. Neither file is then written.
    """
    given = read_g2o(graph)
    with ExitStack() as claims:
        if out is not None:  # It may be the graph, whose edges it keeps.
            claims.enter_context(claim_file(out))
        if plot is not None:
            if out is not None and absolute_path(plot).resolve() == absolute_path(out).resolve():
                raise InputError(f"The plot would replace the graph in {plot}. Rename one.")
            claims.enter_context(claim_file(plot, [Path(graph)]))
            check_plot(plot)
        with naming_file(graph):
            solved = solve_pose_graph(given, cost)
        if solved.status is Status.FAILED:
            raise NgpError(f"The solve of {graph} failed, so nothing was written.")
        with all_or_none():
            if out is not None:
                write_g2o(out, replace(given, poses=solved.poses))
            if plot is not None:
                plot_pose_graph(plot, given, solved)
    return solved
