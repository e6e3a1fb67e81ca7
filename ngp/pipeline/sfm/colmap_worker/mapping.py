"""From a view graph to cameras and points, by COLMAP's incremental mapper."""

import math
import os
from contextlib import closing

import numpy as np
import pycolmap

from . import DATABASE, IMAGES, send
from .features import FEW_MATCHES
from .loop_closure import close_loops
from .view_graph import Pair, ViewGraph

_N_SEED_CANDIDATES = 80
_SEED_MATCHES = 60
_AMPLE_RELIEF = 0.02  # of the diagonal
_LEAST_SEED_ANGLE, _AMPLE_SEED_ANGLE = math.radians(3), math.radians(10)
_N_TO_FREE_LENSES = 8
_LEAST_POINT_DEGREES, _LEAST_KEPT_POINT_DEGREES = 0.2, 1.5


def place_cameras(graph: ViewGraph) -> pycolmap.Reconstruction:
    """The largest model that is found. It may be empty."""
    model = pycolmap.Reconstruction()
    if not graph.overlaps():
        return model
    graph.write()
    pycolmap.calibrate_view_graph(
        DATABASE,
        pycolmap.ViewGraphCalibrationOptions(
            random_seed=0,
            cross_validate_prior_focal_lengths=False,
            reestimate_relative_pose=False,
            max_calibration_error=math.inf,  # It is only to guess focal lengths, not to drop pairs.
        ),
    )
    if seed := _choose_seed(graph):
        model = _place_rest(graph, _grow_from(graph, seed))
    if 2 * model.num_reg_images() <= len(graph.features):
        other = _place_rest(graph, _map(graph, "Trying other starts", _options(graph)))
        model = max(model, other, key=pycolmap.Reconstruction.num_reg_images)
    model = close_loops(model, graph)
    # Distant points have done their work, and their depths are too unsure to hand on.
    pycolmap.ObservationManager(model).filter_points3D_with_small_triangulation_angle(
        _LEAST_KEPT_POINT_DEGREES, model.point3D_ids()
    )
    return model


def _choose_seed(graph: ViewGraph) -> Pair | None:
    """The pair to start from: many matches, seen under a wide angle, and not on one plane.

    COLMAP would also start from a plane or a distant skyline, whose pose is ambiguous.
    """
    with closing(pycolmap.Database.open(DATABASE)) as database:
        images = (database.read_image(features.image_id) for features in graph.features)
        cameras = [database.read_camera(image.camera_id) for image in images]
    points = [features.points for features in graph.features]
    options = pycolmap.TwoViewGeometryOptions(compute_relative_pose=True, detect_watermark=False)
    options.ransac.mergedict({"min_num_trials": 30, "max_num_trials": 100, "random_seed": 0})

    def promise(pair: Pair) -> float:
        """A quick guess, by how far the matches depart from a smooth warp of the picture."""
        p, q = (x / graph.features[pair[0]].diagonal for x in graph.matched_points(pair))
        terms = np.column_stack([np.ones(len(p)), p, p * p, p.prod(axis=1)])
        relief = np.linalg.norm(terms @ np.linalg.lstsq(terms, q, rcond=None)[0] - q, axis=1)
        return math.sqrt(len(p)) * min(float(np.median(relief)), _AMPLE_RELIEF)

    def score(pair: Pair) -> float:
        (i, j), matches = pair, graph.matches[pair].astype(np.uint32)
        geometry = pycolmap.estimate_calibrated_two_view_geometry(
            cameras[i], points[i], cameras[j], points[j], matches, options
        )
        is_sure = geometry.config == pycolmap.TwoViewGeometryConfiguration.CALIBRATED
        if not is_sure or geometry.tri_angle < _LEAST_SEED_ANGLE:
            return 0
        return len(geometry.inlier_matches) * min(geometry.tri_angle, _AMPLE_SEED_ANGLE)

    groups = graph.strong_groups()
    is_central = groups == np.bincount(groups).argmax()
    pairs = [
        (i, j)
        for (i, j), matches in graph.matches.items()
        if len(matches) >= _SEED_MATCHES and is_central[i] and is_central[j]
    ]
    scores = {pair: score(pair) for pair in sorted(pairs, key=promise)[-_N_SEED_CANDIDATES:]}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else None


def _grow_from(graph: ViewGraph, seed: Pair) -> pycolmap.Reconstruction:
    options = _options(graph)
    options.init_image_id1, options.init_image_id2 = (graph.features[i].image_id for i in seed)
    options.init_num_trials, options.multiple_models = 1, False
    options.mapper.init_min_num_inliers = _SEED_MATCHES // 2
    options.mapper.init_min_tri_angle = math.degrees(_LEAST_SEED_ANGLE) / 2
    options.mapper.init_max_forward_motion = 1
    # The first few pictures fit almost any lens, and would pull it far off.
    options.ba_refine_focal_length = options.ba_refine_extra_params = False
    return _map(graph, "Placing cameras", options)


def _place_rest(graph: ViewGraph, model: pycolmap.Reconstruction) -> pycolmap.Reconstruction:
    """Cross weak links. Few matches are trusted only now that lenses and points are settled."""
    placed = set(model.reg_image_ids())
    is_placed = [features.image_id in placed for features in graph.features]
    if all(is_placed[i] == is_placed[j] for i, j in graph.overlaps()):
        return model
    options = _options(graph)
    options.multiple_models = False
    options.mapper.abs_pose_min_num_inliers = FEW_MATCHES
    options.triangulation.ignore_two_view_tracks = False
    return _map(graph, "Placing the rest", options, model)


def _options(graph: ViewGraph) -> pycolmap.IncrementalPipelineOptions:
    """Fewer and shorter bundle adjustments than COLMAP's own settings make."""
    options = pycolmap.IncrementalPipelineOptions(
        image_path=IMAGES,
        num_threads=graph.n_threads,
        random_seed=0,
        min_model_size=min(10, max(3, len(graph.features) // 2)),
        ba_global_frames_ratio=1.3,
        ba_global_points_ratio=1.3,
        ba_global_max_refinements=2,
        ba_global_function_tolerance=1e-5,
        ba_local_max_refinements=1,
        ba_local_function_tolerance=1e-4,
    )
    # Without distant points to hold them, views of a skyline drift off and shrink to a spot.
    options.triangulation.min_angle = options.mapper.filter_min_tri_angle = _LEAST_POINT_DEGREES
    diagonal = max(features.diagonal for features in graph.features)
    options.mapper.abs_pose_max_error = float(np.clip(diagonal / 200, 4, 12))
    return options


def _map(
    graph: ViewGraph,
    stage: str,
    options: pycolmap.IncrementalPipelineOptions,
    start: pycolmap.Reconstruction | None = None,
) -> pycolmap.Reconstruction:
    """Run the mapper, afresh or on from the model `start`. Returns its largest model."""
    n_pictures, models = len(graph.features), pycolmap.ReconstructionManager()
    if start is not None:
        os.makedirs("start", exist_ok=True)
        start.write("start")
        models.read("start")

    def on_placed() -> None:
        n_placed = models.get(models.size() - 1).num_reg_images()
        if n_placed >= min(_N_TO_FREE_LENSES, n_pictures // 2):
            options.ba_refine_focal_length = options.ba_refine_extra_params = True
        send(stage=stage, done=n_placed / n_pictures)

    send(stage=stage, done=0)
    with closing(pycolmap.Database.open(DATABASE)) as database:
        pipeline = pycolmap.IncrementalPipeline(options, database, models)
        pipeline.add_callback(
            pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, on_placed
        )
        pipeline.run()
    found = [pycolmap.Reconstruction(), *(models.get(i) for i in range(models.size()))]
    return max(found, key=pycolmap.Reconstruction.num_reg_images)
