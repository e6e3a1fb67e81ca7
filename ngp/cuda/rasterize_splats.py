"""Launches the splat rasterizer, after sorting the splats into a bin for each tile."""

import torch
from torch import Tensor

from ngp.cuda.launch import launch
from ngp.native import header, structs
from ngp.native.structs import Filled, Struct


def rasterize_splats(args: Filled) -> None:
    args.given["n_overlaps"].fill_(_launch_on_bins(structs.DrawSplatBins, args))


def rasterize_splats_backward(args: Filled) -> None:
    _launch_on_bins(structs.ReplaySplatBins, args)


def compare_splats(args: Filled) -> None:
    _launch_on_bins(structs.CompareSplatBins, args)


def _launch_on_bins(struct: Struct, job: Filled) -> int:
    """Returns the number of overlaps."""
    layers = job.given["layers"]
    launch(counting := structs.ListOverlaps(layers=layers))
    ends = counting.given["ends"].cumsum_(0)
    n = int(ends[-1]) if layers.n else 0
    if n <= layers.max_overlaps:
        launch(struct(job=job, bins=_sorted_bins(layers, ends, n)))
    return n


def _sorted_bins(layers: Filled, ends: Tensor, n: int) -> dict[str, Tensor]:
    listing = structs.ListOverlaps(layers=layers, ends=ends, n_overlaps=n, keys=True, splats=True)
    if n:
        launch(listing)
    keys, order = listing.given["keys"].sort(stable=True)
    side = header.constant("kSplatTileSide")
    n_tiles = -(-layers.width // side) * -(-layers.height // side)
    starts = torch.searchsorted(keys, torch.arange(n_tiles + 1, device=keys.device) << 32)
    return {"starts": starts, "splats": listing.given["splats"][order]}
