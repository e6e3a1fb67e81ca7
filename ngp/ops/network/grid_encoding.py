"""The grid encoding, with kernels for its first and second derivatives.

The table may be the tail of flat `values`. What precedes it is handed through, and on the way back
its gradient joins the table's, which spares a model with one flat parameter a copy of the whole.
The "paired" layout has faster kernels of its own for the features and the table's gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.cuda.driver import untraced
from ngp.native import structs
from ngp.native.grid_encoding import GridShape
from ngp.native.memory import large_empty
from ngp.ops.core.double_backward import TwiceDifferentiable
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    GRID,
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, Tensors
from ngp.ops.network.factored_gradient import dense_table_gradient, table_gradient
from ngp.reference.network import grid_encoding as reference


@operator
def _grid_encoding(
    shape: GridShape, points: Tensor, values: Tensor, tangents: Tensor | None
) -> Tensor:
    if shape.layout == "paired" and tangents is None:
        return launch(structs.HashGridForward(grid=shape.paired_struct(values), points=points))
    grid = shape.struct(values)
    return launch(structs.GridEncodingForward(grid=grid, points=points, tangents=tangents))


@operator
def _grid_encoding_d_points(
    shape: GridShape, points: Tensor, values: Tensor, tangents: Tensor | None, d_features: Tensor
) -> Tensor:
    given = {"points": points, "d_features": d_features, "d_points": True}
    return launch(
        structs.GridEncodingBackward(grid=shape.struct(values), tangents=tangents, **given)
    )


@operator
def _grid_encoding_d_values(
    shape: GridShape,
    points: Tensor,
    values: Tensor,
    tangents: Tensor | None,
    d_features: Tensor,
    d_rest: Tensor | None,
) -> Tensor:
    d_values = large_empty(values.shape, torch.float32, values.device)
    d_values.view(-1)[: -shape.n_values] = 0 if d_rest is None else d_rest
    given = {"points": points, "d_features": d_features, "d_table": shape.table(d_values)}
    launch(structs.GridEncodingBackward(grid=shape.struct(values), tangents=tangents, **given))
    return d_values


class GridEncoding(TwiceDifferentiable):
    title = "grid encoding"
    argument_names = ("points", "table")

    @staticmethod
    def reference(shape: GridShape, _: bool, points: Tensor, values: Tensor) -> Tensors:
        return reference.grid_encoding(shape, points, values), *_rest(shape, values)

    @staticmethod
    def kernel(shape: GridShape, _: bool, points: Tensor, values: Tensor) -> Tensors:
        return _grid_encoding(shape, points, values, None), *_rest(shape, values)

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        (shape, sparse), (points, values), d_features = spec, saved, d_outputs[0]
        inputs = shape, points, values, None, d_features
        d_points = _grid_encoding_d_points(*inputs) if needed[0] else None
        if not needed[1]:
            return d_points, None
        if shape.layout != "paired":
            return d_points, _grid_encoding_d_values(*inputs, d_outputs[1])
        if sparse:  # The factors outlive this call, and their owners may write to these two.
            points, d_features = points.clone(), d_features.clone()
        return d_points, table_gradient(shape, points, values, d_features, sparse)

    @staticmethod
    def double_backward_kernel(
        spec: Any, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        points, values, d_features = saved
        inputs = spec[0], points, values, tangents
        return (
            _grid_encoding_d_points(*inputs, d_features) if needed[0] else None,
            _grid_encoding_d_values(*inputs, d_features, None) if needed[1] else None,
            _grid_encoding(*inputs) if needed[2] else None,
        )


class _HashGrid(GridEncoding):
    title = "hash grid"


def _rest(shape: GridShape, values: Tensor) -> Tensors:
    return () if shape.layout == "paired" else (values[: -_n_values(shape)].clone(),)


@untraced
def _n_values(shape: GridShape) -> int:
    return shape.n_values


def grid_encoding(
    shape: GridShape, points: Tensor, values: Tensor, sparse_gradient: bool = False
) -> Tensors:
    """Features [N, L * F] of `points` [N, D]. Both tensors get gradients.

    In the "paired" layout `values` is the table [n_entries, F], whose gradient may be sparse. In
    the others it is flat and ends with the table, and a second result is the rest of it.
    """
    function = _HashGrid if shape.layout == "paired" else GridEncoding
    return function.run((shape, sparse_gradient), points, values)


def self_tests(uniform: Random, normal: Random) -> Cases:
    points, table = uniform(70, 3), normal(GRID.n_entries, 4).half()
    yield (case := Case(_grid_encoding, reference.grid_encoding, (GRID, points, table, None)))
    yield case.backward(_grid_encoding_d_points, [points], normal(70, 32))
    yield Case(
        dense_table_gradient, reference.table_gradient, (GRID, points, table, normal(70, 32))
    )

    def d_values(shape: GridShape, x: Tensor, values: Tensor, along: Tensor, d_y: Tensor) -> Tensor:
        return _grid_encoding_d_values(shape, x, values, along, d_y, None)

    shape = GridShape(3, 2, "hash", "smoothstep", 64, (2.0, 6.5), 2)
    points, values = 1.2 * points - 0.1, normal(8 + shape.n_values)
    for tangents in (None, normal(70, 3)):
        yield (case := case._replace(arguments=(shape, points, values, tangents)))
        yield case.backward(_grid_encoding_d_points, [points], normal(70, 4))
        yield case.backward(d_values, [values], normal(70, 4))
