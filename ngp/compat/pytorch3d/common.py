"""pytorch3d.common, and what all parts of this front end ask of a program's objects."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import as_float64

__all__ = ["Device", "get_device", "make_device"]

Device = torch.device | str

_PACKAGE = __name__.rpartition(".")[0]


def make_device(device: Device) -> torch.device:
    """As tensors report it: "cuda" gets the number of the current GPU."""
    return torch.empty(0, device=device).device


def get_device(x: Any, device: Device | None = None) -> torch.device:
    if device is None and isinstance(x, Tensor):
        return x.device
    return make_device("cpu" if device is None else device)


def is_stock(thing: Any, *methods: str) -> bool:
    """Whether these methods are ours, and not a subclass's, a patch's or a look-alike's.

    Only then may a fused kernel stand in for them.
    """
    for name in methods:
        scope = getattr(getattr(thing, name, None), "__globals__", {})
        if not scope.get("__name__", "").startswith(_PACKAGE):
            return False
    return True


def chosen_rows(index: Any, n: int) -> list[int]:
    """What an integer, a slice, a list of integers or a mask picks from a batch of `n`."""
    index = index.cpu().numpy() if isinstance(index, Tensor) else index
    return np.atleast_1d(np.arange(n)[index]).tolist()


def batch_size(members: Mapping[str, Sized]) -> int:
    """Of members that each have a row for every item, or one row for all."""
    sizes = {len(rows) for rows in members.values()} - {1}
    if len(sizes) > 1:
        found = ", ".join(f"{len(rows)} for {name}" for name, rows in members.items())
        raise InputError(f"got non-broadcastable batch sizes: {found}")
    return max(sizes, default=1)


def broadcast_rows(**given: Any) -> list[Tensor]:
    """Numbers, lists or tensors, as float64 tensors on one device with one batch size."""
    members = {name: as_float64(name, x) for name, x in given.items()}
    members = {name: x if x.ndim else x[None] for name, x in members.items()}
    device = next((x.device for x in members.values() if not x.is_cpu), None)
    n = batch_size(members)
    return [(x if len(x) == n else x.expand(n, *x.shape[1:])).to(device) for x in members.values()]
