"""What can only be checked on a dataset's cameras together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ngp.errors import InputError
from ngp.geometry.bounds import find_strays
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.calibration import Calibration
from ngp.io.datasets.poses import Pose
from ngp.io.datasets.views import Views
from ngp.io.files.repairs import Repairs
from ngp.maths.lens import distort, undistort

# Of the cameras' extent to their distance from the origin. Below the first they are one point.
_ROUNDING, _SMALLEST_EXTENT = 1e-14, 1e-9


def assemble_cameras(
    world_from_camera: Pose, calibrations: Sequence[Calibration], repairs: Repairs
) -> Cameras:
    cameras = Cameras(
        world_from_camera,
        np.reshape([calibration.intrinsics for calibration in calibrations], (-1, 4)),
        np.reshape([calibration.size for calibration in calibrations], (-1, 2)),
        np.reshape([calibration.distortion for calibration in calibrations], (-1, 6)),
        fisheye=[calibration.fisheye for calibration in calibrations],
    )
    if not _lenses_reach_corners(cameras):
        repairs.note(
            "the lens model turns back before the picture's corners, so rays there are "
            "approximate. Check these keys",
            '"k1" to "k4", "p1", "p2"',
        )
    return cameras


def check_positions(source: Path, views: Views, repairs: Repairs) -> None:
    """Refuse positions that have lost their digits to an offset, and name cameras far off."""
    centers = views.cameras.centers
    extent, offset = float((centers - centers[0]).abs().max()), float(centers.abs().max())
    if _ROUNDING * offset < extent < _SMALLEST_EXTENT * offset:
        raise InputError(
            f"{source}: the cameras span {extent:.3g}, below the limit of {_SMALLEST_EXTENT:g} of "
            f"their distance from the origin, {offset:.3g}. Export them about a nearer origin."
        )
    for index in find_strays(centers).nonzero()[:, 0].tolist():
        repairs.note(
            "cameras stand far from all others, and have no say in the bounds. Check their poses",
            views.files[index].name,
        )


def _lenses_reach_corners(cameras: Cameras) -> bool:
    focal, center = cameras.intrinsics[:, :2], cameras.intrinsics[:, 2:]
    corners = (
        torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])[:, None] * cameras.sizes - center
    ) / focal
    reached = distort(undistort(corners, cameras.distortion), cameras.distortion)
    return bool((((reached - corners) * focal).abs() < 0.5).all())
