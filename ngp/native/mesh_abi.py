"""Mirrors of the structs in include/mesh_abi.h, which explains their members."""

from ctypes import c_float, c_int32, c_int64
from functools import partial
from operator import attrgetter

import torch

from ngp.native.abi import floats, longs
from ngp.native.inputs import FINISH_COLUMNS, LOOKUP_FLOATS, MAP_COLUMNS
from ngp.native.marshal import Array, Size, Struct

ints = partial(Array, torch.int32)
maybe_floats = partial(floats, optional=True)
maybe_ints = partial(ints, optional=True)


def _one_more(name: str) -> Size:
    return lambda args: attrgetter(name)(args) + 1


VertexNormals = Struct(
    "VertexNormals",
    n_vertices=c_int64,
    n_faces=c_int64,
    vertices=floats("n_vertices", 3),
    faces=ints("n_faces", 3),
    d_normals=maybe_floats("n_vertices", 3),
    sums=floats("n_vertices", 3),
)

Triangles = Struct(
    "Triangles",
    n_vertices=c_int64,
    n_faces=c_int64,
    screen=floats("n_vertices", 3),
    faces=ints("n_faces", 3),
    width=c_int32,
    height=c_int32,
    perspective=c_int32,
    clamped=c_int32,
)
Raster = Struct(
    "Raster",
    triangles=Triangles,
    n_images=c_int64,
    first_faces=longs(_one_more("n_images")),
    blur_radius=c_float,
    n_layers=c_int32,
    cull_backfaces=c_int32,
)
Rasterize = Struct(
    "Rasterize",
    raster=Raster,
    n_pixels=c_int64,
    n_fragments=c_int64,
    offsets=ints(_one_more("n_pixels")),
    nearest=ints("n_pixels"),
    pixels=maybe_ints("n_fragments"),
    faces=maybe_ints("n_fragments"),
)
Hits = Struct(
    "Hits",
    n_pixels=c_int64,
    n_fragments=c_int64,
    offsets=ints(_one_more("n_pixels")),
    pixels=ints("n_fragments"),
    faces=ints("n_fragments"),
)
LocateForward = Struct(
    "LocateForward",
    triangles=Triangles,
    hits=Hits,
    barycentrics=floats("hits.n_fragments", 3),
    depths=floats("hits.n_fragments"),
    distances=floats("hits.n_fragments"),
)
LocateBackward = Struct(
    "LocateBackward",
    triangles=Triangles,
    hits=Hits,
    d_barycentrics=floats("hits.n_fragments", 3),
    d_depths=floats("hits.n_fragments"),
    d_distances=floats("hits.n_fragments"),
    d_screen=floats("triangles.n_vertices", 3),
)

Layers = Struct(
    "Layers",
    pixels_per_image=c_int64,
    n_pixels=c_int64,
    n_fragments=c_int64,
    offsets=ints(_one_more("n_pixels")),
    depths=floats("n_fragments"),
    distances=floats("n_fragments"),
    scales=floats(lambda args: args.n_pixels // args.pixels_per_image, 3),
)
BlendForward = Struct(
    "BlendForward",
    layers=Layers,
    weights=floats("layers.n_fragments"),
    transmittance=floats("layers.n_pixels"),
)
BlendBackward = Struct(
    "BlendBackward",
    **BlendForward.members,
    d_weights=floats("layers.n_fragments"),
    d_transmittance=floats("layers.n_pixels"),
    d_depths=floats("layers.n_fragments"),
    d_distances=floats("layers.n_fragments"),
)

Attribute = Struct(
    "Attribute",
    n_faces=c_int64,
    n_values=c_int64,
    n_channels=c_int64,
    values=maybe_floats("n_values", "n_channels"),
    corners=maybe_ints("n_faces", 3),
)
Maps = Struct(
    "Maps",
    n_maps=c_int64,
    n_texels=c_int64,
    maps=maybe_ints("n_maps", MAP_COLUMNS),
    texels=maybe_floats("n_texels", 3),
)
Shading = Struct(
    "Shading",
    hits=Hits,
    n_finishes=c_int64,
    barycentrics=floats("hits.n_fragments", 3),
    weights=maybe_floats("hits.n_fragments"),
    levels=maybe_floats("hits.n_fragments"),
    face_finishes=ints("colors.n_faces"),
    finishes=floats("n_finishes", FINISH_COLUMNS),
    finish_maps=maybe_ints("n_finishes"),
    colors=Attribute,
    uvs=Attribute,
    positions=Attribute,
    normals=Attribute,
    maps=Maps,
)
ShadeForward = Struct("ShadeForward", shading=Shading, image=floats("shading.hits.n_pixels", 4))
ShadeBackward = Struct(
    "ShadeBackward",
    shading=Shading,
    d_image=floats("shading.hits.n_pixels", 4),
    d_barycentrics=maybe_floats("shading.hits.n_fragments", 3),
    d_weights=maybe_floats("shading.hits.n_fragments"),
    d_finishes=maybe_floats("shading.n_finishes", FINISH_COLUMNS),
    d_colors=maybe_floats("shading.colors.n_values", 3),
    d_uvs=maybe_floats("shading.uvs.n_values", 2),
    d_positions=maybe_floats("shading.positions.n_values", 3),
    d_normals=maybe_floats("shading.normals.n_values", 3),
    lookups=maybe_floats("shading.hits.n_fragments", LOOKUP_FLOATS),
)
TextureBackward = Struct(
    "TextureBackward",
    maps=Maps,
    n_lookups=c_int64,
    lookups=floats("n_lookups", LOOKUP_FLOATS),
    d_texels=floats("maps.n_texels", 3),
)
Backdrop = Struct(
    "Backdrop",
    n_pixels=c_int64,
    n_colors=c_int64,
    pixels_per_color=c_int32,
    backward=c_int32,
    source=floats("n_pixels", 4),
    alpha=maybe_floats("n_pixels"),
    colors=floats("n_colors", 3),
    result=floats("n_pixels", 4),
)
