"""Which faces each pixel sees. It has no gradients."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.native import structs
from ngp.native.inputs import Coverage, Hits, Screen
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import count_then_fill
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.raster import rasterize as reference


@operator
def _rasterize(
    screen: Screen, coverage: Coverage, vertices: Tensor, faces: Tensor, first_faces: Tensor
) -> Hits:
    def check(counts: Tensor) -> None:
        if n_pixels * coverage.n_layers >= 2**31 and (n := int(counts.sum())) >= 2**31:
            raise InputError(
                f"These images have {n:,} fragments, and the limit is 2^31 - 1. "
                "Render fewer at once."
            )

    triangles = screen.struct(vertices, faces)
    raster = structs.Raster(triangles=triangles, first_faces=first_faces, **coverage._asdict())
    n_pixels = raster.n_images * screen.height * screen.width
    offsets = faces.new_empty(n_pixels + 1)
    offsets[:1].zero_()
    found = count_then_fill(structs.Rasterize, "n_fragments", check, raster=raster, offsets=offsets)
    return Hits(offsets, *found[2:])


def rasterize(
    screen: Screen, coverage: Coverage, vertices: Tensor, faces: Tensor, first_faces: Tensor
) -> Hits:
    kernel = _rasterize if is_native(vertices) else reference.rasterize
    return Hits(*kernel(screen, coverage, vertices.detach().contiguous(), faces, first_faces))


def tiny_raster(uniform: Random) -> tuple[Screen, Coverage, Tensor, Tensor, Tensor]:
    """Two pictures of 40 faces in all. Corners are whole, so no rounding decides a fragment."""
    faces = torch.arange(120, dtype=torch.int32).view(-1, 3)
    sizes = torch.tensor([90] * 2 + [8] * 38)[:, None, None]
    xy = (40 * uniform(40, 1, 2) + sizes * (uniform(40, 3, 2) - 0.5)).round().view(-1, 2)
    vertices = torch.cat([xy, 2 + faces.view(-1, 1) / 30 + uniform(120, 1) / 40], dim=1).float()
    screen, coverage = Screen(70, 35, True, True), Coverage(1.234, 3, False)
    return screen, coverage, vertices, faces, torch.tensor([0, 25, 40])


def self_tests(uniform: Random, normal: Random) -> Cases:
    screen, soft, *mesh = tiny_raster(uniform)
    for coverage in (Coverage(0.0, 1, True), soft):
        yield Case(_rasterize, reference.rasterize, (screen, coverage, *mesh), tolerance=0)
