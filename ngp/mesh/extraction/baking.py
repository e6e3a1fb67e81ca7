"""A mesh's atlas, and its first texture: each texel gets the mean of the pixels that show it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize, pad

from ngp.geometry.cameras import Cameras
from ngp.mesh.mesh import Mesh, uv_faces_of
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.renderer.rasterizer import rasterize

_LEAST_WEIGHT = 0.05  # in pixels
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
    mesh: Mesh, size: int, targets: Iterable[Target], color_at: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, int]:
    """The texture [size, size, 3], and how many texels of its charts no target shows.

    A texel that has only slipped between pixels takes after its neighbours, or else its face's
    corners. The rest get their colours from `color_at`, which takes points and normals [P, 3].
    Outside the charts, the texture repeats their nearest texel.
    """
    assert mesh.uvs is not None
    sums = mesh.vertices.new_zeros(size * size, 4)
    for target in targets:
        layers, usable = target.on(sums.device)
        fragments = rasterize(mesh, target.camera)
        uvs = fragments.interpolate(mesh.uvs, uv_faces_of(mesh))
        u, v = (uvs * size).long().clamp(0, size - 1).T
        shown = layers.view(-1, 4)[fragments.pixels] * usable.view(-1, 1)[fragments.pixels]
        sums.index_add_(0, (size - 1 - v) * size + u, shown)
    _fill_from_neighbours(sums.view(size, size, 4))

    at_vertices, normals, n_unseen = sums.new_zeros(len(mesh.vertices), 4), mesh.vertex_normals(), 0
    for texels, layout in _layouts(mesh, size):
        for corners, shares in zip(mesh.faces[layout.faces].T, layout.barycentrics.T, strict=True):
            at_vertices.index_add_(0, corners, sums[texels] * shares[:, None])
    for texels, layout in _layouts(mesh, size):
        own, from_corners = sums[texels], layout.interpolate(at_vertices, mesh.faces)
        own = torch.where(own[:, 3:] > _LEAST_WEIGHT, own, from_corners)
        if (unseen := own[:, 3] <= _LEAST_WEIGHT).any():
            points = layout.interpolate(mesh.vertices, mesh.faces)[unseen]
            outwards = normalize(layout.interpolate(normals, mesh.faces)[unseen])
            own[unseen] = pad(color_at(points, outwards), (0, 1), value=1).to(own)
            n_unseen += len(points)
        sums[texels] = own

    nearest = _nearest_texels(sums[:, 3].view(size, size) > _LEAST_WEIGHT)
    return sums[:, :3].div_(sums[:, 3:].clamp_min(_LEAST_WEIGHT))[nearest], n_unseen


def _fill_from_neighbours(sums: Tensor) -> None:
    (around,) = avg_pool2d(sums.permute(2, 0, 1)[None], 3, 1, 1, divisor_override=1)
    torch.where(sums[..., 3:] > _LEAST_WEIGHT, sums, around.permute(1, 2, 0), out=sums)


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
