"""From fragments to colours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from ngp.maths.shading import phong
from ngp.mesh.materials import reflectances
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.renderer.lights import AmbientLight, Light, emission
from ngp.mesh.renderer.texturing import texture_inputs
from ngp.mesh.topology import Topology, take
from ngp.native.inputs import Shading
from ngp.ops.raster import shade as ops

Model = Literal["unlit", "flat", "gouraud", "phong"]


def shade(
    batch: Batch,
    fragments: Fragments,
    weights: Tensor | None,
    eyes: Tensor,
    lights: Sequence[Light],
    model: Model,
) -> Tensor:
    """[N, H, W, 4], each pixel's weighted sum of its fragments' (red, green, blue, 1)."""
    lights = [AmbientLight()] if model == "unlit" else lights or [AmbientLight(0.0)]
    eyes = eyes.expand(len(batch), 3)
    materials, images = _materials(batch, lit=model != "unlit")
    inputs = _unlit_inputs(batch, fragments, weights, materials)

    shaped = inputs
    if not all(isinstance(light, AmbientLight) for light in lights):
        shaped = _with_geometry(inputs, batch, eyes, flat=model == "flat")

    passes = []
    for light in lights:
        finishes = emission(light, eyes, materials)[images] * materials
        lit = (inputs if isinstance(light, AmbientLight) else shaped)._replace(finishes=finishes)
        passes += _lit_at_corners(lit) if model == "gouraud" and lit.normals is not None else [lit]

    image = ops.shade(passes[0])
    for other in passes[1:]:
        image = image + ops.shade(other) * image.new_tensor([1, 1, 1, 0])
    return image.view(*fragments.shape, 4)


def apart(fragments: Fragments) -> Fragments:
    """The same fragments, each at a pixel of its own, so that `shade` gives their colours."""
    offsets = torch.arange(
        len(fragments.faces) + 1, dtype=torch.int32, device=fragments.faces.device
    )
    return replace(fragments, shape=(len(offsets) - 1, 1, 1), offsets=offsets, pixels=offsets[:-1])


def corner_colors(mesh: Mesh) -> Tensor:
    """[F, 3, 3], the unlit colour at each corner of each face."""
    batch, n = Batch(mesh), len(mesh.faces)
    faces = torch.arange(n, dtype=torch.int32, device=mesh.faces.device).repeat_interleave(3)
    corners = torch.eye(3).to(batch.like).repeat(n, 1)
    fragments = apart(
        Fragments((1, 1, 1), 1, faces, faces, faces, corners, corners[:, 0], corners[:, 0])
    )
    return shade(batch, fragments, None, batch.like.new_zeros(1, 3), [], "unlit").view(n, 3, 4)[
        ..., :3
    ]


def _materials(batch: Batch, lit: bool) -> tuple[Tensor, list[int]]:
    """Each image's materials in turn, as factors of a light's emission, and their images."""
    pairs = [(image, x) for image, mesh in enumerate(batch.meshes) for x in mesh.materials]
    tables = {
        x: reflectances(x, len(batch), lit, batch.like) for x in dict.fromkeys(x for _, x in pairs)
    }
    firsts, n_rows = {}, 0
    for material, table in tables.items():
        firsts[material], n_rows = n_rows, n_rows + len(table)
    rows = [firsts[x] + image % len(tables[x]) for image, x in pairs]
    table = torch.cat(list(tables.values()))[rows]
    return torch.nn.functional.pad(table, (0, 4), value=1), [image for image, _ in pairs]


def _unlit_inputs(
    batch: Batch, fragments: Fragments, weights: Tensor | None, finishes: Tensor
) -> Shading:
    face_finishes = batch.joined(_face_materials, [len(mesh.materials) for mesh in batch.meshes])
    colors = None
    if any(mesh.colors is not None for mesh in batch.meshes):
        colors = batch.per_vertex(
            lambda x: torch.ones_like(x.vertices) if x.colors is None else x.colors
        )
        colors = colors.to(batch.like).flatten(0, 1)
    return Shading(
        barycentrics=fragments.barycentrics,
        weights=weights,
        finishes=finishes,
        colors=colors,
        positions=None,
        normals=None,
        offsets=fragments.offsets,
        pixels=fragments.pixels,
        faces=fragments.faces,
        face_finishes=face_finishes,
        color_corners=batch.corners,
        **texture_inputs(batch, fragments, face_finishes),
    )


def _face_materials(mesh: Mesh) -> Tensor:
    if mesh.face_materials is None:
        return mesh.faces.new_zeros(len(mesh.faces), dtype=torch.int32)
    return Topology.of(mesh.face_materials, len(mesh.materials), "face_materials").corners


def _with_geometry(inputs: Shading, batch: Batch, eyes: Tensor, flat: bool) -> Shading:
    positions = batch.seen_from(eyes).flatten(0, 1)
    if not flat:
        normals = batch.per_vertex(Mesh.vertex_normals).to(batch.like).flatten(0, 1)
        return inputs._replace(positions=positions, normals=normals, lit_corners=batch.corners)
    a, b, c = take(positions, batch.corners).unbind(1)
    own = torch.arange(len(a), dtype=torch.int32, device=a.device)[:, None].expand(-1, 3)
    return inputs._replace(
        positions=(a + b + c) / 3, normals=torch.linalg.cross(b - a, c - a), lit_corners=own
    )


def _lit_at_corners(lit: Shading) -> list[Shading]:
    """Gouraud's shading, as unlit passes that interpolate the colours of the faces' corners."""
    corners = lit.lit_corners
    assert lit.positions is not None and lit.normals is not None and corners is not None
    light, highlight = phong(
        take(lit.finishes, lit.face_finishes[:, None]),
        take(lit.positions, corners),
        take(lit.normals, corners),
    )
    if lit.colors is not None:
        light = light * take(lit.colors, corners)
    own = torch.arange(3 * len(light), dtype=torch.int32, device=light.device).view(-1, 3)
    unlit = lit._replace(
        finishes=torch.ones_like(lit.finishes), positions=None, normals=None, color_corners=own
    )
    if lit.uvs is None:
        return [unlit._replace(colors=(light + highlight).flatten(0, 1))]
    plain = unlit._replace(colors=highlight.flatten(0, 1), uvs=None, texels=None)
    return [unlit._replace(colors=light.flatten(0, 1)), plain]
