"""A tensor for each item of a batch, which a program may read and edit in three layouts."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.structures.layouts import list_to_padded, padded_to_list
from ngp.errors import InputError

Layout = Literal["list", "padded", "packed"]
Tensors = Tensor | Sequence[Tensor]


class _Watched:
    """The items in one layout, and what is needed to tell whether they have been edited since."""

    def __init__(self, layout: Layout, value: Any, sizes: list[int] | None = None) -> None:
        self.layout, self.value, self.sizes = layout, value, sizes
        self.has_graph = torch.is_grad_enabled()
        self.look()

    def look(self) -> None:
        self._tensors, self._states = self.tensors(), self._read_states()

    def tensors(self) -> list[Tensor]:
        return list(self.value) if self.layout == "list" else [self.value]

    def has_other_tensors(self) -> bool:
        return list(map(id, self.tensors())) != list(map(id, self._tensors))

    def is_edited(self) -> bool:
        return self.has_other_tensors() or self._read_states() != self._states

    def was_view_of(self, other: "_Watched") -> bool:
        ours, theirs = (
            {id(x if x._base is None else x._base) for x in side._tensors} for side in (self, other)
        )
        return ours <= theirs

    def _read_states(self) -> list[tuple[int, bool]]:
        return [(0 if x.is_inference() else x._version, x.requires_grad) for x in self.tensors()]


class Ragged:
    """One layout is the truth: at first the tensors that were given, which are never written to.

    The other layouts are made when a program asks for them, and watched. One that it edits, by
    writing into it, replacing an item or asking for its gradient, becomes the truth.
    """

    def __init__(self, name: str, given: Tensors, row: tuple[int | None, ...]) -> None:
        """`row` is the shape of an item after its first axis, where None is any size."""
        self.name, self._row = name, row
        self.assign("padded" if isinstance(given, Tensor) else "list", given)

    def __len__(self) -> int:
        return len(self.sizes())

    def __getstate__(self) -> dict[str, Any]:
        truth = self._settled()
        kept = truth.layout, truth.value, truth.sizes
        return vars(self) | {"_truth": kept, "_lent": {}, "_outdated": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _truth=_Watched(*state["_truth"]))

    @property
    def device(self) -> torch.device:
        return next((x.device for x in self._settled().tensors()), torch.device("cpu"))

    def sizes(self) -> list[int]:
        truth = self._settled()
        return [len(x) for x in truth.value] if truth.sizes is None else truth.sizes

    def width(self) -> int:
        """The rows of each item once padded."""
        truth = self._settled()
        return truth.value.shape[1] if truth.layout == "padded" else max(self.sizes(), default=0)

    def items(self) -> list[Tensor]:
        """For our own reading: nothing is copied, and nothing watched."""
        truth = self._settled()
        return self.split(truth.layout, truth.value, truth.sizes)

    def was_edited(self) -> bool:
        self._settled()
        return self._was_edited

    def lend(self, layout: Layout) -> Any:
        """For a program, which may edit it."""
        truth = self._settled()
        if layout == truth.layout and not self.is_shared:
            return truth.value
        known = self._lent.get(layout)
        if known and not any(x.requires_grad for x in truth.tensors()):
            return known.value
        # An optimizer may have written through `.data`, which only the values show.
        made = self._make(layout)
        is_current = known and known.has_graph == made.has_graph
        if known and is_current and all(map(torch.equal, known.tensors(), made.tensors())):
            return known.value
        return self._watch(made, known).value

    def assign(self, layout: Layout, given: Any, sizes: list[int] | None = None) -> None:
        value = self._checked(layout, given)
        if layout == "padded" and (
            sizes is None or len(sizes) != len(value) or max(sizes, default=0) != value.shape[1]
        ):
            sizes = [value.shape[1]] * len(value)
        if layout == "packed" and sum(sizes or ()) != len(value):
            raise InputError(f"{self.name} must have {sum(sizes or ())} rows, got {len(value)}")
        self._truth = _Watched(layout, value, None if layout == "list" else sizes)
        self._lent: dict[Layout, _Watched] = {}
        self._outdated: list[_Watched] = []  # copies that were lent before another was edited
        self.is_shared = self._was_edited = False

    def trim(self, sizes: Sequence[int]) -> None:
        """Say how many rows of each item are no padding."""
        truth, sizes = self._settled(), [int(size) for size in sizes]
        if truth.layout == "padded" and sizes != truth.sizes:
            truth.sizes, self._lent = sizes, {}

    def split(self, layout: Layout, value: Any, sizes: list[int] | None) -> list[Tensor]:
        if layout == "list":
            return list(value)
        return padded_to_list(value, sizes) if layout == "padded" else list(value.split(sizes))

    def join(self, layout: Layout, items: list[Tensor]) -> Tensor:
        if not items:
            return torch.zeros([0] * (1 + (layout == "padded")) + [n or 0 for n in self._row])
        if len(items) == 1 and items[0].requires_grad:
            return items[0][None] if layout == "padded" else items[0]
        return list_to_padded(items) if layout == "padded" else torch.cat(items)

    def holding(self, items: Sequence[Tensor]) -> Self:
        other = copy(self)
        other.assign("list", items)
        return other

    @staticmethod
    def chain(parts: Sequence["Ragged"]) -> "Ragged":
        joined = parts[0].holding([x for part in parts for x in part.items()])
        joined.is_shared = any(part.is_shared for part in parts)
        return joined

    def shared(self) -> Self:
        """A copy that costs nothing until it is lent."""
        other = copy(self)
        if other._truth.layout == "list":
            other._truth = _Watched("list", self.items())
        other.is_shared = True
        return other

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """What items share, they go on sharing."""
        other, truth = copy(self), self._settled()
        changed = {key: change(x) for key, x in {id(x): x for x in truth.tensors()}.items()}
        tensors = [changed[id(x)] for x in truth.tensors()]
        value = tensors if truth.layout == "list" else tensors[0]
        other._truth = _Watched(truth.layout, value, truth.sizes)
        other.is_shared |= len(changed) < len(tensors)
        return other

    def pick(self, rows: list[int]) -> Self:
        truth = self._settled()
        if truth.layout == "padded" and len(self) > 1:
            # Unlike the views that `items` gives, these outlive an optimizer's step.
            items: Any = {k: truth.value[k, : self.sizes()[k]] for k in set(rows)}
        else:
            items = self.items()
        other = self.holding([items[k] for k in rows])
        other.is_shared = self.is_shared
        return other

    def _settled(self) -> _Watched:
        truth, lent = self._truth, self._lent
        for old in self._outdated:
            if old.is_edited():
                raise InputError(
                    f"{self.name}_{old.layout}() was edited, but had been fetched before an edit "
                    "to another layout. Fetch it again."
                )
        edited = [x for x in lent.values() if x.is_edited()]
        if has_moved := truth.is_edited():
            edited = [x for x in edited if x.has_other_tensors() or not x.was_view_of(truth)]
        if not (edited or has_moved):
            return truth
        if len(edited) > 1 or (edited and has_moved and not edited[0].was_view_of(truth)):
            layouts = " and ".join(f"{self.name}_{x.layout}()" for x in [*edited, truth][:2])
            raise InputError(f"Both {layouts} were edited, and are separate copies. Edit only one.")

        is_same = not (edited or truth.has_other_tensors())
        keeps_views = is_same and not any(x.requires_grad for x in truth.tensors())
        self._lent = {key: x for key, x in lent.items() if keeps_views and x.was_view_of(truth)}
        old_list = truth if truth.layout == "list" and not self.is_shared else lent.get("list")
        if edited:
            self._truth, self.is_shared = edited[0], False
            self._outdated = [
                x for x in lent.values() if x.layout != "list" and not x.was_view_of(self._truth)
            ]
        for watched in (self._truth, *self._lent.values()):
            watched.look()
        self._was_edited = True
        if old_list and old_list is not self._truth and "list" not in self._lent:
            self._watch(self._make("list"), old_list)
        return self._truth

    def _make(self, layout: Layout) -> _Watched:
        has_graph = torch.is_grad_enabled()
        # Tensors that are made in inference mode do not count their edits.
        with torch.inference_mode(False), torch.set_grad_enabled(has_graph):
            items = [x.clone() if self.is_shared else x for x in self.items()]
            if layout == "list":
                return _Watched(layout, items)
            return _Watched(layout, self.join(layout, items), [len(x) for x in items])

    def _watch(self, made: _Watched, old: _Watched | None) -> _Watched:
        if old and made.layout == "list":  # The program may still hold that list.
            old.value[:] = made.value
            made.value = old.value
        self._lent[made.layout] = made
        return made

    def _checked(self, layout: Layout, given: Any) -> Any:
        def fits(x: Any, n_leading: int) -> bool:
            if not isinstance(x, Tensor) or x.ndim != n_leading + len(self._row):
                return False
            return all(n in (None, m) for n, m in zip(self._row, x.shape[n_leading:], strict=True))

        if layout != "list" and fits(given, 1 + (layout == "padded")):
            return given
        if layout == "list" and isinstance(given, list | tuple):
            row = next((x.shape[1:] for x in given if fits(x, 1)), [n or 0 for n in self._row])
            items = [x.reshape(0, *row) if getattr(x, "shape", 0) == (0,) else x for x in given]
            if all(fits(x, 1) for x in items):
                if len({x.device for x in items}) > 1:
                    raise InputError(f"all of {self.name} must be on the same device")
                return items
        shape = ", ".join(["rows", *(str(n or "any") for n in self._row)])
        found = f"shape {list(given.shape)}" if isinstance(given, Tensor) else type(given).__name__
        raise InputError(
            f"{self.name} must be a tensor [N, {shape}] or a list of tensors [{shape}], got {found}"
        )
