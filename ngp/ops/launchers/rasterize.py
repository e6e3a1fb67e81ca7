"""The launcher of the rasterize kernel."""

from functools import partial

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.native import mesh_abi as abi
from ngp.native import mesh_structs as structs
from ngp.native.inputs import Coverage, Screen
from ngp.ops.launchers.launch import launch


def rasterize(
    screen: Screen, coverage: Coverage, vertices: Tensor, faces: Tensor, first_faces: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    raster = abi.Raster(
        triangles=structs.triangles(screen, vertices, faces),
        n_images=len(first_faces) - 1,
        first_faces=first_faces,
        **coverage._asdict(),
    )
    n_pixels = raster.n_images * screen.height * screen.width
    offsets, nearest = faces.new_empty(n_pixels + 1), faces.new_empty(n_pixels)
    offsets[:1].zero_()
    args = partial(
        abi.Rasterize, raster=raster, n_pixels=n_pixels, offsets=offsets, nearest=nearest
    )
    launch(args(n_fragments=0))
    if n_pixels * coverage.n_layers >= 2**31 and (n := int(offsets.sum())) >= 2**31:
        raise InputError(
            f"These images have {n:,} fragments, and the limit is 2^31 - 1. Render fewer at once."
        )
    n = int(offsets.cumsum_(0, dtype=torch.int32)[-1])
    pixels, hit_faces = faces.new_empty(n), faces.new_empty(n)
    if n:
        launch(args(n_fragments=n, pixels=pixels, faces=hit_faces))
    return offsets, pixels, hit_faces
