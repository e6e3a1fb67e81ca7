"""A mesh's atlas, and its texture: each texel blends the pictures that show it."""

from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize

from ngp.geometry.cameras import Cameras
from ngp.geometry.inverse_depth import on_outlines
from ngp.maths.filters import blurred, dilated
from ngp.mesh.mesh import Mesh, uv_faces_of
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.renderer.rasterizer import rasterize
from ngp.ops.stereo.pinhole import pinhole_rows
from ngp.ops.stereo.view_blend import view_blend

SHARPEST = 16.0

_BASE_PIXELS = 4  # Wider bases leave more to the best views, and so show more of their gloss.
_MARGIN, _LEAST_TRUST = 2, 0.01  # pixels from an outline, and what is left of the trust there
_LEAST_WEIGHT = 1e-6
_TEXELS_AT_ONCE = 1 << 19

# xatlas's time grows faster than the faces, so it gets the mesh in compact parts of this many.
_PART_FACES = 1000
_OVERSHOOT = 1.25  # by which its atlas is wider than it was asked to be
_PADDING = 1  # texels, besides those that bilinear filtering reads


class Target(NamedTuple):
    """A picture that a mesh is fitted to: one camera, and what it should see.

    Attributes:
        layers: [H, W, 4] uint8, premultiplied RGBA.
        usable: [H, W] bool, false where nothing is known.
    """

    camera: Cameras
    layers: Tensor
    usable: Tensor

    @classmethod
    def of(cls, camera: Cameras, layers: Tensor, usable: Tensor) -> "Target":
        """From `layers` in 0..1."""
        return cls(camera, layers.clamp(0, 1).mul_(255).round_().byte(), usable)

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The layers in 0..1, and the usable pixels."""
        return self.layers.to(device).float() / 255, self.usable.to(device)


def why_no_atlas() -> str:
    """Empty if `unwrapped` can run."""
    if find_spec("xatlas"):
        return ""
    return (
        "Exporting a mesh needs the package xatlas, which has wheels only up to Python 3.13, and "
        "none for Linux on Arm. With a C++ compiler, `pip install xatlas` builds it."
    )


def unwrapped(mesh: Mesh, texture_size: int) -> Mesh:
    """The bare `mesh` with UVs, whose charts lie apart in a texture of `texture_size` a side."""
    import xatlas

    atlas, centers = xatlas.Atlas(), mesh.vertices[mesh.faces].mean(1)
    parts = list(_compact_parts(centers, torch.arange(len(centers))))
    for rows in parts:
        used, faces = mesh.faces[rows].unique(return_inverse=True)
        atlas.add_mesh(mesh.vertices[used].numpy(), faces.numpy().astype(np.uint32))
    packing = xatlas.PackOptions()
    packing.resolution, packing.padding = max(1, round(texture_size / _OVERSHOOT)), _PADDING
    atlas.generate(pack_options=packing)

    uvs, uv_faces, n_uvs = [], torch.empty_like(mesh.faces), 0
    for number, rows in enumerate(parts):
        _, corners, found = atlas[number]
        uv_faces[rows] = torch.from_numpy(corners.astype(np.int64)) + n_uvs
        uvs.append(torch.from_numpy(found))
        n_uvs += len(found)
    return mesh.replace(uvs=torch.cat(uvs), uv_faces=uv_faces)


def _compact_parts(centers: Tensor, rows: Tensor) -> Iterator[Tensor]:
    if len(rows) <= _PART_FACES:
        yield rows
        return
    own = centers[rows]
    for half in rows[own[:, own.std(0).argmax()].argsort(stable=True)].chunk(2):
        yield from _compact_parts(centers, half)


def bake(
    mesh: Mesh,
    size: int,
    targets: Iterable[Target],
    pixel: float,
    color_at: Callable[[Tensor, Tensor], Tensor],
    sharpness: float = SHARPEST,
) -> tuple[Tensor, int]:
    """The texture [size, size, 3], and how many texels of its charts no target shows.

    Outside the charts, the texture repeats their nearest texel.

    Args:
        pixel: How long one of the targets' usually is on the mesh.
        color_at: Gives the colours of unseen texels, from their points and normals [P, 3].
        sharpness: From 2, for the mean of all views, up to `SHARPEST`, for the best ones' detail.
    """
    assert mesh.uvs is not None
    surface, parts = torch.cat([mesh.vertices, mesh.vertex_normals()], dim=1), []
    for texels, layout in _layouts(mesh, size):
        parts.append((texels, *layout.interpolate(surface, mesh.faces).split(3, dim=1)))
    texels, points, normals = (torch.cat(part) for part in zip(*parts, strict=True))
    del parts
    normals, sums = normalize(normals), points.new_zeros(len(points), 8)
    for target in targets:
        fragments, camera = rasterize(mesh, target.camera), target.camera
        depths = fragments.nearest(fragments.depths, torch.inf)[0]
        view = pinhole_rows(camera.world_from_camera, camera.intrinsics)[0].to(points)
        view_blend(sums, points, normals, view, depths, _bands(target, depths), pixel, sharpness)

    detail, base = (x[:, :3] / x[:, 3:].clamp_min(1e-37) for x in sums.split(4, dim=1))
    colors, unseen = (base + detail).clamp_(0, 1), sums[:, 7] < _LEAST_WEIGHT
    if unseen.any():
        colors[unseen] = color_at(points[unseen], normals[unseen]).to(colors)
    rows = texels.new_full((size * size,), -1)
    rows[texels] = torch.arange(len(texels)).to(rows)
    if not len(texels):  # Every chart lies between the texels' centres.
        return points.new_full((size, size, 3), 0.5), 0
    return colors[rows[_nearest_texels(rows.view(size, size) >= 0)]], int(unseen.sum())


def _bands(target: Target, depths: Tensor) -> Tensor:
    """[H, W, 8] for `view_blend`. Trust fades towards outlines, masks and the picture's border."""
    layers, usable = target.on(depths.device)
    layers = layers.permute(2, 0, 1) * usable
    is_clear = (layers[3] > 0.5) & ~on_outlines(1 / depths, float(target.camera.intrinsics[0, 0]))
    is_clear[[0, -1]] = is_clear[:, [0, -1]] = False
    # Beside an outline a pixel may show the other side, but a thin part has no better ones.
    trust = blurred((~dilated(~is_clear, _MARGIN)).float(), (1, 2)).lerp_(
        blurred(is_clear.float(), [1]), 0.3
    )
    layers *= trust.square_().clamp_min_(_LEAST_TRUST)
    small = blurred(avg_pool2d(layers, _BASE_PIXELS, ceil_mode=True), [1])
    small = small[:3] / small[3].clamp_min(1e-12)
    base = interpolate(small[None], depths.shape, mode="bilinear")[0] * layers[3]
    return torch.stack([*(layers[:3] - base), layers[3], *base, layers[3]], dim=2)


def _nearest_texels(known: Tensor) -> Tensor:
    """For each texel [S, S], the number of the nearest one that is `known`."""
    from scipy.ndimage import distance_transform_edt

    found = distance_transform_edt(
        ~known.cpu().numpy(), return_distances=False, return_indices=True
    )
    rows, columns = torch.from_numpy(found).clamp_min(0).to(known.device)
    return rows * len(known) + columns


def _layouts(mesh: Mesh, size: int) -> Iterator[tuple[Tensor, Fragments]]:
    """The faces as they lie in the texture, band by band: texels' numbers, and their fragments."""
    assert mesh.uvs is not None
    u, v = mesh.uvs.T
    flat = Mesh(torch.stack([u, 1 - v, torch.ones_like(u)], dim=1), uv_faces_of(mesh))
    n_rows = max(1, _TEXELS_AT_ONCE // size)
    for top in range(0, size, n_rows):
        band = Cameras(torch.eye(4), [size, size, 0, -top], [size, min(n_rows, size - top)])
        fragments = rasterize(flat, band)
        yield fragments.pixels + top * size, fragments
