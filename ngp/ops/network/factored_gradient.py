"""A hash table's gradient, kept as the points and feature gradients that it is the sum of."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ngp.native import structs
from ngp.native.grid_encoding import GridShape
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator

aten = torch.ops.aten


@operator
def dense_table_gradient(
    shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor
) -> Tensor:
    factors = {"points": points, "d_features": d_features}
    return launch(structs.HashGridDTable(grid=shape.paired_struct(table), **factors))


class _Contents:
    """Shared by a gradient and its aliases. It holds `terms` until `dense` replaces them."""

    def __init__(self, shape: GridShape, table: Tensor, terms: list[tuple[Tensor, Tensor]]) -> None:
        self.shape, self.table, self.terms = shape, table, terms
        self.dense: Tensor | None = None


class FactoredGradient(Tensor):
    """What `table.grad` is after backward through a grid with `sparse_gradient=True`.

    `SparseAdam` sums the factors straight into its update, so the gradient of the whole table never
    exists in memory. To any other code this is an ordinary tensor: the first operation that needs
    its values makes it dense, for good.
    """

    _contents: _Contents
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["FactoredGradient"], contents: _Contents) -> "FactoredGradient":
        table = contents.table
        self = Tensor._make_wrapper_subclass(
            cls, table.shape, dtype=torch.float32, device=table.device
        )
        self._contents = contents
        return self

    @classmethod
    def of(
        cls, shape: GridShape, table: Tensor, points: Tensor, d_features: Tensor
    ) -> "FactoredGradient":
        return cls(_Contents(shape, table.detach(), [(points, d_features)]))

    def factors(self) -> tuple[GridShape, Tensor, Tensor] | None:
        """The grid's shape, the points and their features' gradients; None once it is dense."""
        if self._contents.dense is not None:
            return None
        shape, terms = self._contents.shape, self._contents.terms
        if len(terms) != 1:
            like = self._contents.table
            nothing = [like.new_empty(0, n).float() for n in (shape.n_dims, shape.n_outputs)]
            points, d_features = map(torch.cat, zip(nothing, *terms, strict=True))
            terms[:] = [(points, d_features)]
        return shape, *terms[0]

    def dense(self) -> Tensor:
        contents = self._contents
        if factors := self.factors():
            shape, points, d_features = factors
            contents.dense = dense_table_gradient(shape, points, contents.table, d_features)
            contents.terms = []
        assert contents.dense is not None
        return contents.dense

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"FactoredGradient(shape={list(self.shape)}, dtype={self.dtype})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.dense().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.dense().clone()

    def numpy(self, *, force: bool = False) -> Any:
        return self.dense().numpy(force=force)

    def tolist(self) -> list[Any]:
        return self.dense().tolist()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # Autograd and zero_grad() need only these few, and none of them needs the values.
        if func is aten.detach.default:
            return cls(args[0]._contents)
        if not kwargs and all(isinstance(x, cls) and x._contents.dense is None for x in args):
            first, last = args[0]._contents, args[-1]._contents
            if func is aten.zero_.default:
                first.terms = []
                return args[0]
            if func is aten.add_.Tensor and first.shape == last.shape:
                first.terms = first.terms + last.terms
                return args[0]
            if func is aten.add.Tensor and first.shape == last.shape:
                return cls(_Contents(first.shape, first.table, first.terms + last.terms))
        args, kwargs = tree_map_only(cls, cls.dense, (args, kwargs or {}))
        return func(*args, **kwargs)


def n_points(gradient: Tensor | None) -> int | None:
    """How many points a factored `gradient` holds; None for any other."""
    factors = gradient.factors() if isinstance(gradient, FactoredGradient) else None
    return factors[1].shape[0] if factors else None


def table_gradient(
    shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor, sparse: bool
) -> Tensor:
    if sparse:
        return FactoredGradient.of(shape, table, points, d_features)
    return dense_table_gradient(shape, points, table, d_features)
