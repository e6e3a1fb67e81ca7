"""What meshes, point clouds and textures share: named members with a tensor for each item."""

import re
from collections.abc import Callable
from copy import copy
from typing import Any, Self, get_args

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.compat.pytorch3d.common import Device, chosen_rows, is_stock, make_device
from ngp.compat.pytorch3d.structures.ragged import Layout, Ragged
from ngp.errors import InputError

Accessor = Callable[[Any], Any]

_LAYOUTS: tuple[Layout, ...] = get_args(Layout)

# The original keeps the result of such a method as `_name`, and programs read and assign those.
_KEPT_RESULT = re.compile(r"_((\w+)_(list|padded|packed|idx|mesh|cloud))")


def accessors(name: str) -> tuple[Accessor, Accessor, Accessor]:
    """The methods that give a member as a list, padded and packed, or None if there is none."""

    def accessor(layout: Layout) -> Accessor:
        def read(self: RaggedBatch) -> Any:
            member = self._member(name)
            return None if member is None else member.lend(layout)

        return read

    return accessor("list"), accessor("padded"), accessor("packed")


class RaggedBatch(Partial):
    """The methods that end in "_" change the batch, but not the tensors that it was given."""

    _members: dict[str, Ragged]

    def __len__(self) -> int:
        return len(self._first())

    def __getitem__(self, index: Any) -> Self:
        rows = chosen_rows(index, len(self))
        return self._map(lambda member: member.pick(rows))

    def __getattr__(self, name: str) -> Any:
        if (kept := _KEPT_RESULT.fullmatch(name)) and is_stock(type(self), kept[1]):
            return getattr(self, kept[1])()
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        kept = _KEPT_RESULT.fullmatch(name)
        if not (kept and any(is_stock(kind, kept[1]) for kind in type(self).__mro__)):
            super().__setattr__(name, value)
        elif value is not None:  # None asks for it to be worked out anew, as it always is.
            self._assign(kept[2], kept[3], value)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _members=dict(self._own()))
        return other

    @property
    def _N(self) -> int:
        return len(self)

    @property
    def device(self) -> torch.device:
        return self._first().device

    @device.setter
    def device(self, device: Device) -> None:
        if make_device(device) != self.device:
            raise InputError(f"To move a {type(self).__name__}, call .to(), and not .device =")

    @property
    def valid(self) -> Tensor:
        return self._counts(self._first().name) > 0

    def isempty(self) -> bool:
        return not self.valid.any()

    def extend(self, N: int) -> Self:
        """Each item N times in a row. The copies are one tensor until a program reads them."""
        if not isinstance(N, int) or N < 1:
            raise InputError(f"N must be a positive integer, got {N!r}")
        rows = [k for k in range(len(self)) for _ in range(N)]

        def kept(x: Tensor) -> Tensor:
            # Indices keep their cached topology, and what is learned follows the optimizer.
            return x.clone() if x.is_floating_point() and not x.requires_grad else x

        return self._map(lambda member: member.map(kept).pick(rows).shared())

    def split(self, split_sizes: list[int]) -> list[Self]:
        if not all(isinstance(size, int) for size in split_sizes):
            raise InputError(f"split_sizes must be a list of integers, got {split_sizes}")
        return [self[rows] for rows in torch.arange(len(self)).split(split_sizes)]

    def clone(self) -> Self:
        return self._map(lambda member: member.map(Tensor.clone))

    def detach(self) -> Self:
        return self._map(lambda member: member.map(Tensor.detach))

    def to(self, device: Device, copy: bool = False) -> Self:
        if make_device(device) == self.device:
            return self.clone() if copy else self
        return self._map(lambda member: member.map(lambda x: x.to(device)))

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def _hold(self, *members: Ragged | None) -> None:
        self._members = {member.name: member for member in members if member is not None}
        first, *others = self._members.values()
        for other in others:
            if len(other) != len(first):
                raise InputError(
                    f"got a batch of {len(first)} for {first.name}, "
                    f"but of {len(other)} for {other.name}"
                )
            if other.device != first.device:
                raise InputError(f"{first.name} and {other.name} must be on the same device")

    def _own(self) -> dict[str, Ragged]:
        """The members that copies take along. A subclass with a constructor of its own has none."""
        return vars(self).get("_members", {})

    def _member(self, name: str) -> Ragged | None:
        return self._own().get(name)

    def _first(self) -> Ragged:
        return next(iter(self._members.values()))

    def _items(self, name: str) -> list[Tensor]:
        """A member for our own reading, by way of the accessor that a subclass has replaced."""
        member = self._member(name)
        assert member is not None
        if layout := self._replaced_layout(name):
            return member.split(layout, getattr(self, f"{name}_{layout}")(), member.sizes())
        return member.items()

    def _replaced_layout(self, name: str) -> Layout | None:
        for layout in _LAYOUTS:
            if hasattr(type(self), accessor := f"{name}_{layout}") and not is_stock(self, accessor):
                return layout
        return None

    def _counts(self, name: str) -> Tensor:
        return torch.tensor(self._members[name].sizes(), dtype=torch.int64, device=self.device)

    def _map(self, change: Callable[[Ragged], Ragged]) -> Self:
        other = copy(self)
        other._members = {name: change(member) for name, member in self._own().items()}
        return other

    def _assign(self, name: str, layout: Any, value: Any) -> None:
        if layout not in _LAYOUTS or (member := self._member(name)) is None:
            raise AttributeError(
                f"{type(self).__name__}._{name}_{layout} follows from the other members, and "
                "fused-ngp's front end does not let it be assigned."
            )
        member = copy(member)
        member.assign(layout, value, member.sizes())
        self._members[name] = member


class PointBatch(RaggedBatch):
    """A batch whose first member is points [P, 3]."""

    @property
    def equisized(self) -> bool:
        return len(self) > 0 and all(len(set(x.sizes())) == 1 for x in self._members.values())

    def __getitem__(self, index: Any) -> Self:
        # An item holds the very points that the batch lends, so that edits to them reach the batch.
        other, points = super().__getitem__(index), self._first()
        if points.is_shared:
            lent = points.lend("list")
            rows = chosen_rows(index, len(self))
            other._members[points.name] = points.holding([lent[k] for k in rows])
        return other

    def get_bounding_boxes(self) -> Tensor:
        points = self._items(self._first().name)
        return torch.stack([torch.stack([x.amin(0), x.amax(0)], dim=1) for x in points])

    def _offset(self, offsets: Tensor) -> None:
        points = self._first()
        sizes = points.sizes()
        if offsets.shape not in ((3,), (sum(sizes), 3)):
            raise InputError(
                f"offsets must have shape [3] or [{sum(sizes)}, 3], got {list(offsets.shape)}"
            )
        parts = [offsets] * len(sizes) if offsets.ndim == 1 else offsets.split(sizes)
        moved = [x + part for x, part in zip(points.items(), parts, strict=True)]
        self._members[points.name] = points.holding(moved)

    def _scale(self, scale: float | Tensor) -> None:
        points = self._first()
        scales = scale if isinstance(scale, Tensor) else torch.tensor(scale, dtype=torch.float64)
        if not scales.ndim or len(scales) == 1:
            scales = scales.expand(len(points), *scales.shape[1:])
        scaled = [x * factor.to(x) for x, factor in zip(points.items(), scales, strict=True)]
        self._members[points.name] = points.holding(scaled)

    def _check_padded(self, name: str, new: Tensor) -> None:
        expected = len(self), self._first().width()
        if new.shape[:2] != expected:
            raise InputError(f"{name} must have shape {[*expected]} + [C], got {list(new.shape)}")

    def _check_item(self, index: int) -> None:
        if not isinstance(index, int) or not -len(self) <= index < len(self):
            raise InputError(f"index must be an integer below {len(self)}, got {index!r}")
