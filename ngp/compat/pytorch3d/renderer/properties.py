"""What cameras, lights and materials share: members with a row for each item of a batch."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.errors import InputError
from ngp.geometry.arrays import as_float64, holds_tensor

Device = torch.device | str


class Properties(Partial, torch.nn.Module):
    """A member that is given as a list of tensors is stacked anew each time that it is read."""

    def __init__(self, device: Device, **members: Any) -> None:
        super().__init__()
        self.device, self._names = torch.device(device), list(members)
        for name, value in members.items():
            if isinstance(value, Tensor):
                value = value.to(device, torch.float32)
            elif value is not None and not holds_tensor(value):
                value = as_float64(name, value).to(device, torch.float32)
            setattr(
                self, name, value[None] if isinstance(value, Tensor) and not value.ndim else value
            )
        n = len(self)
        for name in self._names:
            if isinstance(value := vars(self).get(name), Tensor) and len(value) == 1 < n:
                self._replace(name, value.expand(n, *value.shape[1:]))

    def __setattr__(self, name: str, value: Any) -> None:
        lists = {key: x for key, x in vars(self).get("_lists", {}).items() if key != name}
        if isinstance(value, list | tuple) and holds_tensor(value):
            lists[name] = value
            with suppress(AttributeError):
                delattr(self, name)
        else:
            super().__setattr__(name, value)
        vars(self)["_lists"] = lists

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_lists", ()):
            return as_float64(name, self._lists[name]).to(self.device, torch.float32)
        return super().__getattr__(name)

    def __len__(self) -> int:
        sizes = {len(value) for name in self._names if (value := getattr(self, name)) is not None}
        if len(sizes - {1}) > 1:
            raise InputError(
                f"the members of {type(self).__name__} have batch sizes {sorted(sizes)}"
            )
        return max(sizes)

    def __getitem__(self, index: Any) -> Self:
        n = len(self)
        rows = torch.arange(n)[index.cpu() if isinstance(index, Tensor) else index].reshape(-1)
        return self._copy()._change(lambda value: value.expand(n, *value.shape[1:])[rows])

    def clone(self) -> Self:
        return self._copy()._change(Tensor.clone)

    def to(self, device: Device = "cpu") -> Self:  # type: ignore[override]
        """In place. Rendering moves what it needs anyway, so lists and parameters stay."""
        self.device = torch.device(device)
        for name in self._names:
            if isinstance(value := vars(self).get(name), Tensor):
                self._replace(name, value.to(device))
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda" if device is None else f"cuda:{device}")

    def read(self, name: str, overrides: Mapping[str, Any]) -> Tensor:
        """A member, or the keyword argument that stands in for it, as float64 [1 or N, ...]."""
        value = overrides.get(name)
        rows = as_float64(name, getattr(self, name) if value is None else value).to(self.device)
        return rows if rows.ndim else rows[None]

    def _copy(self) -> Self:
        other = copy(self)
        other._parameters = dict(self._parameters)
        return other

    def _change(self, change: Callable[[Tensor], Tensor]) -> Self:
        for name in self._names:
            if getattr(self, name) is not None:
                self._replace(name, change(self.read(name, {}).float()))
        return self

    def _replace(self, name: str, value: Tensor) -> None:
        self._parameters.pop(name, None)  # A module refuses a plain tensor in a parameter's place.
        setattr(self, name, value)
