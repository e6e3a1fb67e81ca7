"""Replays launches as a CUDA graph, which costs the host one call."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from ngp.errors import GpuError, NgpWarning


class Graph:
    """Calls functions that queue work on `device` and never wait for it.

    The first call of a function is plain, and compiles its kernels. The second captures it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._can_capture = device, True
        self._queue: Callable[[], None] | None = None
        self._replay: Callable[[], None] | None = None
        self._graph: Any = None

    def run(self, queue: Callable[[], None]) -> None:
        if queue is not self._queue:
            self._queue, self._replay = queue, None
        elif self._replay is None and self._can_capture:
            self._capture(queue)
        (self._replay or queue)()

    def _capture(self, queue: Callable[[], None]) -> None:
        # torch.cuda.graph would wait for the device. A graph takes over the memory of the last.
        graph, pool = torch.cuda.CUDAGraph(), self._graph and self._graph.pool()
        try:
            with torch.cuda.stream(torch.cuda.Stream(self._device)):
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    queue()
                finally:
                    graph.capture_end()
        except (RuntimeError, GpuError) as error:
            self._can_capture = False
            message = f"Cannot capture a CUDA graph, so kernels are launched one by one: {error}"
            warnings.warn(message, NgpWarning, stacklevel=2)
        else:
            self._graph, self._replay = graph, graph.replay
