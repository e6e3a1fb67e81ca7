"""Smooth, upright camera trajectories that stay where the photos were taken.

Every pose here is a turntable pose: the camera looks at a pivot from a distance, turned by a yaw
about the up direction and tilted by a pitch. Blending these numbers swings the camera around the
subject, where blending positions would cut through it, and can never roll the horizon.
"""

import math
import warnings

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError, NgpWarning
from ngp.geometry.cameras import Cameras
from ngp.geometry.coverage import bearings, largest_gap
from ngp.geometry.upright import level_frame
from ngp.io.files.limits import check_n_frames

_ORBIT_FRAMES = 120
# The share of the photos' arc that a swing covers; its ends are seen by too few of them.
_SWING_SHARE = 0.85

_RADIANS_PER_FRAME = math.radians(1.5)
_FEWEST_FRAMES, _MOST_FRAMES = 60, 360
_MOST_KEYFRAMES = 1000
_N_SMOOTHING_SAMPLES = 4096


def orbit(
    cameras: Cameras,
    center: Tensor,
    n_frames: int | None = None,
    height: float | None = None,
    distance: float | None = None,
) -> Cameras:
    """A loop around `center` [3] at the height and distance of the nearby `cameras`.

    If those cover only an arc, the loop swings to and fro within it. The default is 120 frames.
    `height` is in degrees above the horizon, and `distance` is a factor on the cameras'.
    """
    check_n_frames(n_frames)
    n_frames = n_frames or _ORBIT_FRAMES
    toward = normalize(center - cameras.centers, dim=-1)
    if (toward * cameras.world_from_camera[:, :3, 2]).sum(-1).median() < 0.5:
        if (height, distance) != (None, None):
            raise InputError(
                "The photos face no common subject, so there is no orbit to give a height or a "
                "distance. Make a path in `ngp view`."
            )
        warnings.warn(
            "The photos face no common subject to orbit, so the path follows the photos instead.",
            NgpWarning,
            stacklevel=2,
        )
        return interpolate(cameras, center, n_frames)

    world_from_level = level_frame(cameras)
    yaws, pitches = bearings(cameras, center, world_from_level)
    distances = (center - cameras.centers).norm(dim=-1)

    gap = largest_gap(yaws, pitches)
    phase = torch.arange(n_frames, dtype=torch.float64) * (math.tau / n_frames)
    if gap.is_wide:
        arc = math.tau - gap.width
        yaw = gap.start - arc / 2 + _SWING_SHARE * arc / 2 * phase.sin()
    else:
        arc, yaw = math.tau, yaws[0] + phase

    # Von Mises weights, about a sixth of the arc wide.
    weights = ((yaw[:, None] - yaws).cos() / max(arc / 6, 1e-3) ** 2).softmax(-1)
    pitch = weights @ pitches if height is None else torch.full_like(yaw, -math.radians(height))
    distances = (distance or 1.0) * weights @ distances
    return _place(cameras, world_from_level, center, distances, yaw, pitch)


def interpolate(cameras: Cameras, center: Tensor, n_frames: int | None = None) -> Cameras:
    """A trajectory along `cameras` at a steady pace, from the first, around `center` [3].

    Cameras in no useful order are visited nearest first. By default the number of frames follows
    the trajectory's length, between 60 and 360.
    """
    check_n_frames(n_frames)
    world_from_level = level_frame(cameras)
    keys = cameras[:: math.ceil(len(cameras) / _MOST_KEYFRAMES)]
    scale = (keys.centers - center).norm(dim=-1).mean().item() or 1.0
    # Moving by the subject's distance changes the picture about as much as turning by a radian.
    rotations = keys.world_from_camera[:, :3, :3].flatten(1) / math.sqrt(2)
    features = torch.cat([(keys.centers - center) / scale, rotations], dim=-1) / math.sqrt(2)
    order = _visiting_order(features)
    legs = features[order].diff(dim=0).norm(dim=-1)
    travelled = torch.cat([legs.new_zeros(1), legs.cumsum(0)])

    if n_frames is None:
        paced = round(travelled[-1].item() / _RADIANS_PER_FRAME)
        n_frames = min(max(paced, _FEWEST_FRAMES), _MOST_FRAMES)
    poses = _turntable_poses(keys[order], world_from_level, center)
    poses = _smooth_samples(poses, travelled, n_frames)
    return _place(cameras, world_from_level, center + poses[:, :3], *poses[:, 3:].unbind(-1))


def commonest_size(cameras: Cameras) -> Tensor:
    """[2], the width and height that most of `cameras` have."""
    sizes, counts = cameras.sizes.unique(dim=0, return_counts=True)
    return sizes[counts.argmax()]


def _visiting_order(features: Tensor) -> list[int]:
    """The given order, unless always going to the nearest unvisited one is far shorter."""
    distances = torch.cdist(features, features)
    given_length = distances.diagonal(1).sum().item()
    order, length = [0], 0.0
    for _ in range(len(features) - 1):
        distances[:, order[-1]] = math.inf
        leg, nearest = distances[order[-1]].min(0)
        order.append(int(nearest))
        length += leg.item()
    return order if length < given_length / 2 else list(range(len(features)))


def _turntable_poses(cameras: Cameras, world_from_level: Tensor, center: Tensor) -> Tensor:
    """[N, 6]: the pivot's offset from `center`, distance, yaw without jumps of a turn, pitch."""
    forward = cameras.world_from_camera[:, :3, 2]
    distance = ((center - cameras.centers) * forward).sum(-1, keepdim=True).clamp(min=0)
    pivot = cameras.centers - center + distance * forward
    # The x axis gives the yaw even when the camera looks straight down.
    right = cameras.world_from_camera[:, :3, 0] @ world_from_level
    yaw = torch.atan2(right[:, 1], right[:, 0])
    turns = (yaw.diff(prepend=yaw[:1]) / math.tau).round().cumsum(0)
    x, y, z = (forward @ world_from_level).unbind(-1)
    pitch = torch.atan2(z, y * yaw.cos() - x * yaw.sin())
    return torch.cat([pivot, distance, torch.stack([yaw - turns * math.tau, pitch], -1)], dim=-1)


def _smooth_samples(values: Tensor, knots: Tensor, n_samples: int) -> Tensor:
    """Evenly spaced samples of the polyline through `values` [K, C] at `knots` [K], blurred."""
    length = knots[-1].item()
    if length < 1e-9:
        return values[:1].expand(n_samples, -1)
    # Wide enough to round the corners, to hide a hand's shake, and to spread a turn over frames.
    sigma = min(max(length / len(knots) / 2, 0.1, 4 * length / n_samples), length / 10)
    margin = 2 * sigma  # The ends are held for this long, so that the trajectory eases in and out.
    fine = torch.linspace(-2 * margin, length + 2 * margin, _N_SMOOTHING_SAMPLES, dtype=knots.dtype)
    after = torch.searchsorted(knots, fine).clamp(1, len(knots) - 1)
    share = (fine - knots[after - 1]) / (knots[after] - knots[after - 1]).clamp(min=1e-12)
    polyline = values[after - 1].lerp(values[after], share.clamp(0, 1)[:, None])
    times = torch.linspace(-margin, length + margin, n_samples, dtype=knots.dtype)
    blurred = [
        (-0.5 * ((chunk[:, None] - fine) / sigma).square()).softmax(-1) @ polyline
        for chunk in times.split(256)
    ]
    return torch.cat(blurred)


def _place(
    like: Cameras,
    world_from_level: Tensor,
    pivot: Tensor,
    distance: Tensor,
    yaw: Tensor,
    pitch: Tensor,
) -> Cameras:
    """Pinhole cameras at turntable poses, with the commonest size and median focal of `like`."""
    right = torch.stack([yaw.cos(), yaw.sin(), torch.zeros_like(yaw)], dim=-1)
    forward = torch.stack([-yaw.sin() * pitch.cos(), yaw.cos() * pitch.cos(), pitch.sin()], dim=-1)
    down = torch.linalg.cross(forward, right)
    poses = torch.eye(4, dtype=torch.float64).repeat(len(yaw), 1, 1)
    poses[:, :3, :3] = world_from_level @ torch.stack([right, down, forward], dim=-1)
    poses[:, :3, 3] = pivot - distance[:, None] * poses[:, :3, 2]

    size = commonest_size(like)
    focal = like.intrinsics[(like.sizes == size).all(-1), :2].median(0).values
    intrinsics = torch.cat([focal, size.double() / 2])
    return Cameras(poses, intrinsics.repeat(len(yaw), 1), size.repeat(len(yaw), 1))
