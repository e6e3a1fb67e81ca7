"""Launches the same filled structs again and again, with their live numbers up to date."""

from collections.abc import Callable, Sequence

import torch

from ngp.cpu import launch as cpu
from ngp.cuda import launch as cuda
from ngp.cuda.graph import Graph
from ngp.native.structs import Filled


class Replay:
    """On a GPU the launches become a graph."""

    def __init__(self, device: torch.device) -> None:
        self._graph = Graph(device) if device.type == "cuda" else None
        self._queue: Callable[[], None] = lambda: None

    def set(self, launches: Sequence[Filled]) -> None:
        backend = cuda if self._graph else cpu

        def queue() -> None:
            for args in launches:
                for array in args.struct.arrays if backend is cuda else ():
                    if array.allocator == "new_zeros":  # A CPU's kernel must overwrite it.
                        args.given[array.name].zero_()
                backend.launch(args)

        self._queue = queue

    def run(self) -> None:
        if self._graph:
            self._graph.run(self._queue)
        else:
            self._queue()
