"""The colour of each fragment, summed into its pixel."""

import torch
from torch import Tensor

from ngp.native.mesh_inputs import Shading
from ngp.reference.texture import sample
from ngp.reference.vertex_normals import direction


def shade(given: Shading) -> Tensor:
    """Each pixel's weighted sum of (red, green, blue, 1)."""

    def interpolate(values: Tensor, corners: Tensor | None) -> Tensor:
        assert corners is not None
        return (values[corners[given.faces]] * given.barycentrics[..., None]).sum(1)

    rows = given.face_finishes[given.faces]
    finishes = given.finishes[rows]
    color, highlight = finishes[:, :3], torch.zeros_like(finishes[:, :3])
    if given.positions is not None and given.normals is not None:
        lit = (interpolate(x, given.lit_corners) for x in (given.positions, given.normals))
        color, highlight = phong(finishes, *lit)
    if given.colors is not None:
        color = color * interpolate(given.colors, given.color_corners)
    if given.uvs is not None:
        color = color * _texels(given, rows, interpolate(given.uvs, given.uv_corners))
    # The barycentrics' term keeps a graph to the geometry where no colour depends on it.
    rgba = torch.cat([color + highlight, 1 + 0 * given.barycentrics[:, :1]], dim=1)
    if given.weights is not None:
        rgba = rgba * given.weights[:, None]
    return rgba.new_zeros(len(given.offsets) - 1, 4).index_add(0, given.pixels, rgba)


def phong(finishes: Tensor, positions: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """The light that an albedo multiplies, and the highlight. The camera is at the origin."""
    ambient, diffuse, specular, shininess, place, w = finishes.split([3, 3, 3, 1, 3, 1], dim=-1)
    normal, light = direction(normals), direction(place - w.detach() * positions)
    incidence = (normal * light).sum(-1, keepdim=True)
    alignment = ((light - 2 * incidence * normal) * direction(positions)).sum(-1, keepdim=True)
    shines = (incidence > 0) & (alignment > 1e-20)
    highlight = torch.where(shines, alignment, 1) ** shininess * shines
    return ambient + diffuse * incidence.relu(), specular * highlight


def _texels(given: Shading, rows: Tensor, uvs: Tensor) -> Tensor:
    assert given.texels is not None and given.maps is not None and given.finish_maps is not None
    first = given.finish_maps[rows]
    if given.levels is None:
        return sample(given.texels, given.maps[first], uvs)
    larger, smaller = (
        sample(given.texels, given.maps[first + level.int()], uvs)
        for level in (given.levels.floor(), given.levels.ceil())
    )
    return larger + (smaller - larger) * given.levels.frac()[:, None]
