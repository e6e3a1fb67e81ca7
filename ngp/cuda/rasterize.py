"""Launches kernels/rasterize.cu."""

import torch
from torch import Tensor

from ngp.cuda import abi
from ngp.cuda.compiler import Program
from ngp.cuda.driver import run
from ngp.native.inputs import TILE
from ngp.native.marshal import Filled
from ngp.native.memory import allocator

_PROGRAM = Program("rasterize")


def rasterize(args: Filled) -> None:
    """Both runs are given one `raster`, which keeps the bins of the first for the second."""
    raster = args.given["raster"]
    if not args.faces:
        raster.bins = _bin_faces(raster)
    sorts = args.faces and raster.n_layers > 1
    depths = allocator(args.given["offsets"])(args.n_fragments) if sorts else None
    bins = _bins(raster, *raster.bins)
    run(
        _PROGRAM,
        abi.RasterizeBins(rasterize=args, bins=bins, depths=depths),
        bins.n_tiles * TILE**2,
    )


def _bin_faces(raster: Filled) -> tuple[Tensor, Tensor]:
    triangles, empty = raster.triangles, allocator(raster.given["first_faces"])
    n_tiles = raster.n_images * -(-triangles.width // TILE) * -(-triangles.height // TILE)
    places = empty(n_tiles + 1, dtype=torch.int64).zero_()
    run(_PROGRAM, _bins(raster, places[1:], None), triangles.n_faces)
    entries = empty(int(places.cumsum_(0)[-1]), dtype=torch.int32)
    if len(entries):
        run(_PROGRAM, _bins(raster, places[:-1], entries), triangles.n_faces)
    return places[:-1], entries


def _bins(raster: Filled, ends: Tensor, entries: Tensor | None) -> Filled:
    n_entries = 0 if entries is None else len(entries)
    return abi.Bins(
        raster=raster, n_tiles=len(ends), n_entries=n_entries, ends=ends, entries=entries
    )
