"""The hash-grid encoding as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ngp.native.inputs import GridShape
from ngp.native.lattice import LatticeShape
from ngp.ops.core.curvature import Curved
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, Tensors
from ngp.ops.launchers import hash_grid as launchers
from ngp.ops.network.factored_gradient import table_gradient
from ngp.ops.network.lattice import LatticeEncoding
from ngp.reference.network import hash_grid as reference

_forward = register(
    launchers.hash_grid,
    lambda shape, points, table: points.new_empty(points.shape[0], shape.n_outputs),
)
_d_points = register(
    launchers.hash_grid_d_points, lambda shape, points, *_: points.new_empty(points.shape)
)


class HashGridEncoding(Curved):
    title = "hash grid"
    argument_names = ("points", "table")

    @staticmethod
    def twin(spec: Any, *inputs: Tensor) -> Tensors:
        return (reference.hash_grid(spec[0], *inputs),)

    @staticmethod
    def kernel(spec: Any, *inputs: Tensor) -> Tensors:
        return (_forward(spec[0], *inputs),)

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        (shape, sparse), (points, table), (d_features,) = spec, saved, d_outputs
        d_points = _d_points(shape, points, table, d_features) if needed[0] else None
        if not needed[1]:
            return d_points, None
        if sparse:  # The factors outlive this call, and their owners may write to these two.
            points, d_features = points.clone(), d_features.clone()
        return d_points, table_gradient(shape, table, points, d_features, sparse)

    @staticmethod
    def curvature_kernel(
        spec: Any, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        points, table, d_features = saved
        d_points, d_values, d_d_features = LatticeEncoding.curvature_kernel(
            LatticeShape.of_grid(spec[0]),
            (points, table.float().view(-1), d_features),
            tangents,
            needed,
        )
        return d_points, None if d_values is None else d_values.view(table.shape), d_d_features


def hash_grid(
    shape: GridShape, points: Tensor, table: Tensor, sparse_gradient: bool = False
) -> Tensor:
    """Features [N, L * F] of `points` [N, D] in the unit cube. Both tensors get gradients."""
    spec = shape, sparse_gradient
    return HashGridEncoding.run(spec, points.contiguous(), table.contiguous())[0]
