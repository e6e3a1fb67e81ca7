"""The compound arguments of the mesh kernels and their twins. include/mesh_abi.h explains them."""

from typing import NamedTuple

from torch import Tensor

WRAPS = ("clamp", "repeat", "mirror", "zero")
MAP_COLUMNS = 6
FINISH_COLUMNS = 14
LOOKUP_FLOATS = 7
LEAST_BACKGROUND = 1e-10
TILE = 16


class Screen(NamedTuple):
    """The pictures' size, and how barycentrics are defined on them."""

    width: int
    height: int
    perspective: bool
    clamped: bool


class Coverage(NamedTuple):
    """Which faces a pixel keeps."""

    blur_radius: float
    n_layers: int
    cull_backfaces: bool


class Hits(NamedTuple):
    offsets: Tensor
    pixels: Tensor
    faces: Tensor


class Shading(NamedTuple):
    """The first `N_SHADING_GRADIENTS` get gradients."""

    barycentrics: Tensor
    weights: Tensor | None
    finishes: Tensor
    colors: Tensor | None
    uvs: Tensor | None
    positions: Tensor | None
    normals: Tensor | None
    texels: Tensor | None

    offsets: Tensor
    pixels: Tensor
    faces: Tensor
    face_finishes: Tensor
    color_corners: Tensor | None = None
    uv_corners: Tensor | None = None
    lit_corners: Tensor | None = None  # of positions and normals
    maps: Tensor | None = None
    finish_maps: Tensor | None = None
    levels: Tensor | None = None


N_SHADING_GRADIENTS = 8
