"""What cameras, lights and materials share: members with a row for each item of a batch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.compat.pytorch3d.common import Device, batch_size, chosen_rows, make_device
from ngp.geometry.arrays import as_float64, holds_tensor


def format_tensor(input: Any, dtype: torch.dtype = torch.float32, device: Device = "cpu") -> Tensor:
    """With at least one axis. A tensor keeps its dtype."""
    rows = input if isinstance(input, Tensor) else as_float64("a member", input).to(dtype)
    return torch.atleast_1d(rows.to(device))


def convert_to_tensors_and_broadcast(
    *args: Any, dtype: torch.dtype = torch.float32, device: Device = "cpu"
) -> list[Tensor]:
    tensors = {f"argument {k + 1}": format_tensor(x, dtype, device) for k, x in enumerate(args)}
    n = batch_size(tensors)
    return [x.expand(n, *x.shape[1:]) for x in tensors.values()]


class TensorProperties(Partial, torch.nn.Module):
    """A member that is given as a list of tensors is stacked anew each time that it is read."""

    def __init__(
        self, dtype: torch.dtype = torch.float32, device: Device = "cpu", **members: Any
    ) -> None:
        super().__init__()
        self.device = make_device(device)
        self._names = [name for name, x in members.items() if not isinstance(x, str | bool)]
        for name, value in members.items():
            is_list = holds_tensor(value) and not isinstance(value, Tensor)
            is_kept = is_list or value is None or name not in self._names
            setattr(self, name, value if is_kept else format_tensor(value, dtype, device))
        n = len(self)
        for name in self._names:
            if isinstance(value := vars(self).get(name), Tensor) and len(value) == 1 != n:
                # The program's own tensor stays in view. Other rows can then be edited one by one.
                rows = value.expand(n, *value.shape[1:])
                setattr(self, name, rows if isinstance(members[name], Tensor) else rows.clone())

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
        if name == "_N":
            return len(self)
        return super().__getattr__(name)

    def __len__(self) -> int:
        members = {name: getattr(self, name) for name in self._names}
        rows = {name: x for name, x in members.items() if getattr(x, "ndim", 0)}
        return batch_size(rows) if rows else 0

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        chosen_rows(index, len(self))  # Iteration ends with the IndexError of this.
        return TensorAccessor(self, index)

    def isempty(self) -> bool:
        return not len(self)

    def clone(self, other: "TensorProperties | None" = None) -> Self:
        """A subclass may pass an empty one of its kind, as the original asks. It is not needed."""
        return self._copy()._change(Tensor.clone)

    def gather_props(self, batch_idx: Tensor) -> Self:
        """In place."""
        return self._change(lambda x: x[batch_idx] if len(x) > 1 else x)

    def to(self, device: Device = "cpu") -> Self:  # type: ignore[override]
        """In place. Rendering moves what it needs anyway, so lists and parameters stay."""
        self.device = make_device(device)
        for name, value in list(vars(self).items()):
            if isinstance(value, Tensor):
                setattr(self, name, value.to(device))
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

    @contextmanager
    def _standing_in(self, members: Mapping[str, Any]) -> Iterator[None]:
        own = {name: vars(self)[name] for name in members if name in vars(self)}
        vars(self).update(members)
        try:
            yield
        finally:
            for name in members:
                vars(self).pop(name, None)
            vars(self).update(own)

    def _tensors(self) -> dict[str, Tensor]:
        """All members with rows, those that a subclass has added too."""
        names = [*vars(self), *self._parameters, *self._buffers, *self._lists]
        members = {name: getattr(self, name) for name in names}
        return {name: x for name, x in members.items() if isinstance(x, Tensor) and x.ndim}

    def _rows(self, index: Any) -> Self:
        n = len(self)
        rows = chosen_rows(index, n)
        batched = {
            name for name, x in self._tensors().items() if name in self._names or len(x) == n
        }
        return self._copy()._change(lambda x: x.expand(n, *x.shape[1:])[rows], batched)

    def _copy(self) -> Self:
        other = copy(self)
        other._parameters, other._buffers = dict(self._parameters), dict(self._buffers)
        return other

    def _change(self, change: Callable[[Tensor], Tensor], names: set[str] | None = None) -> Self:
        for name, value in self._tensors().items():
            if names is None or name in names:
                self._replace(name, change(value))
        return self

    def _replace(self, name: str, value: Tensor) -> None:
        self._parameters.pop(name, None)  # A module refuses a plain tensor in a parameter's place.
        setattr(self, name, value)


class TensorAccessor:
    """Some rows of a batch. What is assigned to them changes the batch."""

    class_object: TensorProperties
    index: Any

    def __init__(self, class_object: TensorProperties, index: Any) -> None:
        vars(self).update(class_object=class_object, index=index)

    def __len__(self) -> int:
        return len(chosen_rows(self.index, len(self.class_object)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "class_object":
            raise AttributeError(name)
        if name in self.class_object._tensors():
            return self._all_rows(name)[self.index]
        return getattr(self.class_object._rows(self.index), name)

    def __setattr__(self, name: str, value: Any) -> None:
        batch = self.class_object
        if name not in batch._tensors():
            raise AttributeError(f"Only tensors can be set row by row, and {name} is none.")
        if isinstance(member := getattr(batch, name), torch.nn.Parameter):
            with torch.no_grad():  # An optimizer may hold it.
                member[self.index] = as_float64(name, value).to(member)
            return
        rows = self._all_rows(name).clone()
        rows = rows if rows.is_floating_point() else rows.float()
        rows[self.index] = as_float64(name, value).to(rows)
        setattr(batch, name, rows)

    def _all_rows(self, name: str) -> Tensor:
        rows = getattr(self.class_object, name)
        return rows.expand(len(self.class_object), *rows.shape[1:])
