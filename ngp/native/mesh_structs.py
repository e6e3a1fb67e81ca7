"""The compound arguments of `mesh_inputs`, as the structs of `mesh_abi`."""

from torch import Tensor

from ngp.native import mesh_abi as abi
from ngp.native.inputs import Hits, Screen, Shading
from ngp.native.marshal import Filled


def triangles(screen: Screen, vertices: Tensor, faces: Tensor) -> Filled:
    return abi.Triangles(
        n_vertices=len(vertices),
        n_faces=len(faces),
        screen=vertices,
        faces=faces,
        **screen._asdict(),
    )


def hits(hits: Hits) -> Filled:
    return abi.Hits(n_pixels=len(hits.offsets) - 1, n_fragments=len(hits.faces), **hits._asdict())


def shading(given: Shading) -> Filled:
    def attribute(values: Tensor | None, n_channels: int, corners: Tensor | None) -> Filled:
        return abi.Attribute(
            n_faces=len(given.face_finishes),
            n_values=_length(values),
            n_channels=n_channels,
            values=values,
            corners=corners,
        )

    return abi.Shading(
        hits=hits(Hits(given.offsets, given.pixels, given.faces)),
        n_finishes=len(given.finishes),
        barycentrics=given.barycentrics,
        weights=given.weights,
        levels=given.levels,
        face_finishes=given.face_finishes,
        finishes=given.finishes,
        finish_maps=given.finish_maps,
        colors=attribute(given.colors, 3, given.color_corners),
        uvs=attribute(given.uvs, 2, given.uv_corners),
        positions=attribute(given.positions, 3, given.lit_corners),
        normals=attribute(given.normals, 3, given.lit_corners),
        maps=abi.Maps(
            n_maps=_length(given.maps),
            n_texels=_length(given.texels),
            maps=given.maps,
            texels=given.texels,
        ),
    )


def _length(tensor: Tensor | None) -> int:
    return 0 if tensor is None else len(tensor)
