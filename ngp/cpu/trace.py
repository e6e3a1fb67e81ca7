"""Launches the fused path with a tape, and sizes that."""

from typing import Any

from torch import Tensor

from ngp.cpu.launch import launch
from ngp.native import structs
from ngp.native.header import constant
from ngp.native.inputs import TAPE_TILE, Rays, Tape
from ngp.native.structs import Filled

# The tape's length is known only after a pass. It is guessed from the pass before, and a pass that
# runs out is repeated.
_pages_per_tile = 32.0


def record(field: Filled, rays: Rays) -> tuple[Tensor, ...]:
    """The results of a forward pass, and then its `Tape`."""
    global _pages_per_tile
    n_rays, row_floats = len(rays.origins), -(-field.sample_mlp.n_inputs // 16) * 16
    n_tiles = -(-n_rays // TAPE_TILE)
    page_floats = constant("kPageHeaderFloats") + constant("kPageSamples") * row_floats
    wanted = {"n_rays": n_rays, "n_tiles": n_tiles, "page_floats": page_floats}
    wanted |= dict.fromkeys(Tape._fields, True)
    while True:
        # Few distinct sizes let the allocator reuse the last batch's memory.
        n_pages = 1 << int(1.25 * _pages_per_tile * n_tiles).bit_length()
        launch(
            args := structs.TraceForward(field=field, rays=rays, tape=wanted | {"n_pages": n_pages})
        )
        tape = Tape(*args.given["tape"].results)
        n_needed = int(tape.tiles.numpy()[:, 0].max(initial=-1)) + 1
        _pages_per_tile = max(1.0, n_needed / max(1, n_tiles))
        if n_needed <= n_pages:
            return *args.results, *tape


def replay(field: Filled, rays: Rays, tape: Tape, upstream: dict[str, Tensor]) -> Any:
    """The outputs of the struct TraceBackward."""
    n = int(tape.tiles.numpy()[:, 1].sum())
    launch(
        args := structs.TraceBackward(field=field, rays=rays, tape=tape, n_samples=n, **upstream)
    )
    return args.results
