"""The geometry of fragments as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import Hits, Screen
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.raster.rasterize import tiny_raster
from ngp.reference.raster import locate as reference
from ngp.reference.raster.rasterize import rasterize


@operator
def _locate(
    screen: Screen, vertices: Tensor, faces: Tensor, hits: Hits
) -> tuple[Tensor, Tensor, Tensor]:
    return launch(structs.LocateForward(triangles=screen.struct(vertices, faces), hits=hits))


@operator
def _locate_backward(
    screen: Screen,
    vertices: Tensor,
    faces: Tensor,
    hits: Hits,
    d_barycentrics: Tensor,
    d_depths: Tensor,
    d_distances: Tensor,
) -> Tensor:
    triangles = screen.struct(vertices, faces)
    upstream = {"d_barycentrics": d_barycentrics, "d_depths": d_depths, "d_distances": d_distances}
    return launch(structs.LocateBackward(triangles=triangles, hits=hits, **upstream))


class Locate(SingleUse):
    title = "rasterizer"
    argument_names = ("vertices or cameras", "triangles", *Hits._fields)

    @staticmethod
    def reference(screen: Screen, vertices: Tensor, faces: Tensor, *hits: Tensor) -> Tensors:
        return reference.locate(screen, vertices, faces, Hits(*hits))

    @staticmethod
    def kernel(screen: Screen, vertices: Tensor, faces: Tensor, *hits: Tensor) -> Tensors:
        return _locate(screen, vertices, faces, Hits(*hits))

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return (_locate_backward(spec[0], saved[0], saved[1], Hits(*saved[2:]), *d_outputs),)


def locate(screen: Screen, vertices: Tensor, faces: Tensor, hits: Hits) -> Tensors:
    """Barycentrics [M, 3], depths [M], and squared distances to the outline, negative inside."""
    return Locate.run((screen,), vertices, faces, *hits)


def tiny_fragments(uniform: Random) -> tuple[Hits, Tensor, Tensor, Tensor]:
    screen, _, vertices, faces, _ = raster = tiny_raster(uniform)
    hits = rasterize(*raster)
    return hits, *reference.locate(screen, vertices, faces, hits)


def self_tests(uniform: Random, normal: Random) -> Cases:
    screen, _, vertices, faces, _ = raster = tiny_raster(uniform)
    hits = rasterize(*raster)
    yield Case(_locate, reference.locate, (screen, vertices, faces, hits))
    # A thin face magnifies the rounding of its corners.
    moved, m = vertices + 0.1 * uniform(vertices.shape), len(hits.faces)
    case = Case(_locate, reference.locate, (screen, moved, faces, hits), tolerance=2e-3)
    yield case.backward(_locate_backward, [moved], normal(m, 3), *normal(2, m))
