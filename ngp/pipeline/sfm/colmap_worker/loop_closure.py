"""Closing a loop whose ends have drifted apart.

Where they meet, pictures match but share no points. COLMAP joins points only if they agree within a
few pixels, and so leaves a step in the trajectory. Here they are joined by force, and a bundle
adjustment spreads the drift over the loop.
"""

import copy

import numpy as np
import pycolmap

from .view_graph import ViewGraph

# A feature: its picture's id, and its row there.
Observation = tuple[int, int]

_FEWEST_APART = 15
_NEIGHBOUR_GAP, _SURE_MATCHES = 2, 60  # Other pairs with fewer may be of a pattern that repeats.
_MAX_PIXELS = 4.0
_MAX_ERROR_GROWTH = 1.02


def close_loops(model: pycolmap.Reconstruction, graph: ViewGraph) -> pycolmap.Reconstruction:
    """The `model` bent so that its ends meet, if it has any and the pictures bear that out.

    Ends that only look alike would have to be torn from their neighbours, which shows as error.
    """
    seams = _seams(model, graph)
    if not seams:
        return model
    closed = copy.deepcopy(model)
    for a, b in seams:
        first, second = _point_of(closed, a), _point_of(closed, b)
        if first is None and second is not None:
            closed.add_observation(second, pycolmap.TrackElement(*a))
        elif first is not None and second is None:
            closed.add_observation(first, pycolmap.TrackElement(*b))
        elif first is not None and second is not None and first != second:
            closed.merge_points3D(first, second)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
    options.ceres.solver_options.mergedict(
        {"num_threads": graph.n_threads, "function_tolerance": 1e-5, "max_num_iterations": 100}
    )
    pycolmap.bundle_adjustment(closed, options)
    pycolmap.ObservationManager(closed).filter_all_points3D(_MAX_PIXELS, 0)

    n_held = sum(_point_of(closed, a) == _point_of(closed, b) is not None for a, b in seams)
    before, after = (x.compute_mean_reprojection_error() for x in (model, closed))
    return closed if 2 * n_held > len(seams) and after < _MAX_ERROR_GROWTH * before else model


def _seams(
    model: pycolmap.Reconstruction, graph: ViewGraph
) -> list[tuple[Observation, Observation]]:
    """Matches whose features are not of one point, in pairs of pictures where that is the rule."""
    points = {
        image_id: np.array(
            [x.point3D_id if x.has_point3D() else -1 for x in model.images[image_id].points2D]
        )
        for image_id in model.reg_image_ids()
    }
    seams = []
    for pair in graph.overlaps():
        a, b = (graph.features[i].image_id for i in pair)
        matches = graph.matches[pair]
        is_sure = pair[1] - pair[0] <= _NEIGHBOUR_GAP or len(matches) >= _SURE_MATCHES
        if is_sure and a in points and b in points:
            in_a, in_b = points[a][matches[:, 0]], points[b][matches[:, 1]]
            is_apart, is_shared = in_a != in_b, (in_a == in_b) & (in_a >= 0)
            if is_apart.sum() >= max(_FEWEST_APART, is_shared.sum()):
                seams += [((a, i), (b, j)) for i, j in matches[is_apart].tolist()]
    return seams


def _point_of(model: pycolmap.Reconstruction, observation: Observation) -> int | None:
    feature = model.images[observation[0]].points2D[observation[1]]
    return feature.point3D_id if feature.has_point3D() else None
