"""Launchers of kernels/hash_grid.cpp."""

from torch import Tensor

from ngp.cpu.launch import launch
from ngp.native import abi, structs
from ngp.native.inputs import GridShape
from ngp.native.memory import empty


def hash_grid(shape: GridShape, points: Tensor, table: Tensor) -> Tensor:
    n = points.shape[0]
    features = empty(n, shape.n_outputs)
    grid = structs.grid(shape, table)
    launch(abi.HashGridForward(grid=grid, n_points=n, points=points, features=features))
    return features


def hash_grid_d_points(
    shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor
) -> Tensor:
    d_points = empty(*points.shape)
    _backward(shape, points, table, d_features, d_points=d_points)
    return d_points


def hash_grid_d_table(
    shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor
) -> Tensor:
    d_table = empty(*table.shape)
    _backward(shape, points, table, d_features, d_table=d_table)
    return d_table


def _backward(
    shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor, **results: Tensor
) -> None:
    grid, n = structs.grid(shape, table), points.shape[0]
    launch(
        abi.HashGridBackward(grid=grid, n_points=n, points=points, d_features=d_features, **results)
    )
