"""The cube that holds a scene's subject, and the normalised frame that it defines."""

import math
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry.cameras import Cameras
from ngp.geometry.lie import SE3

_FEWEST_POINTS = 20
_POSITION_STEP = 2.0**-18


@dataclass(frozen=True, init=False, eq=False)
class Bounds:
    """An axis-aligned cube in the dataset's frame. Fields see it as [-1, 1]^3.

    Attributes:
        center: [3] float64, stored detached.
        radius: Half the cube's side.
        contracted: Whether the scene goes on outside the cube, at a resolution that falls with
            distance. Otherwise there is nothing outside.

    Internal: `normalize_poses`, `denormalize_poses`.
    """

    center: Tensor
    radius: float
    contracted: bool

    def __init__(
        self, center: Tensor | list[float], radius: float | Tensor, *, contracted: bool = False
    ) -> None:
        center = torch.as_tensor(center, dtype=torch.float64).detach().cpu().clone()
        radius = float(radius.detach() if isinstance(radius, Tensor) else radius)
        if center.shape != (3,) or not center.isfinite().all():
            raise InputError(f"center must be three finite numbers, got {center.tolist()}")
        if not 0 < radius < math.inf:
            raise InputError(f"radius must be positive and finite, got {radius}")
        object.__setattr__(self, "center", center)
        object.__setattr__(self, "radius", radius)
        object.__setattr__(self, "contracted", bool(contracted))

    def normalize(self, points: Tensor) -> Tensor:
        """Dataset `points` [..., 3] in the normalised frame, as float64. Its axes are the same."""
        return (points.double() - self.center.to(points.device)) / self.radius

    def denormalize(self, points: Tensor) -> Tensor:
        """Normalised `points` [..., 3] in the dataset's frame, as float64."""
        return points.double() * self.radius + self.center.to(points.device)

    def normalize_poses(self, world_from_camera: Tensor) -> Tensor:
        """Poses [..., 4, 4] in the dataset's frame as SE3 [..., 3, 4] in the normalised one."""
        centers = self.normalize(world_from_camera[..., :3, 3])
        return torch.cat([world_from_camera[..., :3, :3], centers[..., None]], dim=-1)

    def denormalize_poses(self, poses: Tensor) -> Tensor:
        """The inverse of `normalize_poses`."""
        centers = self.denormalize(poses[..., 3])
        return SE3.matrix(torch.cat([poses[..., :3], centers[..., None]], dim=-1))


def camera_rows(cameras: Cameras, bounds: Bounds) -> Tensor:
    """The cameras in the normalised frame, as [N, 25] float32 rows of the kernels' struct."""
    if cameras.orthographic.any():
        raise InputError(
            "A field needs perspective or fisheye cameras. Orthographic ones are for meshes."
        )
    poses = bounds.normalize_poses(cameras.world_from_camera).flatten(1)
    lenses = cameras.intrinsics, cameras.distortion, cameras.fisheye[:, None]
    return torch.cat([poses, *lenses, cameras.sizes], dim=1).detach().float()


def training_rows(cameras: Cameras, bounds: Bounds) -> Tensor:
    """`camera_rows` with positions rounded to steps that are far finer than any pixel.

    Training amplifies the last bit of a position, and that bit depends on the dataset's units and
    origin. Once rounded, a scene trains alike in all of them.
    """
    rows = camera_rows(cameras, bounds)
    rows[:, 3:12:4] = (rows[:, 3:12:4] / _POSITION_STEP).round() * _POSITION_STEP
    return rows


def normalized_cameras(cameras: Cameras, bounds: Bounds) -> Cameras:
    """The cameras of `training_rows`, without gradients."""
    poses = training_rows(cameras, bounds)[:, :12].unflatten(1, (3, 4)).double()
    lenses = cameras.intrinsics.detach(), cameras.sizes, cameras.distortion.detach()
    return Cameras(SE3.matrix(poses), *lenses, fisheye=cameras.fisheye)


def find_strays(centers: Tensor) -> Tensor:
    """[N] bool: those of the positions [N, 3] that lie far outside the crowd of the others."""
    distances = (centers - centers.median(dim=0).values).norm(dim=1)
    spread = distances.quantile(0.75)
    return (distances > 5 * spread) & (spread > 0)


def find_focus(cameras: Cameras, points: Tensor | None = None) -> tuple[Tensor, float]:
    """The point [3] that the cameras look at, and their typical distance from it.

    Views that never meet, because they are parallel or face outwards, get the middle of the scene's
    `points` [P, 3], or without any a guess from their spread.
    """
    poses = cameras.world_from_camera.detach()
    middle = poses[:, :3, 3].median(dim=0).values
    centers, axes = poses[:, :3, 3] - middle, poses[:, :3, 2]
    distances = centers.norm(dim=1)
    spread = float(distances.quantile(0.75)) or float(distances.max())
    if spread <= 1e-12 * float(middle.norm()):
        message = "All photos were taken from one point, so there is no parallax to give depth."
        warnings.warn(message, NgpWarning, stacklevel=2)
        return middle + axes.mean(dim=0), 1.0

    # Least squares on the distances to the viewing axes. A weak pull to a guess ahead of the
    # cameras settles the depth when the axes are parallel. A stray camera has no say.
    usual = ~find_strays(centers)
    centers, axes = centers[usual], axes[usual]
    guess = centers.mean(dim=0) + 4 * spread * axes.mean(dim=0)
    if points is not None and len(points) < _FEWEST_POINTS:
        points = None
    if points is not None:
        guess = points.median(dim=0).values - middle
    identity, pull = torch.eye(3).to(axes), 1e-3
    across = identity - axes[:, :, None] * axes[:, None]
    if points is not None:  # They may be mostly skyline, so they count only if no views meet.
        meeting = float(torch.linalg.eigvalsh(across.mean(dim=0))[0])
        pull = 1e-2 / (1 + (meeting / 2e-2) ** 4)
    target = (across @ centers[..., None]).mean(dim=0)[:, 0] + pull * guess
    focus = torch.linalg.solve(across.mean(dim=0) + pull * identity, target)
    if (((focus - centers) * axes).sum(dim=1) > 0).double().mean() < 0.5:
        if points is None:
            return middle + guess, 4 * spread
        return middle + guess, float((points - middle).norm(dim=1).median())
    return middle + focus, float((focus - centers).norm(dim=1).median())
