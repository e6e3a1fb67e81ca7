"""Smooths the outlines in a hard picture, which also gives their positions a gradient.

An outline is an edge with more faces on one side of it, in the picture, than on the other. Where it
passes between the centres of two neighbouring pixels, the pixel whose square it enters takes that
part of the other's colour. A steep edge is followed row by row and a shallow one column by column,
so the parts add up to the area that it encloses, however small the faces are.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ngp.maths.packing import nearest_layers, runs
from ngp.mesh.renderer.clipping import cut_point
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.renderer.projection import Projection
from ngp.mesh.topology import Topology, take


class _Crossings(NamedTuple):
    inner: Tensor  # the pixel on the side of the faces
    outer: Tensor
    reach: Tensor  # from the centre of `inner`, 0, to that of `outer`, 1
    pairs: Tensor  # a number for each (inner, outer)


def antialias(image: Tensor, fragments: Fragments, cull_backfaces: bool) -> Tensor:
    """`image` [N, H, W, C] must be linear in coverage, so not straight RGBA."""
    assert fragments._projection is not None
    inner, outer, reach, _ = _outermost(
        _crossings(fragments, *_outlines(fragments._projection, cull_backfaces))
    )
    past_half = reach > 0.5
    takers, givers = torch.where(past_half, outer, inner), torch.where(past_half, inner, outer)
    parts = torch.where(past_half, reach - 0.5, 0.5 - reach)
    # A pixel with outlines all round cannot give away more than it has.
    touched, places = takers.unique(return_inverse=True)
    parts = parts / parts.new_zeros(len(touched)).index_add(0, places, parts).clamp_min(1)[places]
    pixels = image.flatten(0, 2)
    given, taken = take(pixels, torch.stack([givers, takers]))
    return pixels.index_add(0, takers, parts[:, None] * (given - taken)).view(image.shape)


def _outlines(projection: Projection, cull_backfaces: bool) -> tuple[Tensor, Tensor]:
    """Their ends [E, 2, 3] on the screen, with the faces on the right, and their images."""
    batch, homogeneous = projection.batch, projection.homogeneous()
    a, b, c = take(homogeneous, batch.corners).unbind(1)
    turns = (a * torch.linalg.cross(b - a, c - a)).sum(1).sign().int()
    turns = turns.clamp_max(0) if cull_backfaces else turns
    found = []
    for image, mesh in enumerate(batch.meshes):
        topology = Topology.of(mesh.faces, len(mesh.vertices))
        own = turns[batch.first_faces[image] : batch.first_faces[image + 1], None]
        votes = (topology.side_directions * own).flatten()
        balance = votes.new_zeros(len(topology.edges)).index_add_(
            0, topology.sides.flatten(), votes
        )
        found += [
            x + image * batch.n_slots
            for x in (topology.edges[balance > 0], topology.edges[balance < 0].flip(1))
        ]
    edges = torch.cat(found)

    near = max(projection.near, 1e-12)
    in_front = projection.points[edges, 2] >= near
    kept = in_front.any(1) if projection.near else in_front.all(1)
    edges, in_front = edges[kept], in_front[kept]
    ends = projection.points[edges]
    cut, behind = (~in_front).nonzero(as_tuple=True)
    ends = ends.index_put(
        (cut, behind), cut_point(ends[cut, 1 - behind], ends[cut, behind], near)[0]
    )
    return projection.on_screen(ends), edges[:, 0] // max(1, batch.n_slots)


def _crossings(fragments: Fragments, ends: Tensor, images: Tensor) -> _Crossings:
    """Those that show: the outline is in front of what the outer pixel sees."""
    _, height, width = fragments.shape
    span = (ends[:, 1] - ends[:, 0]).detach().abs()
    shallow = (span[:, 0] > span[:, 1]).long()
    # From here on an edge runs along y and is crossed along x: shallow ones swap their axes.
    ends = ends.gather(
        2, torch.stack([shallow, 1 - shallow, 2 + 0 * shallow], 1)[:, None].expand(-1, 2, -1)
    )
    sizes, strides = shallow.new_tensor([[width, height], [1, width]])
    limits = ends.detach()[..., 1].sort(1).values.nan_to_num(0) - 0.5
    first, last = limits.clamp_min(0).minimum(sizes[1 - shallow, None]).ceil().long().unbind(1)
    edges, places = runs(last - first)

    lines, shallow, (start, stop) = first[edges] + places, shallow[edges], ends[edges].unbind(1)
    along = (lines.to(start) + 0.5 - start[:, 1]) / (stop[:, 1] - start[:, 1])
    x = start[:, 0].lerp(stop[:, 0], along) - 0.5
    # A centre that is exactly on an edge belongs to the face after it, as in the rasterizer.
    before = x.detach().clamp(-2, max(width, height)).ceil().long() - 1
    faces_before = (stop[:, 1] > start[:, 1]) != shallow.bool()
    reach = torch.where(faces_before, x - before, before + 1 - x)

    inside = (before >= 0) & (before + 1 < sizes[shallow])
    pixels = (
        images[edges] * height * width + lines * strides[1 - shallow] + before * strides[shallow]
    ) * inside
    inner, outer = (
        pixels + strides[shallow] * (inside & side) for side in (~faces_before, faces_before)
    )
    depths = start[:, 2].detach(), stop[:, 2].detach(), along.detach()
    assert fragments._projection is not None
    if fragments._projection.perspective:
        depth = 1 / torch.lerp(1 / depths[0], 1 / depths[1], depths[2])
    else:
        depth = torch.lerp(*depths)
    shows = inside & _depth_at(fragments, inner).isfinite() & (depth < _depth_at(fragments, outer))
    return _Crossings(
        *(x[shows] for x in (inner, outer, reach, 4 * inner + 2 * shallow + faces_before))
    )


def _depth_at(fragments: Fragments, pixels: Tensor) -> Tensor:
    first, end = fragments.offsets[pixels], fragments.offsets[pixels + 1]
    depths = torch.nn.functional.pad(fragments.depths.detach(), (0, 1))
    return torch.where(end > first, depths[first], torch.inf)


def _outermost(crossings: _Crossings) -> _Crossings:
    """Of several outlines between the same two pixels, the one that hides most of the outer."""
    order = crossings.reach.argsort(descending=True, stable=True)
    order = order[crossings.pairs[order].argsort(stable=True)]
    chosen = order[nearest_layers(crossings.pairs[order], 1)]
    return _Crossings(*(x[chosen] for x in crossings))
