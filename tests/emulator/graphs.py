"""CUDA graphs for the emulated devices.

During a capture nothing is launched, no tensor changes, and the host may not wait. A replay repeats
the launches with the very bytes that they were captured with, and the operations on their tensors.
"""

from contextlib import nullcontext
from functools import partial

import torch

from ngp.cuda.driver import Gpu


class Graph:
    recording = None  # the steps of the graph that is being captured
    n_replays = 0

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._steps = Graph.recording = []

    def capture_end(self):
        Graph.recording = None

    def pool(self):
        return id(self), 0

    def replay(self):
        Graph.n_replays += 1
        for step in self._steps:
            step()


class Waits(list):
    def append(self, name):
        if Graph.recording is not None:
            raise RuntimeError(f"{name} makes the host wait, which a capture does not permit")
        super().append(name)


def record_operation(operation, call, target):
    """Note a torch operation, and return its result. One in place on `target` is put off."""
    steps, Graph.recording = Graph.recording, None
    try:
        name = operation.overloadpacket.__name__
        if name.endswith("_") and name != "resize_":
            steps.append(call)
            return target
        result = call()
        if not operation.is_view and not name.startswith(("empty", "resize_")):
            steps.append(lambda: result.copy_(call()))
        return result
    finally:
        Graph.recording = steps


def install():
    def launch(gpu, program, name, args, n_blocks, plain=Gpu.launch):
        if Graph.recording is None:
            return plain(gpu, program, name, args, n_blocks)
        assert (program, name) in gpu._kernels, "a kernel was first loaded during a capture"
        frozen = type(args).from_buffer_copy(args)
        vars(frozen).update(vars(args))
        return Graph.recording.append(partial(plain, gpu, program, name, frozen, n_blocks))

    Gpu.launch = launch
    vars(torch.cuda).update(CUDAGraph=Graph, Stream=lambda device: None, stream=nullcontext)
