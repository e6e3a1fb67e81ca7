"""Running a command as one of the processes that torchrun has started."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from torch import Tensor

from ngp.pipeline.distributed.ranks import current_ranks, own_rank, single_process, together
from ngp.pipeline.run.checkpoint import from_state, load, to_state
from ngp.pipeline.scene.scene import Scene

SHARED_COMMANDS = ("train", "eval", "render")  # The first rank runs any other alone.


@contextmanager
def running(command: str) -> Iterator[None]:
    """The block in which `command` runs. Only the first rank's results are printed."""
    muted = redirect_stdout(io.StringIO()) if own_rank() else nullcontext()
    with muted, together() if command in SHARED_COMMANDS else single_process():
        yield


def load_on_each_rank(run: Path, device: str) -> Scene:
    """Only the first rank reads `run`, so the others need not have it on their disks."""
    ranks = current_ranks()
    if ranks.size == 1:
        return load(run, device=device)

    def read() -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, header = to_state(load(run))
        return {name: tensor.detach() for name, tensor in tensors.items()}, header

    return from_state(*ranks.broadcast(read), ranks.own_device(device))
