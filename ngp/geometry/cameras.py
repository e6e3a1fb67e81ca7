"""A batch of cameras: from pixels to rays, and from points to pixels.

Camera axes are OpenCV's: x right, y down, z forward. Pixel coordinates are (column, row) from the
picture's top left corner, so the first pixel's centre is (0.5, 0.5).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError
from ngp.geometry.arrays import TensorLike, as_float64
from ngp.maths.lens import distort_unfolded, from_image_plane, to_image_plane, undistort

# Passes rotations that went through float32 or were printed with four decimals.
_RIGID_TOLERANCE = 1e-3


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Cameras:
    """N cameras in the dataset's own frame and units.

    Each argument is a tensor, an array or nested lists. One given without its leading N is shared
    by all cameras. Gradients reach poses, intrinsics and distortion.

    Attributes:
        world_from_camera: [N, 4, 4] float64 rigid transforms.
        intrinsics: [N, 4] float64 (fx, fy, cx, cy) in pixels.
        sizes: [N, 2] int64 (width, height).
        distortion: [N, 6] float64 (k1, k2, k3, k4, p1, p2), as in docs/conventions.md.
        fisheye: [N] bool, whether the lens is OpenCV's equidistant fisheye and not a perspective.
        orthographic: [N] bool, whether the rays are parallel. fx and fy are then pixels per unit.
            Only meshes can be rendered through such a camera.

    Internal: `bend_lines`.
    """

    world_from_camera: Tensor
    intrinsics: Tensor
    sizes: Tensor
    distortion: Tensor
    fisheye: Tensor
    orthographic: Tensor

    def __init__(
        self,
        world_from_camera: TensorLike,
        intrinsics: TensorLike,
        sizes: TensorLike,
        distortion: TensorLike | None = None,
        *,
        fisheye: TensorLike = False,
        orthographic: TensorLike = False,
    ) -> None:
        poses = _rows("world_from_camera", world_from_camera, (4, 4))
        n, device = len(poses), poses.device
        intrinsics = _rows("intrinsics", intrinsics, (4,), n).to(device)
        sizes = _rows("sizes", sizes, (2,), n).to(device)
        distortion = _rows("distortion", [0] * 6 if distortion is None else distortion, (6,), n)
        _check_rigid(poses.detach())
        _require(intrinsics[:, :2] > 0, "intrinsics", "must have positive fx and fy")
        _require((sizes >= 1) & (sizes == sizes.round()), "sizes", "must be positive integers")
        object.__setattr__(self, "world_from_camera", poses)
        object.__setattr__(self, "intrinsics", intrinsics)
        object.__setattr__(self, "sizes", sizes.long())
        object.__setattr__(self, "distortion", distortion.to(device))
        for name, flag in (("fisheye", fisheye), ("orthographic", orthographic)):
            object.__setattr__(self, name, _rows(name, flag, (), n).to(device) != 0)
        _require(
            ~(self.fisheye & self.orthographic), "the lens", "is both fisheye and orthographic"
        )

    @classmethod
    def look_at(
        cls,
        eyes: TensorLike,
        target: TensorLike,
        up: TensorLike,
        *,
        width: int,
        height: int,
        fov_y_degrees: float,
    ) -> "Cameras":
        """Pinhole cameras at `eyes` [N, 3] or [3] that face `target`, with `up` at the top.

        `target` and `up` are [3] or [N, 3]. A camera that looks along `up` still gets a valid
        rotation, with an arbitrary roll.
        """
        if not 0 < fov_y_degrees < 180:
            raise InputError(f"fov_y_degrees must lie between 0 and 180, got {fov_y_degrees}")
        eyes = _rows("eyes", eyes, (3,))
        forward = _rows("target", target, (3,), len(eyes)).to(eyes.device) - eyes
        up = _rows("up", up, (3,), len(eyes)).to(eyes.device)
        last_row = eyes.new_tensor([0, 0, 0, 1]).expand(len(eyes), 1, 4)
        poses = torch.cat(
            [torch.cat([facing(forward, up), eyes[..., None]], dim=2), last_row], dim=1
        )
        focal = height / 2 / math.tan(math.radians(fov_y_degrees) / 2)
        return cls(poses, [focal, focal, width / 2, height / 2], [width, height])

    @classmethod
    def concatenate(cls, batches: Iterable["Cameras"]) -> "Cameras":
        """The cameras of all `batches`, in order."""
        batches = list(batches)
        if not batches:
            return cls(torch.empty(0, 4, 4), torch.empty(0, 4), torch.empty(0, 2))
        parts = [batch._tensors() for batch in batches]
        return cls(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})

    def __len__(self) -> int:
        return len(self.world_from_camera)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any] | Tensor) -> "Cameras":
        """The chosen cameras. An integer gives a batch of one."""
        if type(index) is int:  # Loops take this often, and checking it again costs ten times more.
            row, one = range(len(self))[index], object.__new__(Cameras)
            vars(one).update({name: x[row : row + 1] for name, x in self._tensors().items()})
            return one
        rows: Any = list(index) if isinstance(index, Sequence) else index
        if isinstance(index, slice) and index.step is not None:
            rows = list(range(len(self))[index])  # Tensors have no negative strides.
        return Cameras(**{name: tensor[rows] for name, tensor in self._tensors().items()})

    def __iter__(self) -> Iterator["Cameras"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        sizes = sorted({f"{width}x{height}" for width, height in self.sizes.tolist()})
        return f"Cameras(n={len(self)}, sizes=[{', '.join(sizes)}])"

    @property
    def centers(self) -> Tensor:
        """The cameras' positions in the world, [N, 3]."""
        return self.world_from_camera[:, :3, 3]

    @property
    def bend_lines(self) -> bool:
        """Whether any lens may image a straight line as a curve."""
        return self._lens_matters() or bool(self.fisheye.any())

    def resized(self, width: int, height: int) -> "Cameras":
        """The same views, each stretched over `width` by `height` pixels."""
        size = _rows("sizes", [width, height], (2,), len(self)).to(self.intrinsics)
        _require(size >= 1, "sizes", "must be positive integers")
        intrinsics = self.intrinsics * (size / self.sizes).repeat(1, 2)
        return replace(self, intrinsics=intrinsics, sizes=size)

    def rays(self, pixels: TensorLike | None = None) -> tuple[Tensor, Tensor]:
        """The world rays that the lenses image at `pixels`.

        Args:
            pixels: [P, 2] for the same places in every camera, or [N, ..., 2]. By default the
                centres of all pixels, [N, H, W, 2], for which the cameras must share one size.

        Returns:
            Origins and unit directions, both [N, ..., 3] float64.
        """
        pixels = self._pixel_centers() if pixels is None else as_float64("pixels", pixels)
        pixels = self._per_camera("pixels", pixels, 2)
        shape = (*pixels.shape[:-1], 3)
        xy = (pixels.flatten(1, -2) - self.intrinsics[:, None, 2:]) / self.intrinsics[:, None, :2]
        if self._lens_matters():
            xy = undistort(xy, self.distortion[:, None])
        axes, origins = self.world_from_camera[:, :3, :3].mT, self.centers[:, None]
        if self.orthographic.any():
            parallel = self.orthographic[:, None, None]
            origins, xy = origins + (xy * parallel) @ axes[:, :2], xy * ~parallel
        directions = normalize(from_image_plane(xy, self.fisheye[:, None, None]) @ axes, dim=-1)
        return origins.expand_as(directions).reshape(shape), directions.reshape(shape)

    def project(self, points: TensorLike) -> tuple[Tensor, Tensor]:
        """Where the lenses image world `points`, [P, 3] for all cameras or [N, ..., 3].

        Returns:
            Pixels [N, ..., 2] and depths along the viewing axis [N, ...], both float64. A point
            outside the field of view lands outside the picture. Where the depth is not positive
            the pixel of a perspective camera is finite but means nothing.
        """
        points = self._per_camera("points", as_float64("points", points), 3)
        shape = points.shape[:-1]
        local = (points.flatten(1, -2) - self.centers[:, None]) @ self.world_from_camera[:, :3, :3]
        xy = to_image_plane(local, self.fisheye[:, None, None])
        if self.orthographic.any():
            xy = torch.where(self.orthographic[:, None, None], local[..., :2], xy)
        if self._lens_matters():
            xy = distort_unfolded(xy, self.distortion[:, None])
        pixels = xy * self.intrinsics[:, None, :2] + self.intrinsics[:, None, 2:]
        return pixels.reshape(*shape, 2), local[..., 2].reshape(shape)

    def _tensors(self) -> dict[str, Tensor]:
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def _lens_matters(self) -> bool:
        return self.distortion.requires_grad or bool(self.distortion.any())

    def _pixel_centers(self) -> Tensor:
        if (self.sizes != self.sizes[:1]).any():
            raise InputError(f"{self} differ in size: take their rays one camera at a time")
        size = self.sizes[0].tolist() if len(self) else (0, 0)
        axes = [torch.arange(n, dtype=torch.float64, device=self.sizes.device) + 0.5 for n in size]
        return torch.stack(torch.meshgrid(axes, indexing="xy"), dim=-1)[None]

    def _per_camera(self, name: str, values: Tensor, width: int) -> Tensor:
        """`values` [P, width] or [1 or N, ..., width] as [N, ..., width]."""
        batch = values[None] if values.ndim == 2 else values
        if batch.ndim < 3 or batch.shape[-1] != width or len(batch) not in (1, len(self)):
            raise InputError(
                f"{name} must have shape [P, {width}] or [{len(self)}, ..., {width}], "
                f"got {list(values.shape)}"
            )
        return batch.to(self.intrinsics.device).expand(len(self), *batch.shape[1:])


def facing(forward: Tensor, up: Tensor) -> Tensor:
    """World-from-camera rotations [N, 3, 3] that look along `forward` [N, 3], with `up` on top."""
    _require(forward.norm(dim=-1) > 0, "target", "must differ from the eye")
    _require(up.norm(dim=-1) > 0, "up", "must not be zero")
    forward, up = normalize(forward, dim=-1, eps=0), normalize(up, dim=-1, eps=0)
    along_up = torch.linalg.cross(forward, up).norm(dim=-1, keepdim=True) < 1e-9
    spare_up = torch.eye(3).to(forward)[forward.abs().argmin(dim=-1)]
    right = normalize(torch.linalg.cross(forward, torch.where(along_up, spare_up, up)), dim=-1)
    return torch.stack([right, torch.linalg.cross(forward, right), forward], dim=-1)


def _rows(name: str, values: TensorLike, shape: tuple[int, ...], n: int | None = None) -> Tensor:
    """`values` as finite float64 [n, *shape]. A single row is repeated."""
    given = as_float64(name, values)
    rows = given[None] if given.shape == shape else given
    if rows.shape[1:] != shape or (n is not None and len(rows) not in (1, n)):
        expected = ", ".join(map(str, ("N" if n is None else n, *shape)))
        raise InputError(f"{name} must have shape [{expected}], got {list(given.shape)}")
    _require(rows.isfinite(), name, "must be finite")
    return (rows if n is None else rows.expand(n, *shape)).contiguous()


def _check_rigid(poses: Tensor) -> None:
    name, rotations, identity = "world_from_camera", poses[:, :3, :3], torch.eye(4).to(poses)
    last_row_error = (poses[:, 3] - identity[3]).abs()
    _require(last_row_error < _RIGID_TOLERANCE, name, "must end in 0 0 0 1: is it transposed?")
    gram_error = (rotations.mT @ rotations - identity[:3, :3]).abs()
    _require(gram_error < _RIGID_TOLERANCE, name, "must be a rotation, with no scale or shear")
    _require(torch.linalg.det(rotations) > 0, name, "must be a rotation, not a reflection")


def _require(holds: Tensor, name: str, rule: str) -> None:
    """Raise for the first camera whose row of `holds` [N, ...] is not all true."""
    if not holds.all():
        raise InputError(f"{name} of camera {int((~holds).nonzero()[0, 0])} {rule}")
