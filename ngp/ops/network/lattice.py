"""The lattice encoding as an operation with native first and second derivatives."""

from collections.abc import Sequence

from torch import Tensor

from ngp.native.lattice import LatticeShape
from ngp.ops.core.curvature import Curved
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, Tensors
from ngp.ops.launchers import lattice as launchers
from ngp.reference.network import lattice as reference

_forward = register(
    launchers.lattice,
    lambda shape, points, values, _: (
        points.new_empty(points.shape[0], shape.n_outputs),
        values.new_empty(values.shape[0] - shape.n_values),
    ),
)
_d_points = register(
    launchers.lattice_d_points, lambda shape, points, *_: points.new_empty(points.shape)
)
_d_values = register(
    launchers.lattice_d_values, lambda shape, points, values, *_: values.new_empty(values.shape)
)


class LatticeEncoding(Curved):
    title = "grid encoding"
    argument_names = ("points", "table")

    @staticmethod
    def twin(spec: LatticeShape, *inputs: Tensor) -> Tensors:
        return reference.lattice(spec, *inputs)

    @staticmethod
    def kernel(spec: LatticeShape, *inputs: Tensor) -> Tensors:
        points, values = inputs
        return _forward(spec, points, values, None)

    @staticmethod
    def backward_kernel(
        spec: LatticeShape, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        points, values = saved
        return (
            _d_points(spec, points, values, None, d_outputs[0]) if needed[0] else None,
            _d_values(spec, points, values, None, *d_outputs) if needed[1] else None,
        )

    @staticmethod
    def curvature_kernel(
        spec: LatticeShape, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        points, values, d_features = saved
        return (
            _d_points(spec, points, values, tangents, d_features) if needed[0] else None,
            _d_values(spec, points, values, tangents, d_features, None) if needed[1] else None,
            _forward(spec, points, values, tangents)[0] if needed[2] else None,
        )


def lattice(shape: LatticeShape, points: Tensor, values: Tensor) -> Tensors:
    """Features [N, L * F] of `points` [N, D], from a table that is the tail of flat `values`.

    The second result is the rest of `values`. Both tensors get gradients.
    """
    return LatticeEncoding.run(shape, points.contiguous(), values.contiguous())
