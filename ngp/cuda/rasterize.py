"""Launches the rasterizer, after sorting the faces into a bin for each tile."""

import torch
from torch import Tensor

from ngp.cuda.launch import launch
from ngp.native import header, structs
from ngp.native.structs import Filled


def rasterize(args: Filled) -> None:
    """Both runs are given one `raster`, which keeps the bins of the first for the second."""
    raster = args.given["raster"]
    if not args.faces:
        raster.bins = _bin_faces(raster)
    sorts = bool(args.faces) and raster.n_layers > 1
    launch(
        structs.RasterizeBins(rasterize=args, bins=raster.bins | {"raster": raster}, depths=sorts)
    )


def _bin_faces(raster: Filled) -> dict[str, Tensor]:
    triangles, side = raster.triangles, header.constant("kTileSide")
    n_tiles = raster.n_images * -(-triangles.width // side) * -(-triangles.height // side)
    places = raster.beside.new_zeros(n_tiles + 1, dtype=torch.int64)
    launch(structs.Bins(raster=raster, ends=places[1:]))
    n = int(places.cumsum_(0)[-1])
    bins = structs.Bins(raster=raster, ends=places[:-1], n_entries=n, entries=True)
    if n:
        launch(bins)
    return {key: bins.given[key] for key in ("ends", "entries")}
