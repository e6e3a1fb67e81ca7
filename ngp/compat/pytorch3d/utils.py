"""pytorch3d.utils: simple shapes, and cameras to and from OpenCV's conventions."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.common import Device
from ngp.compat.pytorch3d.renderer import PerspectiveCameras
from ngp.compat.pytorch3d.structures import Meshes
from ngp.mesh import icosphere
from ngp.ops.checks import check_integer

__all__ = [
    "cameras_from_opencv_projection",
    "ico_sphere",
    "opencv_from_cameras_projection",
    "torus",
]

_MOST_SEGMENTS = 1 << 15


def ico_sphere(level: int = 0, device: Device | None = None) -> Meshes:
    sphere = icosphere(level).to(device or "cpu")
    return Meshes([sphere.vertices], [sphere.faces])


def torus(r: float, R: float, sides: int, rings: int, device: Device | None = None) -> Meshes:
    """A tube of radius `r` and so many `sides`, around a circle of radius `R` about the z axis."""
    around, across = (
        torch.arange(check_integer(name, n, 1, _MOST_SEGMENTS), dtype=torch.float64)
        * 2
        * torch.pi
        / n
        for name, n in (("rings", rings), ("sides", sides))
    )
    radii, heights = R + r * across.cos(), (r * across.sin()).expand(rings, sides)
    verts = torch.stack([around.cos().outer(radii), around.sin().outer(radii), heights], dim=2)
    grid = torch.arange(rings * sides).view(rings, sides)
    a, b, c, d = (grid.roll(shifts, (0, 1)) for shifts in ((1, 1), (0, 1), (0, 0), (1, 0)))
    faces = torch.stack([a, b, c, c, d, a], dim=2)
    return Meshes([verts.view(-1, 3).float()], [faces.view(-1, 3)]).to(device or "cpu")


def cameras_from_opencv_projection(
    R: Tensor, tvec: Tensor, camera_matrix: Tensor, image_size: Tensor
) -> PerspectiveCameras:
    """`image_size` is [N, 2] heights and widths. The cameras are in NDC."""
    flip, halves = R.new_tensor([-1, -1, 1]), image_size.to(R).flip(1) / 2
    unit = halves.amin(1, keepdim=True)
    focal = camera_matrix.diagonal(dim1=1, dim2=2)[:, :2] / unit
    center = (halves - camera_matrix[:, :2, 2]) / unit
    pose = R.mT * flip, tvec * flip
    return PerspectiveCameras(focal, center, *pose, device=R.device, image_size=image_size)


def opencv_from_cameras_projection(
    cameras: PerspectiveCameras, image_size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """R, tvec and the camera matrix."""
    view = cameras.get_world_to_view_transform().get_matrix()[..., :3]
    view, halves = view * view.new_tensor([-1, -1, 1]), image_size.to(view).flip(1) / 2
    lens = cameras.get_projection_transform().compose(cameras.get_ndc_camera_transform())
    scaled = lens.get_matrix()[:, :3, :2] * halves.amin(1)[:, None, None]
    columns = torch.cat([scaled[:, :2], halves[:, None] - scaled[:, 2:]], dim=1)
    matrix = pad(columns, (0, 1)).mT + view.new_tensor([0, 0, 1]).diag()
    return view[:, :3].mT, view[:, 3], matrix
