"""A first texture for an unwrapped mesh: each texel gets the mean of the pixels that show it."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.geometry.cameras import Cameras
from ngp.mesh.fragments import Fragments
from ngp.mesh.mesh import Mesh, uv_faces_of
from ngp.mesh.rasterizer import rasterize
from ngp.mesh.target import Target

# A texel this near to one that pixels fell in has only slipped between them.
_GAP = 2


def bake(
    mesh: Mesh, size: int, targets: Iterable[Target], color_at: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, int]:
    """The texture [size, size, 3], and how many texels of its charts no target shows.

    Those get their colours from `color_at`, which takes points and normals [P, 3]. Outside the
    charts, the texture repeats their nearest texel.
    """
    assert mesh.uvs is not None
    sums = mesh.vertices.new_zeros(size * size, 4)
    for target in targets:
        layers, usable = target.on(sums.device)
        fragments = rasterize(mesh, target.camera)
        u, v = (
            (fragments.interpolate(mesh.uvs, uv_faces_of(mesh)) * size).long().clamp(0, size - 1).T
        )
        shown = layers.view(-1, 4)[fragments.pixels] * usable.view(-1, 1)[fragments.pixels]
        sums.index_add_(0, (size - 1 - v) * size + u, shown)
    sums = sums.view(size, size, 4)

    layout = _layout(mesh, size)
    known = sums[..., 3] > 0.25
    image = sums[..., :3] / sums[..., 3:].clamp_min(0.25)
    gaps, _ = _nearest_texels(known)
    unseen = (gaps > _GAP).view(-1)[layout.pixels]
    if unseen.any():
        points = layout.interpolate(mesh.vertices, mesh.faces)[unseen]
        normals = normalize(layout.interpolate(mesh.vertex_normals(), mesh.faces)[unseen])
        image.view(-1, 3)[layout.pixels[unseen]] = color_at(points, normals).to(image)
        known.view(-1)[layout.pixels[unseen]] = True
    return image.flatten(0, 1)[_nearest_texels(known)[1]], int(unseen.sum())


def _nearest_texels(known: Tensor) -> tuple[Tensor, Tensor]:
    """For each texel [S, S], how far the nearest `known` one is, and its number."""
    from scipy.ndimage import distance_transform_edt

    if not known.any():
        return torch.full_like(known, torch.inf, dtype=torch.float32), known.long()
    found = distance_transform_edt(~known.cpu().numpy(), return_indices=True)
    gaps, (rows, columns) = (torch.from_numpy(x).to(known.device) for x in found)
    return gaps, rows * len(known) + columns


def _layout(mesh: Mesh, size: int) -> Fragments:
    """The faces as they lie in the texture, with a pixel for each texel."""
    assert mesh.uvs is not None
    u, v = mesh.uvs.T
    flat = Mesh(torch.stack([u, 1 - v, torch.ones_like(u)], dim=1), uv_faces_of(mesh))
    return rasterize(flat, Cameras(torch.eye(4), [size, size, 0, 0], [size, size]))
