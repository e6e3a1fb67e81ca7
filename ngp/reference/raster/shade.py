"""The colour of each fragment, summed into its pixel."""

from itertools import product

import torch
from torch import Tensor

from ngp.maths.shading import phong
from ngp.native.inputs import WRAPS, Shading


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


def _texels(given: Shading, rows: Tensor, uvs: Tensor) -> Tensor:
    assert given.texels is not None and given.maps is not None and given.finish_maps is not None
    first = given.finish_maps[rows]
    if given.levels is None:
        return _sample(given.texels, given.maps[first], uvs)
    larger, smaller = (
        _sample(given.texels, given.maps[first + level.int()], uvs)
        for level in (given.levels.floor(), given.levels.ceil())
    )
    return larger + (smaller - larger) * given.levels.frac()[:, None]


def _sample(texels: Tensor, maps: Tensor, uvs: Tensor) -> Tensor:
    """The colours at `uvs` [M, 2], each in the map that its row of `maps` describes."""
    first, width, height, *options = maps.long().unbind(1)
    pairs = product(_pair(uvs[:, 0], width, *options), _pair(1 - uvs[:, 1], height, *options))
    parts = [
        texels[first + y * width + x] * (across * down)[:, None] for (x, across), (y, down) in pairs
    ]
    return parts[0] + parts[1] + parts[2] + parts[3]


def _pair(
    u: Tensor, size: Tensor, wrap: Tensor, nearest: Tensor, aligned: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The two columns, or the two rows, around a coordinate, with their weights."""
    repeats, mirrors, fades = (wrap == WRAPS.index(name) for name in ("repeat", "mirror", "zero"))
    u = u.nan_to_num(-1e6).clamp(-1e6, 1e6)
    u = torch.where(repeats, u - u.floor(), u)
    u = torch.where(mirrors, (u - 2 * (u / 2 + 0.5).floor()).abs(), u)
    x = u * (size - aligned) - 0.5 * (1 - aligned)
    fraction = x - x.floor()
    fraction = torch.where(nearest != 0, (fraction + 0.5).floor(), fraction)
    pair = []
    for i, weight in ((x.floor().long(), 1 - fraction), (x.floor().long() + 1, fraction)):
        inner = i.clamp_min(0).minimum(size - 1)
        pair.append((torch.where(repeats, i % size, inner), weight * ((i == inner) | ~fades)))
    return pair
